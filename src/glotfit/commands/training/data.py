"""The corpus of a run: read from the user's files at its start, and from the run's own rows ever after."""

import os
import tempfile
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.commands.relatives import relative_finder
from glotfit.commands.training.parent import find_replay
from glotfit.config.data import DATA_KEYS, FILE_LIMITS, DataOptions
from glotfit.config.models import DEFAULT_ENCODER, RECURRENT
from glotfit.config.students import StudentSettings
from glotfit.config.train import TrainSettings
from glotfit.data import Corpus, LabelSpace, Row, Split, absolute_spec, load_corpus, load_split, spec_exists
from glotfit.data.classes import read_classes
from glotfit.data.corpus import kept_apart, read_inputs, without_hold_out
from glotfit.data.pile import load_with_classes
from glotfit.data.replay import ParentRows
from glotfit.data.rows.division import Division, LearnedRows, Relatives
from glotfit.data.rows.split import Spool
from glotfit.data.spec import DataSpec
from glotfit.data.unlabelled import unlabelled_rows, with_unlabelled, without_unlabelled
from glotfit.errors import DataError, GlotfitError, RunError, SettingsError, first_line
from glotfit.runs import migrate, rows
from glotfit.runs.folder import RunFolder
from glotfit.runs.records import RunRecord, find_model_info
from glotfit.storage import disk
from glotfit.tasks import run_settings, run_spec, task_spec

# In a run's config.toml, this stands for the folder of data that came from Python or from a pipe.
MEMORY = "<memory>"
_SPLIT_NAMES = {"train": "training", "valid": "validation", "test": "test"}


def data_specs(settings: TrainSettings) -> dict[str, list[str]]:
    return settings.model_dump(include=set(DATA_KEYS))


def anchored_specs(values: Mapping[str, Any], base: Path) -> dict[str, list[str]]:
    """The settings among `values` that name data, with each path that exists under `base` made absolute."""
    anchored = {}
    for key in values.keys() & set(DATA_KEYS):
        specs = map(str, values[key] if isinstance(values[key], list) else [values[key]])
        anchored[key] = [absolute_spec(spec, base) if spec_exists(spec, base) else spec for spec in specs]
    return anchored


def came_from_memory(settings: TrainSettings) -> bool:
    return any(MEMORY in spec for specs in data_specs(settings).values() for spec in specs)


# From the user's files


def read_corpus(
    task: str,
    settings: TrainSettings,
    workdir: Path,
    data_spec: DataSpec | None = None,
    division: Division | None = None,
    teacher_columns: Mapping[str, Any] | None = None,
    teacher_labels: LabelSpace | None = None,
    *,
    opens_model: bool = True,
    folds: int | None = None,
    relatives: Relatives | None = None,
) -> Corpus:
    """A student whose teacher has no data reads its scored splits by that teacher's columns and labels.

    Without `opens_model`, translations that have no id are not looked for. `folds` stands for the setting,
    which not every task has. `relatives` are those that an earlier reading of the same files found.
    """
    if came_from_memory(settings):
        raise DataError(
            "The data was a table in memory or came through a pipe, so there is no file to read.\n"
            "Give the data again, to a new run."
        )
    data_spec = data_spec or task_spec(task).data_spec()
    model = (settings.model or DEFAULT_ENCODER) if opens_model else None
    specs = data_specs(settings)
    replay = find_replay(task, settings, partial(_parent_rows, task, settings, workdir))

    def load(data_spec: DataSpec, options: DataOptions) -> Corpus:
        find_relatives = (lambda *_: relatives) if relatives else relative_finder(data_spec, model, settings)
        return load_corpus(
            data_spec,
            settings.data,
            options,
            valid=settings.valid,
            test=settings.test,
            seed=settings.split_seed if isinstance(settings, StudentSettings) else settings.seed,
            folds=folds or getattr(settings, "folds", None),
            learned=None if division else inherited_rows(task, settings),
            find_relatives=None if division else find_relatives,
            division=division,
            replay=None if specs.get("classes") else replay,
            workdir=workdir,
        )

    if specs.get("classes"):
        classes = read_classes(specs["classes"][0], settings)
        return load_with_classes(task, classes, settings, load, specs["unlabelled"], replay, workdir)
    if settings.data:
        corpus = load(data_spec, settings)
    else:
        empty = Corpus(task, Split.of(Spool(workdir)), None, None, None, [], dict(teacher_columns or {}))
        corpus = _with_scored_splits(empty, ("valid", "test"), data_spec, settings, teacher_labels, workdir)

    unlabelled = specs.get("unlabelled")
    if not unlabelled:
        return corpus
    return with_unlabelled(corpus, data_spec, unlabelled, _unlabelled_options(settings), workdir)


