"""Tables of translations: a column for each language, or sides whose rows are matched by key or time."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from glotfit.data.findings import counted, finding_at, listed
from glotfit.data.formats.table import Occurrences, Problem, Record, Table, take_sample
from glotfit.data.languages import canonical
from glotfit.data.limits import check_width
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError

# A unit's line, then its id and its texts by language code.
Unit = tuple[int, tuple[str | None, dict[str, Any]] | Problem]

# The line and text of each side; None where a side has nothing.
Match = list[tuple[int, str] | None]
_REPEATED_KEY = Problem("the key comes a second time, and the first text is used", "Keep one of them.")
_MAX_DRIFT = 500  # Milliseconds by which the shift between two files' cues may vary.


@dataclass
class KeyedTable(Table):
    """A table of (text, key) in one language, whose translations are found by the key."""

    unreviewed: Set[str] = frozenset()  # the keys of the texts that are still as glotfit translated them


def keyed_table(
    text: Text, kind: str, records: Iterator[Record], unreviewed: Set[str] = frozenset()
) -> Table:
    return KeyedTable(
        text.name,
        f"{kind}, {text.encoding}",
        ["text", "key"],
        records,
        findings=text.findings,
        roles={"text": [0], "id": [1]},
        match_on="key",
        unreviewed=unreviewed,
    )


def language_table(text: Text, kind: str, units: Iterator[Unit], id_column: str) -> Table:
    """A column for each language, from units that each hold one text in several.

    The languages are those of the first units. Spellings such as `en-US` and `EN-us` are one column.
    """
    spellings: dict[str, str] = {}

    def by_language(texts: dict[str, Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for spelling, value in texts.items():
            language = canonical(spelling) or "und"
            spellings.setdefault(language, spelling)
            found.setdefault(language, value)
        return found

    head, _ = take_sample(units)
    usable = [unit for _, unit in head if not isinstance(unit, Problem)]
    languages = list({language: None for _, texts in usable for language in by_language(texts)})
    check_width(text.name, len(languages))

    def records() -> Iterator[Record]:
        for line, unit in chain(head, units):
            if isinstance(unit, Problem):
                yield line, unit
            else:
                unit_id, texts = unit
                yield line, [*map(by_language(texts).get, languages), unit_id]
        if late := [spelling for language, spelling in spellings.items() if language not in languages]:
            message = f"{listed(late)} is not read, because the first units lack it. Move one to the top."
            text.findings.append(finding_at("warning", text.name, [], message, quotes=()))

    codes = [spellings[language] for language in languages]
    has_ids = bool(usable) and all(unit_id is not None for unit_id, _ in usable)
    return Table(
        text.name,
        f"{kind}, {text.encoding}",
        [*codes, id_column],
        records(),
        findings=text.findings,
        languages=dict(enumerate(codes)),
        roles={"id": [len(codes)] if has_ids else []},
        bookkeeping=set() if has_ids else {len(codes)},
    )


class _Cue(NamedTuple):
    start: int
    end: int
    side: int
    line: int
    text: str


def align(tables: Sequence[Table]) -> list[Table]:
    """The tables, such that the rows at one position translate each other.

    Tables that go by their order are returned as they are. The others become one column of texts each.
    """
    ways = {table.match_on for table in tables}
    if ways == {"key"}:
        find_matches = _by_key
    elif ways == {"time"}:
        find_matches = _by_time
    else:
        return list(tables)
    problems: list[Record] = []
    sides = [_usable_rows(table, problems) for table in tables]
    matches = find_matches(tables, sides)
    aligned = []
    for index, table in enumerate(tables):
        records: list[Record] = []
        for match in matches:
            line, text = match[index] or (next(filter(None, match))[0], None)
            records.append((line, (text,)))
        rows = iter(records + problems)
        aligned.append(
            Table(
                table.name,
                table.format,
                ["text"],
                rows,
                findings=table.findings,
                roles={"text": [0]},
            )
        )
    return aligned


def _usable_rows(table: Table, problems: list[Record]) -> list[tuple[int, Sequence[Any]]]:
    """The rows that can be matched. The others are added to `problems`, which name their file."""
    rows = []
    keys = set()
    for line, cells in table.records:
        if table.match_on == "key" and not isinstance(cells, Problem):
            is_repeated = cells[1] in keys
            keys.add(cells[1])
            if is_repeated:
                cells = _REPEATED_KEY
        if isinstance(cells, Problem):
            problems.append(
                (line, Problem(f"in {table.name}, {cells}", cells.fix, malformed=cells.malformed))
            )
        else:
            rows.append((line, cells))
    return rows


def _by_key(tables: Sequence[Table], sides: list[list[tuple[int, Sequence[Any]]]]) -> list[Match]:
    keyed = [{key: (line, text) for line, (text, key) in rows} for rows in sides]
    keys = list({key: None for side in keyed for key in side})
    if len(keys) == sum(map(len, keyed)):
        raise DataError(
            f"{_names(tables)} have no key in common, so their texts cannot be paired.\n"
            "Give files of the same texts, with the same keys in each language."
        )
    for table, side in zip(tables, keyed, strict=True):
        if lacking := [key for key in keys if key not in side]:
            shown = listed(lacking, 5)
            message = f"it lacks {counted(len(lacking), 'key')} that another file has: {shown}."
            table.findings.append(finding_at("note", table.name, [], message, quotes=[shown]))
        if isinstance(table, KeyedTable) and table.unreviewed:
            side.update({key: (side[key][0], "") for key in table.unreviewed if key in side})
            message = f"{counted(len(table.unreviewed), 'text')} left out: glotfit's own, and never edited."
            table.findings.append(finding_at("note", table.name, [], message, quotes=()))
    return [[side.get(key) for side in keyed] for key in keys]


def _by_time(tables: Sequence[Table], sides: list[list[tuple[int, Sequence[Any]]]]) -> list[Match]:
    cues = [
        [_Cue(start, end, side, line, text) for line, (text, start, end) in rows]
        for side, rows in enumerate(sides)
    ]
    if all(_run_in_step(cues[0], others) for others in cues[1:]):
        groups = [list(group) for group in zip(*cues, strict=True)]
    else:
        groups = _shown_together(sorted(cue for side in cues for cue in side))
        if sum(_agreement(group, len(cues)) for group in groups) < 0.6 * len(groups):
            raise DataError(
                f"{_names(tables)} are subtitles whose times differ too much to pair their cues.\n"
                "Use subtitles for the same cut of the film, or shift one file in a subtitle editor."
            )
        message = "the files' cues differ in number or time, so those that are shown together are paired."
        tables[0].findings.append(finding_at("warning", tables[0].name, [], message, quotes=()))
    matches = []
    joined = Occurrences("text", "joined from several cues, to match one in the other file.")
    for group in groups:
        match: Match = []
        for side in range(len(cues)):
            own = [cue for cue in group if cue.side == side]
            match.append((own[0].line, " ".join(cue.text for cue in own)) if own else None)
        if len(group) > len(list(filter(None, match))):
            joined.add(next(filter(None, match))[0])
        matches.append(match)
    tables[0].findings += joined.findings(tables[0].name)
    return matches


def _run_in_step(first: list[_Cue], second: list[_Cue]) -> bool:
    """Whether the cues match one for one: at the same times, or all shifted alike."""
    if len(first) != len(second):
        return False
    pairs = list(zip(first, second, strict=True))
    if all(_mostly_overlap(a.start, a.end, b) for a, b in pairs):
        return True
    shifts = [b.start - a.start for a, b in pairs]
    # Evenly spaced cues also look shifted when one is missing at each end, but then their times coincide.
    coincide = len({cue.start for cue in first} & {cue.start for cue in second}) > len(first) / 2
    return max(shifts) - min(shifts) <= _MAX_DRIFT and not (coincide and any(shifts))


def _mostly_overlap(start: int, end: int, cue: _Cue) -> bool:
    shared = min(end, cue.end) - max(start, cue.start)
    return 2 * shared >= min(end - start, cue.end - cue.start)


def _shown_together(cues: list[_Cue]) -> list[list[_Cue]]:
    """Groups of cues that overlap in time. `cues` are sorted by their start."""
    groups: list[list[_Cue]] = []
    end = 0
    for cue in cues:
        if groups and _mostly_overlap(groups[-1][0].start, end, cue):
            groups[-1].append(cue)
            end = max(end, cue.end)
        else:
            groups.append([cue])
            end = cue.end
    return groups


def _agreement(group: list[_Cue], sides: int) -> float:
    """The share of a group's time in which all sides are shown."""
    spans = [[cue for cue in group if cue.side == side] for side in range(sides)]
    if not all(spans):
        return 0
    starts = [span[0].start for span in spans]
    ends = [max(cue.end for cue in span) for span in spans]
    return max(0, min(ends) - max(starts)) / max(1, max(ends) - min(starts))


def _names(tables: Sequence[Table]) -> str:
    return " and ".join(table.name for table in tables)
