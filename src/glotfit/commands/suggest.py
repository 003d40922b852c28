"""`suggest`: the unlabelled rows that are most worth labelling."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from glotfit.commands.inputs import Data
from glotfit.commands.listing import list_destination, sheet_row, write_sheet
from glotfit.commands.model import LoadedModel, shared_model
from glotfit.commands.predict import file_rows
from glotfit.commands.request import Scratch, scratch_folders
from glotfit.commands.training.data import corpus_or_reason
from glotfit.config.commands import PredictOptions, SuggestOptions
from glotfit.data import Corpus, stage
from glotfit.data.findings import counted
from glotfit.data.output import Destination, OutputRow
from glotfit.data.rows.detected import with_languages
from glotfit.engine.distributed.launch import in_workers
from glotfit.errors import DataError, SettingsError
from glotfit.events import Notice
from glotfit.models.trimmed import refusing
from glotfit.report.terminal.screen import Screen
from glotfit.runs.folder import RunFolder
from glotfit.storage.outputs import Out
from glotfit.storage.urls import is_url
from glotfit.tasks.classify.curation.suggest import Pool, choose_rows, known_texts, summary
from glotfit.tasks.classify.predictor import Classifier


def suggest(
    run: Out, data: Any, out: Out | None, options: SuggestOptions, owns_process: bool = False
) -> list[OutputRow] | None:
    """The rows to label, or None after writing them to `out`."""
    pool = Data.of(data)
    destination = list_destination(out, pool, run)
    with (
        shared_model(run, options) as model,
        model.session() if owns_process else nullcontext(),
        scratch_folders() as scratch,
    ):
        _classifier(model)  # to refuse other models before any work
        workers = model.workers_to_start(options)
        # Standard input is streamed, unless several workers have to read it.
        is_streamed = not workers and not pool.has_tables
        specs = pool.specs if is_streamed else stage(pool.value, scratch.inputs)
        if workers:
            return in_workers(workers, _suggest_in_worker, model.run, specs, destination, options, scratch)
        return _suggest(model, specs, destination, options, scratch)


def _suggest_in_worker(
    run: str, specs: list[str], destination: Destination | None, options: SuggestOptions, scratch: Scratch
) -> list[OutputRow] | None:
    with shared_model(run, options) as model, model.session():
        return _suggest(model, specs, destination, options, scratch)


def _classifier(model: LoadedModel) -> Classifier:
    classifier = model.predictor
    if not isinstance(classifier, Classifier):
        raise SettingsError(f"`suggest` is for classifiers, and this is a {model.info.task} model.")
    if classifier.is_regression:
        raise SettingsError(
            "`suggest` cannot tell what this model is unsure of: "
            "the labels are numbers to predict, and not classes."
        )
    return classifier


def _suggest(
    model: LoadedModel,
    specs: list[str],
    destination: Destination | None,
    options: SuggestOptions,
    scratch: Scratch,
) -> list[OutputRow] | None:
    screen = model.screen()
    reading = PredictOptions.parse(options.model_dump(exclude={"count"}, exclude_unset=True))
    with screen.watching():
        trained, scored = known_texts(_run_corpus(model, scratch.work, screen))
        texts = file_rows(model, specs, reading, screen, skips_unusable=True)
        if options.detect_lang:
            texts = with_languages(texts, model.info.languages, lambda note: screen.say(note.message))
        pool = Pool(refusing(texts, model.info), trained)
        with model.running(options, screen) as executor:
            chosen = choose_rows(_classifier(model), pool, executor, options.count)
    if not chosen:
        raise DataError(
            f"There is nothing to suggest: of {counted(pool.rows, 'text')}, the run has trained on "
            f"{pool.trained_rows:,}.\nName data with new texts."
        )

    rows = [sheet_row(each.row, {"prediction": each.prediction}) for each in chosen]
    if destination and model.group.is_main_process:
        write_sheet(destination, rows, _classifier(model).labels.names, ["prediction"])
    screen.say(summary(chosen, pool))
    if len(chosen) < options.count:
        screen.show(Notice(f"--count is {options.count}, but the pool has no more new texts.", warning=True))
    if overlap := sum(each.text_hash in scored for each in chosen):
        message = (
            f"The list has {counted(overlap, 'text')} of the run's validation or test data. "
            "Training on those would make its scores lean high."
        )
        screen.show(Notice(message, warning=True))
    return None if destination else rows


def _run_corpus(model: LoadedModel, workdir: Path, screen: Screen) -> Corpus | None:
    """The rows of the model's run, if they can be had."""
    is_remote = is_url(model.run)
    run = RunFolder(model.run).readable() if is_remote else RunFolder(model.folder.parent)
    if not run.exists or not (is_remote or run.model == model.folder):
        screen.say("This model is not in a run's folder, so texts that it trained on may be suggested.")
        return None
    corpus = corpus_or_reason(run, workdir)
    if isinstance(corpus, Corpus):
        return corpus
    message = f"Texts that the run trained on may be suggested, as its data cannot be read: {corpus}."
    screen.show(Notice(message, warning=True))
    return None
