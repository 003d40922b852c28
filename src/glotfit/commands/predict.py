"""`predict`: one result for each input, in order."""

import gc
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.commands.guard import refuse_overwriting
from glotfit.commands.inputs import Data, Inputs, Texts, as_texts, inputs_of_command, inputs_of_method
from glotfit.commands.model import LoadedModel, model_for_workers, shared_model, warn_ignored
from glotfit.commands.request import given, scratch_folders
from glotfit.config.commands import EvaluateOptions, PredictOptions
from glotfit.config.data import DataOptions
from glotfit.data import Row, read_inputs, stage
from glotfit.data.findings import counted
from glotfit.data.output import Destination, Format, OutputRow
from glotfit.data.rows.row import UNDETERMINED, text_row
from glotfit.data.sources.source import is_pipe
from glotfit.errors import DataError, SettingsError, first_line
from glotfit.events import Notice
from glotfit.progress import track
from glotfit.report.terminal.check import print_findings
from glotfit.report.terminal.screen import Screen
from glotfit.tasks import task_spec
from glotfit.terminal import SURROGATE, excerpt, printable

Where = str | os.PathLike[str]

# Texts from Python have languages, but no columns and no dialect.
_FILE_OPTIONS = [
    "keep",
    "paragraphs",
    *(name for name in DataOptions.model_fields if not name.endswith("_lang")),
]
_SAY_WHICH = "For a text, call model(texts). For data, give model.predict a pathlib.Path."


def predict_run(
    run: Where, data: Any, out: Where | None, options: dict[str, Any], owns_process: bool = False
) -> Any:
    """Load the run's model and predict. Here a string is always a path."""
    parsed = PredictOptions.parse(given(options))
    inputs = inputs_of_command(data)
    destination = _destination(out, inputs, run)
    if found := model_for_workers(run, parsed):
        return _in_workers(found.folder, inputs, destination, parsed)
    with ExitStack() as stack:
        with _without_collecting() if owns_process else nullcontext():
            model = stack.enter_context(shared_model(run, parsed))
        if owns_process:
            stack.enter_context(model.session())
            _leave_to_the_collector(model)
        return _predict(model, inputs, destination, parsed)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Nearly all that importing and loading make lasts to the end, so the collector need never look at it."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()


def _leave_to_the_collector(model: LoadedModel) -> None:
    """Freeing a large tokenizer takes a quarter of a second. In a cycle, it is left to the process's end."""
    cycle: list[object] = [model]
    cycle.append(cycle)


def predict(model: LoadedModel, data: Any, out: Where | None, options: dict[str, Any]) -> Any:
    """The results for texts or data, or None after writing them to `out`."""
    parsed = model.parse(PredictOptions, options)
    inputs = inputs_of_method(data)
    return _predict(model, inputs, _destination(out, inputs, model.run, model.folder), parsed)


def predict_texts(model: LoadedModel, texts: Any, options: dict[str, Any]) -> Any:
    """The results for texts. This reads no file and starts no process."""
    parsed = model.parse(PredictOptions, options)
    inputs = as_texts(texts)
    _refuse_misfits(model, None, parsed)
    screen = model.screen()
    if options.get("processes"):
        warn_ignored(parsed, ["processes"], "model(texts) starts no workers, but model.predict does", screen)
    with screen.watching():
        return _answer(model, _text_rows(model, inputs, parsed, screen), None, parsed, screen)


def predict_probabilities(model: LoadedModel, texts: Any, options: dict[str, Any]) -> np.ndarray:
    """[texts, labels], with NaN for an empty text."""
    if model.predictor.label_names is None:
        raise SettingsError(
            "predict_proba is for a classifier that gives labels, and this model gives none. "
            "Call model(texts)."
        )
    parsed = model.parse(EvaluateOptions, options)
    screen = model.screen()
    rows = _text_rows(model, as_texts(texts), parsed, screen)
    model.warn_of_other_tasks_options(parsed, screen)
    with screen.watching(), model.running(parsed, screen) as runtime:
        return model.predictor.probabilities(
            track(rows, "Predicting", len(rows)), runtime, parsed, screen.show
        )


