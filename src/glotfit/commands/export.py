"""`export`: write the files aside, check them against the run, and only then put them in place."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from rich.console import Console

from glotfit.commands.export_rows import ExportRows
from glotfit.commands.request import given, scratch_folders
from glotfit.commands.session import model_session
from glotfit.commands.store import open_model
from glotfit.config.commands import ExportOptions
from glotfit.config.train import DeviceOptions
from glotfit.data import stage
from glotfit.engine.runtime import Runtime
from glotfit.errors import ModelError, RunError, SettingsError, missing_extra
from glotfit.exporters import check, flair
from glotfit.exporters.trim import trim
from glotfit.exporters.written import Written
from glotfit.report.card import model_card
from glotfit.report.terminal.screen import Screen
from glotfit.runs import disk
from glotfit.runs.folder import RunFolder, read_notes
from glotfit.runs.records import ModelInfo
from glotfit.runs.results import Results
from glotfit.tasks.base import Predictor
from glotfit.terminal import printable

MANIFEST = "export.json"
_FOR = {
    "onnx": ("classifiers and embedders", ("classify", "embed")),
    "ctranslate2": ("translation and summarization", ("translate", "summarize")),
    "flair": ("language models", ("lm",)),
}
_MODULES = {"onnx": ("onnx", "onnxruntime", "onnxscript"), "ctranslate2": ("ctranslate2",)}


def export(path: str | os.PathLike[str], options: dict[str, Any], console: Console) -> Path:
    """Returns the folder that was written, or for Flair the file."""
    with scratch_folders() as scratch, model_session():
        parsed = ExportOptions.parse(given(options) | {"data": stage(options.get("data"), scratch.inputs)})
        run = RunFolder(path).readable()
        source, out, screen = run.model_folder(), Path(parsed.out).expanduser(), Screen()
        notes = read_notes(source, needed=True)
        _refuse_misfits(parsed, notes)
        # A forward and a backward model share a folder, so Flair's files go by their direction.
        stem = flair.stem(notes) if parsed.format == "flair" else None
        if not stem:
            _refuse_taken(out)
        results = Results(run) if run.finished else None
        predictor, _ = open_model(source, plain=False)
        rows, remarks, original = (
            ExportRows(run, results, predictor, ModelInfo.parse(notes), parsed, scratch),
            [],
            source,
        )
        if parsed.trim and notes.get("head") == "lstm":
            screen.say("There is nothing to trim: an LSTM's vocabulary was learned from the data.")
        elif parsed.trim:
            screen.say("Trimming the vocabulary.")
            source = scratch.work / "trimmed"
            with disk.writing(source):
                remarks.append(trim(original, predictor, notes, rows.to_trim_for(), source))
        screen.say(f"Writing {parsed.format}, and checking it against the run.")
        with _beside_others(out, stem) if stem else disk.new_folder(out.resolve()) as folder:
            plain, info = open_model(source, plain=True)
            notes = info.to_json()
            write = import_module(f"glotfit.exporters.{parsed.format}").write
            written: Written = write(source, plain, notes, folder, parsed.int8)
            manifest = notes | {
                "export": {"format": parsed.format, "int8": parsed.int8, "trim": bool(remarks)}
            }
            disk.write_json(folder / MANIFEST, manifest)
            found = _checked(predictor, written, folder, rows, exact=not parsed.int8 and not remarks)
            found["megabytes"] = {"run": _megabytes(original), "export": _megabytes(folder)}
            remarks += check.summary(found)
            section = (
                f"## This export\n\nThe code above needs: `pip install {written.packages}`\n\n- "
                + "\n- ".join(remarks)
            )
            card = model_card(ModelInfo.parse(notes), written.snippet, results, section, written.library)
            (folder / (f"{stem}.md" if stem else "README.md")).write_text(card, encoding="utf-8")
            disk.write_json(folder / MANIFEST, manifest | {"check": found, "files": _files(folder)})
    for remark in remarks:
        console.print(printable(remark))
    if lost := check.losses(found):
        advice = " Try it without --int8 or --trim." if parsed.int8 or parsed.trim else ""
        console.print(
            f"Warning: this export is noticeably worse in {', '.join(lost)}.{advice}", style="yellow"
        )
    return out / f"{stem}.pt" if stem else out


def _refuse_misfits(options: ExportOptions, notes: dict[str, Any]) -> None:
    task, kind = notes["task"], options.format
    if kind in _FOR and task not in _FOR[kind][1]:
        fitting = next(name for name, (_, tasks) in _FOR.items() if task in tasks)
        raise SettingsError(
            f"--format {kind} is for {_FOR[kind][0]}, and this is a {task} model. Use {fitting} or hf."
        )
    if kind == "flair" and notes["level"] != "char":
        raise SettingsError(
            "Flair's embeddings read characters, and this model reads words. Train with --level char."
        )
    if options.int8 and kind not in _MODULES:
        raise SettingsError(
            f"--int8 is for onnx and ctranslate2: {kind} has no 8-bit form that loads on any CPU."
        )
    if options.trim and task == "lm":
        raise SettingsError("A language model's dictionary was learned from the data. Leave --trim out.")
    for module in _MODULES.get(kind, ()):
        missing_extra(module, f"--format {kind}", kind)


def _refuse_taken(out: Path) -> None:
    """The folder is replaced whole, so it may hold nothing but an earlier export."""
    if out.is_file() or out.resolve() == Path.cwd():
        raise RunError(
            f"{out} is {'a file' if out.is_file() else 'the current folder'}. Give --out a new folder."
        )
    own = set()
    with suppress(OSError, ValueError, KeyError, TypeError):
        own = set(json.loads((out / MANIFEST).read_text(encoding="utf-8"))["files"])
    if foreign := [name for name in _files(out) if name not in own]:
        raise RunError(
            f"{out} holds files that are no export's, such as {foreign[0]}. Give --out a new folder."
        )


@contextmanager
def _beside_others(out: Path, stem: str) -> Iterator[Path]:
    partial = disk.aside(out / stem)
    with disk.writing(out):
        try:
            partial.mkdir(parents=True, exist_ok=True)
            yield partial
            for path in sorted(partial.glob(f"{stem}.*")):
                disk.sync(path)
                path.replace(out / path.name)
        finally:
            disk.remove(partial)


def _files(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())


def _megabytes(folder: Path) -> float:
    return sum((folder / name).stat().st_size for name in _files(folder)) / 1e6


def _checked(
    predictor: Predictor, written: Written, folder: Path, source: ExportRows, exact: bool
) -> dict[str, Any]:
    task, (rows, what, scored) = source.notes["task"], source.to_check_on()
    runtime = Runtime(DeviceOptions.parse({"device": "cpu", "precision": "fp32"}))
    answers = None, written.load(folder)
    predictor.network.eval()
    # A few rows first, which also warms both up. Beam searches differ in detail, so these are greedy.
    few = [
        check.trial(task, predictor, own, rows[: check.GREEDY_ROWS], runtime, False, beams=1)
        for own in answers
    ]
    words, agrees = check.agreement(*few)
    if exact and not agrees:
        raise ModelError(
            f"The export does not answer as the run does: {words}.\nNothing was written. Use --format hf."
        )
    run, export = (check.trial(task, predictor, own, rows, runtime, scored) for own in answers)
    return check.figures(run, export, len(rows)) | {"on": what}
