"""`audit`: the rows whose label is probably wrong."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from glotfit.commands.inputs import Data
from glotfit.commands.listing import list_destination, sheet_row, write_sheet
from glotfit.commands.relatives import relative_finder
from glotfit.commands.request import Scratch, anchored, scratch_folders
from glotfit.commands.results import read_results
from glotfit.commands.session import model_session
from glotfit.commands.training.data import corpus_or_reason, learned_rows
from glotfit.config.commands import AuditOptions
from glotfit.config.data import DataOptions
from glotfit.config.models import DEFAULT_ENCODER, RECURRENT
from glotfit.data import Corpus, load_corpus, stage
from glotfit.data.corpus import with_folds, without_hold_out
from glotfit.data.findings import counted
from glotfit.data.output import OutputRow
from glotfit.data.pile import defines_class, definitions
from glotfit.data.rows.division import NO_FOLD
from glotfit.data.unlabelled import without_unlabelled
from glotfit.engine import xla_device
from glotfit.engine.process import private_random_state
from glotfit.engine.runtime import Runtime
from glotfit.errors import DataError, RunError, SettingsError
from glotfit.report.results import Results
from glotfit.report.terminal.check import print_check
from glotfit.report.terminal.screen import Screen
from glotfit.runs.folder import RunFolder
from glotfit.runs.records import find_model_info
from glotfit.runs.rows import stored_division
from glotfit.storage.outputs import Out
from glotfit.storage.urls import RemoteFolder, is_url
from glotfit.tasks.classify.curation.audit import Audit, print_estimates
from glotfit.tasks.classify.curation.out_of_fold import cross_validate, open_encoder, stored_logits
from glotfit.tasks.classify.data import DATA_SPEC, labels_of
from glotfit.tasks.classify.spec import CLASSIFY


@dataclass(frozen=True)
class _Subject:
    """What is audited: data that the user named, or a run's."""

    data: Data
    options: AuditOptions
    reading: DataOptions  # a run's settings know of its weights too
    results: Results | None = None
    cross_validation_flags: Sequence[str] = ()  # that the user gave beside a run
    # Whether the run's own rows serve. They cannot if the user names data, or other columns of it.
    is_stored: bool = False


def audit(data: Any, out: Out | None, options: AuditOptions) -> list[OutputRow] | None:
    """The doubtful rows, or None after writing them to `out`. `data` may have a run among it."""
    subject = _subject(Data.of(data), anchored(options.model_dump(exclude_unset=True), Path.cwd()))
    paths = [path for path in (subject.options.model, subject.results and subject.results.run.name) if path]
    destination = list_destination(out, subject.data, *paths)
    screen = Screen()
    with scratch_folders() as scratch, screen.watching():
        corpus = _read(subject, scratch, screen)
        with model_session(), private_random_state():
            verdicts = _judge(subject, corpus, screen)
        rows = [sheet_row(row, columns) for row, columns in verdicts.most_doubtful(options.count)]
    if destination:
        write_sheet(destination, rows, verdicts.labels.names, ["label", "suggested", "score"])
    print_estimates(verdicts.estimates(), len(rows), options.count, screen.console)
    return None if destination else rows


def _subject(data: Data, values: dict[str, Any]) -> _Subject:
    options = AuditOptions.parse(values)
    runs = []
    named_data = []
    for part in data.parts:
        if run := _as_run(part):
            runs.append(read_results(run.readable()))
        else:
            named_data.append(part)
    if len(runs) > 1:
        raise SettingsError("`audit` takes one run at a time.")
    if runs:
        return _subject_of_run(runs[0], Data(named_data), values)
    # Such a model's vectors have learned the wrong labels, and its folds have not.
    if (run := _as_run(options.model)) and (results := read_results(run.readable())).folds:
        return _subject_of_run(results, data, {name: values[name] for name in values if name != "model"})
    return _Subject(data, options, options)


