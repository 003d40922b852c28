"""What is checked and timed. A new task is one entry in `JOBS`, with a function that makes up its rows."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

Row = dict[str, Any]

WORDS = [f"w{number}" for number in range(20_000)]
SMALL_WORDS = 200  # in a small check
_XLM_R = {"vocab_size": 250_002, "max_position_embeddings": 514, "type_vocab_size": 1}
_BART_HALF = {"layers": 6, "attention_heads": 12, "ffn_dim": 3072}
_PAIR = {"source_lang": "en", "target_lang": "de"}


def _encoder(width: int, layers: int, heads: int) -> dict[str, int]:
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads}
    return sizes | {"intermediate_size": 4 * width}


# The family of each model, and where its configuration differs from that family's defaults.
MODELS: dict[str, tuple[str, dict[str, int]]] = {
    "minilm": ("bert", {"vocab_size": 250_037, **_encoder(384, 12, 12)}),
    "xlm-r-base": ("xlm-roberta", _XLM_R | _encoder(768, 12, 12)),
    "xlm-r-large": ("xlm-roberta", _XLM_R | _encoder(1024, 24, 16)),
    "t5-small": ("t5", {}),
    "bart-base": (
        "bart",
        {"d_model": 768}
        | {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in _BART_HALF.items()},
    ),
}


class Writer:
    """Makes up texts. Their words are as unevenly common as real ones, and their lengths as uneven."""

    def __init__(self, small: bool) -> None:
        self.random = random.Random(0)
        self.words = WORDS[:SMALL_WORDS] if small else WORDS
        self.shrink = 8 if small else 1
        self.frequencies = list(accumulate(1 / rank for rank in range(1, len(self.words) + 1)))

    def text(self, median_words: int) -> str:
        length = min(220, median_words * self.random.lognormvariate(0, 0.7)) / self.shrink
        return " ".join(self.random.choices(self.words, cum_weights=self.frequencies, k=2 + int(length)))


def comment(writer: Writer, number: int) -> Row:
    """About 100 tokens on average, as in Jigsaw."""
    return {"text": writer.text(85), "label": ("calm", "toxic")[number % 2]}


def sentence_pair(writer: Writer, number: int) -> Row:
    return {"source": writer.text(30), "target": writer.text(30)}


def article(writer: Writer, number: int) -> Row:
    return {"source": writer.text(120), "target": writer.text(15)}


def tagged_sentence(writer: Writer, number: int) -> Row:
    """Every word that ends in a 7 is a name."""
    tokens = [*writer.text(20).split(), "w7"]
    return {"tokens": tokens, "tags": ["B-NAME" if token.endswith("7") else "O" for token in tokens]}


def paragraph(writer: Writer, number: int) -> Row:
    return {"text": writer.text(85)}


@dataclass(frozen=True)
class Job:
    """Every job is held against the CPU. The last two fields ask for the other checks."""

    task: str
    model: str | None  # in `MODELS`
    row: Callable[[Writer, int], Row]
    settings: dict[str, Any] = field(default_factory=dict)
    scoring: dict[str, Any] = field(default_factory=dict)  # options of `evaluate`
    is_killed: bool = False
    runs_out_of_memory: bool = False


_SHORT_OUTPUTS = {"max_output_length": 8}  # random weights never end a text
_LSTM = {"model": "lstm", "hidden_size": 128}

JOBS = {
    "classify": Job(
        "classify", "minilm", comment, {"freeze": "none"}, is_killed=True, runs_out_of_memory=True
    ),
    "lora": Job("classify", "minilm", comment, {"lora": 8, "head": "stock"}),
    "lstm": Job("classify", None, comment, _LSTM),
    "embed": Job("embed", "minilm", sentence_pair, _PAIR, runs_out_of_memory=True),
    "translate": Job("translate", "t5-small", sentence_pair, _PAIR, _SHORT_OUTPUTS, is_killed=True),
    "summarize": Job("summarize", "bart-base", article, {}, _SHORT_OUTPUTS),
    "tag": Job("tag", "minilm", tagged_sentence, is_killed=True),
    "tag-lstm": Job("tag", None, tagged_sentence, _LSTM),
    "lm": Job("lm", None, paragraph, {"hidden_size": 128, "sequence_length": 50}, is_killed=True),
}

# Each job with the module of its peer in `contenders`. The largest is last, in case time runs out.
TIMED = {
    "classify, XLM-R base": (Job("classify", "xlm-r-base", comment), "trainer"),
    "embed, XLM-R base": (Job("embed", "xlm-r-base", sentence_pair), "sbert"),
    "translate, T5 small": (Job("translate", "t5-small", sentence_pair), "trainer"),
    "classify, XLM-R large": (Job("classify", "xlm-r-large", comment), "trainer"),
}
