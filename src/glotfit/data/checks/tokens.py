"""What a tokenizer does to the texts: how many it cuts, cannot spell or silently rewrites."""

import math
import random
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from glotfit.data.findings import Finding, Level, finding_at
from glotfit.data.rows.row import UNDETERMINED, Row
from glotfit.data.rows.split import Split
from glotfit.data.spec import DataSpec
from glotfit.progress import phase, track
from glotfit.terminal import excerpt
from glotfit.tokens import encode

_SAMPLE_SIZE = 500
_MAX_LANGUAGES = 300
_MAX_CHARACTERS = 20_000  # Far more than any length limit keeps, and it bounds the time.
_MAX_TOKENS = 5 * _MAX_CHARACTERS  # No sample is cut, even at one token for each byte.
_SHOWN_LANGUAGES = 20
_NEGLIGIBLE = 0.001
# From here on, rows are sampled by their position first, as offering each to the sample takes long.
LARGE_SPLIT_ROWS = 100_000

Place = tuple[str, int]  # a file and a line


class _LongTexts(NamedTuple):
    """How to report the texts beyond the length limit."""

    fate: str
    fix: str
    serious: float  # the share from which it is a warning


def tokenizer_findings(
    data_spec: DataSpec,
    split: Iterable[Row],
    tokenizer: Any,
    max_length: int,
    max_target_length: int | None = None,
    *,
    cut: bool = True,
    has_windows: bool = False,
    as_read: Callable[[str], str] = str,
) -> list[Finding]:
    """Findings from a seeded sample of each language, for the texts and for a pair's targets.

    Without `cut`, long texts are not reported. `has_windows` says that the task takes `--long-texts`.
    `as_read` gives what the tokenizer gets to see of a text.
    """
    generator = random.Random(0)
    sources = _Sample(generator, as_read)
    targets = _Sample(generator, as_read)
    if isinstance(split, Split) and len(split) >= LARGE_SPLIT_ROWS:
        split = split.at(_some_of_each_language(split))
    for row in split:
        sources.offer(" ".join(row.texts), _source_lang(row), row)
        if row.targets:
            targets.offer(row.targets[0], row.target_lang, row)
    noun = "source text" if targets.texts else "text"
    target_limit = max_target_length or max_length
    long = None
    if cut and has_windows:
        fix = "Answers read them whole, in windows. By default training does too, where many are long."
        long = _LongTexts("longer than", fix, serious=math.inf)
    elif cut:
        long = _LongTexts("cut at", "Raise --max-length if their ends matter.", serious=0.05)
    return [
        *_findings(sources, tokenizer, noun, max_length, long, generated=False),
        *_findings(
            targets, tokenizer, "target text", target_limit, long, generated=data_spec.generates_targets
        ),
    ]


def _source_lang(row: Row) -> str:
    return row.lang if row.target_lang else row.key


def _some_of_each_language(split: Split) -> np.ndarray:
    """The positions of enough random rows to fill a `_Sample` of the texts, and one of the targets."""
    with phase("Sampling texts"):
        kinds, kind_of_row = split.kinds("lang", "target_lang", "by_source_lang", "detected")
    numbers: dict[str, int] = {}
    langs = (
        numbers.setdefault(lang, len(numbers))
        for row in kinds
        for lang in (_source_lang(row), row.target_lang)
    )
    generator = np.random.default_rng(0)
    chosen = []
    for side in np.fromiter(langs, np.int32).reshape(-1, 2)[kind_of_row].T:
        for lang in np.unique(side)[:_MAX_LANGUAGES]:
            positions = np.flatnonzero(side == lang)
            chosen.append(generator.choice(positions, min(len(positions), _SAMPLE_SIZE), replace=False))
    return np.unique(np.concatenate(chosen))


class _Sample:
    """A reservoir sample of the texts in each language."""

    def __init__(self, generator: random.Random, as_read: Callable[[str], str]) -> None:
        self._generator = generator
        self._as_read = as_read
        self._seen: Counter[str] = Counter()
        self.texts: dict[str, list[tuple[str, Place]]] = {}

    def offer(self, text: str, lang: str, row: Row) -> None:
        if lang not in self.texts and len(self.texts) >= _MAX_LANGUAGES:
            return
        kept = self.texts.setdefault(lang, [])
        self._seen[lang] += 1
        if len(kept) < _SAMPLE_SIZE:
            kept.append((self._as_read(text[:_MAX_CHARACTERS]), (row.file, row.line)))
        elif (slot := int(self._generator.random() * self._seen[lang])) < _SAMPLE_SIZE:
            kept[slot] = (self._as_read(text[:_MAX_CHARACTERS]), (row.file, row.line))


