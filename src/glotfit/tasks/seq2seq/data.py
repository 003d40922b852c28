"""How pairs are read and checked, and which of them a run uses."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from glotfit.data import Row
from glotfit.data.checks import pairs as pair_checks
from glotfit.data.columns import names
from glotfit.data.columns.pairing import Sides
from glotfit.data.findings import Finding, counted
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.labels import LabelSpace
from glotfit.data.spec import PairDataSpec, Spelling
from glotfit.errors import DataError

_FEW_PAIRS = 10


class TranslateDataSpec(PairDataSpec):
    generates_targets = True
    sides = Sides(
        source_names=(names.SOURCE | names.ORIGINAL, names.FIRST_OF_PAIR, names.PLAIN_TEXT),
        target_names=(names.TARGET | names.TRANSLATION, names.SECOND_OF_PAIR),
    )

    def findings(self, data: Collection, labels: LabelSpace | None, spelling: Spelling) -> Iterator[Finding]:
        languages = data.row_languages(spelling)
        yield from pair_checks.copies(data)
        yield from pair_checks.alignment_slips(data, languages)
        yield from pair_checks.extreme_lengths(data, languages)
        yield from _further_references(data)


class SummarizeDataSpec(PairDataSpec):
    generates_targets = True
    sides = Sides(
        source_names=(names.SOURCE | names.DOCUMENT, names.REPORT),
        target_names=(names.TARGET | names.SUMMARY, names.ABSTRACT, names.TITLE),
        across_languages=False,
        source_is_longer=True,
    )

    def findings(self, data: Collection, labels: LabelSpace | None, spelling: Spelling) -> Iterator[Finding]:
        yield from pair_checks.copies(data)
        yield from _long_summaries(data)
        yield from _further_references(data)


def _long_summaries(data: Collection) -> Iterator[Finding]:
    lengths = data.tally.pair_lengths()  # [rows, source and target]
    longer = np.flatnonzero(lengths[:, 1] > lengths[:, 0])
    if not len(longer):
        return
    fact = f"by length, the summary exceeds its source in {counted(len(longer), 'pair')}."
    is_inferred = data.split == "train" and not (data.options.source or data.options.target)
    if is_inferred and len(longer) > max(_FEW_PAIRS, data.tally.size / 2):
        columns = data.files[0].columns
        raise DataError(
            f"{data.files[0].name}: {fact}\nThe sides may be swapped. Name them: as they are read now, that "
            f"is --source {shlex.quote(columns['source'])} --target {shlex.quote(columns['target'][0])}."
        )
    yield data.tally.finding("warning", longer, f"{fact} Check or remove them.", quotes=())


def _further_references(data: Collection) -> Iterator[Finding]:
    marks = data.tally.several_targets
    if marks.count and data.split == "train":
        message = (
            f"there are several targets in {counted(marks.count, 'row')}. The model learns the first, and "
            "the others count only in scores. To learn them all, give each a row of its own."
        )
        yield marks.finding("note", message, quotes=())


TRANSLATE_DATA_SPEC = TranslateDataSpec("translate")
SUMMARIZE_DATA_SPEC = SummarizeDataSpec("summarize")


@dataclass(frozen=True)
class SelectedRows:
    """Rows under `--both-directions` and `--max-train-rows`. Can be read many times, as a split can."""

    rows: Iterable[Row]
    both_directions: bool
    most_rows: int | None = None  # of each language pair

    def __iter__(self) -> Iterator[Row]:
        seen: Counter[str] = Counter()
        for row in self.rows:
            seen[row.named_key] += 1
            if self.most_rows and seen[row.named_key] > self.most_rows:
                continue
            yield row
            if self.both_directions:
                yield replace(
                    row,
                    text=row.targets[0],
                    targets=(row.text,),
                    lang=row.target_lang,
                    target_lang=row.lang,
                    detected="",
                )
