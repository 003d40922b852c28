"""What `--explain` needs beside the model: the training rows of its run, and their vectors."""

import hashlib
import json
import stat
import tempfile
from contextlib import suppress
from itertools import chain, compress
from pathlib import Path

import numpy as np

from glotfit._version import __version__
from glotfit.commands.model import LoadedModel
from glotfit.commands.training.data import corpus_or_reason
from glotfit.config.commands import PredictOptions
from glotfit.data import Corpus, Row
from glotfit.data.findings import counted
from glotfit.data.replay import GUESSED
from glotfit.data.rows.cache import open_arrays, prune, stored_arrays
from glotfit.data.rows.split import mask
from glotfit.errors import GlotfitError, SettingsError
from glotfit.metrics.geometry import unit
from glotfit.models.backends import Executor
from glotfit.models.loading.checksums import CHECKSUMS, checksums_of
from glotfit.predictor import row_blocks
from glotfit.progress import phase
from glotfit.report.terminal.screen import Screen
from glotfit.runs.folder import RunFolder
from glotfit.storage import disk
from glotfit.storage.urls import is_url
from glotfit.tasks import run_settings
from glotfit.tasks.blend import single_models
from glotfit.tasks.classify.explanation import TrainingRows, refuse_unexplainable
from glotfit.tasks.classify.predictor import Classifier
from glotfit.vectors.neighbors import fixed_positions

# Of a larger run, a sample is searched. That bounds the first wait, the memory, and each answer's cost.
MOST_TRAINING_ROWS = 20_000
_ROWS_AT_ONCE = 512  # so that the progress moves


def prepare_explaining(model: LoadedModel, options: PredictOptions, screen: Screen) -> None:
    """Refuse a model that cannot explain. Give one that can its training rows, unless it has them."""
    if not isinstance(model.predictor, Classifier):
        raise SettingsError(f"--explain is for classifiers, and this is a {model.info.task} model.")
    for member in single_models(model.predictor):
        refuse_unexplainable(member)
    if options.submission:
        raise SettingsError("--submission has fixed columns, so it takes no --explain.")
    with model.running(options, screen) as executor:
        classifier = model.predictor  # only now, as placing the model may open it anew
        if classifier.training_rows is not None:
            return
        run = RunFolder(model.run).readable() if is_url(model.run) else RunFolder(model.folder.parent)
        rows = _training_rows(model, run, classifier, screen)
        vectors = np.empty((0, 0), np.float32)
        if rows:
            vectors = _vectors(model, run, classifier, rows, executor, screen)
        classifier.training_rows = TrainingRows(rows, vectors)


def _training_rows(model: LoadedModel, run: RunFolder, classifier: Classifier, screen: Screen) -> list[Row]:
    """The distinct labelled rows that the model has learned. If there are none, it says why."""
    with tempfile.TemporaryDirectory(prefix="glotfit-") as workdir:
        corpus: Corpus | str = "this model is not in a run's folder"
        if run.exists and (run.url or run.model == model.folder):
            corpus = corpus_or_reason(run, Path(workdir))
        if isinstance(corpus, str):
            screen.say(f"`similar` stays empty, as there are no training rows: {corpus}.")
            return []
        splits = [corpus.train]
        if corpus.valid and run.finished and run.read_metrics()["train"].get("refit_step") is not None:
            splits.append(corpus.valid)
        total = sum(map(len, splits))
        is_sampled = mask(total, fixed_positions(total, MOST_TRAINING_ROWS))
        sample = (row for row in compress(chain(*splits), is_sampled) if row.extra != GUESSED)
        labelled = (row for row in sample if classifier.labels.encode(row) is not None)
        rows = list({(row.texts, row.labels, row.score): row for row in labelled}.values())
    if not rows:
        screen.say("`similar` stays empty, as this model learned from no labelled rows.")
    elif total > MOST_TRAINING_ROWS:
        screen.say(
            f"`similar` comes from a fixed sample of {MOST_TRAINING_ROWS:,} of the {total:,} training rows."
        )
    return rows


def _vectors(
    model: LoadedModel,
    run: RunFolder,
    classifier: Classifier,
    rows: list[Row],
    executor: Executor,
    screen: Screen,
) -> np.ndarray:
    """[rows, width] at length 1. They are computed once, if there is a place to keep them."""
    weights = (model.info.model_extra or {}).get(CHECKSUMS) or checksums_of(model.folder)
    precision = getattr(executor, "precision", None)
    key = [__version__, weights, classifier.max_length, precision, [row.texts for row in rows]]
    name = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]
    roots = _cache_folders(run)
    stored = next(filter(None, (open_arrays(root / name) for root in roots)), None)
    if all(model.group.gather(stored is not None)) and stored:  # else every process takes part
        return stored["vectors"]

    screen.say(f"Computing the vectors of {counted(len(rows), 'training row')}, for `similar`.")
    parts = []
    with phase("Reading the training rows", len(rows)) as progress:
        for block in row_blocks(rows, _ROWS_AT_ONCE):
            parts.append(unit(classifier.vectors(block, executor)))
            progress.advance(len(block))
    vectors = np.concatenate(parts)
    if not run.path.stat().st_mode & stat.S_IWUSR:  # root could write there all the same
        roots = roots[-1:]
    for root in roots if model.group.is_main_process else []:
        with suppress(GlotfitError):  # it is read-only, or full
            stored_arrays(root / name, lambda: [{"vectors": vectors}])
            prune(root)
            break
    return vectors


def _cache_folders(run: RunFolder) -> list[Path]:
    """Beside the run's tokens, which go with its rows. The user's cache serves a remote or read-only run."""
    if not run_settings(run).keep_texts:
        return []  # a text can be guessed from its vector
    in_cache = disk.cache_folder() / "vectors"
    return [in_cache] if run.url else [run.tokens, in_cache]
