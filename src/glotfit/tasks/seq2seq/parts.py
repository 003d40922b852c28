"""Summarizing a text beyond the length limit, by map-reduce: first its parts, and then their summaries."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, islice

import regex

from glotfit.data import Row
from glotfit.tasks.passages import best_end
from glotfit.tasks.seq2seq.outputs import Output

# A model favours the beginning of what it reads, so a few summaries are better joined than summarized again.
MOST_JOINED_SUMMARIES = 3
# A shorter text that does not fit shows a limit with no space for text, which halving would not cure.
_SHORTEST_HALVED = 8  # characters
_SENTENCE_END = regex.compile(r"(?<=[.!?؟।።]\s|[。！？])")
_SHORTEST_REPEAT = 30  # characters. A short sentence, such as "Yes.", may mean something new each time

WouldBeCut = Callable[[Sequence[Row]], list[bool]]


def summarize_whole(
    rows: Sequence[Row], would_be_cut: WouldBeCut, generate: Callable[[list[Row]], list[Output]], limit: int
) -> list[Output]:
    """One summary of each row, of at most `limit` tokens if `generate` keeps to that."""
    by_row = fitting_parts(rows, would_be_cut)
    outputs = iter(generate(list(chain.from_iterable(by_row))))
    results: dict[int, Output] = {}
    shortened: dict[int, Row] = {}
    for position, (row, parts) in enumerate(zip(rows, by_row, strict=True)):
        # Parts that say the same count once.
        summaries = list({output.text: output for output in islice(outputs, len(parts))}.values())
        joined = results[position] = _joined(summaries)
        if len(summaries) > 1 and (len(summaries) > MOST_JOINED_SUMMARIES or joined.tokens > limit):
            # Even with a model that hardly shortens, each round halves the text, so the time is linear.
            share = len(row.text) // (2 * len(summaries))
            shortened[position] = replace(row, text=" ".join(summary.text[:share] for summary in summaries))

    if shortened:
        again = summarize_whole(list(shortened.values()), would_be_cut, generate, limit)
        for position, output in zip(shortened, again, strict=True):
            results[position] = replace(output, cut=output.cut or results[position].cut)
    return list(results.values())


def fitting_parts(rows: Sequence[Row], would_be_cut: WouldBeCut) -> list[list[Row]]:
    """Each row as parts that fit. A row that fits stays as it is."""

    def halved(row: Row) -> list[Row]:
        """Halving gives parts of like length, so that none is a mere remnant."""
        if len(row.text) < _SHORTEST_HALVED or not would_be_cut([row])[0]:
            return [row]
        halves = filter(None, map(str.strip, _halves(row.text)))
        return [part for half in halves for part in halved(replace(row, text=half))]

    return [
        halved(replace(row, text=_without_repeats(row.text))) if is_long else [row]
        for row, is_long in zip(rows, would_be_cut(rows), strict=True)
    ]


def _without_repeats(text: str) -> str:
    """Each sentence once. Repeats, such as quoted mail or page headers, crowd the rest out of a summary."""
    seen = set()
    kept = []
    for sentence in _SENTENCE_END.split(text):
        words = sentence.strip()
        if len(words) < _SHORTEST_REPEAT or words not in seen:
            kept.append(sentence)
        seen.add(words)
    return "".join(kept).strip()


def _halves(text: str) -> tuple[str, str]:
    middle = len(text) // 2
    reach = len(text) // 10
    place = best_end(text, middle - reach, middle + reach)
    return text[:place], text[place:]


def _joined(summaries: list[Output]) -> Output:
    if len(summaries) == 1:
        return summaries[0]
    return Output(
        _without_repeats(" ".join(summary.text for summary in summaries if summary.text)),
        tokens=sum(summary.tokens for summary in summaries),
        unfinished=any(summary.unfinished for summary in summaries),
        cut=any(summary.cut for summary in summaries),
    )