def _parent_rows(task: str, settings: TrainSettings, workdir: Path) -> ParentRows:
    """The rows of the run that `--model` names, and any texts that its model could label."""
    texts: Iterable[Row] = ()
    if specs := data_specs(settings).get("unlabelled"):
        options = _unlabelled_options(settings)
        texts = read_inputs(
            task_spec(task).data_spec(), specs, options, skips_unusable=True, notify=lambda _: None
        )
    run = _run_of(settings.model or "")
    corpus = corpus_or_reason(run, workdir) if run else "it is not in a run's folder"
    if run is None or isinstance(corpus, str):
        return ParentRows(unlabelled=texts, why_none=str(corpus))
    texts = chain(unlabelled_rows(corpus), texts)
    return ParentRows(corpus.train, corpus.valid, learned_rows(run.path), texts, "it had no labelled rows")


def hides_replayed_texts(settings: TrainSettings, corpus: Corpus) -> bool:
    """Whether the corpus has rows of a run that was not to keep its texts."""
    run = _run_of(settings.model or "") if corpus.replayed_rows else None
    return run is not None and run.exists and not run_settings(run).keep_texts


def _unlabelled_options(settings: TrainSettings) -> DataOptions:
    detection = {"detect_lang": settings.detect_lang}
    if isinstance(settings, StudentSettings):
        return DataOptions.parse(detection | settings.unlabelled_reading)
    # They are another kind of file, to which the training data's format and languages do not apply.
    return DataOptions.parse(settings.model_dump(include=FILE_LIMITS) | detection)


def _with_scored_splits(
    corpus: Corpus,
    names: Collection[str],
    data_spec: DataSpec,
    settings: TrainSettings,
    labels: LabelSpace | None,
    workdir: Path,
) -> Corpus:
    """The corpus with these splits as the settings name them, read as `evaluate` would read them."""
    splits: dict[str, Any] = dict.fromkeys(names)
    findings = list(corpus.findings)
    for name in names:
        specs = getattr(settings, name)
        if specs and specs != ["none"]:
            splits[name], found = load_split(
                data_spec,
                specs,
                settings,
                labels=labels,
                trained_columns=corpus.columns,
                trained_languages=corpus.languages,
                workdir=workdir,
            )
            findings += found
    sizes = {name: size for name, size in corpus.division.sizes.items() if name not in names}
    left_out = {name: own for name, own in corpus.division.left_out.items() if name not in names}
    division = replace(
        corpus.division,
        sizes=sizes | {name: len(own) for name, own in splits.items() if own},
        left_out=left_out,
        groups={name: own for name, own in corpus.division.groups.items() if name not in names},
    )
    return replace(corpus, findings=findings, division=division, **splits)


def reread_corpus(run: RunFolder, settings: TrainSettings, workdir: Path) -> Corpus:
    """The files that `settings` name, split as the run's data was. `data_differences` says if they differ."""
    record = run.read_record()
    data_spec = migrate.data_spec_of(record, task_spec(record.task).data_spec())
    division = rows.stored_division(run)
    labels = _labels(run)
    if "detected_rows" not in record.check:  # its rows had only the languages that the data names
        settings = settings.model_copy(update={"detect_lang": False})

    def read(settings: TrainSettings) -> Corpus:
        columns = record.check["columns"]
        corpus = read_corpus(record.task, settings, workdir, data_spec, division, columns, labels)
        return replace(corpus, labels=labels) if labels and corpus.labels else corpus

    for changes in migrate.earlier_choices(record, settings):
        with suppress(DataError, SettingsError):
            corpus = read(type(settings).parse(settings.model_dump(exclude_unset=True) | changes))
            if not data_differences(record, corpus):
                return corpus
    return read(settings)


def _labels(run: RunFolder) -> LabelSpace | None:
    """Those of the run's starting model, if it is a classifier."""
    labels = getattr(find_model_info(run.start), "labels", None)
    return LabelSpace.from_dict(labels) if labels else None


def data_differences(record: RunRecord, corpus: Corpus) -> list[str]:
    """Data is compared by its rows, so it may move or change its format."""
    splits = corpus.splits() | {"train": corpus.all_training}
    differences = []
    for name, word in _SPLIT_NAMES.items():
        then = record.data.get(name)
        now = splits.get(name)
        if (then.fingerprint if then else None) != (now.fingerprint if now else None):
            sizes = f"{then.rows if then else 0:,} rows then, {len(now or ()):,} now"
            differences.append(f"the {word} data differs ({sizes})")
    return differences


# From a run


def run_corpus(run: RunFolder, workdir: Path) -> Corpus:
    """The run's stored rows. If it has none, they come from the user's files, which must not have changed."""
    run = run.with_rows()
    if rows.has_rows(run):
        return rows.open_corpus(run, run_spec(run).data_spec().label_class)

    record = run.read_record()
    settings = run_settings(run)
    settings = settings.model_copy(update=anchored_specs(data_specs(settings), run.home.absolute()))
    start_anew = f"Or start a new run. --model {run} begins from any model that this one has."
    try:
        corpus = reread_corpus(run, settings, workdir)
    except DataError as error:
        advice = f"If it has moved, correct its path in {run.config}."
        if came_from_memory(settings):
            advice = f"--model {run} begins from any model that this one has."
        raise DataError(f"{error}\n{run} holds no rows, so it needs its data. {advice}") from None
    if differences := data_differences(record, corpus):
        raise RunError(
            f"{run} holds no rows, and its files no longer give them: {'; '.join(differences)}.\n"
            "They have changed, or this glotfit reads them otherwise than the one that began the run.\n"
            f"Put the data back as it was: {', '.join(settings.data)}\n{start_anew}"
        )
    return corpus


