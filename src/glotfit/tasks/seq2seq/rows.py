"""Which rows a run uses, and in which direction."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from glotfit.data import Row
from glotfit.data.languages import fits_direction
from glotfit.data.rows.row import UNDETERMINED
from glotfit.errors import SettingsError
from glotfit.tasks.seq2seq.info import Direction

# There is a limit, as a server's clients can name any languages.
CACHED_DIRECTIONS = 4096


@dataclass(frozen=True)
class Selection:
    """Rows under `--both-directions` and `--max-train-rows`. Can be read many times, as a split can."""

    rows: Iterable[Row]
    both_directions: bool
    most_rows: int | None = None  # of each language pair

    def __iter__(self) -> Iterator[Row]:
        seen: Counter[str] = Counter()
        for row in self.rows:
            seen[row.key] += 1
            if self.most_rows and seen[row.key] > self.most_rows:
                continue
            yield row
            if self.both_directions:
                yield replace(
                    row, text=row.targets[0], targets=(row.text,), lang=row.target_lang, target_lang=row.lang
                )


@lru_cache(CACHED_DIRECTIONS)
def complete_direction(given: Direction, trained: tuple[Direction, ...]) -> Direction:
    """A language that is not given is the run's own, if that leaves one choice."""
    if given in trained or not trained:
        return given
    source, target = given
    fitting = [own for own in trained if fits_direction(given, own)]
    if len(fitting) == 1:
        return fitting[0]
    candidates = fitting or trained
    if source == UNDETERMINED:
        source = _only_language({own[0] for own in candidates}, "source")
    if target == UNDETERMINED:
        target = _only_language({own[1] for own in candidates}, "target")
    return source, target


def _only_language(langs: set[str], side: str) -> str:
    if len(langs) > 1:
        raise SettingsError(
            f"This run has the {side} languages {', '.join(sorted(langs))}. Choose with --{side}-lang."
        )
    return langs.pop()
