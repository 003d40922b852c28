"""`suggest`: the unlabelled rows that are most worth labelling."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.commands.inputs import Data
from glotfit.commands.listing import list_destination, listed_row
from glotfit.commands.model import LoadedModel, shared_model
from glotfit.commands.predict import file_rows
from glotfit.commands.request import Scratch, given, read_corpus, scratch_folders
from glotfit.commands.training import record as records
from glotfit.commands.training.setup import current_settings
from glotfit.config.commands import PredictOptions, SuggestOptions
from glotfit.data import Row, stage
from glotfit.data.findings import counted
from glotfit.data.languages import unify
from glotfit.data.output import Destination, OutputRow
from glotfit.engine.distributed.launch import in_workers
from glotfit.errors import DataError, GlotfitError, SettingsError, first_line
from glotfit.events import Notice
from glotfit.metrics.groups import has_languages
from glotfit.metrics.variety import in_turns, representatives
from glotfit.models.backends import Executor
from glotfit.predictor import row_blocks
from glotfit.progress import track
from glotfit.report.terminal.screen import Screen
from glotfit.runs.folder import RunFolder
from glotfit.runs.outputs import Out
from glotfit.tasks import task_spec
from glotfit.tasks.curator import Curator

# Variety is sought among this many times the rows that are wanted.
CANDIDATES_FOR_A_ROW = 10


def suggest(
    run: Out, data: Any, out: Out | None, options: dict[str, Any], owns_process: bool = False
) -> list[OutputRow] | None:
    """The rows to label, or None after writing them to `out`."""
    parsed = SuggestOptions.parse(given(options))
    pool = Data.of(data)
    destination = list_destination(out, pool, run)
    with (
        shared_model(run, parsed) as model,
        model.session() if owns_process else nullcontext(),
        scratch_folders() as scratch,
    ):
        _curator(model)
        workers = model.workers_to_start(parsed)
        # Standard input is streamed, unless several workers have to read it.
        is_streamed = not workers and not pool.has_tables
        specs = pool.specs if is_streamed else stage(pool.value, scratch.inputs)
        if workers:
            return in_workers(workers, _suggest_in_worker, model.folder, specs, destination, parsed, scratch)
        return _suggest(model, specs, destination, parsed, scratch)


def _suggest_in_worker(
    folder: Path, specs: list[str], destination: Destination | None, options: SuggestOptions, scratch: Scratch
) -> list[OutputRow] | None:
    with shared_model(folder, options) as model, model.session():
        return _suggest(model, specs, destination, options, scratch)


def _curator(model: LoadedModel) -> Curator:
    spec = task_spec(model.info.task)
    if spec.curator is None:
        raise SettingsError(f"`suggest` is for classifiers, and this is a {spec.name} model.")
    if obstacle := spec.curator().obstacle(model.predictor.labels):
        raise SettingsError(f"`suggest` cannot tell what this model is unsure of: {obstacle}.")
    return spec.curator()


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
        trained, scored = _texts_of_run(model, scratch, screen)
        pool = _Pool(file_rows(model, specs, reading, screen, skips_unusable=True), trained)
        with model.running(options, screen) as executor:
            chosen = _choose(model, pool, executor, options.count)
    if not chosen:
        raise DataError(
            f"There is nothing to suggest: of {counted(pool.rows, 'text')}, the run has trained on "
            f"{pool.trained_rows:,}.\nName data with new texts."
        )

    rows = [listed_row(each.row, {"prediction": each.prediction}) for each in chosen]
    if destination and model.group.leads:
        destination.write(rows)
    _summarize(chosen, pool, options.count, screen)
    if overlap := sum(each.text_hash in scored for each in chosen):
        message = (
            f"The list has {counted(overlap, 'text')} of the run's validation or test data. "
            "Training on those would make its scores lean high."
        )
        screen.show(Notice(message, warning=True))
    return None if destination else rows


@dataclass(frozen=True)
class _Candidate:
    row: Row
    text_hash: int
    uncertainty: float
    prediction: Any


class _Hashes:
    """A set of texts, in 8 bytes each."""

    def __init__(self, *splits: Iterable[Row]) -> None:
        self._sorted = np.sort(np.fromiter((_text_hash(row) for rows in splits for row in rows), np.int64))

    def __contains__(self, text_hash: int) -> bool:
        place = self._sorted.searchsorted(text_hash)
        return bool(place < len(self._sorted) and self._sorted[place] == text_hash)


def _text_hash(row: Row) -> int:
    """Equal for texts that differ only in case and spacing."""
    plain = "\0".join(" ".join(text.casefold().split()) for text in row.texts)
    return int.from_bytes(blake2b(plain.encode(errors="replace"), digest_size=8).digest(), signed=True)


def _texts_of_run(model: LoadedModel, scratch: Scratch, screen: Screen) -> tuple[_Hashes, _Hashes]:
    """The texts of the run's training data, and those of its other splits, as far as they can be known."""
    run = RunFolder(model.folder.parent)
    if not run.exists or run.model != model.folder:
        screen.say("This model is not in a run's folder, so texts that it trained on may be suggested.")
        return _Hashes(), _Hashes()
    record = run.read_record()
    try:
        # A run's own unlabelled texts may well be worth labelling.
        settings = current_settings(run).model_copy(update={"unlabelled": []})
        corpus = read_corpus(record.task, settings.data, settings, scratch, records.reading(record))
    except GlotfitError as error:
        message = (
            f"Texts that the run trained on may be suggested, as its data cannot be read: {first_line(error)}"
        )
        screen.show(Notice(message, warning=True))
        return _Hashes(), _Hashes()
    valid = corpus.valid or ()
    test = corpus.test or ()
    if corpus.held_out:
        return _Hashes(corpus.train, valid), _Hashes(test)
    return _Hashes(corpus.train), _Hashes(valid, test)