@dataclass
class _Fault:
    """One fault's share in each language, and where it occurs."""

    shares: dict[str, float] = field(default_factory=dict)
    places: list[Place] = field(default_factory=list)
    example: str = ""

    @property
    def worst(self) -> float:
        return max(self.shares.values(), default=0)

    def record(self, lang: str, places: Sequence[Place], hits: Sequence[bool]) -> None:
        self.shares[lang] = sum(hits) / len(hits)
        self.places += [place for place, hit in zip(places, hits, strict=True) if hit]

    def findings(self, what: str, fix: str, serious: float) -> Iterator[Finding]:
        if not self.places:
            return
        message = f"{what}: {self._figures()}."
        if self.example:
            message += f" For example, {self.example}."
        level: Level = "warning" if self.worst >= serious else "note"
        file = self.places[0][0]
        lines = sorted({line for name, line in self.places if name == file})
        yield finding_at(level, file, lines, f"{message} {fix}", quotes=[self.example])

    def _figures(self) -> str:
        if list(self.shares) == [UNDETERMINED]:
            return _percent(self.worst)
        ranked = sorted(self.shares, key=lambda lang: -self.shares[lang])
        shown = [f"{lang} {_percent(self.shares[lang])}" for lang in ranked[:_SHOWN_LANGUAGES]]
        if len(ranked) > _SHOWN_LANGUAGES:
            shown.append("…")
        return ", ".join(shown)


def _percent(share: float) -> str:
    return "<0.1%" if 0 < share < _NEGLIGIBLE else f"{share:.1%}"


def _findings(
    sample: _Sample, tokenizer: Any, noun: str, limit: int, wording: _LongTexts | None, *, generated: bool
) -> Iterator[Finding]:
    long = _Fault()
    unknown = _Fault()
    rewritten = _Fault()
    unknown_id = tokenizer.unk_token_id
    special_ids = set(tokenizer.all_special_ids) - {unknown_id}
    # Only Marian splits targets in a way of its own; the others' target mode just wants a language.
    side = "text_target" if generated and hasattr(tokenizer, "spm_target") else "text"
    for lang, kept in track(sample.texts.items(), "Trying the tokenizer", len(sample.texts), "languages"):
        texts = [text for text, _ in kept]
        places = [place for _, place in kept]
        encoded, _ = encode(tokenizer, texts, _MAX_TOKENS, side)
        long.record(lang, places, [len(ids) > limit for ids in encoded])

        unknown.record(lang, places, [unknown_id in ids for ids in encoded])
        tokens = [token for ids in encoded for token in ids if token not in special_ids]
        unknown.shares[lang] = tokens.count(unknown_id) / max(1, len(tokens))  # of tokens, not of texts

        decoded = tokenizer.batch_decode(
            encoded, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        changes = [
            "" if unknown_id in ids else _first_change(text, back, exact=generated)
            for text, back, ids in zip(texts, decoded, encoded, strict=True)
        ]
        rewritten.record(lang, places, [bool(change) for change in changes])
        if rewritten.shares[lang] >= rewritten.worst:
            rewritten.example = next(filter(None, changes), "")

    if wording:
        what = f"share of {noun}s that are {wording.fate} {limit} tokens"
        yield from long.findings(what, wording.fix, wording.serious)
    fix = "The model's vocabulary lacks these characters; choose a --model that covers the language."
    if generated:
        fix = (
            "The model's vocabulary lacks these characters. Training adds them, unless the embeddings are "
            "frozen. If they are many, choose a --model that covers the language."
        )
    elif unknown.worst < _NEGLIGIBLE:
        fix = "So few do no harm."
    yield from unknown.findings(f"share of unknown tokens in the {noun}s", fix, 0.005)
    fix = "If the difference matters, choose a --model whose tokenizer keeps it."
    what = f"share of {noun}s that the tokenizer rewrites, changed with no unknown token"
    yield from rewritten.findings(what, fix, 0.05)


def _first_change(text: str, decoded: str, *, exact: bool) -> str:
    """The first difference in words, apart from spacing, or nothing if there is none."""
    before = _comparable(text, exact)
    after = _comparable(decoded, exact)
    if before == after:
        return ""
    same = 0
    while before[same : same + 1] == after[same : same + 1]:
        same += 1
    around = slice(max(0, same - 4), same + 5)
    return f"{excerpt(before[around])} becomes {excerpt(after[around])}"


def _comparable(text: str, exact: bool) -> str:
    """In text that is only read, case and compatibility forms such as `…` or `，` lose no meaning."""
    text = unicodedata.normalize("NFC", text) if exact else unicodedata.normalize("NFKC", text).lower()
    return "".join(
        char for char in text if not char.isspace() and unicodedata.category(char) not in ("Cf", "Cc")
    )
