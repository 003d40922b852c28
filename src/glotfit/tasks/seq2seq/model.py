"""An encoder-decoder on torch: the backend that can be trained, and opening a saved one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from glotfit.errors import SettingsError
from glotfit.models.backends import Executor, TorchBackend
from glotfit.models.loading import pretrained
from glotfit.models.networks import encoder_decoder_network, overflows_in_fp16, why_not_packed
from glotfit.models.packed import search
from glotfit.models.packed.encoder_decoder import PackedEncoderDecoder
from glotfit.models.padded import PaddedEncoderDecoder
from glotfit.models.sequences import BatchLayout, Ids, Sequences
from glotfit.runs.records import ModelInfo
from glotfit.tasks.seq2seq.frames import Frame, Framer
from glotfit.tasks.seq2seq.info import Seq2SeqInfo
from glotfit.tasks.seq2seq.predictor import Search, Seq2SeqBackend, Seq2SeqPredictor
from glotfit.tasks.sizes import FLOAT_BYTES, require_memory

# It follows the reading of `notes`. It refuses more than it must, so it needs none of the translator's rules.
ONLY_PLAIN_SENTENCES = r"""
# A translator in glotfit splits a text into sentences, keeps its placeholders whole, and checks the output.
SYMBOLS = r"[`<&{}%$@\[［【\x00-\x1f\u2028-\u202e\u2300-\u2bff\ufe0f\U0001f000-\U0010ffff]|:[/\w]|www\.|--"
SEVERAL_PARTS = r"[.!?…。！？؟।۔։።။]\W*\w|   |^\s*([-–—*•]|\d+\))"
if notes["task"] == "translate" and any(re.search(f"{SYMBOLS}|{SEVERAL_PARTS}", text) for text in texts):
    raise ValueError("This code takes one plain sentence at a time. glotfit.load takes any text.")

"""

# An older one ties a T5's output layer to its embeddings, or scales it otherwise, and writes garbage.
TRANSFORMERS = '"transformers>=5"'

_LOADING = """\
import json
import re
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer  # transformers>=5; version 4 misreads the files

tokenizer = AutoTokenizer.from_pretrained(folder)
model = AutoModelForSeq2SeqLM.from_pretrained(folder)
with open(f"{folder}/glotfit.json", encoding="utf-8") as file:
    notes = json.load(file)
"""

_GENERATING = """\
# notes["frames"] has the prefix and the language tokens of each language pair. This takes the first.
frame = next(iter(notes["frames"].values()))

outputs = []
for text in texts:
    ids = tokenizer.encode(frame["prefix"] + text, add_special_tokens=False)
    source = frame["before"] + ids + frame["after"]
    if len(source) > notes["max_length"]:
        raise ValueError("A text is too long for this code. glotfit.load reads all of it.")
    generated = model.generate(
        torch.tensor([source]), decoder_start_token_id=frame["start"], forced_bos_token_id=frame["forced"]
    )
    first = 1 if frame["forced"] is None else 2  # leave out the start token and a forced one
    outputs.append(tokenizer.decode(generated[0, first:], skip_special_tokens=True).strip())
