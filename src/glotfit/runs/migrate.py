"""Runs and models of older formats, as today's. No other module knows that formats differ.

A record is upgraded in memory whenever it is read, so its folder may be read-only. The folder itself is
upgraded by the first command that trains in it.

Run format 1  lists no files, and records of its data only what `check` found. A label keeps a comma that
              ends it in a fastText file, a class with a code is known by that code, and a tie in the
              hold-out goes by the labels' names.
Run format 2  lists its files, and records each choice that its readers made under `reading`. Only equal
              texts are copies, and a training row may be in the test data too.
Run format 3  stores its rows.
Run format 4  is a blend, whose model has format 3. Every other run keeps format 3, and its model format 2.

So an older run's rows come from reading its data once more. If today's readers give other rows than the
run's digest says, its recorded choices are tried as settings. If those fail too, the run cannot go on.
"""

import codecs
import copy
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.config.data import DataOptions
from glotfit.config.train import TrainSettings
from glotfit.data import LabelSpace, Row
from glotfit.data.columns.opening import RoleTable
from glotfit.data.rows import cache, holdout
from glotfit.data.rows.builders import RowBuilder
from glotfit.data.rows.collection import Collection
from glotfit.data.spec import DataSpec, Spelling
from glotfit.runs import ownership
from glotfit.runs.records import RunRecord
from glotfit.storage import disk

Json = dict[str, Any]

# The families that had a fast path before a run listed them.
_FIRST_PACKED_ENCODERS = ["bert", "roberta", "xlm-roberta", "camembert"]
_COLUMN_SETTINGS = ("text", "label", "lang", "id", "group", "source", "target", "score", "negative", "weight")

# What the readers did by default before format 3, as today's settings.
_EARLIER_DEFAULTS: Json = {
    "merge_labels": False,
    "missing_labels": "none",
    "split_column": "none",
    "extra_fields": "drop",
    "pending_records": True,
    "check_alignment": False,
    "forget": True,
}


# Records


def upgraded_run(record: Json, folder: Path) -> Json:
    """The keys of run.json in today's format. `folder` is the run's."""
    record = dict(record)
    reading = record.pop("reading", None) or {}
    packed_encoders = record.pop("packed_encoders", _FIRST_PACKED_ENCODERS)
    if record.get("files") is None:
        record["files"] = _files_of_format_1(record, folder)
    record["plain"] = _had_no_fast_path(folder, packed_encoders)
    choices = reading if reading.get("splits") else _choices_of_format_1(record.get("check", {}), folder)
    record["migration"] = {"rules": reading.get("rules", 1), "settings": _as_settings(choices)}
    return record


def upgraded_model(info: Json) -> Json:
    """The keys of glotfit.json in today's format. Those that it lacks have defaults."""
    labels = info.get("labels")
    if not isinstance(labels, dict):
        return info
    aliases = _aliases(labels.get("names", []))
    return info | {"labels": labels | {"aliases": aliases}} if aliases else info


def _aliases(names: list[str]) -> dict[str, str]:
    """What today's reader of fastText files gives, for each label that kept its comma."""
    return {name[:-1]: name for name in names if name[-1:] in (",", ";") and name[:-1] not in names}


def _files_of_format_1(record: Json, folder: Path) -> list[str]:
    """Those that have a name which that release wrote."""
    scored = [f"predictions/{split}.jsonl" for split in record.get("data", {}) if split != "train"]
    teacher = ["checkpoints/teacher/index.json", "checkpoints/teacher/vectors"]
    is_tracked = "tensorboard" in record.get("requested", {}).get("track", [])

    def is_own(name: str) -> bool:
        for model in ("model/", "checkpoints/start/"):
            if name.startswith(model):
                return ownership.MODEL_FILE.fullmatch(name.removeprefix(model)) is not None
        if name.startswith(ownership.EVENTS):
            return is_tracked and ownership.EVENTS_MARK not in name
        return name in (*scored, "predictions/samples.jsonl", *teacher)

    return sorted(filter(is_own, ownership.files_under_own_names(folder)))


def _had_no_fast_path(folder: Path, packed_encoders: list[str]) -> bool:
    config = _starting_model(folder, "config.json")
    if "transformers_version" not in config or config.get("is_encoder_decoder"):
        return False
    return config.get("model_type") not in packed_encoders


def _starting_model(folder: Path, name: str) -> Json:
    path = folder / "checkpoints" / "start" / name
    return dict(disk.read_json(path)) if path.is_file() else {}


# The choices that a run's readers made


def _choices_of_format_1(check: Json, folder: Path) -> Json:
    """What `check` and the starting model tell of them, in the layout of format 2's `reading`."""
    kind = (_starting_model(folder, "glotfit.json").get("labels") or {}).get("kind")
    tables = [table for table in check.get("files", []) if table["split"] == "train"]
    train = {
        "files": [_guessed_encoding(table["format"]) for table in tables],
        "tables": [{"columns": table["columns"]} for table in tables],
    }
    return {"splits": {"train": train}, "label_kind": kind}


