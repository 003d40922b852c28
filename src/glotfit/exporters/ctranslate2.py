"""CTranslate2, for translation and summarization."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from glotfit.config.commands import EvaluateOptions
from glotfit.data import Row
from glotfit.errors import ModelError
from glotfit.exporters.written import Written, run_snippet
from glotfit.tasks.base import Predictor
from glotfit.tasks.seq2seq.predictor import Generator, Output

# Marian goes by BART's loader. Its own assumes a start embedding of zeros, which training has moved.
_LOADERS = {"t5": "T5", "mt5": "MT5", "bart": "Bart", "mbart": "Bart", "marian": "Bart", "m2m_100": "M2M100"}

_SNIPPET = '''\
import json
import ctranslate2
from transformers import AutoTokenizer  # this part of transformers needs no torch

with open(f"{folder}/export.json", encoding="utf-8") as file:
    notes = json.load(file)
with open(f"{folder}/shared_vocabulary.json", encoding="utf-8") as file:
    pieces = json.load(file)
ids_of = {piece: position for position, piece in enumerate(pieces)}
tokenizer, translator = AutoTokenizer.from_pretrained(f"{folder}/tokenizer"), ctranslate2.Translator(folder)


def generate(texts, frame=next(iter(notes["frames"].values())), **options):
    """`notes["frames"]` has the prefix and the language tokens of each language pair."""
    room = notes["max_length"] - len(frame["before"] + frame["after"])
    inner = [tokenizer.encode(frame["prefix"] + text, add_special_tokens=False)[:room] for text in texts]
    sources = [[pieces[i] for i in frame["before"] + ids + frame["after"]] for ids in inner]
    start = [pieces[i] for i in (frame["start"], frame["forced"]) if i is not None]
    results = translator.translate_batch(sources, [start] * len(texts), **notes["generation"] | options)
    written = [[ids_of[piece] for piece in result.hypotheses[0][len(start) - 1 :]] for result in results]
    return [tokenizer.decode(ids, skip_special_tokens=True).strip() for ids in written]


outputs = generate(texts)
'''


def write(source: Path, predictor: Predictor, notes: dict[str, Any], folder: Path, int8: bool) -> Written:
    """`predictor` is used up. What the snippet needs is added to `notes`."""
    assert isinstance(predictor, Generator)
    pieces, stored, frame_of = _pieces(predictor), predictor.model.generation_config, predictor.frame_of
    spec = _spec(predictor, pieces)
    spec.validate()
    spec.optimize(quantization="int8" if int8 else None)
    spec.save(str(folder))
    predictor.tokenizer.save_pretrained(folder / "tokenizer")
    notes["generation"] = {
        "beam_size": stored.num_beams,
        "max_decoding_length": stored.max_new_tokens,
        "min_decoding_length": 0,
        "max_input_length": 0,
        "max_batch_size": 64,
        "no_repeat_ngram_size": stored.no_repeat_ngram_size or 0,
        "suppress_sequences": [[pieces[i] for i in word] for word in stored.bad_words_ids or []],
    }

    def load(folder: Path) -> Callable[..., Any]:
        generate = run_snippet(_SNIPPET, folder)["generate"]

        def outputs(
            rows: Sequence[Row], _sources: Any, _executor: Any, options: EvaluateOptions
        ) -> list[Output]:
            texts, frames = dict[int, str](), [frame_of(row) for row in rows]
            for frame in dict.fromkeys(frames):
                own = [position for position, its in enumerate(frames) if its == frame]
                given = vars(frame) | {"before": list(frame.before), "after": list(frame.after)}
                written = generate(
                    [rows[p].text for p in own], given, beam_size=options.beams or stored.num_beams
                )
                texts.update(zip(own, written, strict=True))
            return [Output(texts[position], 0, False) for position in range(len(rows))]

        return outputs

    return Written(_SNIPPET, "ctranslate2 transformers sentencepiece", "ctranslate2", load)


def _pieces(generator: Generator) -> list[str]:
    """A name for every row of the model, which may have more than its tokenizer."""
    tokenizer = generator.tokenizer
    names = {
        i: piece for piece, i in (tokenizer.get_vocab() | getattr(tokenizer, "lang_token_to_id", {})).items()
    }
    return [names.get(row, f"<spare row {row}>") for row in range(len(generator.model.lm_head.weight))]


@torch.no_grad()
def _spec(generator: Generator, pieces: list[str]) -> Any:
    from ctranslate2.converters import transformers as loaders

    model, tokenizer, family = generator.model, generator.tokenizer, generator.model.config.model_type
    if family not in _LOADERS or getattr(tokenizer, "separate_vocabs", False):
        raise ModelError(f"This {family} model cannot be written for CTranslate2. Use --format hf.")
    model.config.normalize_before, model.config.normalize_embedding = family == "mbart", family != "marian"
    spec = getattr(loaders, f"{_LOADERS[family]}Loader")().get_model_spec(model)
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    config = spec.config
    config.bos_token, config.eos_token, config.unk_token = (
        tokenizer.pad_token,
        tokenizer.eos_token,
        tokenizer.unk_token,
    )
    config.decoder_start_token = None  # each call gives it, as for mBART it is the target language
    config.layer_norm_epsilon = getattr(model.config, "layer_norm_epsilon", 1e-5)
    return spec
