"""The three ways in which commands read data: to train or check, to evaluate, and to predict."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.config.data import DataOptions
from glotfit.data.checks import columns as column_checks
from glotfit.data.checks import rows as row_checks
from glotfit.data.checks.rows import labels_not_held_out, short_hold_out, tiny_validation_set, uneven_folds
from glotfit.data.columns.opening import TableOpener
from glotfit.data.columns.roles import MissingRoleError
from glotfit.data.findings import Finding, counted, finding_at
from glotfit.data.languages import unify
from glotfit.data.replay import Replay
from glotfit.data.rows import holdout
from glotfit.data.rows.collection import Collection, EmptySplitError, FileReport, HiddenLabelsError
from glotfit.data.rows.detected import detection_note, settle_languages
from glotfit.data.rows.division import NO_FOLD, Division, FindRelatives, LearnedRows, Relatives, divide
from glotfit.data.rows.labels import LabelSpace
from glotfit.data.rows.row import Row
from glotfit.data.rows.split import Split, Spool, mask
from glotfit.data.rows.tally import Marks
from glotfit.data.sources.files import WHOLE, Layout, Part
from glotfit.data.sources.specs import resolve
from glotfit.data.spec import DataSpec, Spelling
from glotfit.errors import DataError
from glotfit.progress import phase

_LEVELS = ("error", "warning", "note")


@dataclass
class Corpus:
    """The splits of a run and what `check` found. The counts are of the training data before any hold-out."""

    task: str
    train: Split
    valid: Split | None
    test: Split | None
    labels: LabelSpace | None
    findings: list[Finding]
    columns: dict[str, Any]
    rows: int = 0
    skipped: int = 0
    label_counts: dict[str, int] = field(default_factory=dict)
    lang_counts: dict[str, int] = field(default_factory=dict)
    files: list[FileReport] = field(default_factory=list)
    # Which of the rows that were read are left out, held out, or in which fold.
    division: Division = field(default_factory=lambda: Division({}))
    # For a student that has texts without answers too: the rows of `train`, and then those.
    train_and_unlabelled: Split | None = None
    row_name: str = "row"
    # The rows of a test file that has no answers.
    to_predict: Split | None = None
    # The training texts in each language, on either side of pairs. A model stores these, to detect by.
    languages: dict[str, int] = field(default_factory=dict)
    # The rows, of all splits, whose language was detected.
    detected_rows: int = 0
    # The training rows that came from the starting model's run. Only a corpus that was just read knows.
    replayed_rows: int = 0

    @property
    def held_out(self) -> bool:
        return bool(self.division.held)

    @property
    def folds(self) -> np.ndarray | None:
        """For cross-validation, each training row's fold, from 0, or NO_FOLD. There is then no `valid`."""
        return self.division.folds

    @property
    def all_training(self) -> Split:
        """Every row that the model learns from, with or without answers."""
        return self.train_and_unlabelled or self.train

    def with_findings(self, findings: Sequence[Finding]) -> "Corpus":
        return replace(self, findings=[*self.findings, *findings])

    def splits(self) -> dict[str, Split]:
        """The splits that there are."""
        splits = {"train": self.train, "valid": self.valid, "test": self.test}
        return {name: split for name, split in splits.items() if split is not None}

    def split_sizes(self) -> dict[str, int]:
        return {name: len(split) for name, split in self.splits().items()}

    def fingerprints(self) -> dict[str, str]:
        """That of `train` covers the unlabelled rows too."""
        splits = self.splits() | {"train": self.all_training}
        return {name: split.fingerprint for name, split in splits.items()}

    def to_json(self, *, keep_texts: bool = True) -> dict[str, Any]:
        """What `check --json` prints. Without `keep_texts`, no finding quotes the data."""
        separator = self.labels.separator if self.labels else None
        return {
            "rows": self.rows,
            "skipped": self.skipped,
            "columns": self.columns,
            "unused_columns": list(
                dict.fromkeys(column.name for file in self.files for column in file.unused)
            ),
            "labels": self.label_counts,
            "label_kind": self.labels.reported_kind if self.labels else None,
            "label_separator": None if separator == "none" else separator,
            "langs": self.lang_counts,
            "detected_rows": self.detected_rows,
            "splits": self.split_sizes(),
            "files": [file.to_json() for file in self.files],
            "findings": [finding.to_json(keep_texts=keep_texts) for finding in self.findings],
        }


