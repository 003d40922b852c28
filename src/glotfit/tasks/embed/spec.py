"""What shared code may ask of embedding."""

from glotfit.config.models import DefaultLengths
from glotfit.metrics.score import LOSS, Score
from glotfit.tasks.embed.settings import EmbedSettings, ResolvedEmbedSettings
from glotfit.tasks.spec import TaskSpec, lazily

DEFAULT_LENGTHS = DefaultLengths(224, sentence_limit=True)

EMBED = TaskSpec(
    name="embed",
    settings=EmbedSettings,
    resolved_settings=ResolvedEmbedSettings,
    scores=(
        Score("ndcg_at_10", "nDCG@10"),
        Score("recall_at_1", "recall@1"),
        Score("recall_at_10", "recall@10"),
        Score("mrr_at_10", "MRR@10"),
        Score("retrieval_accuracy", "retrieval accuracy"),
        Score("alignment_error", "alignment error", lower_is_better=True, noticeable=None),
        Score("spearman", "Spearman correlation"),
        LOSS,
    ),
    data_spec=lazily("glotfit.tasks.embed.data:DATA_SPEC"),
    task_class=lazily("glotfit.tasks.embed.task:Embed"),
    reporter=lazily("glotfit.tasks.embed.report:REPORTER"),
    exporter=lazily("glotfit.tasks.embed.export:EXPORTER"),
    pretrained=lazily("glotfit.tasks.embed.model:PRETRAINED"),
    standalone=lazily("glotfit.tasks.embed.predictor:open_standalone"),
    student_class=lazily("glotfit.tasks.embed.student:DistillEmbedder"),
    tuner=lazily("glotfit.tasks.embed.tuning:EmbedderTuner"),
    default_lengths=DEFAULT_LENGTHS,
    learns_in_int8=True,
)
