"""Checks for every task: duplicates, leaks, garbled text, languages, and the size of the validation set."""

from collections.abc import Iterator, Mapping

import numpy as np

from glotfit.data.findings import Finding, Level, counted, finding_at, listed
from glotfit.data.rows import holdout
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.division import Division
from glotfit.data.rows.row import UNDETERMINED
from glotfit.data.rows.tally import Integers, Tally
from glotfit.errors import DataError
from glotfit.terminal import excerpt

SPLIT_NAMES = {"train": "training", "valid": "validation", "test": "test"}
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_TINY = 10  # With fewer rows than this, one of them moves the accuracy by over 10 points.
_SMALL = 30
_MIN_ROWS_PER_LABEL = 2
_ALL_LEARNED = "The starting model has learned every training row, so none of them can judge this run."
ALL_LEARNED = Finding("warning", f"{_ALL_LEARNED} Give new rows as --valid or --test.", quotes=())


def combined_hashes(hashes: Integers, more: Integers) -> Integers:
    """One hash of two values for each row."""
    return hashes * _GOLDEN_RATIO + more.astype(np.uint64)


def _content_hashes(tally: Tally) -> Integers:
    texts = tally.hashes("text")
    targets = tally.hashes("target")
    return combined_hashes(texts, targets) if len(targets) else texts


def duplicates(data: Collection, labels: Integers) -> Iterator[Finding]:
    _, firsts = np.unique(combined_hashes(_content_hashes(data.tally), labels), return_index=True)
    is_repeat = np.ones(data.tally.size, bool)
    is_repeat[firsts] = False
    rows = np.flatnonzero(is_repeat)
    if len(rows):
        level: Level = "warning" if len(rows) > 0.1 * data.tally.size else "note"
        message = f"{counted(len(rows), 'duplicate row')}, kept. Remove repeats that should not count twice."
        yield data.tally.finding(level, rows, message, quotes=())


def left_out(splits: Mapping[str, Collection], division: Division) -> Iterator[Finding]:
    """Which rows were left out, and why. It stops if no row is left to train on."""
    scored = " or ".join(SPLIT_NAMES[name] for name in splits if name != "train")
    other_keys = [own.tally.keys() for name, own in splits.items() if name != "train"]
    for name, indexes in division.left_out.items():
        tally = splits[name].tally
        if not indexes:
            continue
        rows = f"{len(indexes):,} of {tally.size:,} {SPLIT_NAMES[name]} rows"
        are_equal = name != "train" or np.isin(tally.keys()[indexes], np.concatenate(other_keys)).all()
        or_like = "" if are_equal else ", or a translation or near-copy of one"
        if name != "train":
            message = learned_message(name, len(indexes), tally.size)
        elif len(indexes) < tally.size:
            message = (
                f"{rows} have a text that the {scored} data has too{or_like}, "
                "so they are left out of training."
            )
        else:
            raise DataError(
                f"Every training row is in the {scored} data too{or_like}, so none is left to train on.\n"
                "Score on other rows, or leave out --valid and --test to hold out some of these."
            )
        level: Level = "warning" if len(indexes) > 0.1 * tally.size else "note"
        yield tally.finding(level, np.array(indexes), message, quotes=())


def not_held_out(learned: int, rows: int, folds: bool) -> Finding:
    """For training rows that the starting model has learned already."""
    if learned < rows:
        message = (
            f"The starting model has learned {learned:,} of {rows:,} training rows, "
            "so only the others are used to validate."
        )
        return Finding("note", message, quotes=())
    if folds:
        raise DataError(f"{_ALL_LEARNED}\nLeave out --folds, or start from the model that it started from.")
    return ALL_LEARNED


def learned_message(split: str, learned: int, rows: int) -> str:
    counts = f"{learned:,} of {rows:,} {SPLIT_NAMES[split]} rows"
    return f"the starting model has learned {counts}, so they are not scored."


def garbled(data: Collection) -> Iterator[Finding]:
    marks = data.tally.garbled
    if marks.count:
        quote = excerpt(marks.example)
        message = (
            f"the text looks garbled in {counted(marks.count, 'row')}, as in {quote}. "
            "It was once read in the wrong encoding; export it again as UTF-8, or give --encoding."
        )
        yield marks.finding("warning", message, quotes=[quote])


