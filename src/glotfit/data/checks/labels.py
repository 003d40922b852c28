"""Checks of a classifier's labels."""

import shlex
from collections.abc import Iterable, Iterator

import numpy as np

from glotfit.data.checks.rows import SPLIT_NAMES, combined_hashes
from glotfit.data.columns.profile import MOST_NUMBER_CLASSES
from glotfit.data.findings import Finding, Level, counted, finding_at, listed
from glotfit.data.formats.table import as_number
from glotfit.data.rows import separators
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.label_cells import NO_LABEL
from glotfit.data.rows.labels import LabelSpace, share
from glotfit.data.rows.missing import MissingLabels
from glotfit.data.rows.tally import Integers
from glotfit.errors import DataError
from glotfit.terminal import excerpt

_RARE = 5
_IMBALANCE = 5
_MIN_ROWS = 20
_PLACEHOLDERS = ("-1", "-", "?")  # What data sets write where the raters did not agree, or were not asked.
_SEPARATOR_NAMES = {",": "comma", " ": "space", "\t": "tab", "\n": "newline"}
_MOST_NAMES_IN_EXAMPLE = 8


def _rows_with(data: Collection, space: LabelSpace, names: Iterable[str]) -> Integers:
    wanted = set(names)
    sets = [index for index, labels in enumerate(data.label_names(space)) if wanted.intersection(labels)]
    return np.flatnonzero(np.isin(data.tally.numbers("labels"), sets))


def require_something_to_learn(data: Collection, space: LabelSpace) -> None:
    name = data.files[0].name
    column = listed(space.columns)
    distinct = len(data.tally.label_sets) if space.soft else len(set(data.label_names(space)))
    if distinct < 2 and not (space.soft and space.kind == "multilabel"):
        only = listed(next(iter(data.tally.label_sets))) or "none"
        raise DataError(
            f"{name}: every row has the same label ({only}), so there is nothing to learn.\n"
            f"Add rows with another label, or name another column than {column} with --label."
        )
    if data.options.label_kind == "binary" and len(space.names) != 2:
        raise DataError(
            f"{name}: --label-kind binary needs two labels, but there are {len(space.names):,}: "
            f"{listed(space.names)}.\nMerge or correct them, or give --label-kind multiclass."
        )
    numbers = [as_number(label) for label in space.names]
    fractions = [number for number in numbers if number and number % 1]
    are_measurements = len(numbers) > MOST_NUMBER_CLASSES and len(fractions) > len(numbers) / 2
    if are_measurements and data.options.label_kind != "multiclass":
        raise DataError(
            f"{name}: column {column} holds measurements such as {listed(space.names[1:4])}, not classes.\n"
            "Give --label-kind regression to predict them, or name another column with --label."
        )


def conflicts(data: Collection, labels: Integers) -> Iterator[Finding]:
    texts = data.tally.hashes("text")
    _, firsts = np.unique(combined_hashes(texts, labels), return_index=True)
    distinct, labellings = np.unique(texts[firsts], return_counts=True)
    disputed = distinct[labellings > 1]
    if len(disputed):
        message = f"conflicting labels for {counted(len(disputed), 'text')}. All are kept; settle on one."
        yield data.tally.finding("warning", np.flatnonzero(np.isin(texts, disputed)), message, quotes=())


def maybe_joined(data: Collection, space: LabelSpace) -> Iterator[Finding]:
    """Labels that were kept whole, though all the rows together suggest that they are lists."""
    is_settled = data.options.label_separator or data.options.label_kind or space.codes
    if is_settled or space.soft or len(space.columns) > 1:
        return
    guess = separators.guess_separator(data.label_counts(space))
    if guess is None or (space.kind == "multilabel" and not guess.sure):
        return
    splitter = separators.Splitter(guess.separator)
    joined = [name for name in space.names if len(splitter.split(name)) > 1]
    rows = _rows_with(data, space, joined)
    if guess.separator == space.separator or not len(rows):
        return
    flag = _SEPARATOR_NAMES.get(guess.separator) or shlex.quote(guess.separator)
    names = listed(joined, 3)
    message = (
        f"the label {names} may be one class, or several. If it is a list of labels, give "
        f"--label-separator {flag} to split it; if not, --label-separator none keeps it whole."
    )
    finding = data.tally.finding("warning", rows, message, quotes=[names])
    # Names such as `alarm_set` and `calendar_set` share their words too, and are far commoner.
    if guess.sure or guess.separator not in separators.WORD_JOINERS:
        raise DataError(finding.message)
    yield finding


