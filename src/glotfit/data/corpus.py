"""The three ways in which commands read data: to train or check, to evaluate, and to predict."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from glotfit.config.data import DataOptions
from glotfit.data.checks import labels as label_checks
from glotfit.data.checks import rows as row_checks
from glotfit.data.checks.pairs import pair_findings
from glotfit.data.columns.opening import Opener
from glotfit.data.columns.roles import MissingRoleError
from glotfit.data.findings import Finding, counted, finding_at, listed
from glotfit.data.languages import unify
from glotfit.data.reading import Reading
from glotfit.data.rows import holdout
from glotfit.data.rows.builders import RowReader
from glotfit.data.rows.collection import Collection, EmptySplitError, FileReport
from glotfit.data.rows.labels import LabelSpace
from glotfit.data.rows.row import PAIR_TASKS, Row
from glotfit.data.rows.split import Split, Spool
from glotfit.data.rows.tally import Marks
from glotfit.data.sources.layout import WHOLE, Layout, Part
from glotfit.data.sources.specs import resolve
from glotfit.errors import DataError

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
    held_out: bool = False
    # The hold-out rule and every inferred choice, for run.json. It names no path, as data may move.
    recorded: dict[str, Any] = field(default_factory=dict)

    def split_sizes(self) -> dict[str, int]:
        splits = {"train": self.train, "valid": self.valid, "test": self.test}
        return {name: len(split) for name, split in splits.items() if split is not None}

    def to_json(self, *, keep_texts: bool = True) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "skipped": self.skipped,
            "columns": self.columns,
            "labels": self.label_counts,
            "langs": self.lang_counts,
            "splits": self.split_sizes(),
            "files": [asdict(file) for file in self.files],
            "findings": [finding.to_json(keep_texts=keep_texts) for finding in self.findings],
        }


def load_corpus(
    reading: Reading,
    data: Sequence[str],
    options: DataOptions,
    *,
    valid: Sequence[str] = (),
    test: Sequence[str] = (),
    seed: int = 0,
    recorded: Mapping[str, Any] | None = None,
    workdir: Path,
) -> Corpus:
    """Read and check the data, and hold out validation rows unless there are some or `valid` is `none`.

    `recorded` is `Corpus.recorded` of a run that is read again. An empty one means the rules of format 1.
    """
    task = reading.task
    opener, findings = Opener(task, options), list[Finding]()
    layouts = _layouts(data, reading, options, findings)
    train = Collection(
        "train", [part for spec in data for part in _training_parts(spec, layouts[spec])], opener, workdir
    )
    space = train.label_space() if task == "classify" else None
    if space:
        label_checks.require_something_to_learn(train, space)
    others: dict[str, Collection] = {}
    for split, specs in (("valid", valid), ("test", test)):
        if other := _other_split(split, specs, layouts, reading, opener, workdir, findings):
            others[split] = other
    spelling = unify(sum((each.tally.spellings() for each in (train, *others.values())), Counter()))
    findings += _training_findings(train, task, space, spelling)
    for other in others.values():
        findings += _scoring_findings(other, task, space, spelling)
        findings += row_checks.missing_languages(train, other, spelling)
        findings += row_checks.leaks(train, other) if train.tally.detailed else []
    splits = {name: Split(other.spool, spelling) for name, other in others.items()}
    held: list[int] = []
    if "valid" not in others and list(valid) != ["none"]:
        held = _held_out(train, space, spelling, seed, options, findings)
        if held:
            splits["valid"] = Split(_copied(train.spool, held, workdir), spelling)
    return Corpus(
        task,
        Split(train.spool, spelling, held),
        splits.get("valid"),
        splits.get("test"),
        space,
        _ranked(findings),
        train.files[0].columns,
        rows=train.tally.size,
        skipped=train.skipped,
        label_counts=train.label_counts(space) if space else {},
        lang_counts=train.tally.rows_by_language(spelling),
        files=[file for each in (train, *others.values()) for file in each.files],
        held_out=bool(held),
    )


def load_split(
    reading: Reading,
    data: Sequence[str],
    options: DataOptions,
    *,
    labels: LabelSpace | None,
    trained_columns: Mapping[str, Any] | None,
    workdir: Path,
) -> tuple[Split, list[Finding]]:
    """Rows to score, all of them. A folder gives its test split."""
    task = reading.task
    findings: list[Finding] = []
    parts = _parts_for("test", data, reading, options, findings)
    scored = Collection("test", parts, Opener(task, options, trained_columns), workdir)
    spelling = unify(scored.tally.spellings())
    findings += _scoring_findings(scored, task, labels, spelling)
    for file in scored.files:
        findings += _changed_columns(file.name, file.columns, trained_columns, options)
    return Split(scored.spool, spelling), _ranked(findings)


def read_inputs(
    reading: Reading,
    data: Sequence[str],
    options: DataOptions,
    *,
    keep: Sequence[str] = (),
    trained_columns: Mapping[str, Any] | None = None,
    notify: Callable[[Finding], None],
) -> Iterator[Row]:
    """One row for each input row, in order and in one pass. A row of no use has its `problem` set."""
    task = reading.task
    opener, findings = Opener(task, options, trained_columns, labelled=False), list[Finding]()
    for part in _parts_for("test", data, reading, options, findings):
        for opened in opener.open(part):
            table, problems = opened.table, dict[str, Marks]()
            findings += _changed_columns(table.name, opened.columns, trained_columns, options)
            _hand_over(findings, notify)
            _hand_over(table.findings, notify)
            for row in RowReader(opened, task).inputs(keep):
                if row.problem:
                    problems.setdefault(row.problem, Marks()).add(row)
                yield row
            _hand_over(table.findings, notify)
            for problem, marks in problems.items():
                message = f"no prediction for {counted(marks.count, 'row')}, kept in place: {problem}."
                notify(finding_at("warning", marks.file, marks.lines, message))


def _hand_over(findings: list[Finding], notify: Callable[[Finding], None]) -> None:
    while findings:
        notify(findings.pop(0))


def _changed_columns(
    name: str, columns: Mapping[str, Any], trained: Mapping[str, Any] | None, options: DataOptions
) -> Iterator[Finding]:
    for role in ("text", "source", "label", "target"):
        found, before = columns.get(role), (trained or {}).get(role)
        if (
            found
            and before
            and found != before
            and not getattr(options, role)
            and found not in (role, [role], "text")
        ):
            used = listed([found] if isinstance(found, str) else found)
            yield finding_at(
                "note", name, [], f"the {role} is read from {used}. --{role} chooses another column."
            )


def _layouts(
    specs: Sequence[str], reading: Reading, options: DataOptions, findings: list[Finding]
) -> dict[str, Layout]:
    if not specs:
        raise DataError("No data was given. Name a file or a folder.")
    layouts = {spec: resolve(spec, reading.shape, options) for spec in specs}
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
    split: str, specs: Sequence[str], reading: Reading, options: DataOptions, findings: list[Finding]
) -> list[Part]:
    """The parts that were named for one split. Of a folder that is the split itself, or the nearest one."""
    layouts, parts = _layouts(specs, reading, options, findings), []
    for spec in specs:
        splits = layouts[spec].splits
        chosen = next(name for name in (split, WHOLE, "valid", "test", "train") if name in splits)
        if chosen not in (split, WHOLE):
            names = row_checks.SPLIT_NAMES
            findings.append(
                Finding("note", f"{spec} has no {names[split]} split, so its {names[chosen]} split is used.")
            )
        parts += splits[chosen]
    return parts


def _other_split(
    split: str,
    specs: Sequence[str],
    layouts: Mapping[str, Layout],
    reading: Reading,
    opener: Opener,
    workdir: Path,
    findings: list[Finding],
) -> Collection | None:
    """The validation or test rows that were named, or else those that came in the training folders."""
    if list(specs) == ["none"]:
        return None
    if specs:
        return Collection(split, _parts_for(split, specs, reading, opener.options, findings), opener, workdir)
    parts = [part for layout in layouts.values() for part in layout.splits.get(split, [])]
    try:
        return Collection(split, parts, opener, workdir) if parts else None
    except (MissingRoleError, EmptySplitError):
        name = parts[0].files[0].source.name
        findings.append(
            finding_at(
                "warning", name, [], "it has no rows with answers, so it is not scored. Use predict on it."
            )
        )
        return None


def _common_findings(
    data: Collection, task: str, space: LabelSpace | None, spelling: Mapping[str, str]
) -> Iterator[Finding]:
    yield from data.findings
    yield from row_checks.garbled(data)
    yield from row_checks.spellings(spelling)
    if task in PAIR_TASKS:
        yield from pair_findings(data, task, data.row_languages(spelling))
    if data.tally.detailed:
        yield from row_checks.duplicates(data, data.row_labels(space))
    if space and not space.soft:
        yield from label_checks.conflicts(data, data.row_labels(space))


def _training_findings(
    data: Collection, task: str, space: LabelSpace | None, spelling: Mapping[str, str]
) -> Iterator[Finding]:
    yield from _common_findings(data, task, space, spelling)
    if space:
        yield from label_checks.balance(data, space)
        yield from label_checks.strays(data, space)
        yield from label_checks.lookalikes(data, space)
        yield from label_checks.language_shortcut(data, data.row_labels(space), data.row_languages(spelling))


def _scoring_findings(
    data: Collection, task: str, space: LabelSpace | None, spelling: Mapping[str, str]
) -> Iterator[Finding]:
    yield from _common_findings(data, task, space, spelling)
    if space:
        yield from label_checks.missing_labels(data, space)


def _held_out(
    train: Collection,
    space: LabelSpace | None,
    spelling: Mapping[str, str],
    seed: int,
    options: DataOptions,
    findings: list[Finding],
) -> list[int]:
    size = train.tally.size
    if train.tally.detailed:
        labels, languages = train.row_labels(space), train.row_languages(spelling)
        held = holdout.held_rows(train.tally, labels, languages, seed, grouped=options.group is not None)
    else:
        held = holdout.held_runs(size, seed)
    cause = (
        "there are too few" if not holdout.quota(size) else "equal texts or groups tie most of them together"
    )
    if len(held) < max(1, holdout.quota(size) / 2):
        outcome = f"Only {len(held):,}" if held else "None"
        message = f"{outcome} of {counted(size, 'row')} can be held out for validation: {cause}."
        findings.append(Finding("warning", f"{message} Give --valid FILE to score the model."))
    return held


def _copied(spool: Spool, indexes: Sequence[int], workdir: Path) -> Spool:
    copy, wanted = Spool(workdir), set(indexes)
    for index, row in enumerate(islice(spool, max(indexes) + 1)):
        if index in wanted:
            copy.add(row)
    return copy


def _ranked(findings: list[Finding]) -> list[Finding]:
    distinct = {finding.message: finding for finding in findings}
    return sorted(distinct.values(), key=lambda finding: _LEVELS.index(finding.level))