def spellings(spelling: Mapping[str, str]) -> Iterator[Finding]:
    for usual in dict.fromkeys(spelling.values()):
        if others := [code for code in spelling if code != usual and spelling[code] == usual]:
            message = f"The language {listed(others)} is counted as {excerpt(usual)}."
            yield Finding("note", message, quotes=[listed(others)])


def missing_languages(train: Collection, other: Collection) -> Iterator[Finding]:
    trained = train.languages.keys
    scored = other.languages.keys
    name = SPLIT_NAMES[other.split]
    if new := [key for key in scored if key not in trained]:
        fix = "Scores there measure transfer; add training rows if that is not the aim."
        if all(UNDETERMINED in key.split("-") for key in new) or trained == [UNDETERMINED]:
            fix = "One side states no language; write FILE@LANG to give it one."
        message = f"the {name} data has the language {listed(new)}, which is missing from training. {fix}"
        if other.tally.per_row:
            is_new = np.isin(other.languages.numbers, [scored.index(key) for key in new])
            yield other.tally.finding("note", np.flatnonzero(is_new), message, quotes=())
        else:
            yield finding_at("note", other.files[0].name, [], message, quotes=())
    lost = [key for key in trained if key not in scored]
    if lost and lost != [UNDETERMINED]:
        message = f"The language {listed(lost)} is missing from the {name} data; add rows to score it."
        yield Finding("note", message, quotes=())


# Whether there is enough validation data to choose a model by.


def short_hold_out(rows: int, held: int) -> Finding | None:
    """Far fewer rows than the usual tenth could be held out."""
    wanted = holdout.quota(rows)
    if held >= max(1, wanted / 2):
        return None
    cause = "equal texts or groups tie most of them together" if wanted else "there are too few"
    outcome = f"Only {held:,}" if held else "None"
    message = (
        f"{outcome} of {counted(rows, 'row')} can be held out for validation: {cause}. "
        "Give --valid FILE to score the model."
    )
    return Finding("warning", message, quotes=())


def labels_not_held_out(held_counts: Mapping[str, int], all_counts: Mapping[str, int]) -> Iterator[Finding]:
    missing = [label for label, count in all_counts.items() if count and not held_counts[label]]
    if missing:
        names = listed(missing, 20)
        message = (
            f"The held-out validation rows lack {len(missing):,} of {len(all_counts):,} labels: {names}. "
            "Mistakes on those go unseen. Add rows, or give --valid FILE."
        )
        yield Finding("warning", message, quotes=[names])


def uneven_folds(fold_of_rows: np.ndarray, folds: int) -> Iterator[Finding]:
    """A warning if one fold is far larger than its share. An empty fold is refused."""
    rows = len(fold_of_rows)
    sizes = np.bincount(fold_of_rows, minlength=folds)
    filled = np.count_nonzero(sizes)
    if filled < folds:
        cause = "there are too few" if filled == rows else "equal texts and groups must stay together"
        fix = f"At most {filled:,} folds are possible" if filled > 1 else "Add rows, or check --group"
        raise DataError(f"{counted(rows, 'row')} cannot be divided into {folds:,} folds: {cause}.\n{fix}.")
    if sizes.max() > 3 * np.delete(sizes, sizes.argmax()).mean():
        message = (
            f"One of the {folds:,} folds has {sizes.max():,} of the {rows:,} rows, as equal texts or groups "
            "tie them together. Its model learns from only the others, so the scores lean low."
        )
        yield Finding("warning", message, quotes=())


def tiny_validation_set(rows: int, labels: int) -> Iterator[Finding]:
    """`labels` is how many the model has to tell apart, or 0."""
    few_for_labels = rows < _MIN_ROWS_PER_LABEL * labels and rows < holdout.MAX_ROWS
    if rows >= _SMALL and not few_for_labels:
        return
    size = counted(rows, "row")
    if few_for_labels:
        size += f" for {labels:,} labels"
    level: Level = "warning" if rows < _TINY or few_for_labels else "note"
    message = (
        f"The validation set is small: only {size}. Its scores, and the choice of the best checkpoint, "
        "depend much on chance. Give more rows with --valid FILE, or train on all with --valid none."
    )
    yield Finding(level, message, quotes=())
