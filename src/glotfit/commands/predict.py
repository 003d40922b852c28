"""`predict`: one result for each input, in order."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any, cast

import numpy as np

from glotfit.commands.guard import refuse_overwriting
from glotfit.commands.inputs import Data, Inputs, Texts, as_texts, inputs_of_command, inputs_of_method
from glotfit.commands.listing import beside_record
from glotfit.commands.model import LoadedModel, model_for_workers, shared_model, warn_ignored
from glotfit.commands.request import scratch_folders
from glotfit.commands.unfinished import saving
from glotfit.config.commands import FILE_OPTIONS, EvaluateOptions, PredictOptions
from glotfit.data import Row, read_inputs, spec_exists, stage
from glotfit.data.columns.kept import WholeRecord
from glotfit.data.findings import counted
from glotfit.data.output import Destination, Format, OutputRow
from glotfit.data.rows.row import UNDETERMINED, text_row
from glotfit.data.sources.files import is_pipe
from glotfit.engine.tuning import keep_until_exit, lasting_objects
from glotfit.errors import DataError, SettingsError
from glotfit.events import Notice
from glotfit.models.trimmed import declining, refusing
from glotfit.predictor import (
    LabelPredictor,
    Predictor,
    TagPredictor,
    TextPredictor,
    TranslationPredictor,
    VectorPredictor,
    label_names,
)
from glotfit.progress import track
from glotfit.report.terminal.check import print_findings
from glotfit.report.terminal.screen import Screen
from glotfit.tasks import task_spec
from glotfit.terminal import SURROGATE, printable

Where = str | os.PathLike[str]


def predict_texts(model: LoadedModel, texts: Any, options: PredictOptions) -> Any:
    """`model(texts)`. This reads no file and starts no process."""
    screen = model.screen()
    with screen.watching():
        rows = _text_rows(model, as_texts(texts), options, screen)
        return _answer(model, rows, None, options, screen)


def predict_probabilities(model: LoadedModel, texts: Any, options: EvaluateOptions) -> np.ndarray:
    """`model.predict_proba`: [texts, labels], with NaN for an empty text."""
    if label_names(model.predictor) is None:
        raise SettingsError(
            "predict_proba is for a classifier that gives labels, and this model gives none. "
            "Call model(texts)."
        )
    screen = model.screen()
    rows = list(declining(_text_rows(model, as_texts(texts), options, screen), model.info, screen.show))
    model.warn_of_other_tasks_options(options, screen)
    with screen.watching(), model.running(options, screen) as executor:
        classifier = cast(LabelPredictor, model.predictor)  # only now, as placing the model may open it anew
        return classifier.probabilities(track(rows, "Predicting", len(rows)), executor, options, screen.show)


def predict(model: LoadedModel, data: Any, out: Where | None, options: PredictOptions) -> Any:
    """`model.predict`: the results for texts or data, or None after writing them to `out`."""
    inputs = inputs_of_method(data)
    try:
        return _predict(model, inputs, _destination(out, inputs, model.run, model.folder), options)
    except DataError as error:
        if isinstance(data, str) and not (data and spec_exists(data, Path.cwd())):
            raise DataError(f"{error}\nHere a string is a path. For a text, call model(texts).") from None
        raise


def predict_run(
    run: Where, data: Any, out: Where | None, options: PredictOptions, owns_process: bool = False
) -> Any:
    """`glotfit predict`: load the run's model, and predict."""
    inputs = inputs_of_command(data)
    destination = _destination(out, inputs, run)
    if found := model_for_workers(run, options):
        return _in_workers(found.folder, inputs, destination, options)
    with ExitStack() as stack:
        with lasting_objects() if owns_process else nullcontext():
            model = stack.enter_context(shared_model(run, options))
        if owns_process:
            stack.enter_context(model.session())
            keep_until_exit(model)
        return _predict(model, inputs, destination, options)


def _destination(out: Where | None, inputs: Inputs, *model_paths: Where) -> Destination | None:
    if out is None:
        return None
    destination = Destination(out, may_be_document=True)
    specs = [] if isinstance(inputs, Texts) else inputs.specs
    refuse_overwriting(out, data=specs, paths=model_paths)
    return destination


def _validate_output(model: LoadedModel, destination: Destination | None, options: PredictOptions) -> None:
    """Stop before the work if its results could not be given in the form that was asked for."""
    if options.submission and "submission" not in model.predictor.own_options:
        raise SettingsError("--submission is for classifiers.")
    if destination is None:
        return
    if not isinstance(model.predictor, TranslationPredictor):
        destination.refuse_document()
    if destination.format is Format.NPY and not isinstance(model.predictor, VectorPredictor):
        raise SettingsError(
            f"A .npy file holds vectors, which a {model.info.task} model does not give. Use .csv."
        )
    if options.submission and not destination.has_columns:
        raise SettingsError(
            f"A submission has named columns, and {printable(destination.name)} would get plain lines.\n"
            "End --out in .csv, .tsv, .json, .jsonl, .parquet or .xlsx."
        )


