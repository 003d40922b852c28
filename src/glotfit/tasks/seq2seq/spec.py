"""What shared code may ask of translation and summarization."""

from glotfit.config.models import DefaultLengths
from glotfit.metrics.score import LOSS, Score
from glotfit.tasks.seq2seq.settings import (
    ResolvedSummarizeSettings,
    ResolvedTranslateSettings,
    SummarizeSettings,
    TranslateSettings,
)
from glotfit.tasks.spec import TaskSpec, lazily

TRANSLATE = TaskSpec(
    name="translate",
    settings=TranslateSettings,
    resolved_settings=ResolvedTranslateSettings,
    scores=(
        Score("bleu", "BLEU", decimals=2, noticeable=0.5),
        Score("chrf", "chrF", decimals=2, noticeable=0.5),
        LOSS,
    ),
    data_spec=lazily("glotfit.tasks.seq2seq.data:TRANSLATE_DATA_SPEC"),
    task_class=lazily("glotfit.tasks.seq2seq.task:Translate"),
    reporter=lazily("glotfit.tasks.seq2seq.report:TRANSLATE_REPORTER"),
    exporter=lazily("glotfit.tasks.seq2seq.export:TRANSLATE_EXPORTER"),
    pretrained=lazily("glotfit.tasks.seq2seq.pretrained:TRANSLATE_PRETRAINED"),
    standalone=lazily("glotfit.tasks.seq2seq.ctranslate2_backend:open_translator"),
    tuner=lazily("glotfit.tasks.seq2seq.tuning:TranslatorTuner"),
    default_lengths=DefaultLengths(256, 256),
    learns_in_int8=True,
)

SUMMARIZE = TaskSpec(
    name="summarize",
    settings=SummarizeSettings,
    resolved_settings=ResolvedSummarizeSettings,
    scores=(
        Score("rouge1", "ROUGE-1", decimals=2, noticeable=0.5),
        Score("rouge2", "ROUGE-2", decimals=2, noticeable=0.5),
        Score("rougeL", "ROUGE-L", decimals=2, noticeable=0.5),
        LOSS,
    ),
    data_spec=lazily("glotfit.tasks.seq2seq.data:SUMMARIZE_DATA_SPEC"),
    task_class=lazily("glotfit.tasks.seq2seq.task:Summarize"),
    reporter=lazily("glotfit.tasks.seq2seq.report:SUMMARIZE_REPORTER"),
    exporter=lazily("glotfit.tasks.seq2seq.export:SUMMARIZE_EXPORTER"),
    pretrained=lazily("glotfit.tasks.seq2seq.pretrained:SUMMARIZE_PRETRAINED"),
    standalone=lazily("glotfit.tasks.seq2seq.ctranslate2_backend:open_summarizer"),
    default_lengths=DefaultLengths(512, 128),
)