def load_corpus(
    data_spec: DataSpec,
    data: Sequence[str],
    options: DataOptions,
    *,
    valid: Sequence[str] = (),
    test: Sequence[str] = (),
    seed: int = 0,
    folds: int | None = None,
    learned: LearnedRows | None = None,
    find_relatives: FindRelatives | None = None,
    division: Division | None = None,
    replay: Replay | None = None,
    workdir: Path,
) -> Corpus:
    """Read and check the data, and hold out validation rows unless there are some or `valid` is `none`.

    With `folds`, no row is held out: the training rows are divided into so many folds instead.
    `learned` are the rows that the starting model has learned. `division` is that of a run, which holds if
    the files have as many rows as they had for it. `replay` keeps the starting model's labels.
    """
    loader = _Loader(data_spec.with_answers(options), options, seed, workdir, replay)
    splits, labels = loader.read(data, {"valid": ["none"] if folds else valid, "test": test})
    if division is None or division.sizes != {name: split.tally.size for name, split in splits.items()}:
        holds_out = not folds and "valid" not in splits and list(valid) != ["none"]
        holds_out = holds_out and data_spec.holds_out(splits["train"])
        relatives = loader.relatives(splits, labels, find_relatives)
        division = loader.divide(splits, labels, learned or LearnedRows(), relatives, holds_out, folds)
    return loader.corpus(splits, labels, division)


def with_folds(
    corpus: Corpus, data_spec: DataSpec, options: DataOptions, seed: int, folds: int, workdir: Path
) -> Corpus:
    """A corpus that has no held-out rows, with its training rows divided as `load_corpus` would have."""
    train = Collection(TableOpener(data_spec, options, "train"), [], workdir, rows=corpus.train)
    fold_of_rows = _fold_of_rows(train, corpus.labels, _spelling([train]), seed, folds)
    corpus = replace(corpus, division=replace(corpus.division, folds=fold_of_rows))
    return corpus.with_findings(list(uneven_folds(fold_of_rows, folds)))


def without_hold_out(corpus: Corpus, workdir: Path) -> Corpus:
    """The corpus with any held-out rows back in their places among the training rows, and with no folds."""
    division = corpus.division
    corpus = replace(corpus, division=replace(division, held=[], folds=None))
    if not division.held or corpus.valid is None:
        return corpus
    train = iter(corpus.train)
    valid = iter(corpus.valid)
    is_held = np.delete(mask(division.sizes["train"], division.held), division.left_out.get("train", []))
    spool = Spool(workdir, (next(valid if held else train) for held in is_held))
    return replace(corpus, train=Split.of(spool, corpora=corpus.train.corpora), valid=None)


def kept_apart(corpus: Corpus, learned: LearnedRows, workdir: Path) -> Corpus:
    """A run's corpus for a model that has learned these rows, which so cannot be scored."""
    judges = corpus.train if corpus.folds is not None else corpus.valid
    if (corpus.folds is not None or corpus.held_out) and learned.among(judges or ()).all():
        corpus = without_hold_out(corpus, workdir).with_findings([row_checks.ALL_LEARNED])

    division = replace(
        corpus.division, sizes=dict(corpus.division.sizes), left_out=dict(corpus.division.left_out)
    )
    corpus = replace(corpus, division=division)
    for name, split in corpus.splits().items():
        is_learned = learned.among(split if name != "train" else ())
        if is_learned.any():
            division.sizes[name] = len(split)
            division.groups = {other: own for other, own in division.groups.items() if other != name}
            division.left_out[name] = np.flatnonzero(is_learned).tolist()
            note = row_checks.learned_message(name, int(is_learned.sum()), len(split))
            corpus = corpus.with_findings([Finding("warning", note, quotes=())])
            setattr(corpus, name, split.part(~is_learned) or None)

    is_scored = LearnedRows.of(chain(corpus.valid or (), corpus.test or ())).among(corpus.train)
    if is_scored.any() and corpus.train_and_unlabelled is None:
        corpus.train = corpus.train.part(~is_scored)
    return corpus