def balance(data: Collection, space: LabelSpace) -> Iterator[Finding]:
    counts = data.label_counts(space)
    present = {name: count for name, count in counts.items() if count}
    if absent := listed(name for name in counts if name not in present):
        message = f"No training row has the label {absent}. Add some, or leave it out."
        yield Finding("warning", message, quotes=[absent])
    if data.tally.size < _MIN_ROWS or not present:
        return
    if rare := [name for name, count in present.items() if count < _RARE]:
        fix = "Correct typing mistakes, add rows or merge labels."
        if len(rare) > data.tally.size / 2:
            fix = "Nearly every row has its own; if the column holds ids or text, name another with --label."
        message = f"the label {listed(rare)} is rare, with fewer than {_RARE} rows. {fix}"
        yield data.tally.finding("warning", _rows_with(data, space, rare), message, quotes=[listed(rare)])

    most = max(present.values())
    rarest = min(present, key=present.__getitem__)
    if most >= _IMBALANCE * present[rarest]:
        is_severe = most >= 2 * _IMBALANCE * present[rarest] and space.kind != "multilabel"
        level: Level = "warning" if is_severe else "note"
        message = (
            f"the labels are imbalanced: {excerpt(rarest)} has {counted(present[rarest], 'row')}, and the "
            f"commonest has {most:,}. Judge by macro F1 or ROC AUC rather than accuracy, "
            "and try --balance label."
        )
        yield data.tally.finding(level, _rows_with(data, space, [rarest]), message, quotes=[excerpt(rarest)])


def require_one_reading(data: Collection, space: LabelSpace) -> None:
    """Stop where the training rows' labels may be meant in two ways."""
    _question_blanks(data, space)
    _question_strays(data, space)


def _question_blanks(data: Collection, space: LabelSpace) -> None:
    blanks = sum(file.reader.doubtful_blanks for file in data.file_labels)
    is_settled = "empty_labels" in data.options.model_fields_set
    if space.kind == "multilabel" and blanks and not is_settled and NO_LABEL in data.skips:
        fact = f"the label is empty in {counted(blanks, 'row')}, while others have several."
        raise DataError(
            f"{data.skips[NO_LABEL].finding('error', fact).message}\n"
            "If none of the labels applies to them, give --empty-labels none. "
            "If they have not been labelled, give --empty-labels skip."
        )


def _question_strays(data: Collection, space: LabelSpace) -> None:
    """A few rows whose label may stand for none: a word among numbers, or `-1` among class indexes."""
    if space.kind != "multiclass" or space.codes or data.options.missing_labels:
        return
    counts = data.label_counts(space)
    missing = MissingLabels(None, counts)
    words = [name for name in counts if as_number(name) is None]
    if late := [name for name in counts if name in missing]:  # The first rows did not show that.
        names = late
    elif 0 < sum(counts[name] for name in words) <= 0.1 * data.tally.size:
        names = words
    elif 0 < counts.get("-1", 0) <= 0.05 * data.tally.size and "-2" not in counts:
        names = ["-1"]
    else:
        return
    fact = f"the label {listed(names)} is unlike the others."
    raise DataError(
        f"{data.tally.finding('error', _rows_with(data, space, names), fact).message}\n"
        f"If it marks a row that has none, give --missing-labels={shlex.quote(','.join(names))}. "
        "If it is a class, give --missing-labels none."
    )


def merged_spellings(data: Collection, space: LabelSpace) -> Iterator[Finding]:
    if space.soft or space.codes or len(space.columns) > 1:
        return
    names = {label: space.name_of(label) for label in sorted(data.tally.label_names)}
    merged = [
        f"{excerpt(label)} as {excerpt(name)}" for label, name in names.items() if name not in (None, label)
    ]
    if merged and not (set(space.names) == {"0", "1"} and all(share(label) is not None for label in names)):
        shown = ", ".join(merged[:_MOST_NAMES_IN_EXAMPLE]) + (
            ", …" if len(merged) > _MOST_NAMES_IN_EXAMPLE else ""
        )
        message = f"other spellings of a label are read as that label: {shown}."
        if data.split == "train":
            message += " --no-merge-labels keeps them apart."
        yield finding_at("note", data.files[0].name, [], message, quotes=[shown])