def _subject_of_run(results: Results, data: Data, values: dict[str, Any]) -> _Subject:
    """The run's data and settings hold wherever the user is silent."""
    if results.spec.name != CLASSIFY.name:
        raise SettingsError(f"`audit` is for classifiers, and {results.run} is a {results.spec.name} run.")
    settings = results.settings
    inherited = settings.model_dump(include={"seed", "max_length"})
    # A classifier's vectors have learned the wrong labels, so the default encoder takes its place.
    if settings.model and settings.model != RECURRENT and not _is_trained_classifier(settings.model):
        inherited["model"] = settings.model
    options = AuditOptions.parse(inherited | values)
    changes = {name: getattr(options, name) for name in values if name in DataOptions.model_fields}
    reading = settings.model_copy(update=changes | {"by": None})
    flags = [options.spelling(name) for name in ("model", "max_length", "folds", "seed") if name in values]
    is_stored = not data.parts and not changes
    return _Subject(data if data.parts else Data(settings.data), options, reading, results, flags, is_stored)


def _is_trained_classifier(model: str) -> bool:
    """Whether this is a run of `train classify`, or a folder with such a model."""
    if run := _as_run(model):
        return run.readable().read_record().task == CLASSIFY.name
    info = None if is_url(model) else find_model_info(RunFolder(model).path)
    return info is not None and info.task == CLASSIFY.name


def _as_run(source: object) -> RunFolder | None:
    """The run that `source` names, if it names one."""
    if not isinstance(source, str | os.PathLike):
        return None
    name = getattr(source, "url", None) or os.fsdecode(source)  # a remote run's path is only its mirror
    if not is_url(name):
        return RunFolder(name) if "\0" not in name and RunFolder(name).exists else None
    if name.lower().startswith("http") or PurePosixPath(name).suffix[1:2].isalpha():
        return None
    store = RemoteFolder(name)
    with store.reaching("read"):
        return RunFolder(name) if store.exists("run.json") else None


def _read(subject: _Subject, scratch: Scratch, screen: Screen) -> Corpus:
    """All rows to audit as the training split, in folds."""
    if subject.results and subject.is_stored:
        corpus = _stored_rows(subject.results.run, subject, scratch.work)
    else:
        corpus = _named_rows(subject, scratch)
    print_check(corpus, screen.console, brief=True, use=f"{corpus.rows:,} to audit")
    if labels_of(corpus).kind == "regression":
        raise SettingsError(
            "`audit` cannot judge this data: the labels are numbers to predict, and not classes. "
            "If they are, give --label-kind."
        )
    return corpus


def _stored_rows(run: RunFolder, subject: _Subject, workdir: Path) -> Corpus:
    """The run's labelled training rows, with any that it held out."""
    corpus = corpus_or_reason(run, workdir)
    if not isinstance(corpus, Corpus):
        raise DataError(f"{corpus}.\nIf the run's data has moved or changed, name it after the run.")
    if not corpus.train:
        raise DataError("This student learned from unlabelled texts alone. Name labelled data to audit.")
    corpus = without_hold_out(without_unlabelled(corpus), workdir)
    if definitions(corpus):
        corpus.train = corpus.train.part(np.array([not defines_class(row) for row in corpus.train]))
    if not corpus.train:
        raise DataError(f"{run} has no labelled rows to audit. `glotfit suggest` chooses rows to label.")
    files = [file for file in corpus.files if file.split == "train"]
    corpus = replace(corpus, valid=None, test=None, files=files, findings=[])  # training has shown those
    return with_folds(
        corpus, DATA_SPEC, subject.reading, subject.options.seed, subject.options.folds, workdir
    )