def load_split(
    data_spec: DataSpec,
    data: Sequence[str],
    options: DataOptions,
    *,
    labels: LabelSpace | None,
    trained_columns: Mapping[str, Any] | None,
    trained_languages: Mapping[str, int] | None = None,
    workdir: Path,
) -> tuple[Split, list[Finding]]:
    """Rows to score, all of them. A folder gives its test split."""
    data_spec = data_spec.with_answers(options)
    findings: list[Finding] = []
    parts = _parts_for("test", data, data_spec, options, findings)
    scored = Collection(TableOpener(data_spec, options, "test", trained_columns), parts, workdir, labels)
    spelling = _spelling([scored])
    findings += _settle_languages([scored], spelling, trained_languages or {})
    with phase("Checking the rows"):
        findings += _split_findings(data_spec, scored, labels, spelling)
    for file in scored.files:
        findings += column_checks.changed_columns(file.name, file.columns, trained_columns, options)
    return Split.of(scored.spool, spelling, corpora=data_spec.corpora), _ranked(findings)


def read_inputs(
    data_spec: DataSpec,
    data: Sequence[str] | Part,
    options: DataOptions,
    *,
    keep: Sequence[str] = (),
    skips_unusable: bool = False,
    trained_columns: Mapping[str, Any] | None = None,
    notify: Callable[[Finding], None],
) -> Iterator[Row]:
    """One row for each input row, in order and in one pass.

    A row of no use has its `problem` set, or with `skips_unusable` is left out. Either way it is reported.
    """

    def hand_over(findings: list[Finding]) -> None:
        while findings:
            notify(findings.pop(0))

    findings: list[Finding] = []
    opener = TableOpener(data_spec, options, "test", trained_columns, labelled=False)
    parts = [data] if isinstance(data, Part) else _parts_for("test", data, data_spec, options, findings)
    for part in parts:
        for opened in opener.open(part):
            table = opened.table
            builder = data_spec.row_builder(opened, None)
            findings += column_checks.changed_columns(table.name, opened.columns, trained_columns, options)
            hand_over(findings)
            hand_over(table.findings)
            problems: dict[str, Marks] = defaultdict(Marks)
            for row in builder.all_inputs(keep):
                if row.problem:
                    problems[row.problem].add(row.file, row.line)
                if not (row.problem and skips_unusable):
                    yield row
            hand_over([*table.findings, *builder.findings()])
            for problem, marks in problems.items():
                message = f"no prediction for {counted(marks.count, 'row')}, kept in place: {problem}."
                if skips_unusable:
                    message = f"{counted(marks.count, 'row')} skipped: {problem}."
                notify(marks.finding("warning", message, quotes=()))


