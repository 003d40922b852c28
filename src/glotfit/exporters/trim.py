"""`--trim`: a copy of a model folder with a smaller vocabulary. The rows that stay keep their order."""

import json
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file

from glotfit.data import Row
from glotfit.errors import ModelError
from glotfit.exporters import vocabulary
from glotfit.models.loading import pretrained
from glotfit.runs.folder import MODEL_NOTES

_BY_TOKEN = re.compile(
    r"(word_embeddings|embed_tokens|tok_embeddings|shared|lm_head)\.weight$|final_logits_bias$"
)
_HOLDS_IDS = re.compile(r"_token_id$|^bad_words_ids$|^(before|after|start|forced|ids|unk_id|pad_id)$")
_VERIFIED_ROWS = 500
Places = dict[int, int]  # each old id that stays, to its new one


def trim(source: Path, predictor: Any, notes: dict[str, Any], rows: Iterable[Row], folder: Path) -> str:
    """Write the copy into `folder`, and say what it kept."""
    tokenizer, config = predictor.tokenizer, predictor.model.config
    shutil.copytree(
        source, folder, copy_function=shutil.copyfile, ignore=shutil.ignore_patterns("model*.safetensors")
    )
    for path in source.glob("*/*.safetensors"):
        shutil.copyfile(path, folder / path.relative_to(source))
    spec = _read(folder / "tokenizer.json") if hasattr(tokenizer, "backend_tokenizer") else None
    if spec is None and (
        not (folder / "vocab.json").exists() or getattr(tokenizer, "separate_vocabs", False)
    ):
        raise _unsupported("its kind of tokenizer")
    listed = spec["model"]["vocab"] if spec else _read(folder / "vocab.json")
    if isinstance(listed, list):  # Unigram's, with scores
        pieces = {i: piece for i, (piece, _) in sorted(enumerate(listed), key=lambda item: -item[1][1])}
    else:
        pieces = dict(sorted((i, piece) for piece, i in listed.items()))

    extra = [frame["prefix"] for frame in notes.get("frames", {}).values()] + list(
        getattr(predictor, "prompts", ())
    )
    used = vocabulary.usage(rows, tokenizer, extra, two_sided=config.model_type == "marian")
    kept = vocabulary.needed(pieces, used, of_bytes="ByteLevel" in json.dumps(spec and spec["pre_tokenizer"]))
    kept |= set(tokenizer.all_special_ids) | tokenizer.added_tokens_decoder.keys()
    kept |= {
        i
        for i, piece in pieces.items()
        if piece in getattr(getattr(predictor, "framer", None), "tokens", {}).values()
    }
    # RoBERTa and M2M100 count positions from their pad id, so it must not move.
    kept |= set(range(config.vocab_size)) - pieces.keys() | set(range(min((config.pad_token_id or 0) + 1, 8)))
    if spec and spec["model"]["type"] == "BPE":
        kept |= _merged_from(spec["model"], {pieces[i] for i in kept if i in pieces})
    places = {old: new for new, old in enumerate(sorted(kept))}

    _trim_weights(source, folder, [old for old in places if old < config.vocab_size], config.vocab_size)
    if spec:
        _write(folder / "tokenizer.json", _trimmed_tokenizer(spec, places), indent=None)
    else:
        _trim_piece_models(folder, {piece: places[i] for piece, i in listed.items() if i in places})
    size = _renumber_files(folder, places, config.vocab_size)
    _verify(
        tokenizer,
        pretrained.load_tokenizer(folder),
        places,
        [row.text for row in islice(rows, _VERIFIED_ROWS)],
    )
    scripts = ", ".join(sorted(name if name == "CJK" else name.title() for name in used.scripts if name))
    return f"The vocabulary has {size:,} of {config.vocab_size:,} pieces, with every character of: {scripts}."


def _unsupported(what: str) -> ModelError:
    return ModelError(f"--trim cannot handle {what}. Export this model without it.")


def _read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def _write(path: Path, value: Any, indent: int | None = 2) -> None:
    path.write_text(json.dumps(value, indent=indent, ensure_ascii=False), encoding="utf-8")


