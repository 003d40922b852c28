"""What a tokenizer does to the texts: how many it cuts, cannot spell or silently rewrites."""

import random
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from glotfit.data.findings import Finding, Level, finding_at
from glotfit.data.reading import Reading
from glotfit.data.rows.row import Row
from glotfit.terminal import excerpt

_SAMPLE = 500
_MAX_LANGUAGES = 300
_MAX_CHARACTERS = 20_000  # Far more than any length limit keeps, and it bounds the time.
_SHOWN_LANGUAGES = 20
Place = tuple[str, int]
Sample = list[tuple[str, Place]]


@dataclass
class _Fault:
    """One fault's share in each language, and where it occurs."""

    shares: dict[str, float] = field(default_factory=dict)
    places: list[Place] = field(default_factory=list)
    example: str = ""

    def finding(self, what: str, fix: str, serious: float) -> Iterator[Finding]:
        if not self.places:
            return
        ranked = sorted(self.shares.items(), key=lambda item: -item[1])
        shown = [
            f"{lang} {share:.1%}" if not 0 < share < 0.001 else f"{lang} <0.1%" for lang, share in ranked
        ]
        figures = ", ".join(shown[:_SHOWN_LANGUAGES]) + (", …" if len(shown) > _SHOWN_LANGUAGES else "")
        level: Level = "warning" if ranked[0][1] >= serious else "note"
        file = self.places[0][0]
        lines = sorted({line for name, line in self.places if name == file})
        yield finding_at(level, file, lines, f"{what}: {figures}.{self.example} {fix}")


def tokenizer_findings(
    reading: Reading,
    split: Iterable[Row],
    tokenizer: Any,
    max_length: int,
    max_target_length: int | None = None,
    *,
    cut: bool = True,
) -> list[Finding]:
    """Findings from a seeded sample of each language, for the texts and for a pair's targets."""
    task = reading.task
    sources, targets = _samples(split)
    findings = list(
        _side_findings(sources, tokenizer, "source text" if targets else "text", max_length, cut, False)
    )
    generated = task in ("translate", "summarize")
    limit = max_target_length or max_length
    return findings + list(_side_findings(targets, tokenizer, "target text", limit, cut, generated))


def _samples(rows: Iterable[Row]) -> tuple[dict[str, Sample], dict[str, Sample]]:
    generator = random.Random(0)
    samples: tuple[dict[str, Sample], dict[str, Sample]] = defaultdict(list), defaultdict(list)
    seen: Counter[tuple[int, str]] = Counter()
    for row in rows:
        for side, (text, lang) in enumerate(
            zip((row.text, *row.targets), (row.lang, row.target_lang), strict=False)
        ):
            if lang not in samples[side] and len(samples[side]) >= _MAX_LANGUAGES:
                continue
            seen[side, lang] += 1
            count = seen[side, lang]
            slot = count - 1 if count <= _SAMPLE else int(generator.random() * count)
            if slot < _SAMPLE:
                samples[side][lang][slot : slot + 1] = [(text[:_MAX_CHARACTERS], (row.file, row.line))]
    return samples


def _side_findings(
    samples: dict[str, Sample], tokenizer: Any, noun: str, limit: int, cut: bool, generated: bool
) -> Iterator[Finding]:
    long, unknown, rewritten = _Fault(), _Fault(), _Fault()
    unknown_id, special = tokenizer.unk_token_id, set(tokenizer.all_special_ids)
    # Only Marian splits targets in a way of its own; the others' target mode just wants a language.
    side = "text_target" if generated and hasattr(tokenizer, "spm_target") else "text"
    for lang, sample in samples.items():
        texts, places = [text for text, _ in sample], [place for _, place in sample]
        encoded = tokenizer(**{side: texts}, verbose=False)["input_ids"]
        _record(long, lang, places, [len(ids) > limit for ids in encoded])
        _record(unknown, lang, places, [unknown_id in ids for ids in encoded])
        tokens = sum(token == unknown_id or token not in special for ids in encoded for token in ids)
        unknown.shares[lang] = sum(ids.count(unknown_id) for ids in encoded) / max(1, tokens)
        decoded = tokenizer.batch_decode(
            encoded, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        changes = [
            "" if unknown_id in ids else _change(text, back, generated)
            for text, back, ids in zip(texts, decoded, encoded, strict=True)
        ]
        _record(rewritten, lang, places, list(map(bool, changes)))
        if rewritten.shares[lang] >= max(rewritten.shares.values()):
            rewritten.example = next(filter(None, changes), "")
    if cut:
        fix = "Raise --max-length if their ends matter."
        yield from long.finding(f"share of {noun}s that are cut at {limit} tokens", fix, 0.05)
    fix = "The model's vocabulary lacks these characters; choose a --model that covers the language."
    yield from unknown.finding(f"share of unknown tokens in the {noun}s", fix, 0.005)
    fix = "If the difference matters, choose a --model whose tokenizer keeps it."
    yield from rewritten.finding(
        f"share of {noun}s that the tokenizer rewrites, changed with no unknown token", fix, 0.05
    )


def _record(fault: _Fault, lang: str, places: list[Place], hits: list[bool]) -> None:
    fault.shares[lang] = sum(hits) / len(hits)
    fault.places += [place for place, hit in zip(places, hits, strict=True) if hit]


def _change(text: str, decoded: str, exact: bool) -> str:
    """A sentence that shows the first difference, apart from spacing, or nothing.

    In text that is only read, case and compatibility forms such as `…` or `，` lose no meaning.
    """

    def comparable(value: str) -> str:
        value = unicodedata.normalize("NFC", value) if exact else unicodedata.normalize("NFKC", value).lower()
        return "".join(
            char for char in value if not char.isspace() and unicodedata.category(char) not in ("Cf", "Cc")
        )

    before, after = comparable(text), comparable(decoded)
    if before == after:
        return ""
    at = next(
        (i for i, (a, b) in enumerate(zip(before, after, strict=False)) if a != b),
        min(len(before), len(after)),
    )
    start = max(0, at - 4)
    return f" For example, {excerpt(before[start : at + 5])} becomes {excerpt(after[start : at + 5])}."