class _Loader:
    """One reading of a run's data."""

    def __init__(
        self, data_spec: DataSpec, options: DataOptions, seed: int, workdir: Path, replay: Replay | None
    ) -> None:
        self.data_spec = data_spec
        self.options = options
        self.seed = seed
        self.workdir = workdir
        self.replay = replay
        self.findings: list[Finding] = []
        self.spelling: Spelling = {}
        self.has_validation_files = False
        self.to_predict: Split | None = None

    def read(
        self, data: Sequence[str], scored_specs: Mapping[str, Sequence[str]]
    ) -> tuple[dict[str, Collection], LabelSpace | None]:
        """The rows of each split that the data has, checked, and the labels of the training rows."""
        layouts = _layouts(data, self.data_spec, self.options, self.findings)
        parts = [part for spec in data for part in _training_parts(spec, layouts[spec])]
        train = Collection(self._opener("train"), parts, self.workdir, rows=self.data_spec.given_rows)
        has_files = any("valid" in layout.splits for layout in layouts.values())
        self.has_validation_files = has_files or bool(train.marked_parts["valid"])
        labels = self.replay.extend(train) if self.replay else None
        if labels is None:
            self.replay = None
            labels = self.data_spec.label_space(train, self.options.label_kind)
        splits = {"train": train}
        for split, specs in scored_specs.items():
            if other := self._scored_split(split, specs, layouts, train, labels):
                splits[split] = other
        train.corrections.apply_to(own for own in splits.values() if own is not train)
        self.spelling = _spelling(list(splits.values()))
        self.findings += _settle_languages(list(splits.values()), self.spelling, {})

        self.findings += column_checks.unused_columns([file for own in splits.values() for file in own.files])
        with phase("Checking the rows"):
            for own in splits.values():
                self.findings += _split_findings(self.data_spec, own, labels, self.spelling)
                if own is not train and not self.data_spec.sets_rows_aside:
                    self.findings += row_checks.missing_languages(train, own)
        return splits, labels

    def relatives(
        self, splits: Mapping[str, Collection], labels: LabelSpace | None, find: FindRelatives | None
    ) -> Relatives:
        """Nothing is looked for in data with a column of groups, which says what belongs together."""
        if (
            not find
            or not self.data_spec.keeps_scored_rows_apart
            or "group" in splits["train"].files[0].columns
        ):
            return Relatives()
        relatives = find({name: Split.of(own.spool, self.spelling) for name, own in splits.items()}, labels)
        self.findings += relatives.findings
        return relatives

    def divide(
        self,
        splits: Mapping[str, Collection],
        labels: LabelSpace | None,
        learned: LearnedRows,
        relatives: Relatives,
        holds_out: bool,
        folds: int | None,
    ) -> Division:
        """Choose the rows to leave out, and those to hold out or the folds, and say what is amiss."""
        train = splits["train"]
        rule: dict[str, Any] = {"labels": labels, "spelling": self.spelling, "seed": self.seed}
        if self.replay and (holds_out or folds) and not self.replay.can_validate:
            self.findings.append(self.replay.why_not_validated(bool(folds)))
            holds_out = False
        with phase("Dividing the rows"):
            division = divide(
                splits,
                learned if self.data_spec.keeps_scored_rows_apart else None,
                relatives,
                hold_out=partial(self.data_spec.held_out, **rule) if holds_out else None,
                folds=partial(_fold_of_rows, folds=folds, **rule) if folds else None,
            )
        if self.replay:
            self.replay.adjust(division, holds_out)
        self.findings += row_checks.left_out(splits, division)

        left_out = division.left_out.get("train", [])
        rows = train.tally.size - len(left_out)
        learned_rows = int(np.isin(np.delete(train.tally.keys(), left_out), learned.keys).sum())
        if learned_rows and (holds_out or folds) and not (self.replay and learned_rows < rows):
            self.findings.append(row_checks.not_held_out(learned_rows, rows, bool(folds)))
        if folds and division.folds is not None:
            self.findings += uneven_folds(division.folds[division.folds != NO_FOLD], folds)
            if self.has_validation_files:
                message = "The validation files are not used: the training rows' own folds take their place."
                self.findings.append(Finding("note", message, quotes=()))
        elif "valid" in splits:
            self._check_validation_size(splits["valid"].tally.size - division.learned_rows("valid"), labels)
        elif holds_out and learned_rows < rows:
            self._check_hold_out(train, rows - learned_rows, division.held, labels)
        return division

    def corpus(
        self, collections: Mapping[str, Collection], labels: LabelSpace | None, division: Division
    ) -> Corpus:
        train = collections["train"]
        corpora = self.data_spec.corpora
        splits = {}
        for name, collection in collections.items():
            without = division.left_out.get(name, []) + (division.held if collection is train else [])
            splits[name] = Split.of(
                collection.spool, self.spelling, without, corpora, division.groups.get(name)
            )
        if division.held:
            held = Spool(self.workdir, train.spool.rows(mask(train.spool.size, division.held)))
            groups = division.groups["train"][division.held] if "train" in division.groups else None
            splits["valid"] = Split.of(held, self.spelling, corpora=corpora, groups=groups)

        if getattr(self.options, "by", None) and len(splits) == 1 and division.folds is None:
            message = "--by has no effect, as there are no validation or test rows to score."
            self.findings.append(Finding("warning", message, quotes=()))

        return Corpus(
            self.data_spec.task,
            splits["train"],
            splits.get("valid") or None,  # the starting model may have learned every row
            splits.get("test") or None,
            labels,
            _ranked(self.findings),
            train.files[0].columns,
            rows=train.tally.size,
            skipped=train.skipped,
            label_counts=train.label_counts(labels) if labels else {},
            lang_counts=train.languages.key_counts(),
            files=[file for collection in collections.values() for file in collection.files],
            division=division,
            row_name=self.data_spec.row_name,
            to_predict=self.to_predict,
            languages=dict(train.languages.code_counts),
            detected_rows=sum(own.languages.detected_rows.total() for own in collections.values()),
            replayed_rows=self.replay.replayed if self.replay else 0,
        )

    def _opener(self, split: str, train: Collection | None = None) -> TableOpener:
        if train:
            unused = [column.name for column in train.files[0].unused]
            columns = train.files[0].columns
            return TableOpener(self.data_spec, self.options, split, columns, strict=False, passed_over=unused)
        if self.replay is None:
            return TableOpener(self.data_spec, self.options, split)
        opener = TableOpener(self.data_spec, self.options, split, self.replay.columns)
        opener.parent_labels = self.replay.known_labels
        return opener

    def _scored_split(
        self,
        split: str,
        specs: Sequence[str],
        layouts: Mapping[str, Layout],
        train: Collection,
        labels: LabelSpace | None,
    ) -> Collection | None:
        """The validation or test rows that were named, or else those that came with the training data."""
        if list(specs) == ["none"]:
            return None
        # A file that was named to validate on has to have answers, unless it hides them on purpose.
        tolerated: tuple[type[DataError], ...] = (HiddenLabelsError,)
        if split == "test":
            tolerated += (MissingRoleError,)
        if specs:
            parts = _parts_for(split, specs, self.data_spec, self.options, self.findings)
        else:
            parts = [part for layout in layouts.values() for part in layout.splits.get(split, [])]
            parts += train.marked_parts[split]
            tolerated = (MissingRoleError, EmptySplitError)
        if not parts:
            return None
        try:
            return Collection(self._opener(split, train), parts, self.workdir, labels)
        except tolerated:
            outcome = "Use predict on it."
            # A folder's hidden test split may be large, and was not asked for.
            if split == "test" and (specs or train.marked_parts[split]):
                self.to_predict = self._inputs(parts, train)
                outcome = "The run writes its predictions to predictions/test.jsonl."
            answers = "labels" if labels else "answers"
            message = (
                f"the {row_checks.SPLIT_NAMES[split]} split is unlabelled: it has no rows with {answers}, "
                f"so it is not scored. {outcome}"
            )
            self.findings.append(finding_at("warning", parts[0].files[0].source.name, [], message, quotes=()))
            return None

    def _inputs(self, parts: Sequence[Part], train: Collection) -> Split | None:
        """The rows of these parts, as `predict` would read them."""
        columns = train.files[0].columns
        read = partial(read_inputs, trained_columns=columns, skips_unusable=True, notify=self.findings.append)
        rows = (row for part in parts for row in read(self.data_spec, part, self.options))
        return Split.of(Spool(self.workdir, rows)) or None

    def _check_hold_out(
        self, train: Collection, rows: int, held: list[int], labels: LabelSpace | None
    ) -> None:
        if shortfall := short_hold_out(rows, len(held)):
            self.findings.append(shortfall)
        else:
            self._check_validation_size(len(held), labels)
        if held and labels:
            held_counts = train.label_counts(labels, np.array(held))
            self.findings += labels_not_held_out(held_counts, train.label_counts(labels))

    def _check_validation_size(self, rows: int, labels: LabelSpace | None) -> None:
        # A few documents may hold any amount of text.
        if self.data_spec.shape != "running":
            self.findings += tiny_validation_set(rows, len(labels.names) if labels else 0)


