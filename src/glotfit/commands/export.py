"""`export`: write the files aside, check them against the run, and only then put them in place."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from glotfit.commands.export_destination import FileDestination, FolderDestination
from glotfit.commands.guard import refuse_overwriting
from glotfit.commands.model_files import find_model, open_model, save_model
from glotfit.commands.request import Scratch, scratch_folders
from glotfit.commands.results import read_results
from glotfit.commands.session import model_session
from glotfit.commands.training.data import corpus_or_reason
from glotfit.config.commands import EvaluateOptions, ExportOptions, ModelOptions
from glotfit.config.data import DataOptions
from glotfit.config.train import DeviceOptions
from glotfit.data import Corpus, Row, load_split, stage
from glotfit.engine.runtime import Runtime
from glotfit.engine.serial import SerialExecutor
from glotfit.errors import DataError, SettingsError, missing_extra
from glotfit.exporters import check
from glotfit.exporters.exporter import Exported, Exporter, ExportJob, Format
from glotfit.exporters.trim import trim
from glotfit.models.backends import TorchBackend
from glotfit.predictor import Predictor, fixed_sample
from glotfit.progress import phase
from glotfit.report.card import model_card
from glotfit.report.terminal.check import print_findings
from glotfit.report.terminal.screen import Screen
from glotfit.runs.folder import RunFolder
from glotfit.runs.records import EXPORT_INFO, ModelInfo, read_model_info
from glotfit.storage import disk
from glotfit.storage.outputs import local_path
from glotfit.tasks import TASKS, task_spec

_MADE_UP_TEXTS = [
    "Hello.",
    "Zwei Kinder spielen heute im Garten hinter dem Haus.",
    "Где вокзал?",
    "今日は晴れです。 " * 9,
]


@dataclass(frozen=True)
class ExportResult:
    location: Path | str  # the folder that was written, or a format's single file; if remote, its URL
    remarks: list[str]  # what the check found
    warning: str | None


def export(run: str | os.PathLike[str], options: ExportOptions) -> ExportResult:
    with scratch_folders() as scratch, model_session():
        options = options.model_copy(update={"data": stage(options.data, scratch.inputs)})
        return _Export(run, options, scratch).write()


@dataclass(frozen=True)
class _CheckRows:
    rows: list[Row]
    description: str  # such as "test rows"
    have_answers: bool = True


@dataclass
class _ExportRows:
    """The rows that an export is trimmed for and checked on. They are read only when they are needed."""

    run: RunFolder
    info: ModelInfo
    predictor: Predictor
    exporter: Exporter[Any]
    options: ExportOptions
    workdir: Path
    screen: Screen

    def to_trim_for(self) -> Iterable[Row]:
        """The training rows alone, so that the check is of words that the trimming has not seen."""
        if isinstance(self._corpus, Corpus):
            return self._corpus.all_training
        if self._given is None and not self.run.exists:
            raise DataError(
                f"--trim needs the training data to know which words to keep, and {self._corpus}.\n"
                "Name data in the languages that it is to read with --data."
            )
        if self._given is None:
            raise DataError(
                f"--trim needs the run's training data, and {self._corpus}.\n"
                "Correct its path in the run's config.toml, or name data in the same languages with --data."
            )
        self.screen.say(
            f"Trimming for --data, as {self._corpus}. The check on those same rows is then too kind."
        )
        return self._given

    def to_check_on(self) -> _CheckRows:
        """The first at hand of: `--data`, a split of the run, and made-up texts."""
        size = self.options.check_rows or self.exporter.check_rows
        if self._given is not None:
            return _CheckRows(fixed_sample(self._given, size), "rows of --data")
        if isinstance(self._corpus, Corpus):
            splits = {
                "test": self._corpus.test,
                "validation": self._corpus.valid,
                "training": self._corpus.train,
            }
            for word, split in splits.items():
                if split:
                    sample = fixed_sample(self.exporter.rows_to_check(self.predictor, split), size)
                    return _CheckRows(sample, f"{word} rows")
        rows = [self.exporter.made_up_row(text, self.predictor) for text in _MADE_UP_TEXTS]
        return _CheckRows(rows, "made-up texts", have_answers=False)

    @cached_property
    def _given(self) -> Iterable[Row] | None:
        """The rows of `--data`."""
        if not self.options.data:
            return None
        reading_options = self.options.model_dump(include=set(DataOptions.model_fields), exclude_unset=True)
        split, findings = load_split(
            task_spec(self.info.task).data_spec(),
            self.options.data,
            self.predictor.data_options(EvaluateOptions.parse(reading_options), labelled=True),
            labels=self.predictor.labels,
            trained_columns=self.info.columns,
            workdir=self.workdir,
        )
        print_findings(findings, self.screen.console)
        return split

    @cached_property
    def _corpus(self) -> Corpus | str:
        """The run's rows, or why they cannot be had."""
        return corpus_or_reason(self.run, self.workdir)


