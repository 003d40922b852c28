"""Translating and summarizing: texts to ids, a backend's search, and its ids back to texts.

This module does not import torch, as an export answers without it.
"""

import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from glotfit.config.commands import EvaluateOptions, PredictOptions
from glotfit.data import Row
from glotfit.data.findings import counted
from glotfit.data.rows.row import UNDETERMINED
from glotfit.events import Notice, Notify
from glotfit.models.backends import Backend, Executor
from glotfit.predictor import (
    Direction,
    Evaluation,
    TextPredictor,
    row_blocks,
)
from glotfit.progress import phase
from glotfit.tasks.seq2seq.frames import Frame, Framer, StoredFrames, tokenizer_family
from glotfit.tasks.seq2seq.info import DEFAULT_TEXT_RULES, Seq2SeqInfo, TextRules
from glotfit.tasks.seq2seq.languages import complete_direction, require_direction
from glotfit.tasks.seq2seq.outputs import Output, OutputWarnings
from glotfit.tasks.seq2seq.parts import fitting_parts, summarize_whole
from glotfit.tasks.seq2seq.scores import (
    RowResult,
    TextScores,
    evaluation,
    score_summaries,
)
from glotfit.tasks.seq2seq.translation.entries import load_entries, save_entries
from glotfit.tasks.seq2seq.translation.resources import ResourceCache
from glotfit.tokens import encode, save_tokenizer
from glotfit.tokens.windows import long_enough

# Each row's ids, and whether it was cut.
Encoded = tuple[list[list[int]], list[bool]]


@dataclass(frozen=True)
class Search:
    """What differs from the model's own settings."""

    beams: int | None = None
    limit: int | None = None  # of new tokens
    banned: Sequence[int] = ()
    no_repeat_ngram_size: int | None = None


class Seq2SeqBackend(Backend):
    """Runs an encoder-decoder. A new engine writes `generate` and `beams`, and nothing else."""

    @property
    @abstractmethod
    def beams(self) -> int:
        """The model's own."""

    @abstractmethod
    def generate(
        self, sources: list[list[int]], frame: Frame, asked: Search, executor: Executor
    ) -> list[list[int]]:
        """For each source, the ids that follow `frame.target_start`, with any end token."""

    def losses(self, sources: list[list[int]], targets: list[list[int]], executor: Executor) -> list[float]:
        """Each row's loss, summed over its target's tokens. NaN on an engine that only generates."""
        return [np.nan] * len(sources)