def corpus_or_reason(run: RunFolder, workdir: Path) -> Corpus | str:
    """For a command that can do without the run's data: that data, or why it cannot be had."""
    if not run.exists:
        return "this model is not in its run's folder"
    try:
        return run_corpus(run, workdir)
    except GlotfitError as error:
        return first_line(error).rstrip(".")


def restore_rows(run: RunFolder, corpus: Corpus, workdir: Path) -> None:
    """Give its rows to a run that lacks them. Needs the lock."""
    migrate.upgrade_checkpoints(run.checkpoints)
    disk.write_json(
        run.record, run.read_record().to_json()
    )  # in today's format, which says that it may have rows
    rows.store_corpus(run, corpus, workdir)


def student_corpus(
    teacher: RunFolder, replaced: Collection[str], texts: int, settings: TrainSettings, workdir: Path
) -> Corpus:
    """The rows of the teacher's run, apart from the `replaced` splits, which the student names itself.

    The student adds the last `texts` of the settings' unlabelled data. The others are the teacher's.
    """
    assert isinstance(settings, StudentSettings)
    data_spec = run_spec(teacher).data_spec()
    taught = run_corpus(teacher, workdir)
    corpus = without_unlabelled(taught)
    if "valid" in replaced:
        corpus = without_hold_out(corpus, workdir)
    labels = corpus.labels or _labels(teacher)
    corpus = _with_scored_splits(corpus, replaced, data_spec, settings, labels, workdir)
    corpus = kept_apart(corpus, learned_rows(teacher.path) or LearnedRows(), workdir)

    if not settings.unlabelled and not taught.train_and_unlabelled:
        return corpus
    own = settings.unlabelled[len(settings.unlabelled) - texts :]
    options = _unlabelled_options(settings)
    return with_unlabelled(corpus, data_spec, own, options, workdir, earlier=unlabelled_rows(taught))


# The rows that a model has learned


def learned_rows(folder: str | os.PathLike[str]) -> LearnedRows | None:
    """Those of a run's model and of its ancestors. None where they cannot be known, as for a hub's model."""
    run = _run_of(folder)
    info = find_model_info(run.model) if run else None
    if run is None or info is None or not task_spec(info.task).data_spec().keeps_scored_rows_apart:
        return None
    with suppress(OSError, ValueError, EOFError):
        return LearnedRows(np.load(run.learned))
    # The run has lost that file, or never had one, but its data may still be there.
    with tempfile.TemporaryDirectory(prefix="glotfit-") as workdir:
        corpus = corpus_or_reason(run, Path(workdir))
        if isinstance(corpus, str):
            return None
        was_refitted = run.finished and run.read_metrics()["train"].get("refit_step") is not None
        return rows_learned_in(run, corpus, was_refitted)


def rows_learned_in(run: RunFolder, corpus: Corpus, was_refitted: bool) -> LearnedRows:
    """What the run's model knows once it has trained on its corpus."""
    try:
        earlier = LearnedRows(np.load(run.learned))
    except (OSError, ValueError, EOFError):
        earlier = inherited_rows(corpus.task, run_settings(run), since=run.read_record().created)
    return earlier | LearnedRows.of(chain(corpus.train, (corpus.valid or ()) if was_refitted else ()))


def inherited_rows(task: str, settings: TrainSettings, since: str | None = None) -> LearnedRows:
    """What the starting model and any teacher have learned, if they are runs of the same task.

    A run that was made after the time `since` has only taken the place of such a one.
    """
    learned = LearnedRows()
    for name in (settings.model, getattr(settings, "teacher", None)):
        run = _run_of(name) if name and name != RECURRENT else None
        info = find_model_info(run.model) if run else None
        if run is None or info is None or info.task != task:
            continue
        if since is None or not run.exists or run.read_record().created < since:
            learned |= learned_rows(run.path) or LearnedRows()
    return learned


def store_learned(run: RunFolder, learned: LearnedRows) -> None:
    with disk.new_file(run.learned, binary=True) as file:
        np.save(file, learned.keys)


def _run_of(folder: str | os.PathLike[str]) -> RunFolder | None:
    """The run that this folder is, or whose model it is."""
    try:
        run = RunFolder(folder).readable()
    except GlotfitError:
        return None  # opening the model will say what is wrong
    path = Path(os.path.realpath(run.path))
    if not run.exists and path.name == run.model.name:
        run = RunFolder(path.parent)
    # The cache's copy of a remote run's model has the hashes beside it, and no record.
    return run if run.exists or os.path.isfile(run.learned) else None  # noqa: PTH113
