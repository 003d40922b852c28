"""`distill`: from a teacher and the user's options to the request for an ordinary run."""

import os
import shutil
from dataclasses import replace
from typing import Any

from glotfit.commands.find_model import FoundModel, find_model
from glotfit.commands.request import DATA_KEYS, Scratch, given, scratch_folders, training_request
from glotfit.commands.session import model_session
from glotfit.commands.student_data import reading_for
from glotfit.commands.train import start_run
from glotfit.commands.training import record as records
from glotfit.commands.training.setup import current_settings
from glotfit.config.commands import EvaluateOptions
from glotfit.config.data import DataOptions, RetrievalOptions
from glotfit.config.students import DistillOptions, StudentSettings
from glotfit.data import spec_exists, stage
from glotfit.errors import DataError, ModelError, SettingsError
from glotfit.events import Notice
from glotfit.report.terminal.screen import Screen
from glotfit.runs.folder import RunFolder
from glotfit.tasks import TASKS, task_spec

# Beside the settings for reading, those of a teacher's run that decide its rows and how they are judged.
_INHERITED = {*DataOptions.model_fields, *RetrievalOptions.model_fields}
_INHERITED |= {"data", "valid", "test", "by", "weight", "keep_texts"}


def distill(teacher: str | os.PathLike[str], data: Any, options: dict[str, Any]) -> RunFolder:
    """Train a student of the teacher, or go on with that run if it is there already."""
    with scratch_folders() as scratch:
        values = given(options)
        place = {name: values.pop(name) for name in ("out", "overwrite") if name in values}
        for split in values.keys() & {"valid", "test"}:
            values[split] = stage(values[split], scratch.inputs)
        parsed = DistillOptions.parse(values)
        if not place.get("out"):
            raise SettingsError("Name the folder for the student's run with --out, as in: --out runs/small")
        unlabelled = stage(data, scratch.inputs)

        screen = Screen()
        found = find_model(teacher, parsed, screen.say)
        _refuse_misfit(found)
        own = parsed.model_dump(exclude_unset=True)
        reading_options = {name: own.pop(name) for name in DataOptions.model_fields if name in own}
        if reading_options and not unlabelled:
            flag = parsed.spelling(next(iter(reading_options)))
            raise SettingsError(f"{flag} is for reading DATA, and none is named.")

        if run := _run_with_data(teacher, found, bool(unlabelled), screen):
            inherited = _settings_of(run, scratch)
            recorded = records.reading(run.read_record())
            unlabelled = [*inherited.pop("unlabelled", []), *unlabelled]
        else:
            inherited, recorded = _settings_without_run(found, reading_options)
        own |= {"task": found.task, "model": found.name, "unlabelled": unlabelled}
        if reading_options:
            own["unlabelled_reading"] = reading_options
        request = training_request(inherited | own | place, scratch)
        return start_run(replace(request, recorded=recorded), scratch)


def _refuse_misfit(found: FoundModel) -> None:
    if found.export:
        raise ModelError(
            f"{found.name} is an export, which cannot teach. Give the run that it was made from."
        )
    if task_spec(found.task).student_class is None:
        possible = " and ".join(name for name in TASKS if task_spec(name).student_class)
        raise SettingsError(f"`distill` is for {possible} models, and this is a {found.task} model.")


def _run_with_data(
    teacher: str | os.PathLike[str], found: FoundModel, has_texts: bool, screen: Screen
) -> RunFolder | None:
    """The teacher's run, if it has one whose data is still there."""
    run = None if found.pretrained else RunFolder(teacher).readable()
    if run is None or not run.exists:
        if not has_texts:
            raise DataError(
                f"{found.name} is no run, so it has no data for a student to learn from.\n"
                "Name some texts, which need no labels, as in: glotfit distill MODEL texts.txt"
            )
        return None
    settings = current_settings(run)
    specs = (spec for key in DATA_KEYS for spec in getattr(settings, key, []))
    lost = next((spec for spec in specs if not spec_exists(spec, run.path)), None)
    if lost is None:
        return run
    if not has_texts:
        raise DataError(
            f"The teacher's data {lost} is gone.\n"
            f"Correct its path in {run}/config.toml, or name other texts, which need no labels."
        )
    screen.show(Notice(f"The teacher's data {lost} is gone, so only DATA is used.", warning=True))
    return None


def _settings_of(run: RunFolder, scratch: Scratch) -> dict[str, Any]:
    """With which the student reads the same rows as the teacher did."""
    settings = current_settings(run)
    values = settings.model_dump(include=_INHERITED, exclude_defaults=True)
    values["split_seed"] = settings.seed
    if isinstance(settings, StudentSettings):
        values |= settings.model_dump(include={"unlabelled", "unlabelled_reading", "split_seed"})

    # The student gets its own copies of the data that lies in the teacher's folder, so that either may go.
    inputs = run.inputs.absolute()
    if inputs.is_dir():
        shutil.copytree(inputs, scratch.inputs, dirs_exist_ok=True)
    for key in values.keys() & set(DATA_KEYS):
        values[key] = [spec.replace(str(inputs), str(scratch.inputs)) for spec in values[key]]
    return values


def _settings_without_run(
    found: FoundModel, reading_options: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings and the record by which --valid and --test are read, as `evaluate` would read them."""
    with model_session():
        predictor, info = found.open(plain=True)
    options = predictor.reading(EvaluateOptions.parse(reading_options), labelled=True)
    values = options.model_dump(include=set(DataOptions.model_fields), exclude_defaults=True)
    return values, reading_for(info, predictor.labels)