class Seq2SeqPredictor(TextPredictor):
    """What translating and summarizing share. `Summarizer` and translator.py hold all that differs."""

    backend: Seq2SeqBackend
    directions: list[Direction]

    own_options = frozenset({"beams", "max_output_length"})
    translates: ClassVar[bool]
    no_repeat_ngram_size: ClassVar[int | None] = None
    counted_faults: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        backend: Seq2SeqBackend,
        tokenizer: Any,
        frames: Framer | StoredFrames,
        directions: list[Direction],
        max_length: int,
        max_target_length: int,
        text_rules: TextRules = DEFAULT_TEXT_RULES,
    ) -> None:
        """`directions` are those that the model is trained on. Only a translator follows `text_rules`."""
        self.backend = backend
        self.tokenizer = tokenizer
        self.frames = frames
        self.directions = directions
        self.max_length = max_length
        self.max_target_length = max_target_length
        self.text_rules = text_rules
        self.resource_cache = ResourceCache({})
        # A run may be scored on pairs that it is not trained on, as its test files ask.
        self.takes_any_pair = False
        tokenizer.model_max_length = max_length  # so that the limit travels with the saved model
        # The tokenizer's argument for a target. Only Marian splits targets in a way of its own, and the
        # others' target mode wants a language.
        self.target_side = "text_target" if tokenizer_family(tokenizer) == "Marian" else "text"

    @classmethod
    def from_record(
        cls,
        backend: Seq2SeqBackend,
        tokenizer: Any,
        frames: Framer | StoredFrames,
        info: Seq2SeqInfo,
        folder: Path,
    ) -> Self:
        predictor = cls(
            backend, tokenizer, frames, info.pairs, info.max_length, info.max_target_length, info.text_rules
        )
        predictor.resource_cache = ResourceCache(load_entries(info.resources, folder))
        return predictor

    def predict(
        self, rows: Iterable[Row], executor: Executor, options: PredictOptions, notify: Notify
    ) -> Iterator[tuple[Row, dict[str, Any]]]:
        self.prepare(options, notify)
        warnings = OutputWarnings()
        for block in row_blocks(rows):
            usable = [row for row in block if not row.problem]
            outputs = self.answers(usable, executor, options)
            columns = iter(self.columns(usable, outputs, options, notify))
            for row, output in zip(usable, outputs, strict=True):
                warnings.add(row.lang, row, output)
            for row in block:
                yield row, {"prediction": None} if row.problem else next(columns)
        for message in warnings.limit_messages(self.max_length):
            notify(Notice(message))
        for message in warnings.fault_messages():
            notify(Notice(message, warning=True))

    @abstractmethod
    def answers(self, rows: Sequence[Row], executor: Executor, options: EvaluateOptions) -> list[Output]:
        """What `predict` gives for each row."""

    def own_answers(self, rows: Sequence[Row], executor: Executor, options: EvaluateOptions) -> list[Output]:
        """The same with nothing in the place of what the model wrote, so that two engines can be compared."""
        return self.answers(rows, executor, options)

    def columns(
        self, rows: Sequence[Row], outputs: Sequence[Output], options: PredictOptions, notify: Notify
    ) -> list[dict[str, Any]]:
        return [{"prediction": output.text} for output in outputs]

    def outputs(self, rows: Sequence[Row], executor: Executor, search: Search) -> list[Output]:
        """What the model writes for each row as it stands, of which it reads no more than its limit."""
        if not rows:
            return []
        sources, cut = self.source_ids(rows)
        generated: dict[int, list[int]] = {}
        for frame, positions in self.positions_by_frame(rows).items():
            batch = [sources[position] for position in positions]
            ids = self.backend.generate(batch, frame, search, executor)
            generated.update(zip(positions, ids, strict=True))
        return [replace(self._decode(generated[at]), cut=cut[at]) for at in range(len(rows))]

    def would_be_cut(self, rows: Sequence[Row]) -> list[bool]:
        shortened = [
            replace(row, text=long_enough(self.tokenizer, row.text, self.max_length)) for row in rows
        ]
        return self.source_ids(shortened)[1]

    def source_ids(self, rows: Sequence[Row]) -> Encoded:
        """Each source within its frame. Only the text is ever cut, never a language token."""
        ids: list[list[int]] = [[] for _ in rows]
        cut = [False] * len(rows)
        for frame, positions in self.positions_by_frame(rows).items():
            texts = [frame.prefix + rows[position].text for position in positions]
            limit = self.max_length - len(frame.before) - len(frame.after)
            encoded = encode(self.tokenizer, texts, limit, special=False)
            for position, text_ids, was_cut in zip(positions, *encoded, strict=True):
                ids[position] = [*frame.before, *text_ids, *frame.after]
                cut[position] = was_cut
        return ids, cut

    def positions_by_frame(self, rows: Sequence[Row]) -> dict[Frame, list[int]]:
        """The positions of the rows, grouped by the frame that their languages call for."""
        positions: dict[Frame, list[int]] = {}
        for position, row in enumerate(rows):
            frame = self.frames.frame(*self.checked_direction(row))
            positions.setdefault(frame, []).append(position)
        return positions

    def checked_direction(self, row: Row) -> Direction:
        """The row's languages as the model spells them. A translator refuses a pair that it lacks."""
        direction = complete_direction(self.direction_of(row), tuple(self.directions))
        if self.translates and not self.takes_any_pair:
            require_direction(direction, self.directions)
        return direction

    @classmethod
    def direction_of(cls, row: Row) -> Direction:
        """A summary is in its source's language, unless the row says otherwise."""
        target = row.target_lang or UNDETERMINED
        if target == UNDETERMINED and not cls.translates:
            target = row.lang
        return row.lang, target

    def _decode(self, ids: list[int]) -> Output:
        finished = self.tokenizer.eos_token_id in ids
        if finished:
            ids = ids[: ids.index(self.tokenizer.eos_token_id)]
        text = self.tokenizer.decode(ids, skip_special_tokens=True).strip()
        return Output(text, len(ids), unfinished=not finished)

    @property
    def longest(self) -> int:
        return max(self.max_length, self.max_target_length)

    def evaluate(self, rows: Iterable[Row], executor: Executor, options: EvaluateOptions) -> Evaluation:
        rows = list(rows)
        notices: list[Notice] = []
        self.prepare_scoring(options, notices.append)
        results: list[RowResult] = []
        seconds = 0.0
        with phase("Scoring", len(rows)) as scoring:
            for block in row_blocks(rows):
                pairs = self.training_pairs(block)
                sources, _ = self.source_ids(pairs)
                targets, _ = self.target_ids(pairs)
                losses = self.backend.losses(sources, targets, executor)
                started = time.perf_counter()
                outputs = self.scored_answers(block, executor, options)
                seconds += time.perf_counter() - started
                target_tokens = [len(target) - 1 for target in targets]  # the start token is no label
                results += map(RowResult, block, outputs, losses, target_tokens)
                scoring.advance(len(block))

        warnings = OutputWarnings()
        for result in results:
            warnings.add(result.row.key, result.row, result.output)
        messages = [notice.message for notice in notices]
        messages += warnings.limit_messages(self.max_length) + warnings.fault_messages()
        if approved := sum(result.output.approved for result in results):
            messages.append(f"{counted(approved, 'translation')} came from --memory, and not from the model.")
        with phase("Comparing with the references"):
            found = evaluation(results, self.score_texts, messages)
        faults = {fault: warnings.faults[fault].count for fault in self.counted_faults}
        found.scores["generation"] = {"seconds": seconds, "unfinished": warnings.unfinished, **faults}
        return found

    def prepare_scoring(self, options: EvaluateOptions, notify: Notify) -> None:
        """`prepare`, for `evaluate`."""

    def training_pairs(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Pairs in the form in which the model is trained on them."""
        return rows

    def target_ids(self, rows: Sequence[Row]) -> Encoded:
        """Each begins with the decoder's start token, which does not count towards the limit."""
        ids: list[list[int]] = [[] for _ in rows]
        cut = [False] * len(rows)
        for frame, positions in self.positions_by_frame(rows).items():
            texts = [rows[position].targets[0] for position in positions]
            limit = self.max_target_length - len(frame.target_start)
            encoded = encode(self.tokenizer, texts, limit, self.target_side, special=False)
            for position, text_ids, was_cut in zip(positions, *encoded, strict=True):
                ids[position] = [*frame.target_start, *text_ids, self.tokenizer.eos_token_id]
                cut[position] = was_cut
        return ids, cut

    def scored_answers(
        self, rows: Sequence[Row], executor: Executor, options: EvaluateOptions
    ) -> list[Output]:
        """What `evaluate` holds against the references."""
        return self.answers(rows, executor, options)

    @staticmethod
    @abstractmethod
    def score_texts(texts: list[str], rows: list[Row]) -> TextScores:
        """The task's `Scorer`."""

    @property
    def framer(self) -> Framer:
        """That of a model on torch, which can frame any language pair that it knows."""
        assert isinstance(self.frames, Framer)
        return self.frames

    def save(self, folder: Path) -> dict[str, Any]:
        keys = self.torch_backend.save(folder)
        save_tokenizer(self.tokenizer, folder)
        keys |= {
            "max_length": self.max_length,
            "max_target_length": self.max_target_length,
            "pairs": self.directions,
            "prefix": self.framer.prefix,
            "added_languages": self.framer.added,
            "frames": {"-".join(pair): asdict(self.frames.frame(*pair)) for pair in self.directions},
        }
        if self.framer.generation:
            keys["own_generation"] = True
        if self.text_rules != DEFAULT_TEXT_RULES:
            keys["text_rules"] = self.text_rules.model_dump(exclude_defaults=True)
        if resources := [kind for kind, entries in self.resource_cache.stored.items() if entries]:
            keys["resources"] = resources
            save_entries(self.resource_cache.stored, folder)
        return keys


class Summarizer(Seq2SeqPredictor):
    """It reads a text beyond its limit in parts."""

    translates = False
    own_options = Seq2SeqPredictor.own_options | {"long_texts"}
    no_repeat_ngram_size = 3
    score_texts = staticmethod(score_summaries)

    def answers(self, rows: Sequence[Row], executor: Executor, options: EvaluateOptions) -> list[Output]:
        generate = partial(
            self.outputs, executor=executor, search=Search(options.beams, options.max_output_length)
        )
        if options.long_texts == "cut":
            return generate(rows)
        limit = options.max_output_length or self.max_target_length
        return summarize_whole(rows, self.would_be_cut, generate, limit)

    def token_counts(self, rows: list[Row], options: PredictOptions) -> tuple[list[int], list[bool]]:
        if options.long_texts == "cut":
            sources, cut = self.source_ids(rows)
            return [len(ids) for ids in sources], cut
        encoded = [self.source_ids(parts) for parts in fitting_parts(rows, self.would_be_cut)]
        return [sum(map(len, ids)) for ids, _ in encoded], [any(cut) for _, cut in encoded]