def language_shortcut(data: Collection, labels: Integers, languages: Integers) -> Iterator[Finding]:
    """Warns if guessing each language's commonest label removes most of the majority guess's errors."""
    rows = data.tally.size
    if rows < _MIN_ROWS or not 0 < languages.max() < rows / 4:
        return
    combinations, counts = np.unique(languages.astype(np.int64) << 32 | labels, return_counts=True)
    commonest_in_language = np.zeros(languages.max() + 1, np.int64)
    np.maximum.at(commonest_in_language, combinations >> 32, counts)
    right_by_language = commonest_in_language.sum()
    right_by_majority = np.bincount(labels).max()
    if right_by_language - right_by_majority >= 0.5 * (rows - right_by_majority) > 0:
        message = (
            f"the language alone predicts the label of {right_by_language / rows:.0%} of the rows, against "
            f"{right_by_majority / rows:.0%} for the commonest label. The model may learn the language "
            "instead; add each label in each language, or try --balance label-lang."
        )
        _, first_rows = np.unique(languages, return_index=True)
        yield data.tally.finding("warning", np.sort(first_rows), message, quotes=())


def missing_labels(other: Collection, space: LabelSpace) -> Iterator[Finding]:
    counts = other.label_counts(space)
    split = SPLIT_NAMES[other.split]
    if space.pretrained:
        yield from matching_findings(other, space)
    elif unseen := [label for label in counts if space.position(label) is None]:
        rows = _rows_with(other, space, unseen)
        if len(unseen) > 1 and not any(counts[name] for name in space.names):
            raise DataError(
                f"{other.files[0].name}: none of the labels {listed(unseen)} is among those of training, "
                f"{listed(space.names)}.\nSpell them alike, or name another column with --label."
            )
        fix = "Correct the spelling, or add training rows."
        if set(unseen) <= set(_PLACEHOLDERS):
            fix = "If it stands for a missing label, empty those cells."
        message = (
            f"the label {listed(unseen)} is in {counted(len(rows), split + ' row')} but missing from "
            f"training, so those count as errors. {fix}"
        )
        yield other.tally.finding("warning", rows, message, quotes=[listed(unseen)])
    if absent := listed(label for label in space.names if not counts[label]):
        message = f"The label {absent} is missing from the {split} data; add rows to score it."
        yield Finding("note", message, quotes=[absent])


# How the data's labels match those of a classifier that glotfit did not train.


def matching_findings(data: Collection, space: LabelSpace) -> Iterator[Finding]:
    """Refuse labels that cannot be the model's, and say what was assumed of the others."""
    file = data.files[0].name
    labels = sorted(data.tally.label_names)
    unknown = [label for label in labels if space.position(label) is None]
    by_number = [label for label in labels if label not in unknown and not space.has_name(label)]
    # Ratings from 1 to 5 are not the outputs 0 to 4, though four of them could pass for that.
    if unknown and (by_number or unknown == labels):
        raise DataError(
            f"{file}: the labels {listed(labels)} do not match the model's, "
            f"which are {listed(space.names)}.\n{_advice(labels, space)}"
        )
    if by_number:
        pairs = [f"{label} is {space.name_of(label)}" for label in by_number[:_MOST_NAMES_IN_EXAMPLE]]
        message = f"the labels are taken as the numbers of the model's outputs: {', '.join(pairs)}."
        if space.is_unnamed:
            yield finding_at("note", file, [], message, quotes=())
        else:
            message += " If the data numbers them otherwise, give --label-names its numbers in this order."
            yield finding_at("warning", file, [], message, quotes=())
    if unknown:
        counts = data.label_counts(space)
        rows = counted(sum(counts[label] for label in unknown), "row")
        message = (
            f"the model has no label {listed(unknown)}, which counts as an error in {rows}. "
            f"Its labels are {listed(space.names)}. If one of them means the same, rename it: "
            "--label-names takes a name for each, in that order."
        )
        yield finding_at("warning", file, [], message, quotes=[listed(unknown)])


def _advice(labels: list[str], space: LabelSpace) -> str:
    advice = "Labels match by name. Give --label-names the data's name for each of the model's, in order"
    if len(labels) == len(space.names) <= _MOST_NAMES_IN_EXAMPLE:
        advice += f": if {excerpt(space.names[0])} means {excerpt(labels[0])} and so on, that is "
        advice += f"--label-names={shlex.quote(','.join(labels))}"
    if space.is_unnamed:
        return f"{advice}\nThe model's files do not say what its outputs mean, but its card may."
    return f"{advice}\nIf the model answers another question, train one on this data."
