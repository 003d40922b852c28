"""The corpus of a run with `--classes`: what defines the classes, any labelled rows, and a pile of texts.

Each class's name, description and examples are training rows, so a run stores and compares them as it does
any data. The pile follows as the unlabelled rows.
"""

import difflib
import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from random import Random

import numpy as np

from glotfit.config.data import FILE_LIMITS, DataOptions, LabelKind
from glotfit.data.checks import labels as label_checks
from glotfit.data.classes import Class, name_as_words
from glotfit.data.columns import label_columns, names, single_texts
from glotfit.data.columns.opening import RoleTable
from glotfit.data.columns.profile import Column
from glotfit.data.columns.roles import Roles
from glotfit.data.columns.sheets import NEW_LABEL
from glotfit.data.corpus import Corpus, read_inputs
from glotfit.data.findings import Finding, counted, listed
from glotfit.data.replay import REPLAYED_ROWS, ROWS_FOR_A_LABEL, Replay
from glotfit.data.rows.builders import LabelledBuilder, RowBuilder
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.detected import with_languages
from glotfit.data.rows.division import LearnedRows
from glotfit.data.rows.label_cells import MISSING_LABEL, NO_LABEL, UNLABELLED
from glotfit.data.rows.labels import LabelSpace, clean_label
from glotfit.data.rows.row import Row
from glotfit.data.rows.tally import row_key
from glotfit.data.spec import LabelledDataSpec, Spelling
from glotfit.data.unlabelled import with_unlabelled
from glotfit.errors import DataError, SettingsError
from glotfit.terminal import excerpt

# The run keeps a sample of a larger pile.
MOST_PILE_ROWS = 10_000
# Of fewer labelled rows, a tenth is too few to judge by, and all of them are needed to learn from.
LEAST_ROWS_TO_HOLD_OUT = 200
# The `extra` of the rows that are no texts of the user's, but say what a class is.
NAME = "class name"
DESCRIPTION = "class description"
_SOURCE = "--classes"  # the `file` of those rows and of the examples


def defines_class(row: Row) -> bool:
    return row.extra in (NAME, DESCRIPTION)


def definitions(corpus: Corpus) -> list[Row]:
    """The rows with the classes' names and descriptions. A run without `--classes` has none."""
    return list(filter(defines_class, takewhile(lambda row: row.file == _SOURCE, corpus.train)))


def load_with_classes(
    task: str,
    classes: list[Class],
    options: DataOptions,
    load: Callable[[LabelledDataSpec, DataOptions], Corpus],
    unlabelled: Sequence[str],
    replay: Replay | None,
    workdir: Path,
) -> Corpus:
    """`load` reads the data by a spec, as `load_corpus` does. The `unlabelled` files join the pile.

    `replay` has the model that `--model` names, if that may have classes to keep.
    """
    if options.label_kind in ("multilabel", "regression") or len(options.label) > 1:
        raise SettingsError("--classes is for texts with one class each. Leave it out, and label some rows.")
    ignores_labels = options.label == ["none"]
    replayed = 0
    notes: list[Finding] = []
    if replay and not replay.parent.is_pretrained:
        classes, replayed, notes = _with_parents_classes(classes, replay)
    data_spec = ClassesDataSpec(task, classes, ignores_labels)
    changes = {"label_kind": "multiclass", "label": [] if ignores_labels else options.label}
    corpus = load(data_spec, options.model_copy(update=changes))
    if not corpus.train:
        raise DataError("Every class's name is a validation or test text.\nGive the classes descriptions.")
    corpus = replace(data_spec.recounted(corpus), replayed_rows=replayed).with_findings(notes)
    _require_meanings(classes, corpus)

    pile = data_spec.pile
    if unlabelled:
        limits = DataOptions.parse(options.model_dump(include=FILE_LIMITS))
        read = partial(read_inputs, trained_columns=corpus.columns, notify=corpus.findings.append)
        for row in read(data_spec, unlabelled, limits, skips_unusable=True):
            pile.add(row)
    rows = pile.rows()
    is_known = LearnedRows.of(row for split in corpus.splits().values() for row in split).among(rows)
    rows = [row for row, known in zip(rows, is_known, strict=True) if not known]
    if not rows:
        return corpus
    if options.detect_lang:
        rows = list(with_languages(rows, corpus.languages, corpus.findings.append))
    corpus = with_unlabelled(corpus, data_spec, [], options, workdir, earlier=rows, note=pile.note(len(rows)))
    return replace(corpus, rows=corpus.rows - len(is_known) + pile.size)


