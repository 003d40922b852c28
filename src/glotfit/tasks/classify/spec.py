"""What shared code may ask of classification."""

from glotfit.config.models import DefaultLengths
from glotfit.metrics.score import LOSS, Score
from glotfit.tasks.classify.settings import ClassifySettings, ResolvedClassifySettings
from glotfit.tasks.spec import TaskSpec, lazily

DEFAULT_LENGTHS = DefaultLengths(224)
CLASS_SCORES = (Score("accuracy", "accuracy"), Score("macro_f1", "macro F1"), Score("roc_auc", "ROC AUC"))
# Of a classifier that abstains.
ANSWER_SCORES = (
    Score("coverage", "coverage", noticeable=0.03),
    Score("answered_error", "error of the answers", lower_is_better=True),
)
REGRESSION_SCORES = (
    Score("pearson", "Pearson correlation"),
    Score("spearman", "Spearman correlation"),
    # How large an error must be to matter depends on the labels' scale.
    Score("mae", "MAE", lower_is_better=True, noticeable=None),
    Score("rmse", "RMSE", lower_is_better=True, noticeable=None),
)
# The default of `--best-by`, by the kind of labels.
BEST_BY = {"binary": "roc_auc", "multilabel": "roc_auc", "multiclass": "macro_f1", "regression": "rmse"}

CLASSIFY = TaskSpec(
    name="classify",
    settings=ClassifySettings,
    resolved_settings=ResolvedClassifySettings,
    scores=(*CLASS_SCORES, *ANSWER_SCORES, *REGRESSION_SCORES, LOSS),
    data_spec=lazily("glotfit.tasks.classify.data:DATA_SPEC"),
    task_class=lazily("glotfit.tasks.classify.task:Classify"),
    reporter=lazily("glotfit.tasks.classify.report:REPORTER"),
    exporter=lazily("glotfit.tasks.classify.export:EXPORTER"),
    pretrained=lazily("glotfit.tasks.classify.pretrained:PRETRAINED"),
    standalone=lazily("glotfit.tasks.classify.predictor:open_standalone"),
    student_class=lazily("glotfit.tasks.classify.student:DistillClassifier"),
    blend=lazily("glotfit.tasks.classify.blend:BlendedClassifier"),
    replay=lazily("glotfit.tasks.classify.replay:ClassifierReplay"),
    tuner=lazily("glotfit.tasks.classify.tuning:ClassifierTuner"),
    default_lengths=DEFAULT_LENGTHS,
    learns_in_int8=True,
)