class _Pool:
    """The rows that could be labelled, each with its text's hash. It can be read once."""

    def __init__(self, rows: Iterable[Row], trained: _Hashes) -> None:
        self._rows = rows
        self._trained = trained
        self.rows = 0
        self.trained_rows = 0

    def __iter__(self) -> Iterator[tuple[int, Row]]:
        for row in track(self._rows, "Scoring the pool"):
            self.rows += 1
            text_hash = _text_hash(row)
            if text_hash in self._trained:
                self.trained_rows += 1
            else:
                yield text_hash, row


def _choose(model: LoadedModel, pool: _Pool, executor: Executor, count: int) -> list[_Candidate]:
    """Keep each language's most uncertain rows while the pool goes by, and then pick varied ones of those."""
    curator = _curator(model)
    kept: list[_Candidate] = []
    for block in row_blocks(pool):
        kept_hashes = {each.text_hash for each in kept}
        new: dict[int, Row] = {}
        for text_hash, row in block:
            if text_hash not in kept_hashes:
                new.setdefault(text_hash, row)
        if not new:
            continue
        uncertainties, predictions = curator.uncertainty(model.predictor, list(new.values()), executor)
        kept += map(_Candidate, new.values(), new, uncertainties.tolist(), predictions)
        best = in_turns(*_languages_and_uncertainties(kept))[: CANDIDATES_FOR_A_ROW * count]
        kept = [kept[position] for position in best]
    if not kept:
        return []

    langs, uncertainties = _languages_and_uncertainties(kept)
    places = Counter(langs[:count].tolist())  # the languages take turns in `kept`
    vectors = curator.vectors(model.predictor, [each.row for each in kept], executor)
    return [kept[position] for position in representatives(vectors, uncertainties, langs, places)]


def _languages_and_uncertainties(candidates: list[_Candidate]) -> tuple[np.ndarray, np.ndarray]:
    """A number for each candidate's language, however it is spelled, and its uncertainty."""
    counts = Counter(each.row.lang for each in candidates)
    spelling = unify(counts)
    _, langs = np.unique([spelling[each.row.lang] for each in candidates], return_inverse=True)
    return langs, np.array([each.uncertainty for each in candidates])


def _summarize(chosen: list[_Candidate], pool: _Pool, wanted: int, screen: Screen) -> None:
    message = f"Chose {len(chosen):,} of {counted(pool.rows, 'row')}"
    by_lang = Counter(each.row.lang for each in chosen)
    if has_languages(by_lang):
        message += ": " + ", ".join(f"{lang} {count:,}" for lang, count in sorted(by_lang.items()))
    message += "."
    if pool.trained_rows:
        message += f" Left out, as the run has trained on their texts: {counted(pool.trained_rows, 'row')}."
    screen.say(message)
    if len(chosen) < wanted:
        screen.show(Notice(f"--count is {wanted}, but the pool has no more new texts.", warning=True))
