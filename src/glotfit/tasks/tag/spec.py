"""What shared code may ask of tagging."""

from glotfit.config.models import DefaultLengths
from glotfit.metrics.score import LOSS, Score
from glotfit.tasks.spec import TaskSpec, lazily
from glotfit.tasks.tag.settings import ResolvedTagSettings, TagSettings

DEFAULT_LENGTHS = DefaultLengths(256)
SPAN_SCORES = (Score("f1", "F1"), Score("precision", "precision"), Score("recall", "recall"))

TAG = TaskSpec(
    name="tag",
    settings=TagSettings,
    resolved_settings=ResolvedTagSettings,
    scores=(*SPAN_SCORES, LOSS),
    data_spec=lazily("glotfit.tasks.tag.data:DATA_SPEC"),
    task_class=lazily("glotfit.tasks.tag.task:Tag"),
    reporter=lazily("glotfit.tasks.tag.report:REPORTER"),
    exporter=lazily("glotfit.tasks.tag.export:EXPORTER"),
    pretrained=lazily("glotfit.tasks.tag.transformer:PRETRAINED"),
    standalone=lazily("glotfit.tasks.tag.onnx_backend:open_export"),
    blend=lazily("glotfit.tasks.tag.blend:BlendedTagger"),
    replay=lazily("glotfit.tasks.tag.replay:TaggerReplay"),
    tuner=lazily("glotfit.tasks.tag.tuning:TaggerTuner"),
    default_lengths=DEFAULT_LENGTHS,
)