class _Export:
    """One call of `export`."""

    def __init__(self, path: str | os.PathLike[str], options: ExportOptions, scratch: Scratch) -> None:
        """Refuse all that can be refused before the model is loaded."""
        self.options = options
        self.scratch = scratch
        self.screen = Screen()
        self.found = find_model(path, options, self.screen.say)
        if self.found.export:
            raise SettingsError(f"{self.found.name} is an export itself. Give the run that it was made from.")
        self.run = RunFolder(self.found.folder) if self.found.pretrained else RunFolder(path).readable()
        self.spec = task_spec(self.found.task)
        if self.spec.exporter is None:
            raise SettingsError(
                f"A {self.spec.name} model cannot be exported: its task has no export formats.\n"
                "Copy its model/ folder instead, which glotfit.load opens."
            )
        self.exporter = self.spec.exporter()
        self.format = _choose_format(options, self.exporter, self.spec.name)
        if self.found.pretrained is None:
            self.exporter.validate(options, read_model_info(self.found.folder))
        for module in self.format.modules:
            missing_extra(module, f"--format {self.format.name}", self.format.name)

        self.destination: FolderDestination | FileDestination = FolderDestination(options.out)
        if self.format.single_file:
            stem = self.exporter.file_stem(read_model_info(self.found.folder))
            self.destination = FileDestination(options.out, stem, self.format.single_file)
        self.destination.refuse_if_taken()
        for output in self.destination.outputs:
            refuse_overwriting(output, data=options.data, paths=[path, self.found.folder])

    def write(self) -> ExportResult:
        """Trim, write, check, add the card, and put the export in place."""
        options = self.options
        results = read_results(self.run) if self.run.finished else None
        predictor, info, model_folder = self._open()
        rows = _ExportRows(self.run, info, predictor, self.exporter, options, self.scratch.work, self.screen)
        check_rows = rows.to_check_on()
        source, remarks = self._trimmed(model_folder, rows) if options.trim else (model_folder, [])
        trimmed = source != model_folder

        self.screen.say(f"Writing {self.format.name}, and checking it against the run.")
        with self.destination.writing() as folder:
            with phase(f"Writing {self.format.name}"):
                plain_predictor, info = open_model(source, plain=True)
                write = self.exporter.writers()[self.format]
                exported = write(ExportJob(source, info, plain_predictor, folder, options.int8))
            manifest = info.to_json() | exported.manifest_keys
            manifest["export"] = {"format": self.format.name, "int8": options.int8, "trim": trimmed}
            disk.write_json(folder / EXPORT_INFO, manifest)  # the check opens the export by it

            with phase("Checking the export"):
                is_exact = not options.int8 and not trimmed
                figures = self._check(predictor, exported, folder, check_rows, is_exact)
            figures["on"] = check_rows.description
            figures["megabytes"] = {"run": _megabytes(model_folder), "export": _megabytes(folder)}
            remarks += check.summary(figures, self.spec.scores)

            section = _card_section(exported.packages, remarks)
            card = model_card(
                info, exported.snippet, results, section, exported.library, reporter=self.spec.reporter()
            )
            with disk.new_file(folder / self.destination.card_name) as file:
                file.write(card)
            manifest |= {"check": figures, "files": disk.files_in(folder)}
            disk.write_json(folder / EXPORT_INFO, manifest)

        location = self.destination.outputs[0]
        return ExportResult(local_path(location) or location, remarks, self._warning(figures))

    def _open(self) -> tuple[Predictor, ModelInfo, Path]:
        """The model, and a folder that holds it as a run would. The formats are written from that."""
        predictor, info = self.found.open(plain=False)
        if self.found.pretrained is None:
            return predictor, info, self.found.folder
        self.found.pretrained.prepare_export(predictor, self.options)
        folder = self.scratch.work / "model"
        with phase("Copying the model"):
            save_model(predictor, folder, info)
        info = read_model_info(folder)
        self.exporter.validate(self.options, info)
        return predictor, info, folder

    def _trimmed(self, model_folder: Path, rows: _ExportRows) -> tuple[Path, list[str]]:
        """The model folder to export from, and a remark on what was kept."""
        trimmable = self.exporter.trimmable(rows.predictor)
        if trimmable is None:
            self.screen.say("There is nothing to trim: this model's vocabulary was learned from the data.")
            return model_folder, []
        self.screen.say("Trimming the vocabulary.")
        folder = self.scratch.work / "trimmed"
        with disk.writing(folder), phase("Trimming the vocabulary"):
            remark = trim(model_folder, trimmable, rows.to_trim_for(), folder)
        return folder, [remark]

    def _check(
        self, predictor: Predictor, exported: Exported, folder: Path, rows: _CheckRows, is_exact: bool
    ) -> dict[str, Any]:
        """Hold the export in `folder` against the run's predictor, and return the figures."""
        runtime = Runtime(DeviceOptions.parse({"device": "cpu", "precision": "fp32"}))
        scores = self.spec.scores if rows.have_answers else ()
        export_check = check.ExportCheck(self.exporter, _candidate(predictor, runtime), rows.rows, scores)

        def open_export() -> check.Candidate:
            return _candidate(exported.open() if exported.open else self._load(folder), runtime)

        if exported.quantizations:
            return export_check.choose_quantization(exported.quantizations, open_export)
        export = open_export()
        if is_exact:
            export_check.require_agreement(export)
        return export_check.figures(export)

    def _load(self, folder: Path) -> Predictor:
        """As `glotfit.load(folder, plain=True)` opens it, with as many threads as the run has."""
        found = find_model(folder, ModelOptions.parse({}), self.screen.say)
        predictor, _ = found.open_standalone(torch.get_num_threads()) or found.open(plain=True)
        return predictor

    def _warning(self, figures: dict[str, Any]) -> str | None:
        sentences = []
        if worse := check.worse_scores(figures, self.spec.scores):
            sentences.append(f"this export is noticeably worse in {', '.join(worse)}.")
            if self.options.int8 or self.options.trim:
                sentences.append("Try it without --int8 or --trim.")
        if self.options.int8 and check.slower(figures):
            sentences.append("--int8 makes this export smaller than its run, but not faster.")
        return " ".join(sentences) or None