def _with_parents_classes(classes: list[Class], replay: Replay) -> tuple[list[Class], int, list[Finding]]:
    """The parent's classes and then the new ones, the number of its rows among their examples, and a note."""
    parent = replay.parent
    old = parent.labels
    shares_a_class = any(old.name_of(each.name) for each in classes)
    if old.kind not in ("binary", "multiclass") or not (shares_a_class or replay.forget is False):
        message = f"The labels of {parent.name} will be gone. To keep classes, name one of them in --classes."
        return classes, 0, [Finding("note", message, quotes=())]

    joint = {name: Class(name) for name in old.names}
    for row in replay.parent_rows.train or ():
        known = joint[old.name_of(row.labels[0]) or row.labels[0]]
        if row.extra == DESCRIPTION:
            known.description = row.text
        elif row.extra != NAME:
            known.examples.append(" ".join(row.texts))
    most = max(ROWS_FOR_A_LABEL, REPLAYED_ROWS // len(joint))
    for known in joint.values():
        known.examples = Random(replay.seed).sample(known.examples, min(most, len(known.examples)))
    replayed = sum(len(known.examples) for known in joint.values())

    for each in classes:
        known = joint.setdefault(old.name_of(each.name) or each.name, Class(each.name))
        known.description = each.description or known.description
        known.examples += each.examples
    message = (
        f"The model keeps the {len(old.names):,} classes of {parent.name}, with {counted(replayed, 'row')} "
        "of its own as their examples. --forget learns only those of --classes."
    )
    return list(joint.values()), replayed, [Finding("note", message, quotes=())]


def _require_meanings(classes: list[Class], corpus: Corpus) -> None:
    """A code such as 3 says nothing of its texts."""
    unknown = [
        each.name
        for each in classes
        if not any(map(str.isalpha, each.name + each.description)) and not corpus.label_counts[each.name]
    ]
    if unknown:
        raise DataError(
            f"Nothing says what the class {listed(unknown)} is.\n"
            "Name it in words, or give --classes a file with its description or examples."
        )


class Pile:
    """A sample of distinct texts: those with the lowest hashes, whatever their order in the files."""

    def __init__(self) -> None:
        self.size = 0  # of the whole pile
        self._kept: dict[bytes, Row] = {}
        self._is_sample = False

    def add(self, row: Row) -> None:
        self.size += 1
        self._kept.setdefault(row_key(row), row)
        if len(self._kept) >= 2 * MOST_PILE_ROWS:
            self._thin_out()

    def rows(self) -> list[Row]:
        self._thin_out()
        return list(self._kept.values())

    def note(self, rows: int) -> str:
        """For the user, of a run that takes so many of the rows."""
        sample = f", a sample of {self.size:,}" if self._is_sample else ""
        return f"The classes are looked for among {counted(rows, 'unlabelled text')}{sample}."

    def _thin_out(self) -> None:
        if len(self._kept) > MOST_PILE_ROWS:
            highest = heapq.nsmallest(MOST_PILE_ROWS, self._kept)[-1]
            self._kept = {key: row for key, row in self._kept.items() if key <= highest}
            self._is_sample = True


class ClassesDataSpec(LabelledDataSpec):
    """For one reading. The training files need no labels, and their rows without one go to the `pile`."""

    sets_rows_aside = True

    def __init__(self, task: str, classes: list[Class], ignores_labels: bool) -> None:
        super().__init__(task)
        class_names = tuple(each.name for each in classes)
        kind: LabelKind = "binary" if len(classes) == 2 else "multiclass"
        self.labels = LabelSpace(kind, class_names, columns=("label",))
        self.ignores_labels = ignores_labels
        self.given_rows = [row for each in classes for row in _rows_of(each)]
        self.pile = Pile()
        self.piled_by_table: list[int] = []

    def infer_roles(self, roles: Roles) -> None:
        if not roles.labelled or roles.known_labels:  # rows to predict from, or to score
            if self.ignores_labels:
                roles.passed_over = ()  # the column that training ignores still labels these
            super().infer_roles(roles)
            return
        single_texts.infer_id(roles)
        if self.ignores_labels:
            roles.chosen.pop("label", None)
        else:
            by_content = roles.free(self._holds_classes)
            by_name = roles.named(names.LABEL, lambda column: not column.is_prose)
            by_both = [column for column in by_name if column in by_content]
            roles.settle("label", by_both or by_content or by_name)
        label_columns.infer_text_pair(roles)
        single_texts.infer_text(roles, may_be_pair=True)
        single_texts.infer_lang(roles)

    def _holds_classes(self, column: Column) -> bool:
        """Whether most of its filled cells name classes. A model's own answers are no labels."""
        if column.key.endswith(("prediction", "suggested")):
            return False
        named = sum(
            count for value, count in column.counts.items() if self.labels.name_of(clean_label(value))
        )
        return 2 * named > len(column.values)

    def row_builder(self, opened: RoleTable, labels: LabelSpace | None) -> RowBuilder:
        if not opened.roles.labelled or opened.split != "train":
            return super().row_builder(opened, labels)
        has_labels = "label" in opened.roles.chosen
        return _Sorter(self, LabelledBuilder(opened, self.labels) if has_labels else RowBuilder(opened))

    def label_space(self, train: Collection, kind: LabelKind | None) -> LabelSpace:
        named = (file.columns.get("label") for file in train.files)
        columns = next((columns for columns in named if columns and columns != [NEW_LABEL]), None)
        space = replace(
            self.labels, columns=tuple(columns or self.labels.columns), missing=train.options.missing_labels
        )
        space = space.with_positive_last(train.options.positive, dict.fromkeys(space.names, 0))
        if space.positive and space.positive.in_doubt:
            return replace(space, positive=replace(space.positive, reason="as the second of --classes"))
        return space

    def findings(self, data: Collection, labels: LabelSpace | None, spelling: Spelling) -> Iterator[Finding]:
        """Rare and missing classes are what `--classes` is for, so they are not warned of."""
        if data.split == "train":
            return label_checks.conflicts(data, data.row_labels(labels))
        return super().findings(data, labels, spelling)

    def holds_out(self, train: Collection) -> bool:
        return train.tally.size - len(self.given_rows) >= LEAST_ROWS_TO_HOLD_OUT

    def held_out(
        self, train: Collection, labels: LabelSpace | None, spelling: Spelling, seed: int
    ) -> list[int]:
        """Only rows of the data are held out, and none that defines a class."""
        of_data = np.flatnonzero(~np.isin(train.tally.keys(), LearnedRows.of(self.given_rows).keys))
        if not len(of_data):
            return []
        return list(of_data[super().held_out(train.subset(of_data), labels, spelling, seed)].tolist())

    def recounted(self, corpus: Corpus) -> Corpus:
        """With each file's own rows, and with no name or description among the labelled ones."""
        files = list(corpus.files)
        for number, piled in enumerate(self.piled_by_table):
            files[number] = replace(files[number], rows=files[number].rows + piled)
        counts = dict(corpus.label_counts)
        defined = list(filter(defines_class, self.given_rows))
        for row in defined:
            counts[row.labels[0]] -= 1
        langs = Counter(corpus.lang_counts) - Counter(row.key for row in self.given_rows)
        rows = corpus.rows - len(defined)
        return replace(corpus, files=files, label_counts=counts, lang_counts=dict(langs), rows=rows)


def _rows_of(each: Class) -> Iterator[Row]:
    def row(text: str, extra: str | None = None) -> Row:
        return Row(text, labels=(each.name,), extra=extra, file=_SOURCE)

    yield row(name_as_words(each.name) or each.name, NAME)
    if each.description:
        yield row(each.description, DESCRIPTION)
    yield from map(row, dict.fromkeys(each.examples))


class _Sorter(RowBuilder):
    """Passes a table's labelled rows on, and piles up the others."""

    def __init__(self, data_spec: ClassesDataSpec, builder: RowBuilder) -> None:
        super().__init__(builder.opened)
        self._data_spec = data_spec
        self._builder = builder
        self.labels = builder.labels

    def findings(self) -> Iterator[Finding]:
        return self._builder.findings()

    def all_examples(self) -> Iterator[Row]:
        data_spec = self._data_spec
        data_spec.piled_by_table.append(0)
        for row in self._builder.all_examples():
            if row.problem in (None, NO_LABEL, MISSING_LABEL, UNLABELLED) and not row.labels:
                data_spec.pile.add(row)
                data_spec.piled_by_table[-1] += 1
            elif row.problem is None:
                yield replace(row, labels=self._class_of(row))
            else:
                yield row

    def _class_of(self, row: Row) -> tuple[str]:
        labels = self._data_spec.labels
        (label,) = row.labels
        if name := labels.name_of(label):
            return (name,)
        near = difflib.get_close_matches(label, labels.names, n=1)
        hint = f"Did you mean {excerpt(near[0])}? " if near else ""
        raise DataError(
            f"{row.file}, line {row.line}: the label {excerpt(label)} is none of the classes, "
            f"which are {listed(labels.names)}.\n{hint}Correct it, or add it to --classes. "
            "If that column holds no labels, give --label none."
        )
