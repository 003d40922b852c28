"""`--trim`: a copy of a model folder with a smaller vocabulary. The rows that stay keep their order."""

import fnmatch
import json
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

from safetensors.torch import load_file, save_file

from glotfit.data import Row
from glotfit.errors import ModelError
from glotfit.exporters import vocabulary
from glotfit.models.loading import pretrained
from glotfit.models.loading.checksums import CHECKSUMS, checksums_of
from glotfit.models.static.network import StaticNetwork
from glotfit.models.trimmed import SCRIPTS, script_title
from glotfit.progress import track
from glotfit.runs.records import MODEL_INFO
from glotfit.storage import disk

_WEIGHT_FILES = "model*.safetensors"
# The weights that have a row for each token.
_BY_TOKEN = re.compile(
    r"(word_embeddings|embed_tokens|tok_embeddings|shared|lm_head)\.weight$|final_logits_bias$|^tokens\."
)
# The JSON files that name token ids, and the keys under which they do.
_FILES_WITH_IDS = ("config.json", "generation_config.json", "tokenizer_config.json", MODEL_INFO)
_KEYS_WITH_IDS = re.compile(r"_token_id$|^bad_words_ids$|^(before|after|start|forced|ids|unk_id|pad_id)$")
_VERIFIED_ROWS = 500
_MOST_CHANGED_SHARE = 0.02

NewIds = dict[int, int]  # each old id that stays, to its new one
TokenizerJson = dict[str, Any]  # the content of tokenizer.json


@dataclass(frozen=True)
class Trimmable:
    """A pretrained model's vocabulary, and what it needs beyond the words of the data."""

    tokenizer: Any
    config: Any
    prompts: Sequence[str] = ()  # texts that are put before the user's
    language_tokens: Collection[str] = ()
    target_side: str = "text"  # "text_target" if the tokenizer splits targets in a way of its own

    @classmethod
    def static(cls, tokenizer: Any, network: StaticNetwork, prompts: Sequence[str] = ()) -> Self:
        """For a static model, which has no configuration."""
        config = SimpleNamespace(vocab_size=network.tokens.num_embeddings, pad_token_id=None)
        return cls(tokenizer, config, prompts)


def trim(source: Path, model: Trimmable, rows: Iterable[Row], folder: Path) -> str:
    """Write the copy into `folder`, and say what it kept."""
    tokenizer = model.tokenizer
    old_size = model.config.vocab_size
    if hasattr(tokenizer, "backend_tokenizer"):
        tokenizer_json = disk.read_json(source / "tokenizer.json")
        pieces = _commonest_first(tokenizer_json["model"]["vocab"])
    elif (source / "vocab.json").exists() and not getattr(tokenizer, "separate_vocabs", False):
        tokenizer_json = None  # SentencePiece files, as Marian and M2M100 have
        pieces = _commonest_first(disk.read_json(source / "vocab.json"))
    else:
        raise _unsupported("its kind of tokenizer")

    usage = vocabulary.find_usage(
        track(rows, "Finding the pieces in use"), tokenizer, model.prompts, model.target_side
    )
    kept = _ids_to_keep(model, pieces, usage, tokenizer_json)
    new_ids = {old: new for new, old in enumerate(sorted(kept))}
    kept_rows = [old for old in new_ids if old < old_size]

    _copy_without_weights(source, folder)
    _trim_weights(source, folder, kept_rows, old_size)
    if tokenizer_json:
        _write_json(folder / "tokenizer.json", _trimmed_tokenizer(tokenizer_json, new_ids), indent=None)
    else:
        _trim_sentencepiece(folder, new_ids)
    _renumber_files(folder, new_ids, old_size, len(kept_rows))
    texts = [row.text for row in islice(rows, _VERIFIED_ROWS)]
    _verify(tokenizer, pretrained.load_tokenizer(folder), new_ids, texts)

    scripts = _update_record(folder, usage.scripts)
    return (
        f"The vocabulary has {len(kept_rows):,} of {old_size:,} pieces, "
        f"with every character of: {', '.join(map(script_title, scripts))}. "
        "A text with words in any other script gets no answer."
    )


