"""What people call their columns. Within a role, an earlier tier wins over a later one."""

import re
import unicodedata

from glotfit.data.languages import is_language

Names = frozenset[str]
Tiers = tuple[Names, ...]


def words(line: str) -> Names:
    return frozenset(line.split())


def _tiers(*lines: str) -> Tiers:
    return tuple(map(words, lines))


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
RATING = words("rating ratings stars star_rating score grade overall")
CLASS_WORDS = words("class category code section topic intent type version id index")
AMOUNT_WORDS = words("price cost amount salary revenue age duration minutes hours preis prix precio")
NEGATIVE = _tiers("negative negatives neg hard_negative hard_negatives hard_neg")

# Before the name of a column that glotfit adds to a table which has one of that name.
OWN_PREFIX = "glotfit_"
# The columns that `predict`, `suggest` and `audit` add to a row.
MODEL_OUTPUT = re.compile(
    f"({OWN_PREFIX})*"
    r"(file|line|prediction|suggested|confidence|abstained|merged_pair|p_.*|(label|probability)_\d+)"
)

# The sides of pairs. A task ranks these in its `Sides`.
SOURCE = words(
    "source src source_text src_text source_sentence source_string input inputs input_text original"
)
TARGET = words(
    "target targets tgt trg target_text tgt_text target_sentence target_string output reference ref"
)
FIRST_OF_PAIR = words(
    "sentence1 sentence_1 sentence_a sent1 sent0 text1 text_1 text_a s1 question1 1_string premise"
)
SECOND_OF_PAIR = words(
    "sentence2 sentence_2 sentence_b sent2 text2 text_2 text_b s2 question2 2_string hypothesis"
)
PLAIN_TEXT = words("text sentence")
ORIGINAL = words("msgid")
TRANSLATION = words("references translation translated translated_text msgstr")
QUERY = words("anchor query")
POSITIVE = words("positive pos")
QUESTION = words("question english")
ANSWER = words("answer passage paraphrase translation non_english")
DOCUMENT = words("document article text dialogue dialog content body story maintext article_text")
REPORT = words("abstract description report review")
SUMMARY = words("references summary summaries highlights tldr")
ABSTRACT = words("abstract abstract_text")
TITLE = words("headline title")

_KNOWN = frozenset().union(
    *(*TEXT, *LABEL, *WEAK_LABEL, *LANG, *ID, *SCORE, *NEGATIVE, *SOURCE_LANG, *TARGET_LANG),
    *(SOURCE, TARGET, FIRST_OF_PAIR, SECOND_OF_PAIR, ORIGINAL, TRANSLATION),
    *(QUERY, POSITIVE, QUESTION, ANSWER, DOCUMENT, REPORT, SUMMARY, ABSTRACT, TITLE),
)
_LABEL_WORDS = words("label labels class category stance verdict gold").union(*WEAK_LABEL)
_MAX_NAME_LENGTH = 40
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


def unnumbered(key: str) -> str:
    """`summary` for `summary2` or `summary_2`."""
    return re.sub(r"_?\d+$", "", key)


def is_among(key: str, tiers: Tiers) -> bool:
    return any(key in tier for tier in tiers)


def is_known(name: str) -> bool:
    """Whether a cell is a common column name. A word with a full stop is a very short sentence."""
    if len(name) >= _MAX_NAME_LENGTH or name.rstrip().endswith((".", "!", "?")):
        return False
    return folded(name) in _KNOWN


def is_like_a_label(key: str) -> bool:
    """Whether a folded name is one for labels, or holds one, as `airline_sentiment` and `label2` do."""
    return is_among(unnumbered(key), LABEL) or not _LABEL_WORDS.isdisjoint(unnumbered(key).split("_"))


def language_of(name: str) -> str | None:
    """The language in a name such as `de`, `German`, `translation.de` or `sentence_deu_Latn`."""
    if len(name) > _MAX_NAME_LENGTH:
        return None
    bare = _AROUND_LANGUAGE.sub("", name.rpartition(".")[2]).strip(" _-/")
    return bare if is_language(bare) else None
