"""Mistakes in the report: when they are serious, which are shown, and the filters that find them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from glotfit.data.findings import counted
from glotfit.metrics.groups import has_languages
from glotfit.report.parts import Example, Filter, Remark, Section, language_name

MOST_MISTAKES = 400
_SERIOUS_SHARE = 1 / 3
_LEAST_JUDGED = 10


def is_serious(wrong: int, total: int) -> bool:
    """Whether so many mistakes are a weakness that no good score may hide."""
    return total >= _LEAST_JUDGED and wrong > _SERIOUS_SHARE * total


def judged(text: str, *mistakes: tuple[int, int]) -> Remark:
    """A remark that is bad if any of these counts of wrong and of all cases `is_serious`."""
    return Remark("bad" if any(is_serious(*counts) for counts in mistakes) else "plain", text)


def weakest_label(counts: Mapping[str, Sequence[int]], noun: str = "label") -> Iterator[Remark]:
    """`counts` has each label's right, given and true cases. One with too few to judge comes last."""

    def strength(name: str) -> tuple[bool, float]:
        right, given, true = counts[name]
        return max(given, true) < _LEAST_JUDGED, 2 * right / (given + true)

    flawed = [name for name, (right, given, true) in counts.items() if right < max(given, true)]
    if len(counts) < 2 or not flawed:
        return
    name = min(flawed, key=strength)
    right, given, true = counts[name]
    text = (
        f"The weakest {noun} is {name}: it misses {true - right:,} of its {counted(true, 'case')}, "
        f"and raises {counted(given - right, 'false alarm')}."
    )
    yield judged(text, (true - right, true), (given - right, given))


class Case(NamedTuple):
    """A mistake, as the filters see it."""

    subject: Any  # what the task makes an `Example` of
    lang: str
    labels: Sequence[str] = ()
    kinds: Sequence[str] = ()


def shared_out(cases: Sequence[Case]) -> list[Case]:
    """The cases to show, given all with the worst first.

    The languages take turns, and within each so do the labels and kinds, so that no large one hides the rest.
    """
    varied = _in_turns(cases, lambda case: (case.lang, *case.labels[:1], *case.kinds[:1]))
    return _in_turns(varied, lambda case: case.lang)[:MOST_MISTAKES]


def _in_turns(cases: Sequence[Case], group_of: Callable[[Case], Hashable]) -> list[Case]:
    """The first of every group, then the second of every group, and so on."""
    seen: Counter[Hashable] = Counter()
    turns = []
    for case in cases:
        seen[group_of(case)] += 1
        turns.append(seen[group_of(case)])
    return [cases[position] for position in sorted(range(len(cases)), key=turns.__getitem__)]


def mistakes_section(
    title: str, note: str, cases: Sequence[Case], example_of: Callable[[Any], Example]
) -> Section:
    """`cases` are all the mistakes, the worst first."""
    shown = shared_out(cases)
    if len(shown) < len(cases):
        note += f" The page holds {len(shown):,} of the {len(cases):,}, and `predictions/` has them all."

    facets: dict[str, Callable[[Case], Sequence[str]]] = {
        "Language": lambda case: [language_name(case.lang)] if has_languages([case.lang]) else [],
        "Label": lambda case: case.labels,
        "Kind": lambda case: case.kinds,
    }
    filters = []
    tags: list[list[str]] = [[] for _ in shown]
    for name, values_of in facets.items():
        totals = Counter(value for case in cases for value in values_of(case))
        if len(totals) < 2:
            continue
        tag_of = {value: f"{name.lower()}-{number}" for number, value in enumerate(totals)}
        for own, case in zip(tags, shown, strict=True):
            own += [tag_of[value] for value in values_of(case)]
        used = {tag for own in tags for tag in own}
        choices = {tag_of[value]: f"{value}: {total:,}" for value, total in totals.most_common()}
        filters.append(Filter(name, {tag: text for tag, text in choices.items() if tag in used}))

    examples = [replace(example_of(case.subject), tags=own) for case, own in zip(shown, tags, strict=True)]
    return Section(title, note, examples=examples, filters=filters)