def _merges(model: dict[str, Any]) -> list[tuple[str, str, str]]:
    """Each merge's two parts and its result."""
    mark = model.get("continuing_subword_prefix") or ""
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    return [(left, right, left + right.removeprefix(mark)) for left, right in pairs]


def _merged_from(model: dict[str, Any], pieces: set[str]) -> set[int]:
    """The ids of all that BPE builds on its way to these pieces."""
    parts, waiting = defaultdict[str, set[str]](set), list(pieces)
    for left, right, whole in _merges(model):
        parts[whole] |= {left, right}
    while waiting:
        new = parts[waiting.pop()] - pieces
        pieces |= new
        waiting += new
    return {model["vocab"][piece] for piece in pieces}


def _renumbered(value: Any, places: Places, holds_ids: bool = False) -> Any:
    if isinstance(value, dict):
        return {key: _renumbered(own, places, bool(_HOLDS_IDS.search(key))) for key, own in value.items()}
    if isinstance(value, list):
        return [_renumbered(own, places, holds_ids) for own in value]
    return places.get(value, value) if holds_ids and type(value) is int else value


def _trimmed_tokenizer(spec: dict[str, Any], places: Places) -> dict[str, Any]:
    model, listed = spec["model"], spec["model"].pop("vocab")
    if isinstance(listed, list):
        listed = [own for i, own in enumerate(listed) if i in places]
    else:
        listed = {piece: places[i] for piece, i in listed.items() if i in places}
    if "merges" in model:
        model["merges"] = [merge[:2] for merge in _merges(model) if all(piece in listed for piece in merge)]
    for token in spec["added_tokens"]:
        token["id"] = places[token["id"]]
    after = spec["post_processor"] or {}
    for processor in after.get("processors", [after]):
        processor |= {
            key: [processor[key][0], places[processor[key][1]]] for key in ("cls", "sep") if key in processor
        }
    spec = _renumbered(spec, places)
    spec["model"]["vocab"] = listed
    return spec


def _trim_piece_models(folder: Path, listed: dict[str, int]) -> None:
    """Marian and M2M100. SentencePiece splits a piece that is marked unused into smaller ones."""
    schema = import_module("sentencepiece.sentencepiece_model_pb2")
    _write(folder / "vocab.json", listed)
    for path in (*folder.glob("*.spm"), *folder.glob("*.model")):
        model = schema.ModelProto.FromString(path.read_bytes())
        for own in model.pieces:
            if own.type == own.NORMAL and own.piece not in listed and len(own.piece) > 1:
                own.type = own.UNUSED
        path.write_bytes(model.SerializeToString())


def _trim_weights(source: Path, folder: Path, rows: list[int], size: int) -> None:
    found = False
    for path in source.glob("model*.safetensors"):
        tensors = load_file(path)
        for name, tensor in tensors.items():
            if _BY_TOKEN.search(name) and size in tensor.shape:
                tensors[name], found = tensor[:, rows] if name.endswith("bias") else tensor[rows], True
        save_file(tensors, folder / path.name, {"format": "pt"})
    if not found:
        raise _unsupported("this architecture's embeddings")


def _renumber_files(folder: Path, places: Places, old_size: int) -> int:
    size = sum(old < old_size for old in places)
    for name in (
        "config.json",
        "generation_config.json",
        MODEL_NOTES,
        "tokenizer_config.json",
        "added_tokens.json",
    ):
        if (path := folder / name).exists():
            values = _renumbered(_read(path), places)
            values |= {
                key: size for key in ("vocab_size", "decoder_vocab_size") if values.get(key) == old_size
            }
            if name == "added_tokens.json":
                values = {piece: places[i] for piece, i in values.items()}
            if added := values.get("added_tokens_decoder"):
                values["added_tokens_decoder"] = {places[int(i)]: token for i, token in added.items()}
            _write(path, values)
    return size


def _verify(before: Any, after: Any, places: Places, texts: list[str]) -> None:
    """The texts that chose the pieces must split as they did."""
    expected = [[places.get(i) for i in ids] for ids in before(texts)["input_ids"]]
    if sum(a != b for a, b in zip(expected, after(texts)["input_ids"], strict=True)) > len(texts) / 50:
        raise _unsupported("this tokenizer: it would split the training texts in another way")
