"""What the labels of a split's files come to together, and whether they belong together."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from glotfit.config.data import DataOptions, LabelKind
from glotfit.data.columns.names import folded
from glotfit.data.findings import Finding, finding_at, listed
from glotfit.data.formats.table import as_number
from glotfit.data.rows.label_cells import LabelReader
from glotfit.data.rows.labels import LabelSpace, share
from glotfit.data.rows.spellings import are_answers, loosely
from glotfit.errors import DataError
from glotfit.terminal import excerpt

_COLUMNS = "a column for each label"
_WORDS = "words"
_NUMBERS = "numbers"
_SHARES = "shares from 0 to 1"
_ZEROS_AND_ONES = "zeros and ones"
_FEW_CLASSES = 10


@dataclass(frozen=True)
class FileLabels:
    """The labels of one file that has been read."""

    file: str
    columns: Sequence[str]
    reader: LabelReader

    @property
    def names(self) -> Collection[str]:
        return self.columns if len(self.columns) > 1 else self.reader.seen

    @property
    def kind(self) -> str:
        if len(self.columns) > 1:
            return _COLUMNS
        shares = {share(name) for name in self.names}
        if None not in shares:
            return _ZEROS_AND_ONES if shares <= {0, 1} else _SHARES
        return _NUMBERS if all(as_number(name) is not None for name in self.names) else _WORDS

    def describe(self) -> str:
        if len(self.columns) > 1:
            return f"{self.file} has {_COLUMNS}: {listed(self.columns, 5)}"
        examples = listed(sorted(self.names), 5)
        return f"{self.file} has {self.kind} in column {excerpt(self.columns[0])}: {examples}"


def joint_space(
    files: Sequence[FileLabels], seen: Collection[str], options: DataOptions, kind: LabelKind | None
) -> LabelSpace:
    """The space for the labels `seen` in these files."""
    readers = [file.reader for file in files]
    vector_names = max((reader.vector_names for reader in readers), key=len)
    keeps_empty = any(reader.keeps_empty for reader in readers)
    space = LabelSpace.infer(
        {*seen, *vector_names},
        several=keeps_empty or any(reader.several for reader in readers),
        soft=any(reader.soft for reader in readers),
        columns=files[0].columns,
        kind=kind,
    )
    separator = options.label_separator
    if space.kind == "multilabel":
        separator = separator or next((reader.separator for reader in readers if reader.separator), None)
    codes = {name: int(code) for code, name in readers[0].class_names.items()}
    return replace(
        space, separator=separator, keeps_empty=keeps_empty, missing=options.missing_labels
    ).with_codes(codes)


def require_one_kind(first: FileLabels, later: FileLabels) -> None:
    """Stop if a later training file labels its rows in another way than the first does."""
    if not first.names or not later.names or are_answers({*first.names, *later.names}):
        return
    first_names = set(map(folded, first.names))
    later_names = set(map(folded, later.names))
    kinds = {first.kind, later.kind}
    if first.kind == _COLUMNS:
        agree = later_names <= first_names
    elif later.kind == _COLUMNS:
        agree = not later_names.isdisjoint(first_names)
    elif len(kinds) == 1 or kinds in ({_ZEROS_AND_ONES, _SHARES}, {_ZEROS_AND_ONES, _NUMBERS}):
        agree = True
    else:
        # A file for each class has one label, which says nothing of its kind.
        one_class = min(len(first_names), len(later_names)) < 2
        agree = one_class or (_WORDS in kinds and not later_names.isdisjoint(first_names))
    if not agree:
        raise DataError(
            f"The files disagree on the label.\n  {first.describe()}\n  {later.describe()}\n"
            "Give every file the same kind of label, name the column with --label, or leave one file out."
        )


def label_findings(files: Sequence[FileLabels], options: DataOptions) -> Iterator[Finding]:
    """The choices that were made in reading the training files' labels."""
    first = files[0]
    for later in files[1:]:
        each_has_several = min(len(first.names), len(later.names)) > 1
        are_disjoint = set(map(loosely, first.names)).isdisjoint(map(loosely, later.names))
        are_merged = are_answers({*first.names, *later.names})
        if each_has_several and are_disjoint and not are_merged and first.kind == later.kind == _WORDS:
            # As many classes in each may well be the same ones, in another language.
            if len(first.names) == len(later.names) <= _FEW_CLASSES and options.label_kind is None:
                kind = "multilabel" if first.reader.several or later.reader.several else "multiclass"
                raise DataError(
                    f"The files have no label in common.\n  {first.describe()}\n  {later.describe()}\n"
                    f"If they mean the same, spell them alike. If all are classes, give --label-kind {kind}."
                )
            theirs = listed(sorted(later.names), 5)
            message = (
                f"its labels, {theirs}, are none of those in {first.file}, and are learnt as further "
                "classes. If they mean the same, spell them alike; if they answer another question, leave "
                "the file out."
            )
            yield finding_at("warning", later.file, [], message, quotes=[theirs])
            break
    joined = [file for file in files if file.reader.separator and file.reader.several]
    if joined and not options.label_separator:
        message = (
            f"column {excerpt(joined[0].columns[0])} is read as several labels, joined by "
            f"{excerpt(joined[0].reader.separator)}. --label-separator none keeps each cell whole."
        )
        yield finding_at("note", joined[0].file, [], message, quotes=())
