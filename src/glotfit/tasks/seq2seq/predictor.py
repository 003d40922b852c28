"""An encoder-decoder in use: generating, and scoring what it generates."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.config.commands import EvaluateOptions, PredictOptions
from glotfit.data import Row
from glotfit.data.languages import canonical, same_language
from glotfit.errors import SettingsError
from glotfit.events import Notice, Notify
from glotfit.metrics import generation
from glotfit.metrics.groups import Scores, averaged, defined, members
from glotfit.models.loading import pretrained
from glotfit.models.packed.decoding import Decoding
from glotfit.models.packed.encoder_decoder import (
    BART_FAMILY,
    T5_FAMILY,
    PackedEncoderDecoder,
    PaddedEncoderDecoder,
)
from glotfit.models.packed.search import Rules, can_follow, search
from glotfit.models.sequences import BatchLayout, Ids, Sequences
from glotfit.models.tokens import Cuts, encode
from glotfit.runs.records import ModelInfo
from glotfit.tasks.base import Evaluation, Executor, Predictor, windows
from glotfit.tasks.seq2seq.frames import UNKNOWN, Frame, Framer

SAMPLES = 3

_SNIPPET = """\
import json
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForSeq2SeqLM.from_pretrained(folder)
with open(f"{folder}/glotfit.json", encoding="utf-8") as file:
    notes = json.load(file)
frame = notes["frames"][PAIR]  # the prefix and the language tokens of one pair
room = notes["max_length"] - len(frame["before"] + frame["after"])
outputs = []
for text in texts:
    ids = tokenizer.encode(frame["prefix"] + text, add_special_tokens=False)[:room]
    output = model.generate(
        torch.tensor([frame["before"] + ids + frame["after"]]),
        decoder_start_token_id=frame["start"],
        forced_bos_token_id=frame["forced"],
    )
    first = 1 if frame["forced"] is None else 2
    outputs.append(tokenizer.decode(output[0, first:], skip_special_tokens=True).strip())