def _update_record(folder: Path, scripts_in_data: set[str]) -> list[str]:
    """Returns the scripts that the copy reads. A model that was trimmed before cannot regain one."""
    record = disk.read_json(folder / MODEL_INFO)
    scripts = sorted(scripts_in_data.intersection(record.get(SCRIPTS, scripts_in_data)))
    _write_json(folder / MODEL_INFO, record | {SCRIPTS: scripts, CHECKSUMS: checksums_of(folder)})
    return scripts


def _unsupported(what: str) -> ModelError:
    return ModelError(f"--trim cannot handle {what}. Export this model without it.")


def _write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    path.write_text(json.dumps(value, indent=indent, ensure_ascii=False), encoding="utf-8")


def _commonest_first(vocab: list[tuple[str, float]] | dict[str, int]) -> dict[int, str]:
    """The pieces by id. Unigram lists each with a score, and the other kinds number the commonest first."""
    if isinstance(vocab, dict):
        return dict(sorted((piece_id, piece) for piece, piece_id in vocab.items()))
    scores = [score for _, score in vocab]
    order = sorted(range(len(vocab)), key=lambda piece_id: -scores[piece_id])
    return {piece_id: vocab[piece_id][0] for piece_id in order}


def _ids_to_keep(
    model: Trimmable, pieces: dict[int, str], usage: vocabulary.Usage, tokenizer_json: TokenizerJson | None
) -> set[int]:
    byte_level = tokenizer_json is not None and "ByteLevel" in json.dumps(tokenizer_json["pre_tokenizer"])
    kept = vocabulary.needed_ids(pieces, usage, byte_level)
    kept.update(model.tokenizer.all_special_ids, model.tokenizer.added_tokens_decoder)
    kept.update(piece_id for piece_id, piece in pieces.items() if piece in model.language_tokens)
    # Rows that have no piece, such as those of M2M100's languages.
    kept.update(set(range(model.config.vocab_size)) - pieces.keys())
    # RoBERTa and M2M100 count positions from their pad id, so a low one must not move.
    pad_id = model.config.pad_token_id or 0
    kept.update(range(min(pad_id + 1, 8)))
    if tokenizer_json and tokenizer_json["model"]["type"] == "BPE":
        kept_pieces = {pieces[piece_id] for piece_id in kept if piece_id in pieces}
        kept |= _ids_merged_into(kept_pieces, tokenizer_json["model"])
    return kept


def _merges(bpe: dict[str, Any]) -> list[tuple[str, str, str]]:
    """Each merge's two parts and its result."""
    prefix = bpe.get("continuing_subword_prefix") or ""
    merges = []
    for merge in bpe["merges"]:
        left, right = merge.split(" ") if isinstance(merge, str) else merge
        merges.append((left, right, left + right.removeprefix(prefix)))
    return merges


def _ids_merged_into(pieces: set[str], bpe: dict[str, Any]) -> set[int]:
    """The ids of these pieces, and of all that BPE builds on its way to them."""
    parts: dict[str, set[str]] = defaultdict(set)
    for left, right, whole in _merges(bpe):
        parts[whole] |= {left, right}
    needed = set(pieces)
    waiting = list(pieces)
    while waiting:
        new = parts[waiting.pop()] - needed
        needed |= new
        waiting += new
    return {bpe["vocab"][piece] for piece in needed}


def _copy_without_weights(source: Path, folder: Path) -> None:
    """Without the transformer's weights. Those of a head, or of a dense layer in a subfolder, are copied."""

    def ignore(parent: str, names: list[str]) -> list[str]:
        return fnmatch.filter(names, _WEIGHT_FILES) if Path(parent) == source else []

    shutil.copytree(source, folder, ignore=ignore, copy_function=shutil.copyfile)


def _trim_weights(source: Path, folder: Path, kept_rows: list[int], old_size: int) -> None:
    found = False
    for path in source.glob(_WEIGHT_FILES):
        tensors = load_file(path)
        for name, tensor in tensors.items():
            if not _BY_TOKEN.search(name) or old_size not in tensor.shape:
                continue
            found = True
            if name.endswith("bias"):
                tensors[name] = tensor[:, kept_rows]  # [1, vocabulary]
            else:
                tensors[name] = tensor[kept_rows]  # [vocabulary, width]
        save_file(tensors, folder / path.name, {"format": "pt"})
    if not found:
        raise _unsupported("this architecture's embeddings")


