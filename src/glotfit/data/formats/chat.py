"""Conversations, as OpenAI's `messages`, ShareGPT's `conversations` and Gemini's `contents` hold them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

from glotfit.data.columns import names
from glotfit.data.formats.table import (
    WITH_ANSWERS,
    Expect,
    Occurrences,
    Problem,
    Record,
    Table,
    as_list,
    objects_in,
)

_COLUMNS = ("messages", "conversations", "conversation", "chat", "contents")
_LABEL_NAMES = ("label", "labels", "class", "category")
_HALVES = ("prompt", "completion")  # TRL splits a conversation before the answer.
_TOOL_ROLES = ("tool", "function", "function_call", "function_response", "observation", "ipython")
_MESSAGE_KEYS = ({"role", "content"}, {"from", "value"}, {"role", "parts"})
_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bot": "assistant",
    "model": "assistant",
}
_NO_EXCHANGE = Problem(
    "no user's message is followed by the assistant's", "Add the answer, or remove the row."
)


class _Turn(NamedTuple):
    role: str
    text: str
    is_trained: bool  # OpenAI's `weight` of 0 marks an answer that is not to be learned.


def is_chat(table: Table) -> bool:
    # Beside a column of texts, the conversation is only a detail of the row.
    return bool(_chat_columns(table)) and ("text" not in table.columns or not table.values("text"))


def read_chat(table: Table, expect: Expect) -> Table:
    """A row for each exchange where pairs are wanted, and otherwise a row for each conversation.

    The columns are `user` and `assistant`, `conversation` with all that was said, and the file's others.
    """
    indexes = _chat_columns(table)
    others = [name for index, name in enumerate(table.columns) if index not in indexes]
    has_label = expect != "pairs" and any(names.folded(name) in _LABEL_NAMES for name in others)
    by_exchange = expect in WITH_ANSWERS and not has_label
    roles = {
        "source": [0],
        "target": [1],
        "text": [0] if by_exchange or expect in ("texts", "passages") else [2],
    }
    if has_label:
        roles["text"] = [2]
    elif by_exchange:
        roles.update(label=[1], group=[2])  # The exchanges of one conversation stay on one side of a split.
    return Table(
        table.name,
        f"chat, {table.format}",
        ["user", "assistant", "conversation", *others],
        _records(table, indexes, by_exchange),
        findings=table.findings,
        roles=roles,
        class_names={3 + others.index(table.columns[at]): each for at, each in table.class_names.items()},
        bookkeeping={0, 1, 2},
    )


def _chat_columns(table: Table) -> list[int]:
    """The column with the messages, or the two that share them."""
    for columns in (*([name] for name in _COLUMNS), _HALVES):
        if all(_holds_messages(table, name) for name in columns):
            return [table.columns.index(name) for name in columns]
    return []


def _messages(cell: Any) -> list[dict[str, Any]]:
    """A CSV, and many a Parquet file, holds the list as a string of JSON."""
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    return objects_in(cell)


def _holds_messages(table: Table, column: str) -> bool:
    turns = [turn for cell in table.values(column)[:20] for turn in _messages(cell)]
    return any(keys <= turn.keys() for turn in turns for keys in _MESSAGE_KEYS)


def _records(table: Table, indexes: list[int], by_exchange: bool) -> Iterator[Record]:
    unpaired = Occurrences(
        "conversation", "with system prompts or other messages outside a pair, which are left out."
    )
    several = Occurrences(
        "conversation", "with several exchanges. Each is a row, without what was said before it."
    )
    not_text = Occurrences("message", "with images, audio or tool calls, which are left out.")
    for line, cells in table.records:
        if isinstance(cells, Problem):
            yield line, cells
            continue
        turns = [_turn(message, line, not_text) for index in indexes for message in _messages(cells[index])]
        turns = [turn for turn in turns if turn.text]
        rest = [cell for index, cell in enumerate(cells) if index not in indexes]
        conversation = "\n".join(turn.text for turn in turns)
        exchanges = _exchanges(turns)
        if not by_exchange:
            last = {turn.role: turn.text for turn in turns}
            yield line, [last.get("user"), last.get("assistant"), conversation, *rest]
            continue
        if not exchanges:
            yield line, _NO_EXCHANGE
        elif len(turns) > 2 * len(exchanges):
            unpaired.add(line)
        if len(exchanges) > 1:
            several.add(line)
        for user, assistant in exchanges:
            yield line, [user, assistant, conversation, *rest]
    for each in (unpaired, several, not_text):
        table.findings += each.findings(table.name)


def _turn(message: dict[str, Any], line: int, not_text: Occurrences) -> _Turn:
    role = str(message.get("role") or message.get("from")).strip().lower()
    if role in _TOOL_ROLES:
        not_text.add(line)
        return _Turn(role, "", is_trained=False)
    content = message.get("content") or message.get("value") or message.get("parts")
    parts = [part.get("text") if isinstance(part, dict) else part for part in as_list(content) or [content]]
    texts = [part for part in parts if isinstance(part, str)]
    if message.get("tool_calls") or (content and len(texts) < len(parts)):
        not_text.add(line)
    return _Turn(_ROLES.get(role, role), "\n".join(texts), message.get("weight") != 0)


def _exchanges(turns: Sequence[_Turn]) -> list[tuple[str, str]]:
    spoken = [turn for turn in turns if turn.role in ("user", "assistant")]
    return [
        (first.text, second.text)
        for first, second in pairwise(spoken)
        if (first.role, second.role) == ("user", "assistant") and second.is_trained
    ]