def _predict(
    model: LoadedModel,
    inputs: Inputs,
    destination: Destination | None,
    options: PredictOptions,
    target_lang: str | None = None,
) -> Any:
    """`target_lang` picks one of several that the options name."""
    _validate_output(model, destination, options)
    if model.workers_to_start(options):
        return _in_workers(model.folder, inputs, destination, options)
    if destination and "{lang}" in destination.name and isinstance(model.predictor, TranslationPredictor):
        return _predict_each_language(model, inputs, destination, options)
    screen = model.screen()
    reading = options.model_copy(update={"target_lang": target_lang}) if target_lang else options
    with ExitStack() as stack, screen.watching():
        if isinstance(inputs, Texts):
            warn_ignored(options, FILE_OPTIONS, "it is for files and tables, and these are texts", screen)
        elif inputs.has_tables:
            scratch = stack.enter_context(scratch_folders())
            inputs = Data(stage(inputs.value, scratch.inputs))

        if isinstance(model.predictor, TranslationPredictor):
            from glotfit.commands import predict_file  # its parsers would slow every other model's start

            if document := predict_file.find_document(model, inputs, destination, options):
                # Paragraphs have no ending of their own, and can be rows too.
                if destination and (document.endings or not destination.has_columns):
                    return predict_file.translate_document(
                        model, document, destination, options, screen, reading.target_lang
                    )
                rows = predict_file.document_rows(model, document, reading, screen)
                return _answer(model, rows, destination, options, screen)

        if isinstance(inputs, Texts):
            return _answer(model, _text_rows(model, inputs, reading, screen), destination, options, screen)
        return _answer(model, file_rows(model, inputs.specs, reading, screen), destination, options, screen)


def _predict_each_language(
    model: LoadedModel, inputs: Inputs, template: Destination, options: PredictOptions
) -> None:
    """For `{lang}` in `--out`. A file that is refused does not hold up the other languages."""
    from glotfit.commands.predict_file import outs_by_language

    outs = outs_by_language(model, template, options)
    destinations = {lang: _destination(out, inputs, model.run, model.folder) for lang, out in outs.items()}
    options = options.model_copy(update={"target_lang": ",".join(outs)})
    errors = []
    with scratch_folders() as scratch:
        if isinstance(inputs, Data):  # standard input is read once for each
            inputs = Data(stage(inputs.value, scratch.inputs))
        for lang, destination in destinations.items():
            try:
                _predict(model, inputs, destination, options, lang)
            except (DataError, SettingsError) as error:
                errors.append(error)
    if errors:
        raise type(errors[0])("\n".join(dict.fromkeys(map(str, errors))))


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
        task_spec(model.info.task).data_spec(),
        specs,
        model.predictor.data_options(options, labelled=False),
        keep=options.keep,
        skips_unusable=skips_unusable,
        trained_columns=model.info.columns,
        notify=lambda finding: print_findings([finding], screen.console),
    )


def _text_rows(model: LoadedModel, texts: Texts, options: EvaluateOptions, screen: Screen) -> list[Row]:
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
    if options.explain:
        from glotfit.commands.explain import prepare_explaining  # it imports the readers of training data

        prepare_explaining(model, options, screen)
    model.warn_of_other_tasks_options(options, screen)
    as_conll = isinstance(model.predictor, TagPredictor) and destination and destination.allow_conll()
    if destination and not destination.has_columns:
        reason = f"{destination.name} holds the predictions alone. For columns, use .csv"
        warn_ignored(options, ["keep", "top_k", "explain"], reason, screen)
    total = len(rows) if isinstance(rows, list) else None
    # A submission can have no holes.
    rows = refusing(rows, model.info) if options.submission else declining(rows, model.info, screen.show)
    with ExitStack() as stack:
        executor = stack.enter_context(model.running(options, screen))
        predictor = model.predictor  # only now, as placing the model may open it anew
        if destination and isinstance(predictor, VectorPredictor | TextPredictor):
            executor = saver = stack.enter_context(saving(model, executor, options, destination.name, screen))
            rows = saver.reading(rows)
        results = track(predictor.predict(rows, executor, options, screen.show), "Predicting", total)
        if as_conll:
            tagger = cast(TagPredictor, predictor)
            results = ((row, tagger.tagged_tokens(row, columns)) for row, columns in results)
        gives_values = isinstance(predictor, VectorPredictor | TextPredictor)
        is_table = destination.has_columns and not as_conll if destination else not gives_values
        output_rows = (_output_row(row, columns, options, is_table) for row, columns in results)
        if destination is None:
            return _python_values(predictor, output_rows, options)
        if model.group.is_main_process:
            width = predictor.output_width(options) if isinstance(predictor, VectorPredictor) else 0
            destination.write(output_rows, exact=options.submission, vector_width=width)
        else:
            for _ in output_rows:  # this process takes its share of the batches, and writes nothing
                pass
    return None


def _python_values(predictor: Predictor, rows: Iterable[OutputRow], options: PredictOptions) -> Any:
    """An array of vectors, with NaN for a row that has none; a list of texts; or else the rows."""
    if isinstance(predictor, VectorPredictor):
        width = predictor.output_width(options)
        absent = np.full(width, np.nan, np.float32)
        vectors = [absent if row["prediction"] is None else row["prediction"] for row in rows]
        return np.array(vectors, np.float32).reshape(-1, width)
    if isinstance(predictor, TextPredictor):
        return [row["prediction"] for row in rows]
    return list(rows)


def _output_row(row: Row, columns: dict[str, Any], options: PredictOptions, is_table: bool) -> OutputRow:
    """The row's id, the input columns that are kept, and the predictor's columns."""
    if options.submission:
        if row.id is None:
            raise DataError(f"{row.file} has no id column, which a submission needs. Name it with --id.")
        return {"id": row.id, **columns}
    if is_table and isinstance(row.keep, WholeRecord):
        return beside_record(columns, row.keep, record_first=True)
    output: OutputRow = {} if row.id is None else {"id": row.id}
    for name, value in row.keep.items():
        # A kept column that is named like one of ours must not replace it.
        output[f"input_{name}" if name in columns else name] = value
    return output | columns
