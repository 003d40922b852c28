"""Defaults that follow from the training pairs: the starting model, and a translator's text rules.

The model is chosen by the languages, before any weights are downloaded. The rules are chosen by a sample,
as `translate` also serves pairs such as questions and their SQL, which need neither markers nor splitting.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import islice

from glotfit.data import Row
from glotfit.data.findings import counted
from glotfit.data.languages import english_name, same_language
from glotfit.data.placeholders import counterparts, find_placeholders
from glotfit.data.rows.row import UNDETERMINED
from glotfit.errors import ModelError
from glotfit.events import Notice, Notify
from glotfit.models.loading import hub, pretrained
from glotfit.predictor import Direction
from glotfit.tasks.seq2seq.frames import Framer, unknown_code
from glotfit.tasks.seq2seq.info import TextRules
from glotfit.tasks.seq2seq.languages import base_language, best_matches, variants
from glotfit.tasks.seq2seq.outputs import DAMAGE, FAULTS, faults_of_rows
from glotfit.tasks.seq2seq.settings import TranslateSettings
from glotfit.tasks.seq2seq.translation import literals, spans

M2M100 = "facebook/m2m100_418M"
OPUS_MT = "Helsinki-NLP/opus-mt-{}-{}"
FLAN_T5 = "google/flan-t5-base"
MT5 = "google/mt5-base"
NLLB = "facebook/nllb-200-distilled-600M"

# The languages that mT5 was pretrained on, by its card. Its tokenizer has no list, as it needs none.
_MT5_LANGUAGES = """
af am ar az be bg bn ca ceb co cs cy da de el en eo es et eu fa fi fil fr fy ga gd gl gu ha haw he hi hmn
ht hu hy id ig is it ja jv ka kk km kn ko ku ky la lb lo lt lv mg mi mk ml mn mr ms mt my ne nl no ny pa
pl ps pt ro ru sd si sk sl sm sn so sq sr st su sv sw ta te tg th tr uk ur uz vi xh yi yo zh zu
"""

_SAMPLE_ROWS = 2000
# Fewer odd pairs than this share are noise, and not the nature of the data.
_NOTABLE_SHARE = 0.05
_TOLERATED_SHARE = 0.25
_SAMPLE_CHARACTERS = 2000
# OPUS-MT's models are under one of the first two. A card that states none, or another, is passed over.
_PERMISSIVE_LICENCES = ("apache-2.0", "cc-by-4.0", "mit")


def default_model(langs: Collection[str], notify: Notify) -> str:
    """For a model that is told its task in words."""
    if all(lang == UNDETERMINED or same_language(lang, "en") for lang in langs):
        return _announced(FLAN_T5, "no language but English is named, and it is under Apache-2.0", notify)
    return _announced(MT5, "it reads 101 languages, under Apache-2.0", notify)


def opus_mt(direction: Direction, notify: Notify) -> str | None:
    """The OPUS-MT model for a pair, if the hub has one under a permissive licence."""
    if UNDETERMINED in direction or not all(map(english_name, direction)):
        return None
    name = OPUS_MT.format(*map(base_language, direction))
    try:
        folder = hub.locate(name, lambda text: None, weights=False)
        licence = hub.stated(folder, "license")
        if licence not in _PERMISSIVE_LICENCES:
            notify(Notice(f"{name} is passed over, as its card states no permissive licence."))
            return None
        framer = Framer(pretrained.load_config(folder), pretrained.load_tokenizer(folder), True, None, {})
        framer.frame(*direction)  # it may lack a token for this form of the target
    except ModelError:
        notify(Notice(f"The hub gave no {name} that fits this pair."))
        return None
    return _announced(name, f"it was made for this one language pair, and is under {licence}", notify)


def default_translator(
    trained: Collection[str], scored: Collection[str], may_add: bool, notify: Notify
) -> str:
    """`trained` and `scored` are the languages of the splits. `may_add` is `--add-languages`."""
    from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

    if UNDETERMINED in trained:
        return default_model(trained, notify)
    langs = {*trained, *scored} - {UNDETERMINED}
    needed = langs - set(trained) if may_add else langs
    lacking = _lacking(needed, FAIRSEQ_LANGUAGE_CODES["m2m100"])
    if not lacking:
        return _announced(M2M100, "it translates among 100 languages, under the MIT licence", notify)
    for lang in lacking:
        if english_name(lang) is None:
            raise unknown_code(lang)
    _announced(
        MT5, f"M2M100 lacks {', '.join(lacking)}, and this reads 101 languages, under Apache-2.0", notify
    )
    if unseen := _lacking(filter(english_name, langs), _MT5_LANGUAGES.split()):
        notify(Notice(_advice_for_unseen(unseen, langs), warning=True))
    return MT5


def _advice_for_unseen(unseen: list[str], langs: Collection[str]) -> str:
    from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES

    advice = (
        f"mT5 was not pretrained on {', '.join(unseen)}, so it will need much more data there. "
        "--add-languages starts from M2M100 instead, with a token for each new language."
    )
    not_in_nllb = [
        lang for lang in _lacking(langs, FAIRSEQ_LANGUAGE_CODES) if not variants(lang, FAIRSEQ_LANGUAGE_CODES)
    ]
    if not_in_nllb:
        return advice
    return f"{advice} --model {NLLB} has all these languages, under a non-commercial licence."


def _lacking(langs: Iterable[str], known: list[str]) -> list[str]:
    return sorted(lang for lang in langs if not best_matches(lang, known))


def _announced(model: str, reason: str, notify: Notify) -> str:
    notify(Notice(f"Starting from {model}: {reason}. --model chooses another."))
    return model


def text_rules(settings: TranslateSettings, rows: Iterable[Row], count: int, notify: Notify) -> TextRules:
    """The user's choices, and for those left open, what suits a sample of the `count` rows."""
    # An odd step, as --both-directions alternates between the two.
    sample = list(islice(rows, 0, None, (count // _SAMPLE_ROWS) | 1))
    protects, splits = settings.protect_placeholders, settings.split_sentences
    if protects is None:
        protects = _should_protect(sample, notify)
    if splits is None:
        splits = _should_split(sample, notify)
    return TextRules(
        placeholders="numbered-markers" if protects else "as-written",
        split_sentences=splits,
        tolerated=_faults_of_targets(sample, protects, notify),
    )


def _faults_of_targets(rows: Sequence[Row], protects: bool, notify: Notify) -> tuple[str, ...]:
    """What is common in the targets is no damage: Hindi in Latin letters, or words written as numbers."""
    sources = [replace(row, text=row.text[:_SAMPLE_CHARACTERS]) for row in rows]
    faults = faults_of_rows(sources, [row.targets[0][:_SAMPLE_CHARACTERS] for row in rows])
    for row, own in zip(rows, faults, strict=True):
        if protects and len(row.text) <= _SAMPLE_CHARACTERS:
            sides = (
                spans.Span.of(text, find_placeholders(text)).masked for text in (row.text, row.targets[0])
            )
            if not literals.are_kept(*sides, lang=row.lang):
                own.add("changed")
    counts = Counter(fault for own in faults for fault in own & DAMAGE)
    tolerated = sorted(fault for fault, count in counts.items() if count >= _TOLERATED_SHARE * len(rows))
    for fault in tolerated:
        notify(
            Notice(
                f"Of {counted(len(rows), 'sampled pair')}, {counts[fault]:,} have translations "
                f"{FAULTS[fault].words}. So the model's outputs are not checked for that."
            )
        )
    return tuple(tolerated)


def _should_protect(rows: Sequence[Row], notify: Notify) -> bool:
    """Unless the targets mostly have other placeholders than their sources."""
    sides = [(find_placeholders(row.text), find_placeholders(row.targets[0])) for row in rows]
    with_some = [(source, target) for source, target in sides if source or target]
    differing = sum(counterparts(source, target) is None for source, target in with_some)
    if 2 * differing > len(with_some) and differing >= _NOTABLE_SHARE * len(rows):
        notify(
            Notice(
                "Most targets have other placeholders, tags or code than their sources, so these are learned "
                "as plain text. --protect-placeholders keeps a source's in its translation."
            )
        )
        return False
    if differing:
        notify(
            Notice(
                f"In {differing:,} of {counted(len(rows), 'sampled pair')}, the two sides have different "
                "placeholders. Such pairs are learned as they are written."
            )
        )
    return True


def _should_split(rows: Sequence[Row], notify: Notify) -> bool:
    """Unless the model will learn whole passages, or to make one sentence of several."""
    passages = [row for row in rows if _has_several_sentences(row.text, row.lang)]
    merged = sum(not _has_several_sentences(row.targets[0], row.target_lang) for row in passages)
    if 2 * len(passages) > len(rows):
        reason = "Most sources have several sentences"
    elif 2 * merged > len(passages) and merged >= _NOTABLE_SHARE * len(rows):
        reason = "Sources of several sentences mostly have a target of one"
    else:
        return True
    notify(Notice(f"{reason}, so the model will be given each text whole if it fits. See --split-sentences."))
    return False


def _has_several_sentences(text: str, lang: str) -> bool:
    blocks = spans.blocks(spans.Span.of(text, find_placeholders(text)), wrapped=False)
    code = base_language(lang or UNDETERMINED)
    return len(spans.to_translate(part for block in blocks for part in spans.sentences(block, code))) > 1
