"""What shared code may ask of language modelling."""

from glotfit.metrics.score import LOSS, Score
from glotfit.tasks.lm.settings import LmSettings, ResolvedLmSettings
from glotfit.tasks.spec import TaskSpec, lazily

LM = TaskSpec(
    name="lm",
    settings=LmSettings,
    resolved_settings=ResolvedLmSettings,
    scores=(
        Score("perplexity", "perplexity", lower_is_better=True, decimals=2, noticeable=None),
        Score("bits_per_char", "bits per character", lower_is_better=True),
        LOSS,
    ),
    data_spec=lazily("glotfit.tasks.lm.data:DATA_SPEC"),
    task_class=lazily("glotfit.tasks.lm.task:LanguageModelling"),
    reporter=lazily("glotfit.tasks.lm.report:REPORTER"),
    exporter=lazily("glotfit.tasks.lm.export:EXPORTER"),
)
