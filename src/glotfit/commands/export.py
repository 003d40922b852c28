"""`export`: write the files aside, check them against the run, and only then put them in place."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from glotfit.commands.export_out import OwnFolder, SharedFolder
from glotfit.commands.export_rows import ExportRows
from glotfit.commands.find_model import find_model
from glotfit.commands.guard import refuse_overwriting
from glotfit.commands.request import Scratch, given, scratch_folders
from glotfit.commands.session import model_session
from glotfit.commands.store import open_model, save_model
from glotfit.config.commands import ExportOptions, ModelOptions
from glotfit.config.train import DeviceOptions
from glotfit.data import stage
from glotfit.engine.runtime import Runtime
from glotfit.engine.serial import SerialExecutor
from glotfit.errors import SettingsError, missing_extra
from glotfit.exporters import check, old_check
from glotfit.exporters.exporter import Exported, Exporter
from glotfit.exporters.exporting import Exporting
from glotfit.exporters.format import ExportJob, Format
from glotfit.exporters.trim import trim
from glotfit.predictor import Predictor
from glotfit.progress import phase
from glotfit.report.card import model_card
from glotfit.report.terminal.screen import Screen
from glotfit.runs import disk
from glotfit.runs.folder import RunFolder
from glotfit.runs.outputs import local_path
from glotfit.runs.records import EXPORT_INFO, ModelInfo, read_model_info
from glotfit.runs.results import Results
from glotfit.tasks import TASKS, task_spec


@dataclass(frozen=True)
class ExportResult:
    location: Path | str  # the folder that was written, or a format's single file; if remote, its URL
    remarks: list[str]  # what the check found
    warning: str | None


def export(path: str | os.PathLike[str], options: dict[str, Any]) -> ExportResult:
    with scratch_folders() as scratch, model_session():
        data = stage(options.get("data"), scratch.inputs)
        parsed = ExportOptions.parse(given(options) | {"data": data})
        return _Export(path, parsed, scratch).carry_out()


class _Export:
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
        if self.spec.exporting is None:
            raise SettingsError(
                f"A {self.spec.name} model cannot be exported: its task has no export formats.\n"
                "Copy its model/ folder instead, which glotfit.load opens."
            )
        self.exporting = self.spec.exporting()
        self.format = _choose_format(options, self.exporting, self.spec.name)
        if self.found.pretrained is None:
            self.exporting.validate(options, read_model_info(self.found.folder))
        for module in self.format.modules:
            missing_extra(module, f"--format {self.format.name}", self.format.name)

        self.destination: OwnFolder | SharedFolder = OwnFolder(options.out)
        if self.format.single_file:
            stem = self.exporting.file_stem(read_model_info(self.found.folder))
            self.destination = SharedFolder(options.out, stem, self.format.single_file)
        self.destination.refuse_if_taken()
        for output in self.destination.outputs:
            refuse_overwriting(output, data=options.data, paths=[path, self.found.folder])

    def carry_out(self) -> ExportResult:
        """Trim, write, check, add the card, and put the export in place."""
        options = self.options
        results = Results(self.run) if self.run.finished else None
        predictor, info, model_folder = self._open()
        rows = ExportRows(
            self.run, results, info, predictor, self.exporting, options, self.scratch, self.screen
        )
        check_rows = rows.to_check_on()
        source, remarks = self._trimmed(model_folder, rows) if options.trim else (model_folder, [])
        trimmed = source != model_folder

        self.screen.say(f"Writing {self.format.name}, and checking it against the run.")
        with self.destination.writing() as folder:
            with phase(f"Writing {self.format.name}"):
                plain_predictor, info = open_model(source, plain=True)
                write = self.exporting.writers()[self.format]
                exported = write(ExportJob(source, info, plain_predictor, folder, options.int8))
            manifest = info.to_json() | exported.manifest_keys
            manifest["export"] = {"format": self.format.name, "int8": options.int8, "trim": trimmed}
            disk.write_json(folder / EXPORT_INFO, manifest)  # the card's code reads it

            with phase("Checking the export"):
                runtime = Runtime(DeviceOptions.parse({"device": "cpu", "precision": "fp32"}))
                scores = self.spec.scores if check_rows.have_answers else ()
                is_exact = not options.int8 and not trimmed
                if isinstance(self.exporting, Exporter):
                    run = _candidate(predictor, runtime)
                    export_check = check.ExportCheck(self.exporting, run, check_rows.rows, scores)

                    def open_export() -> check.Candidate:
                        return _candidate(self._open_export(exported, folder), runtime)

                    if exported.quantizations:
                        figures = export_check.choose_quantization(exported.quantizations, open_export)
                    else:
                        candidate = open_export()
                        if is_exact:
                            export_check.require_agreement(candidate)
                        figures = export_check.figures(candidate)
                else:
                    old = old_check.ExportCheck(self.exporting, predictor, runtime, check_rows.rows, scores)
                    figures = old.figures(exported, must_agree=is_exact)
            figures["on"] = check_rows.description
            figures["megabytes"] = {"run": _megabytes(model_folder), "export": _megabytes(folder)}
            remarks += check.summary(figures, self.spec.scores)

            section = _card_section(exported.packages, remarks)
            card = model_card(info, exported.snippet, results, section, exported.library)
            with disk.new_file(folder / self.destination.card_name) as file:
                file.write(card)
            disk.write_json(
                folder / EXPORT_INFO, manifest | {"check": figures, "files": disk.files_in(folder)}
            )

        location = self.destination.outputs[0]
        return ExportResult(local_path(location) or location, remarks, self._warning(figures))

    def _open_export(self, exported: Exported, folder: Path) -> Predictor:
        if exported.open:
            return exported.open()
        found = find_model(folder, ModelOptions.parse({}), self.screen.say)
        predictor, _ = found.open_standalone(torch.get_num_threads()) or found.open(plain=True)
        return predictor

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
        self.exporting.validate(self.options, info)
        return predictor, info, folder

    def _trimmed(self, model_folder: Path, rows: ExportRows) -> tuple[Path, list[str]]:
        """The model folder to export from, and a remark on what was kept."""
        trimmable = self.exporting.trimmable(rows.predictor)
        if trimmable is None:
            self.screen.say("There is nothing to trim: this model's vocabulary was learned from the data.")
            return model_folder, []
        self.screen.say("Trimming the vocabulary.")
        folder = self.scratch.work / "trimmed"
        with disk.writing(folder), phase("Trimming the vocabulary"):
            remark = trim(model_folder, trimmable, rows.to_trim_for(), folder)
        return folder, [remark]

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
    if not predictor.uses_torch:
        return check.Candidate(predictor, SerialExecutor(predictor.backend.batch_tokens))
    predictor.torch_backend.network.eval()
    return check.Candidate(predictor, runtime)


def _choose_format(options: ExportOptions, exporting: Exporting[Any], task: str) -> Format:
    formats = {own.name: own for own in exporting.writers()}
    if options.format not in formats:
        users = [
            other.models
            for other in _every_exporting()
            for own in other.writers()
            if own.name == options.format
        ]
        raise SettingsError(
            f"--format {options.format} is for {' and '.join(users)}, and this is a {task} model. "
            f"Use {' or '.join(formats)}."
        )
    chosen = formats[options.format]
    if options.int8 and not chosen.has_int8:
        with_int8 = dict.fromkeys(
            own.name for other in _every_exporting() for own in other.writers() if own.has_int8
        )
        raise SettingsError(
            f"--int8 is for {' and '.join(with_int8)}: {chosen.name} has no 8-bit form that loads on any CPU."
        )
    return chosen


def _every_exporting() -> list[Exporting[Any]]:
    """For a refusal that says where an option does apply."""
    specs = [task_spec(name) for name in TASKS]
    return [spec.exporting() for spec in specs if spec.exporting]


def _card_section(packages: str, remarks: list[str]) -> str:
    bullets = "\n".join(f"- {remark}" for remark in remarks)
    return f"## This export\n\nThe code above needs: `pip install {packages}`\n\n{bullets}"


def _megabytes(folder: Path) -> float:
    return sum((folder / name).stat().st_size for name in disk.files_in(folder)) / 1e6
