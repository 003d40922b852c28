"""A tagger that glotfit did not train: its tags come from the library's configuration."""

import re
from pathlib import Path
from typing import Any

from glotfit.config.commands import ModelOptions
from glotfit.data.findings import listed
from glotfit.errors import ModelError, SettingsError
from glotfit.models.loading.lengths import own_limit
from glotfit.models.loading.pretrained import load_config
from glotfit.predictor import Predictor
from glotfit.runs.records import MODEL_FORMAT
from glotfit.tasks.pretrained import Pretrained
from glotfit.tasks.tag.info import TaggerInfo
from glotfit.tasks.tag.spans import find_scheme
from glotfit.tasks.tag.spec import DEFAULT_LENGTHS, TAG
from glotfit.tasks.tag.transformer import TorchTransformer, config_tag_names, has_tagging_head


class PretrainedTagger(Pretrained):
    def why_unsupported(self, config: Any) -> str | None:
        if not has_tagging_head(config):
            return "it has no trained head for tagging words, so its answers would be random"
        return None

    def recognizes(self, folder: Path, config: Any) -> bool:
        return has_tagging_head(config)

    def open(self, folder: Path, options: ModelOptions, plain: bool) -> Predictor:
        tags = _tag_names(config_tag_names(load_config(folder)), options.label_names)
        values = {
            "format_version": MODEL_FORMAT,
            "task": TAG.name,
            "head": "stock",
            "tags": tags,
            "plain_tags": find_scheme([tags]) == "plain",
            "own_tags": False,
            # Most were trained on sentences, and have never seen their last positions in use.
            "max_length": min(own_limit(folder), DEFAULT_LENGTHS.text),
        }
        info = TaggerInfo.parse(values)
        return TorchTransformer.open(folder, info, plain).tagger(info.tag_set, info.max_length)


PRETRAINED = PretrainedTagger()


def _tag_names(stated: list[str], given: list[str]) -> list[str]:
    names = [name.strip() for name in ",".join(given).split(",")] if given else stated
    if len(names) != len(stated) or not all(names):
        raise SettingsError(
            f"--label-names needs a name for each of the model's {len(stated)} outputs: {listed(stated)}."
        )
    if all(re.fullmatch(r"LABEL_\d+", name) for name in names):
        raise ModelError(
            f"The model's {len(names)} tags have no names, so nothing says where a span begins.\n"
            "Name them in their order, as in --label-names O,B-PER,I-PER"
        )
    return names