def _guessed_encoding(description: str) -> Json:
    """From a format such as `comma-separated, double quotes, cp1252, with a header`."""
    for word in description.split(", "):
        try:
            return {"encoding": codecs.lookup(word).name}
        except (LookupError, ValueError):
            continue
    return {}


def _as_settings(choices: Json) -> list[Json]:
    """Settings that repeat these choices, from the fewest to all. A setting applies to every file."""
    train = choices["splits"]["train"]
    of_files = _agreed(train["files"])
    of_tables = _agreed(table["columns"] for table in train["tables"])
    of_columns = {role: of_tables[role] for role in _COLUMN_SETTINGS if role in of_tables}

    of_labels = {}
    if kind := choices.get("label_kind"):
        separator = _agreed(train["tables"]).get("label_separator")
        if separator or kind in ("binary", "multiclass"):
            of_labels["label_separator"] = separator or "none"
        if kind != "binary":  # which may be soft, and so is best left to be inferred
            of_labels["label_kind"] = kind

    encoding = {name: value for name, value in of_files.items() if name == "encoding"}
    candidates = [encoding, of_columns | of_labels, encoding | of_columns | of_labels]
    candidates.append(of_files | of_columns | of_labels)
    return [own for place, own in enumerate(candidates) if own and own not in candidates[:place]]


def _agreed(choices: Iterable[Mapping[str, Any]]) -> Json:
    """The choices that were the same for all."""
    first, *others = list(choices) or [{}]
    return {name: value for name, value in first.items() if all(own.get(name) == value for own in others)}


# Reading its data once more


def earlier_choices(record: RunRecord, settings: TrainSettings) -> Iterator[Json]:
    """Each set of further settings under which an older run's files may give its rows, the fewest first."""
    if not record.migration:
        return
    offered = type(settings).offered()
    defaults = _EARLIER_DEFAULTS | {"empty_labels": settings.empty_labels or "skip"}
    if len(record.check["labels"]) == 2 and record.check.get("label_kind", "binary") == "binary":
        defaults["positive"] = list(record.check["labels"])[1]
    guesses: list[dict[str, Any]] = [{}, *record.migration["settings"]]
    # A tagger took a text without spans for one that has none.
    for earlier, choices in product([defaults, defaults | {"empty_labels": "none"}], guesses):
        open_choices = {name: value for name, value in choices.items() if not getattr(settings, name, None)}
        yield {name: value for name, value in (earlier | open_choices).items() if name in offered}


def data_spec_of(record: RunRecord, spec: DataSpec) -> DataSpec:
    """The task's spec, with the rules that the run began with."""
    if not record.migration or spec.shape == "running":
        return spec
    aliases = _aliases(list(record.check["labels"]))

    class Format2(type(spec)):  # type: ignore[misc]
        normalise = staticmethod(str.strip)
        keeps_scored_rows_apart = False
        follows_relations = False

        def with_answers(self, options: DataOptions) -> DataSpec:
            return data_spec_of(record, spec.with_answers(options))

        def row_builder(self, opened: RoleTable, labels: LabelSpace | None) -> RowBuilder:
            builder = super().row_builder(opened, labels)
            builder.all_examples = partial(_rows_of_format_2, builder.all_examples())
            return builder

    class Format1(Format2):
        def row_builder(self, opened: RoleTable, labels: LabelSpace | None) -> RowBuilder:
            opened.table.class_names = {}  # a class was known by its code
            builder: Any = super().row_builder(opened, labels)
            builder.all_examples = partial(_relabelled, builder.all_examples(), aliases)
            return builder

        def held_out(
            self, train: Collection, labels: LabelSpace | None, spelling: Spelling, seed: int
        ) -> list[int]:
            strata = train.row_labels(labels), train.row_languages(spelling)
            grouped = train.options.group is not None
            return holdout.held_rows(train.tally, *strata, seed, grouped=grouped, break_ties=_by_name)

    earlier = copy.copy(spec)
    earlier.__class__ = Format1 if record.migration["rules"] == 1 else Format2
    return earlier


def _rows_of_format_2(rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        match row.extra:
            case (tuple() as spans, tokens, plain, _):  # a tagged row did not keep its nested spans
                row.extra = (spans, tokens, plain)
            case (int(), -1, *_):  # a query whose passages the corpus all lacks gave no row
                continue
        yield row


def _relabelled(rows: Iterable[Row], aliases: Mapping[str, str]) -> Iterator[Row]:
    for row in rows:
        row.labels = tuple(aliases.get(label, label) for label in row.labels)
        yield row


def _by_name(turns: np.ndarray, labels: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    return np.argsort(turns, kind="stable")  # the turns come in the order of the labels' names


def upgrade_checkpoints(checkpoints: Path) -> None:
    """Format 1 kept a teacher's vectors with no checksum, and the teacher may be gone."""
    teacher = checkpoints / "teacher"
    if (teacher / cache.INDEX).is_file() and not (teacher / cache.CHECKSUM).exists():
        with disk.writing(teacher):
            cache.write_checksum(teacher)
