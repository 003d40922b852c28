"""Conversations, as OpenAI's `messages` and ShareGPT's `conversations` hold them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from glotfit.data.columns import names
from glotfit.data.formats.table import Expect, Occurrences, Problem, Record, Table, as_list, objects_in

_COLUMNS = ("messages", "conversations", "conversation", "chat")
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
    return _chat_column(table) is not None and ("text" not in table.columns or not table.values("text"))


def read_chat(table: Table, expect: Expect) -> Table:
    """A row for each exchange where pairs are wanted, and otherwise a row for each conversation.

    The columns are `user` and `assistant`, `conversation` with all that was said, and the file's others.
    """
    index = _chat_column(table) or 0
    others = [name for position, name in enumerate(table.columns) if position != index]
    has_label = any(names.folded(name) in ("label", "labels", "class", "category") for name in others)
    by_exchange = expect == "table" and not has_label
    roles = {"source": [0], "target": [1], "text": [0] if by_exchange or expect == "texts" else [2]}
    if has_label:
        roles["text"] = [2]
    elif by_exchange:
        roles.update(label=[1], group=[2])  # The exchanges of one conversation stay on one side of a split.
    return Table(
        table.name,
        f"chat, {table.format}",
        ["user", "assistant", "conversation", *others],
        _records(table, index, by_exchange),
        findings=table.findings,
        roles=roles,
        class_names={3 + others.index(table.columns[at]): each for at, each in table.class_names.items()},
        bookkeeping={0, 1, 2},
        choices=table.choices,
    )


def _chat_column(table: Table) -> int | None:
    for name in _COLUMNS:
        turns = [turn for cell in table.values(name)[:20] for turn in objects_in(cell)]
        if any({"role", "content"} <= turn.keys() or {"from", "value"} <= turn.keys() for turn in turns):
            return table.columns.index(name)
    return None


def _records(table: Table, index: int, by_exchange: bool) -> Iterator[Record]:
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
        turns = [_turn(message, line, not_text) for message in objects_in(cells[index])]
        turns = [turn for turn in turns if turn.text]
        rest = [*cells[:index], *cells[index + 1 :]]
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
    content = message.get("content") or message.get("value")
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