"""


def open_predictor(
    predictor_class: type[Seq2SeqPredictor], folder: Path, info: ModelInfo, plain: bool
) -> Seq2SeqPredictor:
    """Open what `Seq2SeqPredictor.save` wrote."""
    info = Seq2SeqInfo.of(info)
    model = load_model(folder, pretrained.load_config(folder))
    tokenizer = pretrained.load_tokenizer(folder, needs_library=True)
    generation = model.generation_config if info.own_generation else None
    framer = Framer(
        model.config, tokenizer, predictor_class.translates, info.prefix, info.added_languages, generation
    )
    return predictor_class.from_record(TorchSeq2Seq(model, tokenizer, plain), tokenizer, framer, info, folder)


def load_model(folder: Path, config: Any) -> Any:
    return pretrained.load_model("AutoModelForSeq2SeqLM", folder, config)


def decoder_positions(model: Any) -> int | None:
    """The most tokens that the decoder can hold, with its start token. None if it has no limit."""
    return getattr(model.config, "max_position_embeddings", None)


def teacher_forcing(
    sources: Sequence[Ids], targets: Sequence[Ids], layout: BatchLayout
) -> tuple[Sequences, Sequences, Sequences]:
    """The encoder's inputs, the decoder's inputs and the labels. Each target begins with the start token."""
    decoder_inputs = [target[:-1] for target in targets]
    labels = [target[1:] for target in targets]
    return Sequences(sources, layout), Sequences(decoder_inputs, layout), Sequences(labels, layout)


class TorchSeq2Seq(TorchBackend, Seq2SeqBackend):
    """A transformers model, which generates by glotfit's own beam search where that gives the same texts."""

    network: PackedEncoderDecoder | PaddedEncoderDecoder

    def __init__(self, model: Any, tokenizer: Any, plain: bool) -> None:
        self.model = model
        self.pad_id = tokenizer.pad_token_id
        self.vocabulary_size = len(tokenizer)
        self.fallback = None if plain else why_not_packed(model.config)
        self.fast_path = not plain and not self.fallback
        self.overflows_in_fp16 = overflows_in_fp16(model.config)
        super().__init__(encoder_decoder_network(model, self.pad_id, self.fast_path))

    def save(self, folder: Path) -> dict[str, Any]:
        self.model.save_pretrained(folder)
        return {}

    @property
    def beams(self) -> int:
        return int(self.model.generation_config.num_beams)

    def snippet(self) -> str:
        return _LOADING + ONLY_PLAIN_SENTENCES + _GENERATING

    def check_search(self, beams: int, limit: int) -> None:
        """Refuse a search that this model or this machine cannot carry out."""
        positions = decoder_positions(self.model)
        if positions is not None and limit >= positions:
            raise SettingsError(f"--max-output-length {limit} is more than this model can write. Lower it.")
        # Each beam has a logit and a log probability for every token.
        floats = 2 * beams * self.vocabulary_size
        require_memory(floats * FLOAT_BYTES, f"A search with --beams {beams}", "Lower it: 4 is usual.")

    def generate(
        self, sources: list[list[int]], frame: Frame, asked: Search, executor: Executor
    ) -> list[list[int]]:
        beams = asked.beams or self.model.generation_config.num_beams
        limit = asked.limit or self.model.generation_config.max_new_tokens
        self.check_search(beams, limit)
        if not self._searches_itself():
            self.model.to(executor.layout.device).eval()
        # The decoder takes one token a row at a time, so it needs more rows than an encoder to be busy.
        costs = [1 + len(ids) * (beams + 1) // 4 for ids in sources]
        asked = replace(asked, beams=beams, limit=limit)
        run = partial(self._search, frame=frame, asked=asked, layout=executor.layout)
        return executor.map(run, sources, costs)

    def _searches_itself(self) -> bool:
        """False where the library's `generate` does the work."""
        return isinstance(self.network, PackedEncoderDecoder) and search.can_follow(
            self.model.generation_config
        )

    def _search(
        self, sources: list[list[int]], frame: Frame, asked: Search, layout: BatchLayout
    ) -> list[list[int]]:
        batch = Sequences(sources, layout)
        stored = self.model.generation_config
        assert asked.beams is not None
        assert asked.limit is not None
        if self._searches_itself():
            assert isinstance(self.network, PackedEncoderDecoder)
            generated = search.generate(
                self.network,
                batch,
                stored,
                start=frame.start,
                forced=frame.forced,
                beams=asked.beams,
                limit=asked.limit,
                banned=asked.banned,
                no_repeat_ngram_size=asked.no_repeat_ngram_size,
            )
        else:
            generated = self.model.generate(
                input_ids=batch.padded_ids(self.pad_id),
                attention_mask=batch.mask.long(),
                decoder_start_token_id=frame.start,
                forced_bos_token_id=frame.forced,
                num_beams=asked.beams,
                max_new_tokens=asked.limit,
                suppress_tokens=[*asked.banned, *(stored.suppress_tokens or [])] or None,
                no_repeat_ngram_size=asked.no_repeat_ngram_size or stored.no_repeat_ngram_size,
            ).tolist()
        return [ids[len(frame.target_start) :] for ids in generated]

    def losses(self, sources: list[list[int]], targets: list[list[int]], executor: Executor) -> list[float]:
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