def _fold_of_rows(
    train: Collection, labels: LabelSpace | None, spelling: Spelling, seed: int, folds: int
) -> np.ndarray:
    strata = train.row_labels(labels), train.row_languages(spelling)
    return holdout.fold_of_rows(train.tally, *strata, seed, folds, grouped=train.options.group is not None)


def _layouts(
    specs: Sequence[str], data_spec: DataSpec, options: DataOptions, findings: list[Finding]
) -> dict[str, Layout]:
    if not specs:
        raise DataError("No data was given. Name a file or a folder.")
    layouts = {spec: resolve(spec, data_spec.shape, options) for spec in specs}
    findings += column_checks.idle_settings(data_spec, options)
    findings += [finding for layout in layouts.values() for finding in layout.findings]
    return layouts


def _training_parts(spec: str, layout: Layout) -> list[Part]:
    parts = layout.splits.get(WHOLE, []) + layout.splits.get("train", [])
    if not parts:
        raise DataError(
            f"{spec} has validation and test files, but none for training.\nName the file to train on."
        )
    return parts


def _parts_for(
    split: str,
    specs: Sequence[str],
    data_spec: DataSpec,
    options: DataOptions,
    findings: list[Finding],
) -> list[Part]:
    """The parts that were named for one split. Of a folder that is the split itself, or the nearest one."""
    layouts = _layouts(specs, data_spec, options, findings)
    parts = []
    for spec in specs:
        splits = layouts[spec].splits
        chosen = next(name for name in (split, WHOLE, "valid", "test", "train") if name in splits)
        if chosen not in (split, WHOLE):
            names = row_checks.SPLIT_NAMES
            message = f"{spec} has no {names[split]} split, so its {names[chosen]} split is used."
            findings.append(Finding("note", message, quotes=()))
        parts += splits[chosen]
    return parts


