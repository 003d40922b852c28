"""Infers which columns form pairs, and in which languages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from glotfit.config.data import DataOptions
from glotfit.data.columns import names
from glotfit.data.columns.profile import Column
from glotfit.data.columns.roles import Pair, Roles
from glotfit.data.columns.single_texts import infer_id, infer_lang, infer_text
from glotfit.data.findings import listed
from glotfit.data.languages import matching
from glotfit.errors import DataError

ALL = "all"


@dataclass(frozen=True)
class Sides:
    """What the two texts of a task's pairs are to each other."""

    source_names: names.Tiers
    target_names: names.Tiers
    # Whether columns or files of one language each are the sides. If not, a pair has one language.
    across_languages: bool = True
    # Whether it matters which side is the source. If not, a pair's mirror image would be a duplicate.
    directed: bool = True
    # Whether, of two columns with no telling names, the longer is the source. If not, the first is.
    source_is_longer: bool = False


def one_language(flag: str | None) -> str | None:
    """The flag's language, if it names exactly one."""
    if not flag or flag.lower() == ALL or "," in flag:
        return None
    return flag.strip()


def select(flag: str | None, codes: Sequence[str], name: str, option: str) -> dict[int, str]:
    """The positions in `codes` that a language flag asks for, each with the user's spelling."""
    if not flag or flag.lower() == ALL:
        return dict(enumerate(codes))
    chosen = {}
    for wanted in filter(None, map(str.strip, flag.split(","))):
        found = matching(wanted, codes)
        if len(found) == 1:
            chosen[found[0]] = wanted
            continue
        fact = f"it has {listed(codes, 30)} but not"
        if found:
            fact = f"{listed(codes[index] for index in found)} all fit"
        raise DataError(f"{name}: {fact} {listed([wanted])}.\nGive one of these to {option}.")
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
    codes: Sequence[str], sides: Sides, options: DataOptions, name: str, original: str | None = None
) -> list[Pair]:
    """The pairs that the flags choose among languages; `source` and `targets` are positions in `codes`."""
    source_flag = options.source_lang
    if not source_flag and not options.target_lang:
        source_flag = _default_source(codes, sides, name, original)
    sources = select(source_flag, codes, name, "--source-lang")
    targets = select(options.target_lang, codes, name, "--target-lang")
    spelled = list(codes)
    for index, code in [*sources.items(), *targets.items()]:
        if code != codes[index]:
            spelled[index] = code
    pairs = []
    for source, target in product(sources, targets):
        is_mirror_image = source > target and target in sources and source in targets
        if source != target and (sides.directed or not is_mirror_image):
            pairs.append(Pair(source, (target,), spelled[source], spelled[target]))
    if not pairs:
        raise DataError(f"{name}: --source-lang and --target-lang leave no pair among {listed(codes, 30)}.")
    return pairs


def _default_source(codes: Sequence[str], sides: Sides, name: str, original: str | None) -> str:
    """The language that the file was translated from; else English or the first, where it hardly matters."""
    if original and (found := matching(original, codes)):
        return codes[found[0]]
    english = [codes[index] for index in matching("en", codes)]
    if not sides.directed:
        return english[0] if english and not original else codes[0]
    if len(codes) == 2:
        return codes[0]
    source = english[0] if english else codes[0]
    target = codes[1] if source == codes[0] else codes[0]
    raise DataError(
        f"{name} has {len(codes)} languages: {listed(codes, 30)}.\n"
        f"Choose, as in --source-lang {source} --target-lang {target}; either can be all."
    )


def language_columns(roles: Roles) -> dict[Column, str]:
    """The columns that hold one language each, if there are several."""
    table = roles.table
    if table.languages:
        return {roles.columns[index]: code for index, code in table.languages.items()}
    if not table.named:
        return {}
    found = {}
    for column in roles.columns:
        # `id` is Indonesian only if it holds sentences.
        holds_language = (
            column.is_words and not column.is_identifier and (column.key != "id" or column.is_prose)
        )
        if holds_language and (code := names.language_of(column.name)):
            found[column] = code
    return found if len(found) > 1 else {}


def holds_pairs(roles: Roles, sides: Sides) -> bool:
    """Whether a table has both sides itself, rather than one side to be joined with other languages."""
    if "target" in roles.chosen or language_columns(roles):
        return True
    if "text" in roles.chosen:
        return False
    if roles.named(sides.target_names, lambda column: column.is_prose):
        return True
    return not roles.named(names.TEXT) and len(roles.free(lambda column: column.is_prose)) > 1


def infer_pairs(roles: Roles, sides: Sides) -> None:
    """Settle the sources, the targets and their languages, and fill `roles.pairs`."""
    languages = language_columns(roles)
    _take_text_as_source(roles)
    is_open = "source" not in roles.chosen and "target" not in roles.chosen
    if is_open and sides.across_languages and len(languages) > 1:
        _pair_language_columns(roles, sides, languages)
        infer_id(roles)
    else:
        infer_id(roles)
        _infer_sides(roles, sides)
        source = roles.chosen["source"][0]
        targets = roles.chosen["target"]
        if source in targets:
            raise DataError(f"{roles.table.name}: one column cannot be both the source and the target.")
        indexes = tuple(roles.indexes("target"))
        roles.pairs = [Pair(source.index, indexes, languages.get(source), languages.get(targets[0]))]
    _infer_row_languages(roles)


