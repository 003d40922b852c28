"""What every encoder-decoder does around generating: framing and scoring. Exports use it without torch."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from glotfit.config.commands import EvaluateOptions, PredictOptions
from glotfit.data import Row
from glotfit.data.documents.message import not_translated
from glotfit.data.rows.row import UNDETERMINED
from glotfit.events import Notice, Notify
from glotfit.metrics import generation
from glotfit.metrics.groups import Scores, averaged, defined, members
from glotfit.models.backends import Executor
from glotfit.predictor import Evaluation, Predictor, row_blocks
from glotfit.progress import phase
from glotfit.tasks.seq2seq.frames import Frame
from glotfit.tasks.seq2seq.info import Direction, TextRules
from glotfit.tasks.seq2seq.output import Output, Troubles
from glotfit.tasks.seq2seq.rows import complete_direction
from glotfit.tokens import encode

SHOWN_SAMPLES = 3
# Each row's ids, and whether it was cut.
Encoded = tuple[list[list[int]], list[bool]]


@dataclass(frozen=True)
class _Result:
    """What the model made of a row that has a reference."""

    row: Row
    output: Output
    loss: float  # summed over the target's tokens
    labels: int  # how many those are


@dataclass(frozen=True)
class TextScores:
    """How good the outputs of one language pair are."""

    scores: Scores
    statistics: list[Scores]  # of each row, from which intervals are computed
    signatures: dict[str, str]  # sacreBLEU's, by score


class BaseSeq2Seq(Predictor):
    """What translating and summarizing share. `Translating` and `Summarizing` hold all that differs."""

    own_options = frozenset({"beams", "max_output_length"})
    no_repeat_ngram_size: ClassVar[int | None] = None
    counted_faults: ClassVar[tuple[str, ...]] = ()

    # A subclass sets these.
    tokenizer: Any
    frame: Callable[[str, str], Frame]  # of a source language and a target language
    directions: list[Direction]  # those that the model is trained on
    max_length: int
    max_target_length: int
    target_side = "text"  # the tokenizer's argument for a target
    text_rules = TextRules()

    @abstractmethod
    def outputs(
        self, rows: Sequence[Row], sources: list[list[int]], executor: Executor, options: EvaluateOptions
    ) -> list[Output]:
        """Generate for each row. `sources` are the rows' `source_ids`."""

    def _losses(self, sources: list[list[int]], targets: list[list[int]], executor: Executor) -> list[float]:
        """Each row's loss, summed over its target's tokens. NaN where the model only generates."""
        return [np.nan] * len(sources)

    @property
    def longest(self) -> int:
        return max(self.max_length, self.max_target_length)

    @abstractmethod
    def score_texts(self, texts: list[str], rows: list[Row]) -> TextScores:
        """Hold the outputs for rows of one language pair against those rows' references."""

    @classmethod
    def direction_of(cls, row: Row) -> Direction:
        """A summary is in its source's language, unless the row says otherwise."""
        target = row.target_lang or UNDETERMINED
        if target == UNDETERMINED and not cls.translates:
            target = row.lang
        return row.lang, target

    def positions_by_frame(self, rows: Sequence[Row]) -> dict[Frame, list[int]]:
        """The positions of the rows, grouped by the frame that their languages call for."""
        trained = tuple(self.directions)
        positions: dict[Frame, list[int]] = {}
        for position, row in enumerate(rows):
            frame = self.frame(*complete_direction(self.direction_of(row), trained))
            positions.setdefault(frame, []).append(position)
        return positions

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

    def _decode(self, ids: list[int]) -> Output:
        finished = self.tokenizer.eos_token_id in ids
        if finished:
            ids = ids[: ids.index(self.tokenizer.eos_token_id)]
        text = self.tokenizer.decode(ids, skip_special_tokens=True).strip()
        return Output(text, len(ids), unfinished=not finished)

    def as_learned(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Pairs in the form in which the model is trained on them."""
        return rows

    def answers(self, rows: Sequence[Row], executor: Executor, options: EvaluateOptions) -> list[Output]:
        """What `predict` gives for each row."""
        if not rows:
            return []
        sources, cut = self.source_ids(rows)
        outputs = self.outputs(rows, sources, executor, options)
        return [replace(output, cut=was_cut) for output, was_cut in zip(outputs, cut, strict=True)]

    def scored_answers(
        self, rows: Sequence[Row], executor: Executor, options: EvaluateOptions
    ) -> list[Output]:
        """What `evaluate` holds against the references."""
        return self.answers(rows, executor, options)

    def predict(
        self, rows: Iterable[Row], executor: Executor, options: PredictOptions, notify: Notify
    ) -> Iterator[tuple[Row, dict[str, Any]]]:
        troubles = Troubles()
        for block in row_blocks(rows):
            outputs = iter(self.answers([row for row in block if not row.problem], executor, options))
            for row in block:
                if row.problem:
                    yield row, {"prediction": None}
                    continue
                output = next(outputs)
                troubles.add(row.lang, row, output)
                columns: dict[str, Any] = {"prediction": output.text}
                if "untranslated" in output.faults:
                    notify(Notice(not_translated(row.file, row.line, row.text)))
                    columns["untranslated"] = True
                yield row, columns
        for message in troubles.limit_messages(self.max_length):
            notify(Notice(message))
        for message in troubles.fault_messages():
            notify(Notice(message, warning=True))

    def token_counts(self, rows: list[Row], options: PredictOptions) -> tuple[list[int], list[bool]]:
        sources, cut = self.source_ids(rows)
        return [len(ids) for ids in sources], cut

    def gather(self, records: list[dict[str, Any]]) -> list[str | None]:
        return [record["prediction"] for record in records]

    def evaluate(self, rows: Iterable[Row], executor: Executor, options: EvaluateOptions) -> Evaluation:
        scored = list(rows)
        outputs: list[Output] = []
        losses: list[float] = []
        label_counts: list[int] = []
        seconds = 0.0
        with phase("Scoring", len(scored)) as scoring:
            for block in row_blocks(scored):
                learned = self.as_learned(block)
                sources, _ = self.source_ids(learned)
                targets, _ = self.target_ids(learned)
                losses += self._losses(sources, targets, executor)
                label_counts += [len(target) - 1 for target in targets]
                started = time.perf_counter()
                outputs += self.scored_answers(block, executor, options)
                seconds += time.perf_counter() - started
                scoring.advance(len(block))

        results = list(map(_Result, scored, outputs, losses, label_counts))
        with phase("Comparing with the references"):
            scores, statistics = self._scores(results)

        def scores_of(positions: np.ndarray) -> Scores:
            return self._scores([results[position] for position in positions])[0]

        def details(position: int, row: Row) -> dict[str, Any]:
            output = outputs[position]
            record = {
                "reference": list(row.targets),
                "output": output.text,
                "statistics": statistics[position],
            }
            return record | {"faults": sorted(output.faults)} if output.faults else record

        troubles = Troubles()
        for row, output in zip(scored, outputs, strict=True):
            troubles.add(row.key, row, output)
        warnings = troubles.limit_messages(self.max_length) + troubles.fault_messages()
        faults = {fault: troubles.faults[fault].count for fault in self.counted_faults}
        scores["generation"] = {"seconds": seconds, "unfinished": troubles.unfinished, **faults}
        return Evaluation(scores, scored, details, warnings, _shown_samples(scored, outputs), scores_of)

    def _scores(self, results: list[_Result]) -> tuple[Scores, dict[int, Scores]]:
        """The scores, and the statistics of the row at each position."""
        by_lang: dict[str, Scores] = {}
        signatures: dict[str, str] = {}
        statistics: dict[int, Scores] = {}
        for key, positions in members([result.row.key for result in results]).items():
            part = [results[position] for position in positions]
            found = self.score_texts([own.output.text for own in part], [own.row for own in part])
            signatures |= {f"{key} {name}": signature for name, signature in found.signatures.items()}
            statistics.update(zip(positions.tolist(), found.statistics, strict=True))
            loss = np.sum([own.loss for own in part]) / sum(own.labels for own in part)
            by_lang[key] = {
                "rows": len(part),
                "loss": defined(loss),
                **found.scores,
                "output_tokens": float(np.mean([own.output.tokens for own in part])),
            }
        return {"overall": averaged(by_lang), "by_lang": by_lang, "signatures": signatures}, statistics


def _shown_samples(rows: list[Row], outputs: list[Output]) -> list[dict[str, str]]:
    positions = np.unique(np.linspace(0, len(rows) - 1, SHOWN_SAMPLES, dtype=int))
    return [
        {"source": rows[p].text, "output": outputs[p].text, "reference": rows[p].targets[0]}
        for p in positions
    ]


class Summarizing(BaseSeq2Seq):
    translates = False
    no_repeat_ngram_size = 3

    def score_texts(self, texts: list[str], rows: list[Row]) -> TextScores:
        statistics = generation.summary_rows(texts, [row.targets for row in rows])
        return TextScores(generation.summarization(statistics), statistics, signatures={})