def _renumbered(value: Any, new_ids: NewIds, holds_ids: bool = False) -> Any:
    """A JSON value with new ids under every key that holds ids."""
    if isinstance(value, dict):
        return {
            key: _renumbered(inner, new_ids, holds_ids=bool(_KEYS_WITH_IDS.search(key)))
            for key, inner in value.items()
        }
    if isinstance(value, list):
        return [_renumbered(inner, new_ids, holds_ids) for inner in value]
    if holds_ids and type(value) is int:
        return new_ids.get(value, value)
    return value


def _trimmed_vocab(vocab: dict[str, int], new_ids: NewIds) -> dict[str, int]:
    return {piece: new_ids[old] for piece, old in vocab.items() if old in new_ids}


def _trimmed_tokenizer(tokenizer_json: TokenizerJson, new_ids: NewIds) -> TokenizerJson:
    model = tokenizer_json["model"]
    # Taken out until the end, as a piece may be spelt like a key that holds ids.
    vocab = model.pop("vocab")
    if isinstance(vocab, list):
        vocab = [entry for old, entry in enumerate(vocab) if old in new_ids]
    else:
        vocab = _trimmed_vocab(vocab, new_ids)
    if "merges" in model:
        model["merges"] = [
            [left, right] for left, right, whole in _merges(model) if {left, right, whole} <= vocab.keys()
        ]
    for token in tokenizer_json["added_tokens"]:
        token["id"] = new_ids[token["id"]]
    post_processor = tokenizer_json["post_processor"] or {}
    for processor in post_processor.get("processors", [post_processor]):
        for key in processor.keys() & {"cls", "sep"}:
            token, old = processor[key]
            processor[key] = [token, new_ids[old]]
    trimmed: TokenizerJson = _renumbered(tokenizer_json, new_ids)
    trimmed["model"]["vocab"] = vocab
    return trimmed


def _trim_sentencepiece(folder: Path, new_ids: NewIds) -> None:
    """SentencePiece splits a piece that is marked unused into smaller ones."""
    schema = import_module("sentencepiece.sentencepiece_model_pb2")
    vocab = _trimmed_vocab(disk.read_json(folder / "vocab.json"), new_ids)
    _write_json(folder / "vocab.json", vocab)
    for path in (*folder.glob("*.spm"), *folder.glob("*.model")):
        model = schema.ModelProto.FromString(path.read_bytes())
        for entry in model.pieces:
            if entry.type == entry.NORMAL and entry.piece not in vocab and len(entry.piece) > 1:
                entry.type = entry.UNUSED
        path.write_bytes(model.SerializeToString())


def _renumber_files(folder: Path, new_ids: NewIds, old_size: int, new_size: int) -> None:
    for name in _FILES_WITH_IDS:
        if not (folder / name).exists():
            continue
        values = _renumbered(disk.read_json(folder / name), new_ids)
        for key in ("vocab_size", "decoder_vocab_size"):
            if values.get(key) == old_size:
                values[key] = new_size
        if added := values.get("added_tokens_decoder"):
            values["added_tokens_decoder"] = {new_ids[int(old)]: token for old, token in added.items()}
        _write_json(folder / name, values)
    added_tokens = folder / "added_tokens.json"
    if added_tokens.exists():
        _write_json(added_tokens, _trimmed_vocab(disk.read_json(added_tokens), new_ids))


def _verify(old_tokenizer: Any, new_tokenizer: Any, new_ids: NewIds, texts: list[str]) -> None:
    """The texts that chose the pieces must split as they did."""
    before = vocabulary.token_ids(old_tokenizer, texts)
    after = vocabulary.token_ids(new_tokenizer, texts)
    expected = [[new_ids.get(old) for old in ids] for ids in before]
    changed = sum(wanted != found for wanted, found in zip(expected, after, strict=True))
    if changed > _MOST_CHANGED_SHARE * len(texts):
        raise _unsupported("this tokenizer: it would split the training texts in another way")
