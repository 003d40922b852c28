"""A classifier that glotfit did not train: its labels come from the library's configuration."""

import re
from pathlib import Path
from typing import Any

from glotfit.config.commands import ModelOptions
from glotfit.data import LabelSpace
from glotfit.data.findings import counted, listed
from glotfit.data.rows.labels import clean_label
from glotfit.errors import ModelError, SettingsError
from glotfit.models.heads import has_stock_head
from glotfit.models.loading.lengths import own_limit
from glotfit.models.loading.pretrained import load_config
from glotfit.predictor import Predictor
from glotfit.runs.records import MODEL_FORMAT
from glotfit.tasks.classify.info import ClassifierInfo
from glotfit.tasks.classify.model import TransformerBackend
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.spec import CLASSIFY
from glotfit.tasks.pretrained import Pretrained

# How data for natural language inference names its labels: by these words, their initials, or numbers.
_NLI_LABEL = re.compile(r".*(entail|contradict|neutral).*|[cen]|\d", re.IGNORECASE)


class PretrainedClassifier(Pretrained):
    def why_unsupported(self, config: Any) -> str | None:
        # Where the configuration names no class, loading finds out whether the weights have a head.
        if config.architectures and not has_stock_head(config):
            return "it has no trained head for classifying texts, so its answers would be random"
        return None

    def recognizes(self, folder: Path, config: Any) -> bool:
        return has_stock_head(config)

    def open(self, folder: Path, options: ModelOptions, plain: bool) -> Predictor:
        labels = _label_space(load_config(folder), options.label_names)
        values = {
            "format_version": MODEL_FORMAT,
            "task": CLASSIFY.name,
            "head": "stock",
            "labels": labels.to_dict(),
            "shares": [],
            "max_length": own_limit(folder),
        }
        info = ClassifierInfo.parse(values)
        backend, tokenizer = TransformerBackend.open(folder, info, plain)
        # So that an export has the user's names in transformers too.
        backend.model.config.id2label = dict(enumerate(labels.names))
        backend.model.config.label2id = {name: position for position, name in enumerate(labels.names)}
        return Classifier.from_info(backend, tokenizer, info)

    def columns(self, predictor: Predictor) -> dict[str, Any]:
        """Data for several labels often has a column for each, among other columns of zeros and ones."""
        labels = predictor.labels
        if labels and len(labels.columns) > 1:
            return {"label": list(labels.columns)}
        return {}


PRETRAINED = PretrainedClassifier()


def _label_space(config: Any, given: list[str]) -> LabelSpace:
    own = _own_names(config)
    names = _given_names(given, own) if given else own
    if len(set(names)) < len(names):
        raise ModelError(
            f"The model's labels, {listed(names)}, do not all have a name of their own.\n"
            "Name them in their order with --label-names."
        )
    if config.problem_type == "multi_label_classification":
        return LabelSpace("multilabel", names, columns=names, pretrained=True)
    if len(names) == 1:
        return LabelSpace("regression", names)
    if config.problem_type == "regression":
        raise ModelError(f"This model predicts {len(names)} numbers for a text. glotfit takes only one.")
    if len(names) == 2:
        return LabelSpace("binary", names, columns=("label",), pretrained=True)
    return LabelSpace("multiclass", names, columns=("label",), pretrained=True)


def _own_names(config: Any) -> tuple[str, ...]:
    """In the order of the outputs. Some configurations number their labels from 1."""
    return tuple(str(name) for _, name in sorted(config.id2label.items()))


def _given_names(given: list[str], own: tuple[str, ...]) -> tuple[str, ...]:
    if len(given) == 1 and len(own) > 1:
        given = given[0].split(",")
    names = tuple(map(clean_label, given))
    is_nli = any(name.lower().startswith("entail") for name in own)
    if is_nli and not all(map(_NLI_LABEL.fullmatch, names)):
        raise SettingsError(
            f"This model is for natural language inference: its outputs, {listed(own)}, say whether one "
            f"text follows from another. --label-names would only rename them, and not classify texts as "
            f"{listed(names)}.\nFor classes of your own, label a few texts of each, and run: "
            "glotfit train classify DATA --out RUN"
        )
    if len(names) != len(own) or not all(names):
        raise SettingsError(
            f"--label-names has {counted(sum(map(bool, names)), 'name')}, and the model has "
            f"{counted(len(own), 'output')}: {listed(own)}.\nGive a name for each, in that order."
        )
    return names
