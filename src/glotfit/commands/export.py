"""`export`: write the files aside, check them against the run, and only then put them in place."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from glotfit.commands.export_destination import FileDestination, FolderDestination
from glotfit.commands.export_rows import CheckRows, ExportRows
from glotfit.commands.guard import refuse_overwriting
from glotfit.commands.model_files import find_model, open_model, save_model
from glotfit.commands.request import Scratch, scratch_folders
from glotfit.commands.results import read_results
from glotfit.commands.session import model_session
from glotfit.config.commands import ExportOptions, ModelOptions
from glotfit.config.train import DeviceOptions
from glotfit.data import stage
from glotfit.engine.runtime import Runtime
from glotfit.engine.serial import SerialExecutor
from glotfit.errors import SettingsError, missing_extra
from glotfit.exporters import check
from glotfit.exporters.exporter import Exported, Exporter, ExportJob, Format
from glotfit.exporters.trim import trim
from glotfit.models.backends import TorchBackend
from glotfit.models.loading.checksums import CHECKSUMS, checksums_of
from glotfit.predictor import Predictor
from glotfit.progress import phase
from glotfit.report.card import ExportNotes, model_card
from glotfit.report.terminal.screen import Screen
from glotfit.runs.folder import RunFolder
from glotfit.runs.records import EXPORT_INFO, ModelInfo, read_model_info, refuse_blend
from glotfit.storage import disk
from glotfit.storage.outputs import local_path
from glotfit.tasks import TASKS, task_spec


@dataclass(frozen=True)
class ExportResult:
    location: Path | str  # the folder that was written, or a format's single file; if remote, its URL
    remarks: list[str]  # what the check found
    warning: str | None


def export(run: str | os.PathLike[str], options: ExportOptions) -> ExportResult:
    with scratch_folders() as scratch, model_session():
        options = options.model_copy(update={"data": stage(options.data, scratch.inputs)})
        return _Export(run, options, scratch).write()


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
        refuse_blend(self.found.folder)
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
        rows = ExportRows(self.run, info, predictor, self.exporter, options, self.scratch.work, self.screen)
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
            manifest.pop(CHECKSUMS, None)  # they are of the run's files
            disk.write_json(folder / EXPORT_INFO, manifest)  # the check opens the export by it

            with phase("Checking the export"):
                reported = rows.to_report_on(info)
                figures: dict[str, Any] = {"on": reported.description}
                if exported.quantizations:
                    choosing = rows.to_choose_on(info, reported)
                    figures["quantization"] = self._quantize(predictor, exported, folder, choosing)
                is_exact = not options.int8 and not trimmed
                figures |= self._check(predictor, exported, folder, reported, is_exact)
            figures["megabytes"] = {"run": _megabytes(model_folder), "export": _megabytes(folder)}
            remarks += [*reported.remarks(), *check.summary(figures, self.spec.scores)]

            scores = {name: both["export"] for name, both in figures["scores"].items()}
            notes = ExportNotes(
                exported.library,
                exported.packages,
                remarks,
                scores,
                reported.description,
                opens_in_glotfit=exported.open is None,
            )
            card = model_card(info, exported.snippet, results, notes, reporter=self.spec.reporter())
            manifest[CHECKSUMS] = checksums_of(folder, editable=not self.format.is_engine)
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

    def _trimmed(self, model_folder: Path, rows: ExportRows) -> tuple[Path, list[str]]:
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

    def _quantize(
        self, predictor: Predictor, exported: Exported, folder: Path, rows: CheckRows
    ) -> dict[str, Any]:
        """Write the quantization that does best on these rows, and say which it is."""
        open_export = partial(self._open_export, exported, folder)
        choice = self._checker(predictor, rows).choose_quantization(exported.quantizations, open_export)
        return choice | {"on": rows.description}

    def _check(
        self, predictor: Predictor, exported: Exported, folder: Path, rows: CheckRows, is_exact: bool
    ) -> dict[str, Any]:
        """Hold the export in `folder` against the run's predictor, and return the figures."""
        checker = self._checker(predictor, rows)
        export = self._open_export(exported, folder)
        if is_exact:
            checker.require_agreement(export)
        return checker.figures(export)

    def _checker(self, predictor: Predictor, rows: CheckRows) -> check.ExportCheck:
        scores = self.spec.scores if rows.are_scored else ()
        return check.ExportCheck(self.exporter, _candidate(predictor), rows.rows, scores)

    def _open_export(self, exported: Exported, folder: Path) -> check.Candidate:
        """As `glotfit.load(folder, plain=True)` opens it, with as many threads as the run has."""
        if exported.open:
            return _candidate(exported.open())
        found = find_model(folder, ModelOptions.parse({}), self.screen.say)
        predictor, _ = found.open_standalone(torch.get_num_threads()) or found.open(plain=True)
        return _candidate(predictor)

    def _warning(self, figures: dict[str, Any]) -> str | None:
        sentences = []
        if worse := check.worse_scores(figures, self.spec.scores):
            sentences.append(f"this export is noticeably worse in {', '.join(worse)}.")
            if self.options.int8 or self.options.trim:
                sentences.append("Try it without --int8 or --trim.")
        if self.options.int8 and check.slower(figures):
            sentences.append("--int8 makes this export smaller than its run, but not faster.")
        return " ".join(sentences) or None


def _candidate(predictor: Predictor) -> check.Candidate:
    """The predictor, with the executor that its engine needs."""
    backend = predictor.backend
    if not isinstance(backend, TorchBackend):
        return check.Candidate(predictor, SerialExecutor(backend.batch_tokens))
    backend.network.eval()
    return check.Candidate(predictor, Runtime(DeviceOptions.parse({"device": "cpu", "precision": "fp32"})))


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


def _megabytes(folder: Path) -> float:
    return sum((folder / name).stat().st_size for name in disk.files_in(folder)) / 1e6
