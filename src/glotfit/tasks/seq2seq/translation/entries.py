"""The pairs of `--memory` and `--glossary`: reading the user's files, and storing them with a model."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Literal

from glotfit.config.data import DataOptions
from glotfit.data.columns.opening import RoleTable, TableOpener
from glotfit.data.columns.pairing import ALL, language_columns
from glotfit.data.columns.roles import Roles
from glotfit.data.detection import identifier
from glotfit.data.formats import open_table
from glotfit.data.formats.table import BLANK, Problem, as_text
from glotfit.data.languages import fits_direction, matching
from glotfit.data.rows.pair_builders import PairBuilder
from glotfit.data.rows.row import UNDETERMINED
from glotfit.data.sources.files import Part
from glotfit.data.sources.specs import resolve
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError, ModelError
from glotfit.events import Notice, Notify
from glotfit.predictor import Direction
from glotfit.tasks.seq2seq.data import TRANSLATE_DATA_SPEC, TranslateDataSpec
from glotfit.tasks.seq2seq.languages import base_language

Kind = Literal["memory", "glossary"]
KINDS: tuple[Kind, ...] = ("memory", "glossary")

# In nats: by how much the targets of a file must favour one of the model's languages over the others.
_CLEAR_ODDS = 1.0


@dataclass(frozen=True, slots=True)
class Entry:
    source: str
    target: str
    source_lang: str = UNDETERMINED  # which fits any language
    target_lang: str = UNDETERMINED


class _GlossaryDataSpec(TranslateDataSpec):
    """Terms are short, so a column of notes would pass for the texts."""

    def infer_roles(self, roles: Roles) -> None:
        if not language_columns(roles) and not roles.chosen.keys() & {"source", "target", "text"}:
            roles.settle("target", roles.named(self.sides.target_names)[:1])
            roles.settle("source", roles.named(self.sides.source_names)[:1])
            for role in ("source", "target"):
                roles.settle(role, roles.free(lambda column: column.is_words and column.key != "id")[:1])
        super().infer_roles(roles)


_DATA_SPECS = {"memory": TRANSLATE_DATA_SPEC, "glossary": _GlossaryDataSpec("translate")}


def for_direction(entries: Sequence[Entry], direction: Direction) -> list[Entry]:
    own_directions = {(entry.source_lang, entry.target_lang) for entry in entries}
    fitting = {own for own in own_directions if _fits(own, direction)}
    # Beside pt, those for pt-BR are of no use to pt, and the reverse.
    targets = sorted({target for _, target in fitting} - {UNDETERMINED})
    best = [targets[position] for position in matching(direction[1], targets)] or targets
    fitting = {own for own in fitting if own[1] in (*best, UNDETERMINED)}
    return [entry for entry in entries if (entry.source_lang, entry.target_lang) in fitting]


def _fits(own: Direction, direction: Direction) -> bool:
    return fits_direction((base_language(own[0]), own[1]), direction)


def read_entries(
    kind: Kind, specs: Sequence[str], directions: Sequence[Direction], limits: DataOptions, notify: Notify
) -> list[Entry]:
    """`directions` are those that may be asked for, if known. `limits` are the user's, on any file."""
    entries = []
    for spec in specs:
        try:
            own = list(_read(kind, spec, directions, limits, notify))
        except DataError as error:
            raise DataError(f"--{kind}: {error}") from None
        if not own:
            raise DataError(f"--{kind}: {spec} has no pair of a text and its translation.")
        own = _with_target_language(kind, spec, own, directions, notify)
        found = sorted({(entry.source_lang, entry.target_lang) for entry in own})
        if directions and not any(_fits(one, other) for one in found for other in directions):
            message = f"--{kind}: {spec} is of no use here, as it has only {', '.join(map('-'.join, found))}."
            notify(Notice(message, warning=True))
        entries += own
    return entries


def _read(
    kind: Kind, spec: str, directions: Sequence[Direction], limits: DataOptions, notify: Notify
) -> Iterator[Entry]:
    options = limits.model_copy(update={"source_lang": ALL, "target_lang": ALL})
    for parts in resolve(spec, "pairs", options).splits.values():
        for part in parts:
            if kind == "glossary" and (terms := _terms_without_columns(part, options)):
                yield from terms
                continue
            for opened in TableOpener(_DATA_SPECS[kind], options, "train").open(part):
                yield from _pairs(kind, opened, directions)
                for finding in opened.table.findings:
                    if finding.level != "note":
                        notify(Notice(finding.message, warning=True))


