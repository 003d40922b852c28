"""A long text as overlapping windows of ids. They are made one by one, so its length costs no memory."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, islice, zip_longest
from typing import Any

from glotfit.errors import SettingsError
from glotfit.tokens import bare_ids, call_tokenizer, with_segments
from glotfit.tokens.shortening import MARGIN_TOKENS

# The share of a window that the next one repeats. A passage of up to this length is whole in some window.
OVERLAP = 0.5
# A sentence's evidence drowns in a window of much more. On buried comments, 32 and 112 both did worse.
PASSAGE_TOKENS = 64
_SENTENCE_ENDS = tuple(".!?。！？؟।።")
_PIECE_CHARACTERS = 20_000  # tokenized at once
_LAST_WORD_END = re.compile(r".*\S(?=\s)", re.DOTALL)
_PROBE = "a"

# A text, or its bare ids.
Text = str | Iterator[int]


class Template:
    """Where a tokenizer puts its special tokens around one text or two, learned from a probe."""

    def __init__(self, tokenizer: Any, texts: int) -> None:
        probe = call_tokenizer(
            tokenizer,
            None,
            text=_PROBE,
            text_pair=_PROBE if texts == 2 else None,
            return_special_tokens_mask=True,
        )
        self._ids: list[int] = probe["input_ids"]
        self._segments: list[int] = [0] * len(self._ids)
        if texts == 2:
            self._segments = probe.get("token_type_ids", self._segments)
        own = [place for place, is_special in enumerate(probe["special_tokens_mask"]) if not is_special]
        self._probe_tokens = len(own) // texts
        self._starts = own[:: self._probe_tokens]  # of each text
        self.special_tokens = len(self._ids) - len(own)

    def fill(self, *texts: Sequence[int]) -> list[int]:
        """The sequence for these texts' bare ids."""
        ids = list(self._ids)
        segments = list(self._segments)
        for start, text in reversed(list(zip(self._starts, texts, strict=True))):
            place = slice(start, start + self._probe_tokens)
            ids[place] = text
            segments[place] = [segments[start]] * len(text)
        return with_segments(ids, segments)


def long_enough(tokenizer: Any, text: str, limit: int) -> str:
    """The text, or its first piece where that shows it to be beyond the limit."""
    piece = text[:_PIECE_CHARACTERS]
    if len(piece) < len(text) and len(bare_ids(tokenizer, piece)) > limit + MARGIN_TOKENS:
        return piece
    return text


def text_windows(tokenizer: Any, text: str, limit: int, prompt: str = "") -> Iterator[list[int]]:
    """Windows of at most `limit` ids that cover the text. Each begins with the prompt."""
    template = Template(tokenizer, 1)
    tokens = _tokens(tokenizer, prompt + text)
    # A space at the prompt's end belongs to the text's first token.
    prompt_ids = list(islice(tokens, len(bare_ids(tokenizer, prompt.rstrip()))))
    size = limit - template.special_tokens - len(prompt_ids)
    _require_space(size, limit)
    for window in _sliding(tokens, size):
        yield template.fill(prompt_ids + window)


def passage_windows(tokenizer: Any, text: Text, limit: int) -> Iterator[list[int]]:
    """Short windows that cover the text, and begin and end with sentences as a model's training texts do.

    A window begins at each sentence. Within a very long one they overlap by half.
    """
    template = Template(tokenizer, 1)
    size = min(limit - template.special_tokens, PASSAGE_TOKENS)
    _require_space(size, limit)
    half = max(1, size // 2)
    least_step = size // 8  # "Yes." and "Dr." get no window of their own

    @cache
    def ends_sentence(token: int) -> bool:
        return bool(tokenizer.convert_ids_to_tokens(token).endswith(_SENTENCE_ENDS))

    tokens = _tokens(tokenizer, text)
    ahead = list(islice(tokens, size + 1))
    while True:
        window = ahead[:size]
        ends = [end for end, token in enumerate(window, 1) if end >= least_step and ends_sentence(token)]
        if len(ahead) <= size:
            yield template.fill(window)
            if not ends or len(window) - ends[0] < max(1, size // 4):
                return  # what follows the first sentence is too little for a window
            step = ends[0]
        else:
            yield template.fill(window[: ends[-1]] if ends and ends[-1] >= half else window)
            step = ends[0] if ends and ends[0] <= size * 3 // 4 else half
        ahead = ahead[step:] + list(islice(tokens, step))


def pair_windows(tokenizer: Any, first: Text, second: Text, limit: int) -> Iterator[list[int]]:
    """A short text, such as a query, is in every window of the other. Two long ones move on side by side."""
    template = Template(tokenizer, 2)
    space = limit - template.special_tokens
    _require_space(space // 2, limit)
    first_tokens = _tokens(tokenizer, first)
    second_tokens = _tokens(tokenizer, second)
    first_start = list(islice(first_tokens, space))
    second_start = list(islice(second_tokens, space))
    first_size = min(len(first_start), space - min(len(second_start), space // 2))

    firsts = _sliding(chain(first_start, first_tokens), first_size)
    seconds = _sliding(chain(second_start, second_tokens), space - first_size)
    latest: list[list[int]] = [[], []]
    for pair in zip_longest(firsts, seconds):
        latest = [window or last for window, last in zip(pair, latest, strict=True)]
        yield template.fill(*latest)


def _require_space(tokens: int, limit: int) -> None:
    if tokens < 1:
        raise SettingsError(
            f"A window of {limit} tokens has no space for text beside its special tokens and any prompt.\n"
            "Train with a larger --max-length, or give --long-texts cut."
        )


def _tokens(tokenizer: Any, text: Text) -> Iterator[int]:
    """The text's bare ids."""
    if not isinstance(text, str):
        return text
    return chain.from_iterable(bare_ids(tokenizer, piece) for _, piece in pieces(text))


def pieces(text: str) -> Iterator[tuple[int, str]]:
    """Parts that are soon tokenized, with their offsets. They end with a word wherever there are spaces."""
    start = 0
    while start < len(text):
        end = start + _PIECE_CHARACTERS
        if end < len(text) and (words := _LAST_WORD_END.match(text, start, end)):
            end = words.end()
        yield start, text[start:end]
        start = end


def _sliding(tokens: Iterator[int], size: int) -> Iterator[list[int]]:
    """Overlapping runs of `size` tokens. The last one is shorter, unless it comes out even."""
    overlap = int(size * OVERLAP)
    window = list(islice(tokens, size))
    yield window
    while new := list(islice(tokens, size - overlap)):
        window = window[len(window) - overlap :] + new
        yield window
