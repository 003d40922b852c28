"""What people call their columns. Within a role, an earlier tier wins over a later one."""

import re
import unicodedata

from glotfit.data.languages import is_language

Tiers = tuple[frozenset[str], ...]


def _tiers(*lines: str) -> Tiers:
    return tuple(frozenset(line.split()) for line in lines)


TEXT = _tiers(
    "text texts",
    "sentence comment_text comment content body review review_text review_body tweet tweet_text message "
    "utterance utt document full_text question_text post sms phrase article texto texte testo tekst текст "
    "文本 テキスト 本文 kommentar commentaire comentario",
    "question query input description headline doc",
)
LABEL = _tiers(
    "label labels gold_label",
    "class classes category categories target y class_index class_label class_name label_name label_text "
    "klasse kategorie classe catégorie categoria categoría clase etiqueta метка класс 标签 类别 ラベル",
)
WEAK_LABEL = _tiers("sentiment intent topic emotion polarity toxic spam tag tags stars rating genre")
LANG = _tiers("lang language locale lang_code language_code lang_id lng sprache langue idioma")
ID = _tiers("id", "index_id idx uid uuid guid row_id pair_id", "index key")
SOURCE_LANG = _tiers("source_lang source_language src_lang lang1 lang_1 sl")
TARGET_LANG = _tiers("target_lang target_language tgt_lang trg_lang lang2 lang_2")
SPLIT = _tiers("split partition set subset")
SCORE = _tiers(
    "score similarity_score similarity sim relatedness_score relatedness", "label is_duplicate quality"
)
NEGATIVE = _tiers("negative negatives neg hard_negative hard_negatives hard_neg")

_SOURCE = "source src source_text src_text source_sentence source_string input inputs input_text original "
_TARGET = "target targets tgt trg target_text tgt_text target_sentence target_string output reference ref "
_FIRST = "sentence1 sentence_1 sentence_a sent1 sent0 text1 text_1 text_a s1 question1 1_string premise "
_SECOND = "sentence2 sentence_2 sentence_b sent2 text2 text_2 text_b s2 question2 2_string hypothesis "
SOURCE = {
    "translate": _tiers(_SOURCE + "msgid", _FIRST, "text sentence"),
    "embed": _tiers("anchor query " + _SOURCE, _FIRST + "question english", "text sentence"),
    "summarize": _tiers(
        _SOURCE + "document article text dialogue dialog content body story maintext article_text",
        "abstract description report review",
    ),
}
TARGET = {
    "translate": _tiers(_TARGET + "references translation translated translated_text msgstr", _SECOND),
    "embed": _tiers("positive pos " + _TARGET, _SECOND + "answer passage paraphrase translation non_english"),
    "summarize": _tiers(
        _TARGET + "references summary summaries highlights tldr", "abstract abstract_text", "headline title"
    ),
}

_ALL = (TEXT, LABEL, WEAK_LABEL, LANG, ID, SCORE, NEGATIVE, SOURCE_LANG, TARGET_LANG)
_KNOWN = frozenset().union(*(tier for tiers in (*_ALL, *SOURCE.values(), *TARGET.values()) for tier in tiers))
_AROUND_LANGUAGE = re.compile(
    r"(?i)(^|[\s_./-]+)(text|sentence|sent|translation|word|utt|phrase)s?(?=$|[\s_./-])"
)


def folded(name: str) -> str:
    """A name without its case and punctuation: `Comment Text` and `commentText` are `comment_text`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", unicodedata.normalize("NFKC", name))
    return re.sub(r"[\W_]+", "_", spaced.casefold()).strip("_")


def leaf(name: str) -> str:
    """The folded last step of a nested field's path."""
    return folded(name.rpartition(".")[2])


def is_known(name: str) -> bool:
    # A word with a full stop is a very short sentence.
    return len(name) < 40 and not name.rstrip().endswith((".", "!", "?")) and folded(name) in _KNOWN


def language_of(name: str) -> str | None:
    """The language in a name such as `de`, `German`, `translation.de` or `sentence_deu_Latn`."""
    if len(name) > 40:
        return None
    bare = _AROUND_LANGUAGE.sub("", name.rpartition(".")[2]).strip(" _-/")
    return bare if is_language(bare) else None
