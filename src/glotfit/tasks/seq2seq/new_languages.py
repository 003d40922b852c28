"""Making sure that a starting model can be told each of the run's languages."""

from collections import defaultdict
from typing import Any

from glotfit.data import Finding
from glotfit.data.languages import same_language
from glotfit.data.rows.row import UNDETERMINED
from glotfit.errors import ModelError
from glotfit.events import Notice, Notify
from glotfit.predictor import Direction
from glotfit.tasks.seq2seq.frames import Frame, Framer, MissingLanguage
from glotfit.tasks.seq2seq.languages import base_language
from glotfit.tasks.seq2seq.vocabulary import add_token_row


def add_missing_languages(framer: Framer, model: Any, directions: list[Direction], notify: Notify) -> None:
    """`--add-languages`: give a token to each language that the model lacks."""
    for source, target in directions:
        while lang := _missing(framer, source, target):
            _add_language(framer, model, lang, [], notify)


def _missing(framer: Framer, source: str, target: str) -> str | None:
    try:
        framer.frame(source, target)
    except MissingLanguage as missing:
        if missing.lang in framer.added:
            raise
        return missing.lang
    return None


def separate_targets(framer: Framer, model: Any, directions: list[Direction], notify: Notify) -> None:
    """`--add-languages`: give targets that share a token one each, which starts as a copy of it."""
    if not framer.can_name_languages:
        return
    for targets in _targets_alike(framer, directions):
        # Found before any is added, as pt would then match the new token of pt-BR.
        naming_ids = {lang: framer.naming_ids(lang) for lang in targets if lang != UNDETERMINED}
        for lang, ids in naming_ids.items():
            if lang not in framer.tokens:
                _add_language(framer, model, lang, ids, notify)


def shared_token_findings(framer: Framer, directions: list[Direction]) -> list[Finding]:
    """A warning for each group of targets that the model cannot tell apart.

    Forms of one language can still be learned as a mixture. Different languages cannot, and are refused.
    """
    if framer.can_name_languages:
        fix = "Train with --add-languages to give each a token of its own."
    else:
        fix = "Leave the `prefix` setting out, and train with --add-languages."
    findings = []
    every_target = {target for _, target in directions}
    for targets in _targets_alike(framer, directions):
        listed = f"{', '.join(targets[:-1])} and {targets[-1]}"
        unrelated = not all(same_language(base_language(lang), base_language(targets[0])) for lang in targets)
        if unrelated and set(targets) == every_target:
            raise ModelError(
                "This model, or the `prefix` setting, leaves no way to say which target language is wanted, "
                f"of {listed}.\n{fix}"
            )
        message = (
            f"The targets {listed} share a token or a name in this model, so it cannot tell which is wanted "
            f"and will mix them. {fix}"
        )
        findings.append(Finding("warning", message))
    return findings


def _targets_alike(framer: Framer, directions: list[Direction]) -> list[list[str]]:
    """The groups of target languages for which the model is given the very same input."""
    source = directions[0][0]
    by_frame: dict[Frame, list[str]] = defaultdict(list)
    for target in dict.fromkeys(target for _, target in directions):
        by_frame[framer.frame(source, target)].append(target)
    return [targets for targets in by_frame.values() if len(targets) > 1]


def announce_variants(framer: Framer, directions: list[Direction], notify: Notify) -> None:
    """Say so where the model has only one variant of a language, as NLLB has pbt_Arab for ps."""
    for lang in dict.fromkeys(lang for direction in directions for lang in direction):
        code = framer.code(lang) if framer.family == "Nllb" else None
        if code and not same_language(base_language(code), base_language(lang)):
            notify(Notice(f"The language {lang} is taken as this model's variant of it, {code}."))


def _add_language(framer: Framer, model: Any, lang: str, like_ids: list[int], notify: Notify) -> None:
    add_token_row(model, framer.add(lang), like_ids)
    notify(Notice(f"Added the token {framer.added[lang]} for the language {lang}."))