def _terms_without_columns(part: Part, options: DataOptions) -> list[Entry]:
    """Those of a file that is only a list of names, or a JSON object from terms to translations."""
    if part.kind != "single":
        return []
    with ExitStack() as stack:
        table = open_table(Content(part.files[0].source, options, stack), "texts")
        is_object = table.match_on == "key" and table.format.startswith("JSON")
        if len(table.columns) > 1 and not table.plain and not is_object:
            return []
        records = [
            [as_text(cell).strip() for cell in cells]
            for _, cells in table.records
            if not isinstance(cells, Problem)
        ]
    if is_object:
        return [Entry(key, text or key) for text, key in records if key]
    names = [cells[0] for cells in records if cells[0]]
    return [] if any("\t" in name for name in names) else [Entry(name, name) for name in names]


def _pairs(kind: Kind, opened: RoleTable, directions: Sequence[Direction]) -> Iterator[Entry]:
    """Unlike for training, each of a cell's texts is a source, and a term with no translation is a name."""
    builder = PairBuilder(opened, TRANSLATE_DATA_SPEC.sides)
    # A termbase of 30 languages has 870 pairs.
    pairs = [
        (pair, languages)
        for pair, languages in builder.pairs
        if not directions
        or any(fits_direction((pair.lang and base_language(pair.lang), None), own) for own in directions)
    ] or builder.pairs
    is_bilingual = not opened.table.languages and len({pair.source for pair, _ in builder.pairs}) <= 2
    for line, cells in opened.table.records:
        if cells is BLANK:
            continue
        if isinstance(cells, Problem):
            raise DataError(f"{opened.table.name}, line {line}: {cells}.\n{cells.fix}")
        for pair, languages in pairs:
            sources, targets = builder.texts(cells, [pair.source]), builder.texts(cells, pair.targets)
            for texts in (sources, targets):
                if isinstance(texts, Problem):
                    raise DataError(f"{opened.table.name}, line {line}: {texts}.\n{texts.fix}")
            for source in sources:
                stays = [source] if kind == "glossary" and is_bilingual else []
                for target in targets or stays:
                    yield Entry(source.strip(), target.strip(), *languages.of_row(cells))


def _with_target_language(
    kind: Kind, spec: str, entries: list[Entry], directions: Sequence[Direction], notify: Notify
) -> list[Entry]:
    """A file that names no language must not put its German into French."""
    targets = sorted({target for _, target in directions})
    unnamed = [
        entry for entry in entries if entry.target_lang == UNDETERMINED and entry.target != entry.source
    ]
    if not unnamed or not targets:
        return entries
    lang = targets[0]
    if len(targets) > 1:
        lang = _clear_language([entry.target for entry in unnamed], targets)
        if lang is None:
            raise DataError(
                f"--{kind}: {spec} does not say which target language it is for.\n"
                "Name its columns by their languages, as in en,de."
            )
        notify(Notice(f"--{kind}: {spec} names no language, and is taken to be for {lang}."))
    named = {entry: replace(entry, target_lang=lang) for entry in unnamed}
    return [named.get(entry, entry) for entry in entries]


def _clear_language(texts: Sequence[str], langs: Sequence[str]) -> str | None:
    model = identifier()
    (evidence,) = model.evidence([" ".join(texts)])
    odds = sorted(
        (evidence[own].max(), lang) for lang in langs if (own := matching(lang, model.codes.tolist()))
    )
    is_clear = len(odds) > 1 and odds[-1][0] - odds[-2][0] >= _CLEAR_ODDS
    return odds[-1][1] if is_clear else None


def file_states(specs: Sequence[str], limits: DataOptions) -> tuple[object, ...]:
    """What changes when one of the files is edited, if it is on this machine."""
    parts = (part for spec in specs for own in resolve(spec, "pairs", limits).splits.values() for part in own)
    paths = [str(file.source.path) for part in parts for file in part.files]
    statuses = [os.stat(path) for path in paths if os.path.isfile(path)]  # noqa: PTH113, PTH116 - or a URL
    return *paths, *((status.st_size, status.st_mtime_ns, status.st_ino) for status in statuses)


def save_entries(stored: dict[Kind, list[Entry]], folder: Path) -> None:
    for kind, entries in stored.items():
        if entries:
            lines = (json.dumps(astuple(entry)) + "\n" for entry in entries)
            (folder / f"{kind}.jsonl").write_text("".join(lines), encoding="utf-8")


def load_entries(kinds: Sequence[Kind], folder: Path) -> dict[Kind, list[Entry]]:
    """What `save_entries` wrote. A model's record lists its `kinds`."""
    stored = {}
    for kind in kinds:
        path = folder / f"{kind}.jsonl"
        try:
            stored[kind] = [Entry(*json.loads(line)) for line in path.read_bytes().splitlines()]
        except (OSError, ValueError, TypeError):
            raise ModelError(f"{path} is missing or damaged. Restore it from a copy.") from None
    return stored