def _spelling(collections: Sequence[Collection]) -> Spelling:
    counts: Counter[str] = Counter()
    for collection in collections:
        counts += collection.tally.spellings()
    side_by_side = [codes for collection in collections for codes in collection.paired_languages]
    side_by_side.append({code.strip() for code in (collections[0].options.target_lang or "").split(",")})
    return unify(counts, side_by_side)


def _settle_languages(
    collections: Sequence[Collection], spelling: Spelling, trained: Mapping[str, int]
) -> list[Finding]:
    """Give each split its `languages`. Detection expects those that are named, or found in earlier splits."""
    known = Counter(trained)
    for data in collections:
        for code, count in data.tally.spellings().items():
            known[spelling[code]] += count
    detected: Counter[str] = Counter()
    for data in collections:
        expected = known if data.options.detect_lang else None
        data.languages = settle_languages(data.spool, data.tally, spelling, expected, data.given_rows)
        known |= data.languages.code_counts
        detected += data.languages.detected_rows
    return [detection_note(detected)] if detected else []


def _split_findings(
    data_spec: DataSpec, data: Collection, labels: LabelSpace | None, spelling: Spelling
) -> Iterator[Finding]:
    yield from data.findings
    yield from data.corrections.findings()
    yield from row_checks.garbled(data)
    yield from row_checks.spellings(spelling)
    yield from data_spec.findings(data, labels, spelling)
    if data_spec.compares_rows:
        yield from row_checks.duplicates(data, data.row_labels(labels))


def _ranked(findings: list[Finding]) -> list[Finding]:
    distinct = {finding.message: finding for finding in findings}
    return sorted(distinct.values(), key=lambda finding: _LEVELS.index(finding.level))
