"""Tokenizing a large corpus a word at a time. Most of its words recur, and a look-up is far faster."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from typing import Any

# Beyond this many characters of words, a memo starts afresh. That keeps it under about 80 MB.
MOST_CHARACTERS = 3 << 20

# With these steps alone, a tokenizer drops the spaces and treats what is between them separately.
_NORMALIZERS = {"BertNormalizer", "Precompiled", "NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents"}
_SPLITTERS = {"BertPreTokenizer", "WhitespaceSplit", "Whitespace"}


class WordMemo:
    """The ids of the words that one tokenizer has met."""

    def __init__(self) -> None:
        self._ids: dict[str, tuple[int, ...]] = {}
        self._characters = 0

    def bare_ids(
        self, texts: Sequence[str], tokenize: Callable[[list[str]], list[list[int]]]
    ) -> list[list[int]]:
        """What `tokenize` would give for the texts. It is asked only for new words."""
        if self._characters > MOST_CHARACTERS:
            self._ids, self._characters = {}, 0
        words_by_text = [text.split(" ") for text in texts]
        new = list(set(chain.from_iterable(words_by_text)).difference(self._ids))
        self._ids.update(zip(new, map(tuple, tokenize(new)), strict=True))
        self._characters += sum(map(len, new))
        return [list(chain.from_iterable(map(self._ids.__getitem__, words))) for words in words_by_text]


def keeps_words_apart(tokenizer: Any) -> bool:
    """Whether a text's ids are surely those of its words, one after another."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None or backend.pre_tokenizer is None:
        return False
    first, *others = _steps(backend.pre_tokenizer, "pretokenizers")
    normalizers = _steps(backend.normalizer, "normalizers") if backend.normalizer is not None else []
    return (
        first["type"] in _SPLITTERS
        and all(step.get("prepend_scheme") != "first" and step["type"] != "Sequence" for step in others)
        and all(step["type"] in _NORMALIZERS for step in normalizers)
        and not any(" " in token.content for token in backend.get_added_tokens_decoder().values())
    )


def _steps(part: Any, key: str) -> list[dict[str, Any]]:
    description = json.loads(part.__getstate__())
    return list(description.get(key) or [description])


_memos: ContextVar[dict[int, WordMemo | None] | None] = ContextVar("word_memos", default=None)


@contextmanager
def by_words(memos: dict[int, WordMemo | None]) -> Iterator[None]:
    """Within the block `encode` works by words where it can. `memos` gains one for each tokenizer."""
    token = _memos.set(memos)
    try:
        yield
    finally:
        _memos.reset(token)


def word_memo(tokenizer: Any) -> WordMemo | None:
    """The one to use now, if any."""
    memos = _memos.get()
    if memos is None:
        return None
    if id(tokenizer) not in memos:
        memos[id(tokenizer)] = WordMemo() if keeps_words_apart(tokenizer) else None
    return memos[id(tokenizer)]
