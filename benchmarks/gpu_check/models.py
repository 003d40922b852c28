"""Models with random weights, so that the check needs no network."""

from pathlib import Path
from typing import Any

import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from benchmarks.gpu_check.jobs import MODELS, SMALL_WORDS, WORDS
from glotfit.models.packed.families import ENCODER_DECODERS

_SPECIAL = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
_IDS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "cls_token_id": 0, "sep_token_id": 2}


def small_sizes(family: str) -> dict[str, int]:
    """Two layers, with heads of the usual 64 dimensions."""
    sizes = {"vocab_size": SMALL_WORDS + len(_SPECIAL)}
    if "t5" in family:
        return sizes | {"d_model": 128, "num_heads": 2, "d_ff": 128, "num_layers": 2, "num_decoder_layers": 2}
    if family in ENCODER_DECODERS:
        half = {"layers": 2, "attention_heads": 2, "ffn_dim": 128}
        sizes |= {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in half.items()}
        return sizes | {"d_model": 128}
    inner = "hidden_dim" if family == "distilbert" else "intermediate_size"
    return sizes | {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, inner: 128}


def random_model(family: str, sizes: dict[str, int]) -> Any:
    torch.manual_seed(0)
    if family in ENCODER_DECODERS:
        config = hf.AutoConfig.for_model(family, **_IDS, decoder_start_token_id=2, **sizes)
        return hf.AutoModelForSeq2SeqLM.from_config(config)
    return hf.AutoModel.from_config(hf.AutoConfig.for_model(family, **_IDS, **sizes))


def saved_model(name: str, scratch: Path, small: bool) -> Path:
    """The folder of one of `MODELS`, which is made on first use."""
    folder = scratch / name
    if not folder.exists():
        family, sizes = MODELS[name]
        partial = scratch / f"{name}.partial"
        random_model(family, small_sizes(family) if small else sizes).save_pretrained(partial)
        _tokenizer(WORDS[:SMALL_WORDS] if small else WORDS).save_pretrained(partial)
        partial.rename(folder)
    return folder


def _tokenizer(words: list[str]) -> Any:
    vocabulary = {token: position for position, token in enumerate([*_SPECIAL.values(), *words])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 2)])
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **_SPECIAL)