def _candidate(predictor: Predictor, runtime: Runtime) -> check.Candidate:
    """The predictor, with the executor that its engine needs."""
    backend = predictor.backend
    if not isinstance(backend, TorchBackend):
        return check.Candidate(predictor, SerialExecutor(backend.batch_tokens))
    backend.network.eval()
    return check.Candidate(predictor, runtime)


def _choose_format(options: ExportOptions, exporter: Exporter[Any], task: str) -> Format:
    formats = {format_.name: format_ for format_ in exporter.writers()}
    if options.format not in formats:
        users = [models for models, format_ in _every_format() if format_.name == options.format]
        raise SettingsError(
            f"--format {options.format} is for {' and '.join(users)}, and this is a {task} model. "
            f"Use {' or '.join(formats)}."
        )
    chosen = formats[options.format]
    if options.int8 and not chosen.has_int8:
        with_int8 = dict.fromkeys(format_.name for _, format_ in _every_format() if format_.has_int8)
        raise SettingsError(
            f"--int8 is for {' and '.join(with_int8)}: {chosen.name} has no 8-bit form that loads on any CPU."
        )
    return chosen


def _every_format() -> Iterator[tuple[str, Format]]:
    """Each task's formats, with what its models are called, to say where an option applies."""
    for spec in map(task_spec, TASKS):
        if spec.exporter:
            exporter = spec.exporter()
            for format_ in exporter.writers():
                yield exporter.models, format_


def _card_section(packages: str, remarks: list[str]) -> str:
    bullets = "\n".join(f"- {remark}" for remark in remarks)
    return f"## This export\n\nThe code above needs: `pip install {packages}`\n\n{bullets}"


def _megabytes(folder: Path) -> float:
    return sum((folder / name).stat().st_size for name in disk.files_in(folder)) / 1e6
