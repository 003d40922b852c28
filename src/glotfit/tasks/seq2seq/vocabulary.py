"""An encoder-decoder's tokenizer, and growing its vocabulary by the characters that the data needs."""

import json
import tempfile
import unicodedata
from collections.abc import Collection
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders
from torch import Tensor, nn

from glotfit.models.loading import pretrained
from glotfit.storage import disk
from glotfit.tokens import bare_ids, encode, fast_tokenizer

# A new character's row is the unknown token's, which the model has learned to read and write in its place,
# and this much of a like character's, which tells it from the other new ones.
_LIKENESS = 0.3
_RARE_PIECE_SCORE = -15.0  # a log-probability
_LONGEST_WORD = 10_000  # tokens


def load_tokenizer(folder: Path) -> Any:
    """The library builds mT5's without its byte fallback, and rare characters would vanish."""
    tokenizer = pretrained.load_tokenizer(folder, needs_library=True)
    fast = fast_tokenizer(tokenizer)
    if (
        fast is None
        or fast.token_to_id("<0x41>") is None
        or tokenizer.unk_token_id not in bare_ids(tokenizer, "\U000f0000")
    ):
        return tokenizer
    from transformers import PreTrainedTokenizerFast

    description = json.loads(fast.to_str())
    description["model"]["byte_fallback"] = True
    mended = Tokenizer.from_str(json.dumps(description))
    mended.decoder = decoders.Sequence([decoders.ByteFallback(), mended.decoder])
    # Only this class is opened again exactly as it was saved.
    return PreTrainedTokenizerFast(tokenizer_object=mended, **tokenizer.special_tokens_map)


def lacking_characters(tokenizer: Any, words: Collection[str], side: str) -> set[str]:
    """Those that become the unknown token, in the form in which the tokenizer looks them up."""
    characters = set(unicodedata.normalize("NFKC", " ".join(words))) - {" "}
    lacking = set(_with_unknown_token(tokenizer, sorted(characters), side))
    # A piece may hold a character that is no piece by itself.
    suspects = [word for word in words if not lacking.isdisjoint(unicodedata.normalize("NFKC", word))]
    return lacking.intersection(
        unicodedata.normalize("NFKC", "".join(_with_unknown_token(tokenizer, suspects, side)))
    )


def _with_unknown_token(tokenizer: Any, texts: list[str], side: str) -> list[str]:
    encoded, _ = encode(tokenizer, texts, _LONGEST_WORD, side, special=False)
    return [text for text, ids in zip(texts, encoded, strict=True) if tokenizer.unk_token_id in ids]


def can_grow(tokenizer: Any) -> bool:
    """False for one that looks up whole words, and for one with a vocabulary for each side."""
    if fast := fast_tokenizer(tokenizer):
        return type(fast.model).__name__ in ("Unigram", "BPE")
    return hasattr(tokenizer, "encoder") and not getattr(tokenizer, "separate_vocabs", False)


def add_characters(tokenizer: Any, model: Any, characters: list[str]) -> Any:
    """Make each a piece, with a row in the model. Returns the tokenizer to use from now on.

    The library's `add_tokens` would end a word at each, and decode Ändern as Ä ndern.
    """
    like_ids = [_like_ids(tokenizer, character) for character in characters]
    if fast := fast_tokenizer(tokenizer):
        _extend_pieces(fast, characters)
    else:
        _insert_rows(model, len(tokenizer.encoder), len(characters))
        tokenizer = _extended_sentencepiece(tokenizer, characters)

    ids = tokenizer.convert_tokens_to_ids(characters)
    make_room(model, max(ids) + 1)
    with torch.no_grad():
        for weight in _token_weights(model):
            mean = weight.mean(0)
            for token_id, like in zip(ids, like_ids, strict=True):
                # Where no character is like it, a random row stands in.
                other = weight[like or [int(torch.randint(min(ids), ()))]].mean(0)
                weight[token_id] = weight[tokenizer.unk_token_id] + _LIKENESS * (other - mean)
        if hasattr(model, "final_logits_bias"):
            model.final_logits_bias[0, ids] = model.final_logits_bias[0, tokenizer.unk_token_id].item()
    return tokenizer


def _like_ids(tokenizer: Any, character: str) -> list[int]:
    """The piece for the other case, or else for the letter without its accent."""
    for like in (character.swapcase(), unicodedata.normalize("NFD", character)[0]):
        token_id = tokenizer.convert_tokens_to_ids(like)
        if token_id not in (None, tokenizer.unk_token_id):
            return [token_id]
    return []


