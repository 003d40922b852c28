"""`distill`: from a teacher and the user's options to the request for an ordinary run."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from glotfit.commands.model_files import FoundModel, find_model, open_model
from glotfit.commands.request import Scratch, scratch_folders, training_request
from glotfit.commands.session import model_session
from glotfit.commands.train import start_run
from glotfit.commands.training.data import anchored_specs, corpus_or_reason, read_corpus, student_corpus
from glotfit.config.commands import EvaluateOptions
from glotfit.config.data import DataOptions, RetrievalOptions
from glotfit.config.students import DistillOptions, StudentSettings
from glotfit.config.train import TrainSettings
from glotfit.data import Corpus, stage
from glotfit.errors import DataError, ModelError, SettingsError
from glotfit.events import Notice
from glotfit.predictor import Predictor
from glotfit.report.terminal.screen import Screen
from glotfit.runs.folder import RunFolder
from glotfit.runs.records import read_model_info
from glotfit.runs.rows import has_rows
from glotfit.tasks import TASKS, run_settings, task_spec
from glotfit.tasks.blend import new_blend, student_source

# Beside the settings for reading, those of a teacher's run that decide its rows and how they are judged.
_INHERITED = {*DataOptions.model_fields, *RetrievalOptions.model_fields}
_INHERITED |= {"data", "valid", "test", "by", "weight", "keep_texts"}


def distill(teacher: str | os.PathLike[str], data: Any, options: DistillOptions) -> RunFolder:
    """Train a student of the teacher, or go on with that run if it is there already."""
    if not options.out:
        raise SettingsError("Name the folder for the student's run with --out, as in: --out runs/small")
    with scratch_folders() as scratch:
        own_splits: list[str] = [split for split in ("valid", "test") if split in options.model_fields_set]
        own = options.model_dump(exclude_unset=True, exclude=set(own_splits))
        own |= {split: stage(getattr(options, split), scratch.inputs) for split in own_splits}
        unlabelled = stage(data, scratch.inputs)

        screen = Screen()
        found = find_model(teacher, options, screen.say)
        _validate_teacher(found)
        own |= {"task": found.task, "model": found.name}
        own["student"] = options.student or _default_student(found)
        reading_options = {name: own.pop(name) for name in DataOptions.model_fields if name in own}
        if reading_options and not unlabelled:
            flag = options.spelling(next(iter(reading_options)))
            raise SettingsError(f"{flag} is for reading DATA, and none is named.")
        if reading_options:
            own["unlabelled_reading"] = reading_options

        read: Callable[[TrainSettings, Path], Corpus] | None
        if run := _run_with_rows(teacher, found, bool(unlabelled), scratch, screen):
            inherited = _settings_of(run)
            read = partial(student_corpus, run, own_splits, len(unlabelled))
            if own.get("by") not in (None, inherited.get("by")):
                read = None  # the teacher's rows lack that column, so its files are read
        else:
            inherited, read = _without_run(found, reading_options)
        own["unlabelled"] = [*inherited.pop("unlabelled", []), *unlabelled]
        request = training_request(inherited | own, scratch)
        return start_run(replace(request, read_corpus=read))


def _validate_teacher(found: FoundModel) -> None:
    if found.export:
        raise ModelError(
            f"{found.name} is an export, which cannot teach. Give the run that it was made from."
        )
    if task_spec(found.task).student_class is None:
        possible = " and ".join(name for name in TASKS if task_spec(name).student_class)
        raise SettingsError(f"`distill` is for {possible} models, and this is a {found.task} model.")
    if found.is_blend and student_source(found.folder) is None:
        raise ModelError(f"No member of {found.name} is a transformer, so no student can be made of it.")


def _default_student(found: FoundModel) -> str:
    """For a blend, all layers of the member that the student is made of."""
    source = student_source(found.folder)
    if source is None:
        raise SettingsError("--student is needed: static, or the number of the teacher's layers to keep.")
    with model_session():
        predictor, _ = open_model(source, plain=False)
    return str(predictor.torch_backend.model.config.num_hidden_layers)


def _run_with_rows(
    teacher: str | os.PathLike[str], found: FoundModel, has_texts: bool, scratch: Scratch, screen: Screen
) -> RunFolder | None:
    """The teacher's run, if it has one whose rows can be had."""
    run = None if found.pretrained else RunFolder(teacher).readable()
    if run is None or not run.exists:
        if not has_texts:
            raise DataError(
                f"{found.name} is no run, so it has no data for a student to learn from.\n"
                "Name some texts, which need no labels, as in: glotfit distill MODEL texts.txt"
            )
        return None
    run = run.with_rows()
    reason = None if has_rows(run) else corpus_or_reason(run, scratch.work)
    if not isinstance(reason, str):
        return run
    if not has_texts:
        raise DataError(
            f"The teacher's rows cannot be had: {reason}.\n"
            f"Correct the path of its data in {run}/config.toml, or name other texts, which need no labels."
        )
    screen.show(Notice(f"Only DATA is used, as the teacher's rows cannot be had: {reason}.", warning=True))
    return None


def _settings_of(run: RunFolder) -> dict[str, Any]:
    """The settings that gave the teacher its rows, which the student's run records as its own."""
    settings = run_settings(run)
    values = settings.model_dump(include=_INHERITED, exclude_defaults=True)
    values["split_seed"] = settings.seed
    if isinstance(settings, StudentSettings):
        values |= settings.model_dump(include={"unlabelled", "unlabelled_reading", "split_seed"})
    return values | anchored_specs(values, run.home.absolute())


def _without_run(
    found: FoundModel, reading_options: dict[str, Any]
) -> tuple[dict[str, Any], Callable[[TrainSettings, Path], Corpus]]:
    """The settings and the function by which --valid and --test are read, as `evaluate` would read them."""
    predictor: Predictor
    if found.is_blend:
        info = read_model_info(found.folder)
        predictor = new_blend(found.folder, info)
    else:
        with model_session():
            predictor, info = found.open(plain=True)
    options = predictor.data_options(EvaluateOptions.parse(reading_options), labelled=True)
    values = options.model_dump(include=set(DataOptions.model_fields), exclude_defaults=True)
    return values, partial(
        read_corpus, found.task, teacher_columns=info.columns, teacher_labels=predictor.labels
    )
