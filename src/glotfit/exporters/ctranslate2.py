"""CTranslate2, for encoder-decoders."""

from pathlib import Path
from typing import Any

import torch

from glotfit.errors import ModelError
from glotfit.exporters.exporter import Format

CTRANSLATE2 = Format("ctranslate2", modules=("ctranslate2",), has_int8=True, is_engine=True)

# Marian goes by BART's loader. Its own assumes a start embedding of zeros, which training has moved.
_LOADERS = {
    "t5": "T5Loader",
    "mt5": "MT5Loader",
    "bart": "BartLoader",
    "mbart": "BartLoader",
    "marian": "BartLoader",
    "m2m_100": "M2M100Loader",
}


def write(model: Any, tokenizer: Any, folder: Path, int8: bool) -> dict[str, Any]:
    """Write the model, whose config this changes. Returns its generation settings in CTranslate2's words."""
    pieces = _pieces(model, tokenizer)
    spec = _model_spec(model, tokenizer, pieces)
    spec.validate()
    spec.optimize(quantization="int8" if int8 else None)
    spec.save(str(folder))
    tokenizer.save_pretrained(folder / "tokenizer")

    generation = model.generation_config
    return {
        "beam_size": generation.num_beams,
        "max_decoding_length": generation.max_new_tokens,
        "min_decoding_length": 0,
        "max_input_length": 0,  # the caller cuts the source, inside its language tokens
        "max_batch_size": 64,
        "no_repeat_ngram_size": generation.no_repeat_ngram_size or 0,
        "suppress_sequences": [[pieces[i] for i in word] for word in generation.bad_words_ids or []],
    }


def _pieces(model: Any, tokenizer: Any) -> list[str]:
    """A name for every row of the model, which may have more than its tokenizer."""
    ids = tokenizer.get_vocab() | getattr(tokenizer, "lang_token_to_id", {})
    names = {row: piece for piece, row in ids.items()}
    return [names.get(row, f"<spare row {row}>") for row in range(len(model.lm_head.weight))]


@torch.no_grad()
def _model_spec(model: Any, tokenizer: Any, pieces: list[str]) -> Any:
    from ctranslate2.converters import transformers as loaders

    family = model.config.model_type
    if family not in _LOADERS or getattr(tokenizer, "separate_vocabs", False):
        raise ModelError(f"This {family} model cannot be written for CTranslate2. Use --format hf.")
    # BART's loader asks the config where the layer norms are, which transformers knows by the class alone.
    model.config.normalize_before = family == "mbart"
    model.config.normalize_embedding = family != "marian"
    loader = getattr(loaders, _LOADERS[family])()
    spec = loader.get_model_spec(model)
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    spec.config.bos_token = tokenizer.pad_token
    spec.config.eos_token = tokenizer.eos_token
    spec.config.unk_token = tokenizer.unk_token
    spec.config.decoder_start_token = None  # each call gives it, as for mBART it is the target language
    spec.config.layer_norm_epsilon = getattr(model.config, "layer_norm_epsilon", 1e-5)
    return spec
