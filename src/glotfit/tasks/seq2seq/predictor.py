"""An encoder-decoder as a torch network."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import lru_cache, partial
from itertools import permutations
from pathlib import Path
from typing import Any, Self

from glotfit.config.commands import EvaluateOptions
from glotfit.data import Row
from glotfit.errors import SettingsError
from glotfit.models.backends import Executor
from glotfit.models.loading import pretrained
from glotfit.models.networks import encoder_decoder_network, overflows_in_fp16, why_not_packed
from glotfit.models.packed import search
from glotfit.models.packed.encoder_decoder import PackedEncoderDecoder
from glotfit.models.padded import PaddedEncoderDecoder
from glotfit.models.sequences import BatchLayout, Ids, Sequences
from glotfit.runs.records import ModelInfo
from glotfit.tasks.seq2seq import snippets
from glotfit.tasks.seq2seq.base import BaseSeq2Seq, Summarizing
from glotfit.tasks.seq2seq.frames import Frame, Framer
from glotfit.tasks.seq2seq.info import Direction, Seq2SeqInfo
from glotfit.tasks.seq2seq.output import Output
from glotfit.tasks.seq2seq.rows import CACHED_DIRECTIONS
from glotfit.tasks.seq2seq.translating import Translating
from glotfit.tasks.sizes import FLOAT_BYTES, require_memory
from glotfit.tokens import save_tokenizer


def teacher_forcing(
    sources: Sequence[Ids], targets: Sequence[Ids], layout: BatchLayout
) -> tuple[Sequences, Sequences, Sequences]:
    """The encoder's inputs, the decoder's inputs and the labels. Each target begins with the start token."""
    decoder_inputs = [target[:-1] for target in targets]
    labels = [target[1:] for target in targets]
    return Sequences(sources, layout), Sequences(decoder_inputs, layout), Sequences(labels, layout)


class Seq2SeqPredictor(BaseSeq2Seq):
    """A transformers model that can be trained and saved, and that generates on the fast path if it can."""

    network: PackedEncoderDecoder | PaddedEncoderDecoder

    def __init__(
        self,
        model: Any,
        framer: Framer,
        directions: list[Direction],
        max_length: int,
        max_target_length: int,
        plain: bool,
    ) -> None:
        """`directions` are those that the model is trained on."""
        self.model = model
        self.framer = framer
        self.frame = lru_cache(CACHED_DIRECTIONS)(framer.frame)
        self.directions = directions
        self.max_length = max_length
        self.max_target_length = max_target_length
        self.tokenizer = framer.tokenizer
        self.tokenizer.model_max_length = max_length  # so that the limit travels with the saved model
        # Only Marian splits targets in a way of its own. The others' target mode wants a language.
        self.target_side = "text_target" if framer.family == "Marian" else "text"
        self.fallback = None if plain else why_not_packed(model.config)
        self.fast_path = not plain and not self.fallback
        self.overflows_in_fp16 = overflows_in_fp16(model.config)
        self.network = encoder_decoder_network(model, self.tokenizer.pad_token_id, self.fast_path)

    @classmethod
    def open(cls, folder: Path, info: ModelInfo, plain: bool) -> Self:
        """The model that `save` wrote."""
        info = Seq2SeqInfo.of(info)
        model = pretrained.load_model("AutoModelForSeq2SeqLM", folder, pretrained.load_config(folder))
        tokenizer = pretrained.load_tokenizer(folder)
        generation = model.generation_config if info.own_generation else None
        framer = Framer(
            model.config, tokenizer, cls.translates, info.prefix, info.added_languages, generation
        )
        predictor = cls(model, framer, info.pairs, info.max_length, info.max_target_length, plain)
        predictor.text_rules = info.text_rules
        return predictor

    def save(self, folder: Path) -> dict[str, Any]:
        self.model.save_pretrained(folder)
        save_tokenizer(self.tokenizer, folder)
        keys: dict[str, Any] = {
            "max_length": self.max_length,
            "max_target_length": self.max_target_length,
            "pairs": self.directions,
            "prefix": self.framer.prefix,
            "added_languages": self.framer.added,
            "frames": {"-".join(own): asdict(self.frame(*own)) for own in self.directions},
        }
        if self.framer.generation:
            keys["own_generation"] = True
        if self.text_rules.placeholders:
            keys["text_rules"] = self.text_rules.model_dump()
        return keys

    def snippet(self) -> str:
        return snippets.TRANSFORMERS

    @property
    def known_directions(self) -> list[Direction]:
        return self.directions or list(permutations(self.framer.tokens, 2))

    def check_search(self, beams: int, limit: int) -> None:
        """Refuse a search that this model or this machine cannot carry out."""
        positions = getattr(self.model.config, "max_position_embeddings", None)
        if positions is not None and limit >= positions:
            raise SettingsError(f"--max-output-length {limit} is more than this model can write. Lower it.")
        # Each beam has a logit and a log probability for every token.
        floats = 2 * beams * len(self.tokenizer)
        require_memory(floats * FLOAT_BYTES, f"A search with --beams {beams}", "Lower it: 4 is usual.")

    def outputs(
        self, rows: Sequence[Row], sources: list[list[int]], executor: Executor, options: EvaluateOptions
    ) -> list[Output]:
        stored = self.model.generation_config
        beams = options.beams or stored.num_beams
        limit = options.max_output_length or stored.max_new_tokens
        self.check_search(beams, limit)
        self.model.to(executor.layout.device).eval()

        outputs: dict[int, Output] = {}
        for frame, positions in self.positions_by_frame(rows).items():
            own_sources = [sources[position] for position in positions]
            # The decoder takes one token a row at a time, so it needs more rows than an encoder to be busy.
            costs = [1 + len(ids) * (beams + 1) // 4 for ids in own_sources]
            generate = partial(self._generate, frame=frame, beams=beams, limit=limit, layout=executor.layout)
            outputs.update(zip(positions, executor.map(generate, own_sources, costs), strict=True))
        return [outputs[position] for position in range(len(rows))]

    def _generate(
        self, sources: list[list[int]], frame: Frame, beams: int, limit: int, layout: BatchLayout
    ) -> list[Output]:
        batch = Sequences(sources, layout)
        stored = self.model.generation_config
        if isinstance(self.network, PackedEncoderDecoder) and search.can_follow(stored):
            generated = search.generate(
                self.network, batch, stored, start=frame.start, forced=frame.forced, beams=beams, limit=limit
            )
        else:
            generated = self.model.generate(
                input_ids=batch.padded_ids(self.tokenizer.pad_token_id),
                attention_mask=batch.mask.long(),
                decoder_start_token_id=frame.start,
                forced_bos_token_id=frame.forced,
                num_beams=beams,
                max_new_tokens=limit,
            ).tolist()
        return [self._decode(ids[len(frame.target_start) :]) for ids in generated]

    def _losses(self, sources: list[list[int]], targets: list[list[int]], executor: Executor) -> list[float]:
        def run(positions: list[int]) -> list[float]:
            inputs, decoder_inputs, labels = teacher_forcing(
                [sources[position] for position in positions],
                [targets[position] for position in positions],
                executor.layout,
            )
            token_losses = self.network(inputs, decoder_inputs, labels).cpu()  # [tokens]
            return [float(row.sum()) for row in token_losses.split(labels.lengths)]

        costs = [len(source) + len(target) for source, target in zip(sources, targets, strict=True)]
        return executor.map(run, range(len(sources)), costs)


class Translator(Translating, Seq2SeqPredictor):
    pass


class Summarizer(Summarizing, Seq2SeqPredictor):
    pass