def _destination(out: Where | None, inputs: Inputs, *model_paths: Where) -> Destination | None:
    if out is None:
        return None
    destination = Destination(out, may_be_document=True)
    specs = [] if isinstance(inputs, Texts) else inputs.specs
    refuse_overwriting(out, data=specs, paths=model_paths)
    return destination


def _refuse_misfits(model: LoadedModel, destination: Destination | None, options: PredictOptions) -> None:
    """Stop before the work if its results could not be given in the form that was asked for."""
    if options.submission and "submission" not in model.predictor.own_options:
        raise SettingsError("--submission is for classifiers.")
    if destination is None:
        return
    if not model.predictor.translates:
        destination.refuse_document()
    if destination.format is Format.NPY and model.predictor.vector_width is None:
        raise SettingsError(
            f"A .npy file holds vectors, which a {model.info.task} model does not give. Use .csv."
        )
    if options.submission and not destination.has_columns:
        raise SettingsError(
            f"A submission has named columns, and {printable(destination.name)} would get plain lines.\n"
            "End --out in .csv, .tsv, .json, .jsonl, .parquet or .xlsx."
        )


def _predict(
    model: LoadedModel, inputs: Inputs, destination: Destination | None, options: PredictOptions
) -> Any:
    _refuse_misfits(model, destination, options)
    if model.workers_to_start(options):
        return _in_workers(model.folder, inputs, destination, options)
    screen = model.screen()
    with ExitStack() as stack:
        if isinstance(inputs, Data) and inputs.has_tables:
            scratch = stack.enter_context(scratch_folders())
            inputs = Data(stage(inputs.value, scratch.inputs))
        stack.enter_context(screen.watching())
        if model.predictor.translates:
            from glotfit.commands import predict_file  # its parsers would slow every other model's start

            if document := predict_file.find_document(model, inputs, destination, options):
                # Paragraphs have no ending of their own, and can be rows too.
                if destination and (document.endings or not destination.has_columns):
                    return predict_file.translate_document(model, document, destination, options, screen)
                rows = predict_file.document_rows(model, document, options, screen)
                return _answer(model, rows, destination, options, screen)
        return _answer(model, _rows(model, inputs, options, screen), destination, options, screen)


def _in_workers(
    folder: Path, inputs: Inputs, destination: Destination | None, options: PredictOptions
) -> Any:
    from glotfit.engine.distributed.launch import in_workers, workers_to_start  # it imports torch

    with scratch_folders() as scratch:
        if isinstance(inputs, Data):  # standard input cannot be streamed, as each worker has to read it
            inputs = Data(stage(inputs.value, scratch.inputs))
        count = workers_to_start(options.processes)
        return in_workers(count, _predict_in_worker, folder, inputs, destination, options)


def _predict_in_worker(
    folder: Path, inputs: Inputs, destination: Destination | None, options: PredictOptions
) -> Any:
    with shared_model(folder, options) as model, model.session():
        return _predict(model, inputs, destination, options)


def _rows(model: LoadedModel, inputs: Inputs, options: PredictOptions, screen: Screen) -> Iterable[Row]:
    if isinstance(inputs, Texts):
        return _text_rows(model, inputs, options, screen)
    rows = file_rows(model, inputs.specs, options, screen)
    if isinstance(inputs, Data):
        return rows
    try:
        first = list(islice(rows, 1))
    except DataError as error:
        # "std::vector" and "none" only look like the names of data, so there is nothing to tell.
        if "://" in inputs.string or os.path.lexists(inputs.string):
            message = f"{excerpt(inputs.string)} is taken as a text, as it cannot be read as data:"
            screen.show(Notice(f"{message} {first_line(error)}\n{_SAY_WHICH}", warning=True))
        return _text_rows(model, Texts([inputs.string]), options, screen)
    message = f"{excerpt(inputs.string)} is read as data, and not as a text."
    screen.show(Notice(f"{message}\n{_SAY_WHICH}", warning=True))
    return chain(first, rows)