def _extend_pieces(fast: Tokenizer, characters: list[str]) -> None:
    """Added tokens are numbered after the pieces, so they become pieces first and keep their ids."""
    description = json.loads(fast.to_str())
    vocab = description["model"]["vocab"]
    added = [token["content"] for token in description["added_tokens"] if token["id"] >= len(vocab)]
    for piece in chain(added, characters):
        if isinstance(vocab, list):
            vocab.append([piece, _RARE_PIECE_SCORE])
        else:
            vocab[piece] = len(vocab)
    fast.model = Tokenizer.from_str(json.dumps(description)).model


def _extended_sentencepiece(tokenizer: Any, characters: list[str]) -> Any:
    """For Marian and M2M100. Whatever is numbered after vocab.json moves up, as M2M100's languages do."""
    schema = import_module("sentencepiece.sentencepiece_model_pb2")
    with tempfile.TemporaryDirectory(prefix="glotfit-") as name:
        folder = Path(name)
        tokenizer.save_pretrained(folder)
        for path in (*folder.glob("*.spm"), *folder.glob("*.model")):
            pieces = schema.ModelProto.FromString(path.read_bytes())
            for character in sorted(set(characters) - {entry.piece for entry in pieces.pieces}):
                pieces.pieces.add(piece=character, score=_RARE_PIECE_SCORE)
            path.write_bytes(pieces.SerializeToString())

        vocab = disk.read_json(folder / "vocab.json")
        size = len(vocab)
        disk.write_json(folder / "vocab.json", vocab | {new: size + at for at, new in enumerate(characters)})
        config = disk.read_json(folder / "tokenizer_config.json")
        config["added_tokens_decoder"] = {
            str(int(old) + len(characters) * (int(old) >= size)): token
            for old, token in config.get("added_tokens_decoder", {}).items()
        }
        disk.write_json(folder / "tokenizer_config.json", config)
        (folder / "added_tokens.json").unlink(missing_ok=True)
        return pretrained.load_tokenizer(folder, needs_library=True)


@torch.no_grad()
def _insert_rows(model: Any, at: int, count: int) -> None:
    size = model.config.vocab_size
    make_room(model, size + count)
    by_token = _token_weights(model)
    if hasattr(model, "final_logits_bias"):
        by_token.append(model.final_logits_bias[0])
    for weight in by_token:
        weight[at + count :] = weight[at:size].clone()


@torch.no_grad()
def add_token_row(model: Any, token_id: int, like_ids: list[int]) -> None:
    """Start a new token at the mean of the tokens `like_ids`, or without those, of all."""
    rows = [weight[like_ids].mean(0) if like_ids else weight.mean(0) for weight in _token_weights(model)]
    make_room(model, token_id + 1)
    for weight, row in zip(_token_weights(model), rows, strict=True):
        weight[token_id] = row


@torch.no_grad()
def make_room(model: Any, size: int) -> None:
    """For so many tokens, unless the model has spare rows. New rows are the mean of the old.

    The library's own resizing ties the output layer to the embeddings, which ruins a T5 that has two.
    """
    old_size = model.config.vocab_size
    new_size = max(old_size, size)
    embeddings = _token_embeddings(model)
    for weight in _token_weights(model):
        weight.data = torch.cat([weight.data, weight.mean(0).expand(new_size - old_size, -1)])

    output_size = len(model.lm_head.weight)
    for embedding in embeddings:
        embedding.num_embeddings = len(embedding.weight)
    model.lm_head.out_features = output_size
    if hasattr(model, "final_logits_bias"):
        bias = model.final_logits_bias  # [1, vocabulary]
        model.final_logits_bias = nn.functional.pad(bias, (0, output_size - bias.shape[1]))
    model.config.vocab_size = new_size
    if hasattr(model.config, "decoder_vocab_size"):
        model.config.decoder_vocab_size = output_size


def _token_weights(model: Any) -> list[Tensor]:
    """Each [vocabulary, width], once though layers share it. Not a Marian model's own for targets."""
    weights = dict.fromkeys(layer.weight for layer in [*_token_embeddings(model), model.lm_head])
    return [weight for weight in weights if len(weight) == model.config.vocab_size]


def _token_embeddings(model: Any) -> list[nn.Embedding]:
    """A table of positions is an `nn.Embedding` too, and may have as many rows by chance."""
    return [
        module
        for module in model.modules()
        if isinstance(module, nn.Embedding)
        and module.num_embeddings == model.config.vocab_size
        and (type(module) is nn.Embedding or "Word" in type(module).__name__)
    ]