"""


@dataclass(frozen=True)
class Output:
    text: str
    tokens: int
    unfinished: bool


def teacher_forcing(
    sources: Sequence[Ids], targets: Sequence[Ids], layout: BatchLayout
) -> tuple[Sequences, ...]:
    """The network's three inputs. Each target begins with the decoder's start token."""
    shifted, labels = [target[:-1] for target in targets], [target[1:] for target in targets]
    return tuple(Sequences(side, layout) for side in (sources, shifted, labels))


class Generator(Predictor):
    network: PackedEncoderDecoder | PaddedEncoderDecoder
    own_options = frozenset({"beams", "max_output_length"})

    def __init__(self, model: Any, tokenizer: Any, notes: dict[str, Any], plain: bool) -> None:
        self.model, self.tokenizer, self.task = model, tokenizer, notes["task"]
        self.max_length, self.max_target_length = notes["max_length"], notes["max_target_length"]
        self.pairs: list[tuple[str, str]] = [(source, target) for source, target in notes["pairs"]]
        self.framer = Framer(self.task, model, tokenizer, notes["prefix"], notes["added_languages"])
        self.frame = cache(self.framer.frame)
        tokenizer.model_max_length = self.max_length
        family = model.config.model_type
        if family == "marian":  # its sinusoids are stored as parameters, but must not learn
            for half in (model.get_encoder(), model.get_decoder()):
                half.embed_positions.requires_grad_(False)
        self.fallback = (
            None if plain or family in T5_FAMILY + BART_FAMILY else f"the {family} architecture has none"
        )
        self.fast_path, self.overflows_in_fp16 = not plain and not self.fallback, "t5" in family
        self.network = (
            PackedEncoderDecoder(model)
            if self.fast_path
            else PaddedEncoderDecoder(model, tokenizer.pad_token_id)
        )

    @staticmethod
    def open(folder: Path, notes: ModelInfo, plain: bool) -> "Generator":
        model = pretrained.load_model("AutoModelForSeq2SeqLM", folder, pretrained.load_config(folder))
        return Generator(model, pretrained.load_tokenizer(folder), notes.to_json(), plain)

    @property
    def longest(self) -> int:
        return int(max(self.max_length, self.max_target_length))

    def save(self, folder: Path) -> dict[str, Any]:
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        return {
            "max_length": self.max_length,
            "max_target_length": self.max_target_length,
            "pairs": self.pairs,
            "prefix": self.framer.prefix,
            "added_languages": self.framer.added,
            "frames": {"-".join(pair): asdict(self.frame(*pair)) for pair in self.pairs},
        }

    def snippet(self) -> str:
        return _SNIPPET.replace("PAIR", repr("-".join(self.pairs[0])))

    def frame_of(self, row: Row) -> Frame:
        """A language that the row does not name is the run's own, if that leaves one choice."""
        source, target = row.lang, row.target_lang or UNKNOWN
        if self.task == "summarize" and target == UNKNOWN:
            target = source
        return self.frame(*_complete(source, target, tuple(self.pairs)))

    def _framed(self, rows: Sequence[Row], targets: bool) -> tuple[list[list[int]], list[bool]]:
        ids: list[list[int]] = [[] for _ in rows]
        cut = [False] * len(rows)
        for frame, positions in self._by_frame(rows).items():
            if targets:
                before = [frame.start] + ([] if frame.forced is None else [frame.forced])
                after, room = [self.tokenizer.eos_token_id], self.max_target_length - len(before)
                # Only Marian splits targets in a way of its own; the others' target mode wants a language.
                side = "text_target" if self.framer.kind == "Marian" else "text"
                texts = [rows[p].targets[0] for p in positions]
            else:
                before, after, side = list(frame.before), list(frame.after), "text"
                room, texts = (
                    self.max_length - len(before + after),
                    [frame.prefix + rows[p].text for p in positions],
                )
            for position, inner, long in zip(
                positions, *encode(self.tokenizer, texts, room, side, False), strict=True
            ):
                ids[position], cut[position] = before + inner + after, long
        return ids, cut

    def source_ids(self, rows: Sequence[Row]) -> tuple[list[list[int]], list[bool]]:
        return self._framed(rows, targets=False)

    def target_ids(self, rows: Sequence[Row]) -> tuple[list[list[int]], list[bool]]:
        """Each begins with the decoder's start token, which does not count towards the limit."""
        return self._framed(rows, targets=True)

    def _by_frame(self, rows: Sequence[Row]) -> dict[Frame, list[int]]:
        positions: dict[Frame, list[int]] = {}
        for position, row in enumerate(rows):
            positions.setdefault(self.frame_of(row), []).append(position)
        return positions

    def outputs(
        self, rows: Sequence[Row], sources: list[list[int]], executor: Executor, options: EvaluateOptions
    ) -> list[Output]:
        stored = self.model.generation_config
        beams, limit = options.beams or stored.num_beams, options.max_output_length or stored.max_new_tokens
        if limit >= getattr(self.model.config, "max_position_embeddings", limit + 1):
            raise SettingsError(f"--max-output-length {limit} is more than this model can write. Lower it.")
        self.model.to(executor.layout.device).eval()

        def run(frame: Frame, batch: list[list[int]]) -> Iterator[Output]:
            inputs = Sequences(batch, executor.layout)
            if self.fast_path and can_follow(stored):
                assert isinstance(self.network, PackedEncoderDecoder)
                end = stored.eos_token_id
                banned = [word[0] for word in stored.bad_words_ids or [] if word[0] != end]
                rules = Rules(
                    frame.start, frame.forced, end, beams, limit, banned, stored.no_repeat_ngram_size
                )
                generated = search(Decoding(self.network, inputs), len(batch), rules, inputs.device)
            else:
                generated = self.model.generate(
                    input_ids=inputs.padded_ids(self.tokenizer.pad_token_id),
                    attention_mask=inputs.mask.long(),
                    decoder_start_token_id=frame.start,
                    forced_bos_token_id=frame.forced,
                    num_beams=beams,
                    max_new_tokens=limit,
                ).tolist()
            for row in generated:
                ids = row[1 if frame.forced is None else 2 :]
                ended = self.tokenizer.eos_token_id in ids
                ids = ids[: ids.index(self.tokenizer.eos_token_id)] if ended else ids
                yield Output(
                    self.tokenizer.decode(ids, skip_special_tokens=True).strip(), len(ids), not ended
                )

        outputs: dict[int, Output] = {}
        for frame, positions in self._by_frame(rows).items():
            batch = [sources[position] for position in positions]
            # The decoder takes one token a row at a time, so it needs more rows than an encoder to be busy.
            costs = [1 + len(ids) * (beams + 1) // 4 for ids in batch]
            outputs.update(zip(positions, executor.map(partial(run, frame), batch, costs), strict=True))
        return [outputs[position] for position in range(len(rows))]

    def _limit_messages(self, cuts: Cuts, unfinished: int) -> list[str]:
        messages = cuts.messages("sources", self.max_length)
        if unfinished:
            messages.append(
                f"{unfinished:,} outputs reached the length limit unfinished (--max-output-length)."
            )
        return messages

    def predict(
        self, rows: Iterable[Row], executor: Executor, options: PredictOptions, notify: Notify
    ) -> Iterator[tuple[Row, dict[str, Any]]]:
        cuts, unfinished = Cuts(), 0
        for window in windows(rows):
            usable = [row for row in window if not row.problem]
            sources, cut = self.source_ids(usable)
            cuts.add((row.lang for row in usable), cut)
            outputs = self.outputs(usable, sources, executor, options)
            unfinished += sum(output.unfinished for output in outputs)
            texts = (output.text for output in outputs)
            for row in window:
                yield row, {"prediction": None if row.problem else next(texts)}
        for message in self._limit_messages(cuts, unfinished):
            notify(Notice(message))

    def gather(self, records: list[dict[str, Any]]) -> list[str | None]:
        return [record["prediction"] for record in records]

    def reading(self, options: EvaluateOptions, labelled: bool) -> EvaluateOptions:
        """A language that is the same in all of the run's pairs need not be given again."""
        known = {}
        for name, langs in zip(("source_lang", "target_lang"), zip(*self.pairs, strict=True), strict=True):
            if (
                self.task == "translate"
                and getattr(options, name) is None
                and len(set(langs) - {UNKNOWN}) == 1
            ):
                known[name] = langs[0]
        return options.model_copy(update=known)

    def _losses(self, sources: list[list[int]], targets: list[list[int]], executor: Executor) -> list[float]:
        def run(batch: list[tuple[list[int], list[int]]]) -> list[float]:
            inputs = teacher_forcing(
                [pair[0] for pair in batch], [pair[1] for pair in batch], executor.layout
            )
            return [float(row.sum()) for row in self.network(*inputs).cpu().split(inputs[2].lengths)]

        pairs = list(zip(sources, targets, strict=True))
        return executor.map(run, pairs, [len(source) + len(target) for source, target in pairs])

    def evaluate(self, rows: Iterable[Row], executor: Executor, options: EvaluateOptions) -> Evaluation:
        pairs, cuts, seconds = list(rows), Cuts(), 0.0
        outputs, losses, counts = [], [], []
        for window in windows(pairs):
            (sources, cut), (targets, _) = self.source_ids(window), self.target_ids(window)
            cuts.add((row.key for row in window), cut)
            losses += self._losses(sources, targets, executor)
            counts += [len(target) - 1 for target in targets]
            started = time.perf_counter()
            outputs += self.outputs(window, sources, executor, options)
            seconds += time.perf_counter() - started

        by_lang: dict[str, Scores] = {}
        signatures: dict[str, str] = {}
        statistics: dict[int, Scores] = {}
        for key, part in members([row.key for row in pairs]).items():
            texts, references = [outputs[p].text for p in part], [pairs[p].targets for p in part]
            if self.task == "translate":
                lang = canonical(pairs[part[0]].target_lang or UNKNOWN).partition("-")[0]
                scores, signed = generation.translation(texts, references, lang)
                signatures |= {f"{key} {name}": signature for name, signature in signed.items()}
                own = generation.translation_rows(texts, references, lang)
            else:
                own = generation.summary_rows(texts, references)
                scores = generation.summarization(own)
            statistics.update(zip(part.tolist(), own, strict=True))
            loss = np.take(losses, part).sum() / np.take(counts, part).sum()
            length = float(np.mean([outputs[p].tokens for p in part]))
            by_lang[key] = {"rows": len(part), "loss": defined(loss), **scores, "output_tokens": length}
        unfinished = sum(output.unfinished for output in outputs)
        shown = sorted(set(np.linspace(0, len(pairs) - 1, SAMPLES, dtype=int).tolist()))
        return Evaluation(
            {
                "overall": averaged(by_lang),
                "by_lang": by_lang,
                "signatures": signatures,
                "generation": {"seconds": seconds, "unfinished": unfinished},
            },
            pairs,
            lambda position, row: {
                "reference": list(row.targets),
                "output": outputs[position].text,
                "statistics": statistics[position],
            },
            self._limit_messages(cuts, unfinished),
            [
                {"source": pairs[p].text, "output": outputs[p].text, "reference": pairs[p].targets[0]}
                for p in shown
            ],
        )


@cache
def _complete(source: str, target: str, trained: tuple[tuple[str, str], ...]) -> tuple[str, str]:
    def fits(given: str, own: str) -> bool:
        return UNKNOWN in (given, own) or same_language(given, own)

    if (source, target) in trained:
        return source, target
    fitting = [pair for pair in trained if fits(source, pair[0]) and fits(target, pair[1])]
    if len(fitting) == 1:
        return fitting[0]
    completed = []
    for side, (name, given) in enumerate((("source", source), ("target", target))):
        choices = sorted({pair[side] for pair in fitting or trained}) if given == UNKNOWN else [given]
        if len(choices) > 1:
            raise SettingsError(
                f"This run has the {name} languages {', '.join(choices)}. Choose with --{name}-lang."
            )
        completed.append(choices[0])
    return completed[0], completed[1]