def file_rows(
    model: LoadedModel,
    specs: list[str],
    options: PredictOptions,
    screen: Screen,
    *,
    skips_unusable: bool = False,
) -> Iterator[Row]:
    """The rows to run the model on, in one pass. What is found on the way is printed."""
    if model.group.size > 1 and any(map(is_pipe, specs)):
        raise SettingsError(
            "Under torchrun every process reads the input, so it cannot be a pipe. Give a file."
        )
    return read_inputs(
        task_spec(model.info.task).reading(),
        specs,
        model.predictor.reading(options, labelled=False),
        keep=options.keep,
        skips_unusable=skips_unusable,
        trained_columns=model.info.columns,
        notify=lambda finding: print_findings([finding], screen.console),
    )


def _text_rows(model: LoadedModel, texts: Texts, options: EvaluateOptions, screen: Screen) -> list[Row]:
    for_files = [name for name in _FILE_OPTIONS if name in type(options).model_fields]
    warn_ignored(options, for_files, "it is for files and tables, and these are texts", screen)
    lang = options.source_lang or UNDETERMINED
    target_lang = options.target_lang or ""
    rows = []
    repaired = 0
    for line, item in enumerate(texts.items, 1):
        given_texts = [item] if isinstance(item, str) else list(item)
        if any(map(SURROGATE.search, given_texts)):
            repaired += 1
        if len(given_texts) == 2 and not model.predictor.takes_pairs:
            raise DataError(
                f"The item at index {line - 1:,} is a pair, and this {model.info.task} model reads one "
                "text at a time.\nGive a string for each row."
            )
        row = text_row(given_texts, lang, target_lang)
        row.file, row.line = "the list", line
        rows.append(row)
    if repaired:
        message = (
            f"Surrogates (half characters, or undecoded bytes) were repaired in {counted(repaired, 'text')}. "
            "A lone one is read as U+FFFD."
        )
        screen.show(Notice(message, warning=True))
    return rows


def _answer(
    model: LoadedModel,
    rows: Iterable[Row],
    destination: Destination | None,
    options: PredictOptions,
    screen: Screen,
) -> Any:
    """The results as Python values if there is no destination."""
    model.warn_of_other_tasks_options(options, screen)
    as_conll = destination is not None and model.predictor.tags_tokens and destination.allow_conll()
    if destination and not destination.has_columns:
        reason = f"{destination.name} holds the predictions alone. For columns, use .csv"
        warn_ignored(options, ["keep", "top_k"], reason, screen)
    total = len(rows) if isinstance(rows, list) else None
    with model.running(options, screen) as runtime:
        predictor = model.predictor  # only now, as placing the model may open it anew
        results = track(predictor.predict(rows, runtime, options, screen.show), "Predicting", total)
        if as_conll:
            results = ((row, predictor.tagged_tokens(row, columns)) for row, columns in results)
        output_rows = (_output_row(row, columns, options) for row, columns in results)
        width = predictor.output_width(options)
        if destination is None:
            return _as_array(output_rows, width) if width else predictor.gather(list(output_rows))
        if model.group.leads:
            destination.write(output_rows, exact=options.submission, vector_width=width)
        else:
            for _ in output_rows:  # this process takes its share of the batches, and writes nothing
                pass
    return None


def _as_array(rows: Iterable[OutputRow], width: int) -> np.ndarray:
    """[rows, width], with NaN for a row that has no vector."""
    absent = np.full(width, np.nan, np.float32)
    vectors = [absent if row["prediction"] is None else row["prediction"] for row in rows]
    return np.array(vectors, np.float32).reshape(-1, width)


def _output_row(row: Row, columns: dict[str, Any], options: PredictOptions) -> OutputRow:
    """The row's id, the input columns that are kept, and the predictor's columns."""
    if options.submission:
        if row.id is None:
            raise DataError(f"{row.file} has no id column, which a submission needs. Name it with --id.")
        return {"id": row.id, **columns}
    output: OutputRow = {} if row.id is None else {"id": row.id}
    for name, value in row.keep.items():
        # A kept column that is named like one of ours must not replace it.
        output[f"input_{name}" if name in columns else name] = value
    return output | columns