def infer_sources(roles: Roles, sides: Sides) -> None:
    """Settle the one column to predict from, and fill `roles.pairs`."""
    languages = language_columns(roles)
    _take_text_as_source(roles)
    wanted = one_language(roles.options.source_lang)
    if wanted and len(languages) > 1 and "source" not in roles.chosen:
        (position,) = select(wanted, list(languages.values()), roles.table.name, "--source-lang")
        roles.settle("source", [list(languages)[position]])
    infer_id(roles)
    roles.settle("source", roles.as_before("source", lambda column: column.is_words))
    if not roles.table.named and not sides.source_is_longer:
        candidates = _side_candidates(roles, 2)
        if len(candidates) == 2:
            roles.settle("source", candidates[:1])
    infer_text(roles, "source", (*sides.source_names, *names.TEXT))
    _infer_row_languages(roles)
    source = roles.chosen["source"][0]
    roles.pairs = [Pair(source.index, (), wanted or languages.get(source))]


def _take_text_as_source(roles: Roles) -> None:
    text = roles.chosen.pop("text", None)
    if text and "text" in roles.given and "source" not in roles.given:
        roles.chosen["source"] = text  # The user's choice wins over the format's.
        roles.given.add("source")
    elif text:
        roles.settle("source", text)


def _pair_language_columns(roles: Roles, sides: Sides, languages: dict[Column, str]) -> None:
    table = roles.table
    columns = list(languages)
    codes = list(languages.values())
    options = with_earlier_languages(roles.options, roles.earlier, codes)
    original = None if table.source_lang == "*all*" else table.source_lang
    chosen = language_pairs(codes, sides, options, table.name, original)
    if sides.directed and not (options.source_lang or options.target_lang or original):
        direction = f"{chosen[0].lang} to {chosen[0].target_lang}"
        message = f"translating {direction}. --source-lang and --target-lang set the direction."
        roles.say("note", message, quotes=())
    roles.among_languages = True
    roles.chosen["source"] = list(dict.fromkeys(columns[pair.source] for pair in chosen))
    roles.chosen["target"] = list(dict.fromkeys(columns[pair.targets[0]] for pair in chosen))
    roles.pairs = [
        Pair(columns[pair.source].index, (columns[pair.targets[0]].index,), pair.lang, pair.target_lang)
        for pair in chosen
    ]


def _is_side(column: Column) -> bool:
    # A `source` column often names where the row came from.
    return not column.cells or (column.is_words and (column.is_prose or not column.repeats))


def _infer_sides(roles: Roles, sides: Sides) -> None:
    roles.settle("source", roles.as_before("source", _is_side))
    if roles.table.named:
        roles.settle("target", roles.as_before("target"), several=True)
    sources = roles.named(sides.source_names, _is_side)
    roles.settle("source", [column for column in sources if column.is_prose] or sources)
    targets = roles.named(
        sides.target_names, lambda column: _is_side(column) or column.is_passages, numbered=True
    )
    stems = {names.unnumbered(column.key) for column in targets}
    roles.settle("target", targets, several=len(stems) == 1)

    vacant = [role for role in ("source", "target") if role not in roles.chosen]
    if not vacant:
        return
    candidates = _side_candidates(roles, len(vacant))
    if len(candidates) < len(vacant):
        raise roles.missing(vacant[-1], "Name the two sides with --source and --target.")
    ranked = candidates
    if sides.source_is_longer:
        ranked = sorted(candidates, key=lambda column: -column.mean_length)
    if len(candidates) > len(vacant):
        example = " ".join(roles.flag(role, column) for role, column in zip(vacant, ranked, strict=False))
        raise roles.ambiguous(vacant[0], candidates, example)
    for role, column in zip(vacant, ranked, strict=True):
        roles.settle(role, [column])


def _side_candidates(roles: Roles, wanted: int) -> list[Column]:
    """The free columns of text: the likeliest ones, as long as there are as many as `wanted`."""

    def is_text(column: Column) -> bool:
        is_negative = names.is_among(names.unnumbered(column.key), names.NEGATIVE)
        return column.is_words and not (column.is_sparse or column.is_identifier or is_negative)

    words = roles.free(is_text)
    prose = [column for column in words if column.is_prose]
    if len(prose) >= wanted:
        return prose
    varied = [
        column for column in words if column.is_prose or not (column.repeats or column.is_language_codes)
    ]
    return varied if len(varied) >= wanted else words


def _infer_row_languages(roles: Roles) -> None:
    roles.settle("lang", roles.named(names.SOURCE_LANG)[:1])
    roles.settle("target_lang", roles.named(names.TARGET_LANG)[:1])
    infer_lang(roles)
    if "lang" in roles.chosen and not roles.table.named:
        roles.settle("target_lang", roles.free(lambda column: column.is_language_codes)[:1])
