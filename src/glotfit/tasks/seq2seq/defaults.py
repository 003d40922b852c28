"""Choosing the starting model from the languages alone, before anything is downloaded."""

from collections.abc import Collection, Iterable

from glotfit.data.languages import english_name, same_language
from glotfit.data.rows.row import UNDETERMINED
from glotfit.events import Notice, Notify
from glotfit.tasks.seq2seq import codes
from glotfit.tasks.seq2seq.frames import unknown_code

M2M100 = "facebook/m2m100_418M"
FLAN_T5 = "google/flan-t5-base"
MT5 = "google/mt5-base"
NLLB = "facebook/nllb-200-distilled-600M"

# The languages that mT5 was pretrained on, by its card. Its tokenizer has no list, as it needs none.
_MT5_LANGUAGES = """
af am ar az be bg bn ca ceb co cs cy da de el en eo es et eu fa fi fil fr fy ga gd gl gu ha haw he hi hmn
ht hu hy id ig is it ja jv ka kk km kn ko ku ky la lb lo lt lv mg mi mk ml mn mr ms mt my ne nl no ny pa
pl ps pt ro ru sd si sk sl sm sn so sq sr st su sv sw ta te tg th tr uk ur uz vi xh yi yo zh zu
"""


def default_model(langs: Collection[str], notify: Notify) -> str:
    """For a model that is told its task in words."""
    if all(lang == UNDETERMINED or same_language(lang, "en") for lang in langs):
        return _announced(FLAN_T5, "no language but English is named, and it is under Apache-2.0", notify)
    return _announced(MT5, "it reads 101 languages, under Apache-2.0", notify)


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
        lang
        for lang in _lacking(langs, FAIRSEQ_LANGUAGE_CODES)
        if not codes.variants(lang, FAIRSEQ_LANGUAGE_CODES)
    ]
    if not_in_nllb:
        return advice
    return f"{advice} --model {NLLB} has all these languages, under a non-commercial licence."


def _lacking(langs: Iterable[str], known: list[str]) -> list[str]:
    return sorted(lang for lang in langs if not codes.best_matches(lang, known))


def _announced(model: str, reason: str, notify: Notify) -> str:
    notify(Notice(f"Starting from {model}: {reason}. --model chooses another."))
    return model
