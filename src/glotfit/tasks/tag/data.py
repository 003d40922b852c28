"""A tagger's data: its types, and how its rows are held out and checked."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from glotfit.config.data import LabelKind
from glotfit.data import Finding, LabelSpace
from glotfit.data.checks.labels import merged_spellings
from glotfit.data.columns.opening import RoleTable
from glotfit.data.columns.roles import Roles
from glotfit.data.findings import Level, counted, listed
from glotfit.data.formats import Expect
from glotfit.data.rows import holdout
from glotfit.data.rows.builders import RowBuilder
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.spellings import loosely
from glotfit.data.rows.tally import Marks
from glotfit.data.sources.files import Shape
from glotfit.data.spec import DataSpec, Spelling
from glotfit.errors import DataError
from glotfit.tasks.tag import columns
from glotfit.tasks.tag.builder import TagBuilder
from glotfit.tasks.tag.gazetteer import Gazetteer
from glotfit.tasks.tag.spans import (
    SpanTypes,
    has_plain_tags,
    spans_of,
)
from glotfit.terminal import excerpt

# Names are compared within so many rows, which bounds the time and the memory of a check.
_MOST_COMPARED_ROWS = 100_000
# A country is a place or a team, so some names do have two types. A greater share of the names is a fault.
_USUAL_AMBIGUITY = 0.2


class TagDataSpec(DataSpec):
    shape: Shape = "tagged"
    answer_roles: tuple[str, ...] = ("label",)
    own_settings: tuple[str, ...] = ("max_labels", "merge_labels", "empty_labels")
    labels_are_structures = True
    label_class = SpanTypes

    def expects(self, labelled: bool) -> Expect:
        return "tagged" if labelled else "tokens"

    def infer_roles(self, roles: Roles) -> None:
        columns.infer_roles(roles)

    def row_builder(self, opened: RoleTable, labels: LabelSpace | None) -> RowBuilder:
        return TagBuilder(opened)

    def label_space(self, train: Collection, kind: LabelKind | None) -> SpanTypes:
        name = train.files[0].name
        if not train.tally.label_names:
            raise DataError(
                f"{name}: no row has a span, so there is nothing to learn.\n"
                "If the tags are in another column, name it with --label."
            )
        files = {has_plain_tags(row): row.file for row in train.spool}
        if len(files) > 1:
            raise DataError(
                f"{files[True]} has a plain tag for each word, and {files[False]} has spans.\n"
                "Train on one kind, or name the column with --label."
            )
        written = _as_written(train, plain=True in files)
        if written.plain or not train.options.merge_labels:
            return written
        counts = train.label_counts(written)
        usual: dict[str, str] = {}
        for label in sorted(counts, key=lambda label: -counts[label]):
            usual.setdefault(loosely(label), label)
        return SpanTypes("multilabel", tuple(sorted(usual.values())))

    def findings(self, data: Collection, labels: LabelSpace | None, spelling: Spelling) -> Iterator[Finding]:
        if not isinstance(labels, SpanTypes):
            return
        if data.split != "train":
            yield from _unknown_types(data, labels)
        elif not labels.plain:
            yield from merged_spellings(data, labels)
            yield from _inconsistent_names(data, labels)

    def held_out(
        self, train: Collection, labels: LabelSpace | None, spelling: Spelling, seed: int
    ) -> list[int]:
        """A document repeats its names, so its sentences stay together."""
        is_grouped = "group" in train.files[0].columns
        strata = train.row_labels(_as_written(train))
        if isinstance(labels, SpanTypes) and labels.plain:
            strata = np.zeros_like(strata)  # nearly every row has its own set of them
        return holdout.held_rows(train.tally, strata, train.row_languages(spelling), seed, grouped=is_grouped)


DATA_SPEC = TagDataSpec("tag")


def _as_written(data: Collection, plain: bool = False) -> SpanTypes:
    """With each spelling as a type of its own."""
    return SpanTypes("multilabel", tuple(sorted(data.tally.label_names)), plain=plain)


def _unknown_types(data: Collection, types: SpanTypes) -> Iterator[Finding]:
    unknown = {label for label in data.tally.label_names if types.position(label) is None}
    if not unknown:
        return
    has_unknown = np.array([not unknown.isdisjoint(label_set) for label_set in data.tally.label_sets])
    rows = np.flatnonzero(has_unknown[data.tally.numbers("labels")])
    message = (
        f"{counted(len(rows), 'row')} with the type {listed(sorted(unknown))}, which the model does not "
        f"know, so those spans count as missed. It has {listed(types.names)}."
    )
    yield data.tally.finding("warning", rows, message, quotes=())


def _inconsistent_names(data: Collection, types: SpanTypes) -> Iterator[Finding]:
    gazetteer = Gazetteer(islice(data.spool, _MOST_COMPARED_ROWS), types)
    retyped = Marks()
    untagged = Marks()
    for row in islice(data.spool, _MOST_COMPARED_ROWS):
        for span in types.respelt(spans_of(row)):
            name = row.text[span.start : span.end]
            if span.label != gazetteer.usual_type(name):
                retyped.add(row.file, row.line, name)
        for name in gazetteer.untagged_in(row):
            if gazetteer.types[name].total() > 1:
                untagged.add(row.file, row.line, name)

    if retyped.count:
        ambiguous = sum(len(counts) > 1 for counts in gazetteer.types.values())
        recurring = sum(counts.total() > 1 for counts in gazetteer.types.values())
        level: Level = "warning" if ambiguous > _USUAL_AMBIGUITY * recurring else "note"
        quote = excerpt(retyped.example)
        counts = gazetteer.types[retyped.example].most_common()
        ways = " and ".join(f"{excerpt(label)} ({count:,})" for label, count in counts)
        message = (
            f"{counted(ambiguous, 'name')} tagged in different ways, such as {quote}, which is {ways}. "
            "The lines have the rarer type. Correct those that the context does not explain."
        )
        yield retyped.finding(level, message, quotes=[quote])
    if untagged.count:
        quote = excerpt(untagged.example)
        message = (
            f"a name that is tagged elsewhere has no tag in {counted(untagged.count, 'place')}, as with "
            f"{quote}. The model learns that it is no span there. Tag those that were overlooked."
        )
        yield untagged.finding("note", message, quotes=[quote])
