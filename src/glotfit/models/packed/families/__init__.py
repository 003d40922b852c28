"""One adapter for each architecture on the fast path, by the `model_type` of its configuration.

A new family is a file here and a line in one of these tables.
"""

from typing import Any

from glotfit.models.packed.encoder import PackedEncoder
from glotfit.models.packed.encoder_decoder import Stack
from glotfit.models.packed.families.bart import BartStack, M2M100Stack, MarianStack
from glotfit.models.packed.families.bert import BertEncoder
from glotfit.models.packed.families.distilbert import DistilBertEncoder
from glotfit.models.packed.families.modernbert import ModernBertEncoder
from glotfit.models.packed.families.mpnet import MPNetEncoder
from glotfit.models.packed.families.roberta import RobertaEncoder
from glotfit.models.packed.families.t5 import T5Stack

ENCODERS: dict[str, type[PackedEncoder]] = {
    "bert": BertEncoder,
    "roberta": RobertaEncoder,
    "xlm-roberta": RobertaEncoder,
    "camembert": RobertaEncoder,
    "distilbert": DistilBertEncoder,
    "modernbert": ModernBertEncoder,
    "mpnet": MPNetEncoder,
}

ENCODER_DECODERS: dict[str, type[Stack]] = {
    "t5": T5Stack,
    "mt5": T5Stack,
    "bart": BartStack,
    "mbart": BartStack,
    "m2m_100": M2M100Stack,
    "marian": MarianStack,
}

# Parts of the names of architectures that have no adapter, and number their positions as RoBERTa does.
_POSITIONS_LIKE_ROBERTA = ("roberta", "longformer", "xmod")


def first_position(config: Any) -> int:
    """The position id of a text's first token. The table's rows before it hold no text."""
    if config.model_type in ENCODERS:
        return ENCODERS[config.model_type].first_position(config)
    if any(name in config.model_type for name in _POSITIONS_LIKE_ROBERTA):
        return RobertaEncoder.first_position(config)
    return 0
