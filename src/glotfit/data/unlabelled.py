"""Texts without answers, as further training rows for a student."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from glotfit.config.data import DataOptions
from glotfit.data.corpus import Corpus, read_inputs
from glotfit.data.findings import Finding, counted
from glotfit.data.languages import same_language
from glotfit.data.rows.detected import with_languages
from glotfit.data.rows.row import Row
from glotfit.data.rows.split import Split, Spool
from glotfit.data.rows.tally import normalised
from glotfit.data.spec import DataSpec
from glotfit.errors import DataError

_MARK = "unlabelled"
_BLOCK_ROWS = 256
_NOTE = "The student learns from"


def is_unlabelled(row: Row) -> bool:
    return bool(row.extra == _MARK)


def unlabelled_rows(corpus: Corpus) -> Iterator[Row]:
    return islice(corpus.train_and_unlabelled or (), len(corpus.train), None)


def without_unlabelled(corpus: Corpus) -> Corpus:
    lang_counts = Counter(row.key for row in unlabelled_rows(corpus))
    return replace(
        corpus,
        train_and_unlabelled=None,
        findings=[finding for finding in corpus.findings if not finding.message.startswith(_NOTE)],
        rows=corpus.rows - lang_counts.total(),
        lang_counts=dict(Counter(corpus.lang_counts) - lang_counts),
    )


def with_unlabelled(
    corpus: Corpus,
    data_spec: DataSpec,
    data: Sequence[str],
    options: DataOptions,
    workdir: Path,
    earlier: Iterable[Row] = (),
    note: str = "",
) -> Corpus:
    """The corpus with more texts in its `all_training`: the `earlier` rows, and then those of `data`.

    The data is read as `predict` reads its input. A `note` replaces the one on what a student learns from.
    """
    findings: list[Finding] = []
    scored = {text for split in (corpus.valid, corpus.test) for row in split or () for text in _texts(row)}
    spelling = _Spelling(corpus.lang_counts)
    spool = Spool(workdir, corpus.train)

    lang_counts: Counter[str] = Counter()
    leaked = detected = 0
    rows = iter(earlier)
    if data:
        new_rows = read_inputs(
            data_spec,
            data,
            options,
            trained_columns=corpus.columns,
            notify=findings.append,
            skips_unusable=True,
        )
        if options.detect_lang:
            new_rows = with_languages(new_rows, corpus.languages, findings.append)
        rows = chain(earlier, new_rows)
    for block in iter(lambda: list(islice(rows, _BLOCK_ROWS)), []):
        new = [_marked(row, spelling) for row in block if tuple(map(normalised, row.texts)) not in scored]
        spool.extend(new)
        leaked += len(block) - len(new)
        lang_counts.update(row.key for row in new)
        detected += sum(bool(row.detected) for row in new)

    if not spool.size:
        raise DataError(f"{', '.join(data)} has no text to learn from that is not also scored.")
    message = note or f"{_NOTE} {counted(lang_counts.total(), 'unlabelled text')}."
    if leaked:
        message += f" Left out are {leaked:,} that the validation or test rows have too."
    findings.append(Finding("note", message, quotes=()))
    return replace(
        corpus,
        train_and_unlabelled=Split.of(spool),
        findings=[*corpus.findings, *findings],
        rows=corpus.rows + lang_counts.total(),
        lang_counts=dict(Counter(corpus.lang_counts) + lang_counts),
        languages=dict(Counter(corpus.languages) + lang_counts),
        detected_rows=corpus.detected_rows + detected,
    )


def _marked(row: Row, spelling: Mapping[str, str]) -> Row:
    place: dict[str, Any] = {"file": row.file, "line": row.line}
    return Row(row.text, spelling[row.lang], second=row.second, extra=_MARK, detected=row.detected, **place)


def _texts(row: Row) -> Iterator[tuple[str, ...]]:
    """Each input that a model is given of this row."""
    yield tuple(map(normalised, row.texts))
    yield from ((normalised(target),) for target in row.targets)


class _Spelling(dict[str, str]):
    """Each language's code as it was first spelt."""

    def __init__(self, known: Mapping[str, Any]) -> None:
        super().__init__({code: code for code in known})

    def __missing__(self, code: str) -> str:
        self[code] = next((known for known in self.values() if same_language(known, code)), code)
        return self[code]
