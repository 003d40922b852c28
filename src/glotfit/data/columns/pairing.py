"""Infers which columns form pairs, and in which languages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from glotfit.config.data import DataOptions
from glotfit.data.columns import names
from glotfit.data.columns.profile import Column
from glotfit.data.columns.roles import Roles
from glotfit.data.columns.single_texts import infer_id, infer_lang, infer_text
from glotfit.data.findings import listed
from glotfit.data.languages import matching
from glotfit.errors import DataError

ALL = "all"


@dataclass(frozen=True)
class Pair:
    """The columns of one pair in each row, and their languages where the columns settle them."""

    source: int
    targets: tuple[int, ...]
    lang: str | None = None
    target_lang: str | None = None


def one_language(flag: str | None) -> str | None:
    """The flag's language, if it names exactly one."""
    return flag.strip() if flag and flag.lower() != ALL and "," not in flag else None


def select(flag: str | None, codes: Sequence[str], name: str, option: str) -> dict[int, str]:
    """The positions in `codes` that a language flag asks for, each with the user's spelling."""
    if not flag or flag.lower() == ALL:
        return dict(enumerate(codes))
    chosen = {}
    for wanted in filter(None, map(str.strip, flag.split(","))):
        found = matching(wanted, codes)
        if len(found) != 1:
            fact = (
                f"{listed(codes[i] for i in found)} all fit"
                if found
                else f"it has {listed(codes, 30)} but not"
            )
            raise DataError(f"{name}: {fact} {listed([wanted])}.\nGive one of these to {option}.")
        chosen[found[0]] = wanted
    return chosen


def with_earlier_languages(
    options: DataOptions, earlier: Mapping[str, Any], codes: Sequence[str]
) -> DataOptions:
    """Without flags, a later file gives the same pairs as the first did, whatever its column order."""
    if options.source_lang or options.target_lang:
        return options
    flags = {
        flag: ",".join(code for code in earlier.get(flag + "s", []) if len(matching(code, codes)) == 1)
        for flag in ("source_lang", "target_lang")
    }
    return options.model_copy(update=flags) if flags["source_lang"] else options


def language_pairs(
    codes: Sequence[str], task: str, options: DataOptions, name: str, original: str | None = None
) -> list[Pair]:
    """The pairs that the flags choose among languages; `source` and `targets` are positions in `codes`."""
    source_flag, target_flag = options.source_lang, options.target_lang
    if not source_flag and not target_flag:
        pivot = matching(original or "en", codes) if original or len(codes) > 2 or task == "embed" else [0]
        if task != "embed" and len(codes) > 2 and not (original and pivot):
            raise DataError(
                f"{name} has {len(codes)} languages: {listed(codes, 30)}.\n"
                f"Choose, as in --source-lang {codes[0]} --target-lang {codes[1]}; either can be all."
            )
        source_flag = codes[pivot[0] if pivot else 0]
    sources = select(source_flag, codes, name, "--source-lang")
    targets = select(target_flag, codes, name, "--target-lang")
    spelled = {i: code for i, code in [*sources.items(), *targets.items()] if code != codes[i]}
    pairs = [
        Pair(s, (t,), spelled.get(s, codes[s]), spelled.get(t, codes[t]))
        for s, t in product(sources, targets)
        # An embedding pair has no direction, so its mirror image would be a duplicate.
        if s != t and not (task == "embed" and s > t and t in sources and s in targets)
    ]
    if not pairs:
        raise DataError(f"{name}: --source-lang and --target-lang leave no pair among {listed(codes, 30)}.")
    return pairs


def language_columns(roles: Roles) -> dict[Column, str]:
    """The columns that hold one language each, if there are several."""
    table = roles.table
    if table.languages:
        return {roles.columns[index]: code for index, code in table.languages.items()}
    texts = [c for c in roles.columns if table.named and c.is_words and not c.is_identifier]
    # `id` is Indonesian only if it holds sentences.
    found = {c: code for c in texts if (c.key != "id" or c.is_prose) and (code := names.language_of(c.name))}
    return found if len(found) > 1 else {}


def holds_pairs(roles: Roles, task: str) -> bool:
    """Whether a table has both sides itself, rather than one side to be joined with other languages."""
    if "target" in roles.chosen or language_columns(roles):
        return True
    if "text" in roles.chosen:
        return False
    if roles.named(names.TARGET[task], lambda column: column.is_prose):
        return True
    return not roles.named(names.TEXT) and len(roles.free(lambda column: column.is_prose)) > 1


def infer_pairs(roles: Roles, task: str) -> list[Pair]:
    languages = language_columns(roles)
    _text_is_source(roles)
    if len(languages) > 1 and task != "summarize" and not {"source", "target"} & set(roles.chosen):
        pairs = _language_column_pairs(roles, task, languages)
        infer_id(roles)
    else:
        infer_id(roles)
        _infer_sides(roles, task)
        source, target = roles.chosen["source"][0], roles.chosen["target"][0]
        if source in roles.chosen["target"]:
            raise DataError(f"{roles.table.name}: one column cannot be both the source and the target.")
        pairs = [
            Pair(source.index, tuple(roles.indexes("target")), languages.get(source), languages.get(target))
        ]
    _infer_row_languages(roles)
    if task == "embed":
        roles.settle("negative", roles.named(names.NEGATIVE, _is_words, numbered=True), several=True)
        _infer_score(roles)
    return pairs