def _named_rows(subject: _Subject, scratch: Scratch) -> Corpus:
    """Translations and near-copies share a fold, or they would vouch for each other's labels."""
    has_own_folds = subject.results is not None and subject.results.folds
    encoder = subject.options.model or (None if has_own_folds else DEFAULT_ENCODER)
    try:
        return load_corpus(
            DATA_SPEC,
            stage(subject.data.value, scratch.inputs),
            subject.reading,
            test=["none"],
            seed=subject.options.seed,
            folds=subject.options.folds,
            find_relatives=relative_finder(DATA_SPEC, encoder, subject.options),
            workdir=scratch.work,
        )
    except DataError as error:
        if subject.results is None:
            raise
        raise DataError(f"{error}\nIf the run's data has moved, name it after the run.") from None


def _judge(subject: _Subject, corpus: Corpus, screen: Screen) -> Audit:
    """The verdicts on the rows that a model can judge without having learned them."""
    results = subject.results
    if results and _uses_own_folds(subject, results, corpus, screen):
        records = results.rows("valid")
        folds = _stored_folds(results.run) if len(records) < len(corpus.train) else np.zeros(len(records))
        logits = stored_logits(records)
        reason = "the run's starting model had learned them. --folds 5 judges them on frozen vectors"
    else:
        folds = _folds_of_unlearned(corpus, subject.options.model)
        corpus = replace(corpus, division=replace(corpus.division, folds=folds))
        logits = _cross_validated(corpus, subject.options, screen)
        reason = "--model has learned them, with any mistakes. Leave it out to judge them too"
    is_judged = folds != NO_FOLD
    if not is_judged.all():
        screen.say(f"The audit leaves out {counted(int((~is_judged).sum()), 'row')}, as {reason}.")
    return Audit(replace(corpus, train=corpus.train.part(is_judged)), logits)


def _folds_of_unlearned(corpus: Corpus, model: str | None) -> np.ndarray:
    """The corpus's folds, with NO_FOLD for each row whose label the model has learned."""
    assert corpus.folds is not None
    if model is None or not _is_trained_classifier(model):
        return corpus.folds
    learned = learned_rows(model)
    if learned is None:
        raise SettingsError(
            f"{model} is a trained classifier, and only its run can tell which rows it has learned, with "
            "their mistakes.\nLeave --model out, or give the run."
        )
    is_learned = learned.among(corpus.train)
    if is_learned.all():
        raise DataError(
            f"{model} learned from all of these rows, so it has learned their mistakes too.\n"
            "Leave --model out, or audit a run that has --folds."
        )
    return np.where(is_learned, NO_FOLD, corpus.folds)


def _cross_validated(corpus: Corpus, options: AuditOptions, screen: Screen) -> np.ndarray:
    if xla_device.is_meant(options.device):
        options = options.model_copy(update={"plain": True})
    runtime = Runtime(options)
    encoder = open_encoder(labels_of(corpus), options, screen.show)
    runtime.adapt(encoder, screen.show)
    encoder.torch_backend.network.to(runtime.layout.device).eval()
    return cross_validate(corpus, encoder, runtime)


def _stored_folds(run: RunFolder) -> np.ndarray:
    division = stored_division(run.with_rows())
    if division is None or division.folds is None:
        raise RunError(f"{run} has lost its folds. Give --folds 5 to judge its rows on frozen vectors.")
    return division.folds


def _uses_own_folds(subject: _Subject, results: Results, corpus: Corpus, screen: Screen) -> bool:
    """Whether the run has out-of-fold predictions of these very rows, and the user asks for no others."""
    has_same_rows = results.record.data["train"].fingerprint == corpus.train.fingerprint
    has_same_labels = list(results.record.check["labels"]) == list(corpus.label_counts)
    if not results.folds:
        reason = "The run has no --folds"
    elif not has_same_rows or not has_same_labels:
        reason = "These are not the rows that the run trained on"
    elif subject.cross_validation_flags:
        reason = f"{subject.cross_validation_flags[0]} is given"
    else:
        screen.say(f"Using the out-of-fold predictions of the run's {results.folds} folds.")
        return True
    screen.say(f"{reason}, so the rows are cross-validated on frozen vectors.")
    return False