def infer_sources(roles: Roles, task: str) -> list[Pair]:
    """The one column to predict from."""
    languages = language_columns(roles)
    _text_is_source(roles)
    wanted = one_language(roles.options.source_lang)
    if wanted and len(languages) > 1 and "source" not in roles.chosen:
        (position,) = select(wanted, list(languages.values()), roles.table.name, "--source-lang")
        roles.settle("source", [list(languages)[position]])
    infer_id(roles)
    roles.settle("source", roles.as_before("source", _is_words))
    if not roles.table.named and len(sides := _unnamed_sides(roles)) == 2 and task != "summarize":
        roles.settle("source", sides[:1])
    infer_text(roles, "source", (*names.SOURCE[task], *names.TEXT))
    _infer_row_languages(roles)
    source = roles.chosen["source"][0]
    return [Pair(source.index, (), wanted or languages.get(source))]


def _text_is_source(roles: Roles) -> None:
    if text := roles.chosen.pop("text", None):
        roles.settle("source", text)


def _is_words(column: Column) -> bool:
    return column.is_words


def _language_column_pairs(roles: Roles, task: str, languages: dict[Column, str]) -> list[Pair]:
    table, columns, codes = roles.table, list(languages), list(languages.values())
    options = with_earlier_languages(roles.options, roles.earlier, codes)
    original = None if table.source_lang == "*all*" else table.source_lang
    chosen = language_pairs(codes, task, options, table.name, original)
    roles.among_languages = True
    if not options.source_lang and not options.target_lang and not original and task == "translate":
        direction = f"{chosen[0].lang} to {chosen[0].target_lang}"
        roles.say("note", f"translating {direction}. --source-lang and --target-lang set the direction.")
    roles.chosen["source"] = list(dict.fromkeys(columns[pair.source] for pair in chosen))
    roles.chosen["target"] = list(dict.fromkeys(columns[pair.targets[0]] for pair in chosen))
    return [
        Pair(columns[p.source].index, (columns[p.targets[0]].index,), p.lang, p.target_lang) for p in chosen
    ]


def _infer_sides(roles: Roles, task: str) -> None:
    def is_side(column: Column) -> bool:
        # A `source` column often names where the row came from.
        return not column.cells or (column.is_words and (column.is_prose or not column.repeats))

    roles.settle("source", roles.as_before("source", is_side))
    if roles.table.named:
        roles.settle("target", roles.as_before("target"), several=True)
    sources = roles.named(names.SOURCE[task], is_side)
    roles.settle("source", [c for c in sources if c.is_prose] or sources)
    targets = roles.named(names.TARGET[task], is_side, numbered=True)
    stems = {column.key.rstrip("_0123456789") for column in targets}
    roles.settle("target", targets, several=len(stems) == 1)
    wanted = [role for role in ("source", "target") if role not in roles.chosen]
    if not wanted:
        return
    sides = _unnamed_sides(roles, len(wanted))
    if len(sides) < len(wanted):
        raise roles.missing(wanted[-1], "Name the two sides with --source and --target.")
    if len(sides) > len(wanted):
        raise roles.ambiguous(wanted[0], sides)
    if task == "summarize":
        sides.sort(key=lambda column: -column.mean_length)
    for role, column in zip(wanted, sides, strict=True):
        roles.settle(role, [column])


def _unnamed_sides(roles: Roles, wanted: int = 2) -> list[Column]:
    def is_text(column: Column) -> bool:
        negative = column.key.rstrip("_0123456789") in names.NEGATIVE[0]
        return column.is_words and not (column.is_sparse or column.is_identifier or negative)

    words = roles.free(is_text)
    prose = [column for column in words if column.is_prose]
    varied = [c for c in words if c.is_prose or (not c.repeats and not c.is_language_codes)]
    return next((found for found in (prose, varied) if len(found) >= wanted), words)


def _infer_row_languages(roles: Roles) -> None:
    roles.settle("lang", roles.named(names.SOURCE_LANG)[:1])
    roles.settle("target_lang", roles.named(names.TARGET_LANG)[:1])
    infer_lang(roles)
    if "lang" in roles.chosen and not roles.table.named:
        roles.settle("target_lang", roles.free(lambda column: column.is_language_codes)[:1])


def _infer_score(roles: Roles) -> None:
    def is_graded(column: Column) -> bool:
        # Whole numbers beyond 0 and 1 under another name than `score` are classes, as in inference data.
        fractions = any("." in value or "," in value for value in column.counts)
        return column.is_numeric and (fractions or column.is_binary or column.key in names.SCORE[0])

    if roles.settle("score", roles.as_before("score", is_graded) or roles.named(names.SCORE, is_graded)):
        return
    if not roles.table.named and roles.settle("score", roles.free(is_graded)):
        return
    for column in roles.named(names.LABEL, lambda column: len(column.counts) > 1):
        message = f"every pair is taken to mean the same, whatever column {listed([column.name])} says."
        roles.say("warning", f"{message} Remove those that do not, or give a similarity with --score.")
