"""CoNLL and CoNLL-U: a token on each line, and a blank line after each sentence.

A record is a sentence. Each column holds a list with a cell for each token, and the comments that matter
follow as columns of their own.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from glotfit.data.columns import names
from glotfit.data.formats import conllu
from glotfit.data.formats.table import Expect, Problem, Record, Table, positions
from glotfit.data.limits import check_width
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError

CONLL_ENDINGS = frozenset({"conll", "conllu", "conllup", "iob", "iob2", "bio", "bioes", "bmes"})
SENTENCE_TEXT = "# text"
# Of CoNLL-U to predict from: a sentence's own lines, so that it can be written back with its new tags.
SENTENCE_SOURCE = "# source"
SPAN_TAG = re.compile(r"[O0]|[BIESLUMW][\W_]\S+|\S+[-_][BIESLUM]", re.IGNORECASE)

_HEADER_WORDS = frozenset({"token", "tokens", "word", "words", "form"})
_HEADER_TAGS = frozenset({"tag", "tags", "label", "labels", "ner", "ner_tags", "pos", "upos"})
_DOCUMENT_START = "-DOCSTART-"
# With fewer documents, holding out whole ones would give a validation set of any size.
_LEAST_DOCUMENTS_TO_GROUP = 20
_LEAST_REGULAR_LINES = 20
_NUMBERED_SHARE = 0.75  # of the lines, so that a stray one does not make the numbers the tokens
# Without a space after the # or before the =, it is a hashtag.
_KEYED_COMMENT = re.compile(r"#(?: |(?=\S+ =))(\w[\w.-]*(?: id)?) ?[=:](?: (.*))?|# (newdoc|newpar)")
_LEAST_SENTENCES_OF_ONE_LABEL = 10  # a file may be sorted by its labels
_MISFIT = Problem(
    "a line has more or fewer columns than the others",
    "Give every token the same columns, with tabs between them if a token holds a space.",
    malformed=True,
)


@dataclass
class _Sentence:
    line: int = 0  # of its first token
    rows: list[list[str]] = field(default_factory=list)
    comments: dict[str, str] = field(default_factory=dict)
    comment_lines: list[str] = field(default_factory=list)
    misfit_line: int = 0


def is_conll(text: Text, expect: Expect = "texts") -> bool:
    """Where tokens are expected, the ending or the layout is enough. Elsewhere the tags must show it too."""
    ending = text.content.source.ending
    is_expected = expect in ("tagged", "tokens") and ending != "csv"
    if is_expected and ending in CONLL_ENDINGS:
        return True
    lines = [line.strip() for line in text.head_lines()]
    rows = [line.split() for line in lines if line and not line.startswith(("# ", _DOCUMENT_START))]
    width = _commonest([len(row) for row in rows])
    if width < 2 or sum(len(row) == width for row in rows) < 0.9 * len(rows):
        return False
    if ending in CONLL_ENDINGS:
        return True
    # A few lines of raw text may have the same number of words by chance.
    if is_expected and "" in lines[:-1] and (expect == "tagged" or len(rows) >= _LEAST_REGULAR_LINES):
        return True
    # With tabs and nothing between its sentences, it is a table that has a token in each row.
    is_table = "\t" in text.head and not lines[0].startswith("#") and width != len(conllu.COLUMNS)
    if "" not in lines and (is_table or not is_expected):
        return False
    if width == 10 and [row[0] for row in rows].count("1") > 1 and rows[0][0].startswith("1"):
        return True  # CoNLL-U numbers the words of each sentence.
    for column in range(1, width):
        tags = [row[column] for row in rows if column < len(row) and SPAN_TAG.fullmatch(row[column])]
        if len(tags) >= 0.9 * len(rows) and len(set(tags)) > 1:
            return True
    return False


def read_conll(text: Text, expect: Expect) -> Table:
    """The tokens and tags for a tagger. For other tasks, the sentences with their labels if they have any."""
    reader = _Reader(text)
    if expect in ("table", "texts") and (labels := reader.sentence_labels()):
        return reader.labelled_table(labels)
    return reader.table(with_source=expect == "tokens")


def has_labelled_sentences(text: Text, expect: Expect) -> bool:
    """Whether it is CoNLL that a classifier can read, as where each sentence has an intent."""
    if expect not in ("table", "texts") or not is_conll(text) or not text.head.strip():
        return False
    return bool(_Reader(text).sentence_labels())


def _commonest(values: list[int]) -> int:
    return Counter(values).most_common(1)[0][0] if values else 0


class _Reader:
    """The file's first lines settle its delimiter and its columns."""

    def __init__(self, text: Text) -> None:
        self.text = text
        lines = [line for line in map(_trimmed, text.head_lines()) if line and not line.startswith("#")]
        if not lines:
            raise DataError(f"{text.name} has no tokens. The export or download may have failed.")
        self.has_tabs = 2 * sum("\t" in line for line in lines) > len(lines)
        rows = [self._fields(line) for line in lines if not line.startswith(_DOCUMENT_START)] or [[""]]
        widths = [len(row) for row in rows]
        # An editor may have taken the tabs of empty columns from the ends of lines.
        self.width = max(widths) if self.has_tabs else _commonest(widths)
        check_width(text.name, self.width)

        self.has_header = _is_header(rows[0], self.width)
        firsts = [row[0] for row in rows[self.has_header :]]
        numbers = sum(re.fullmatch(r"\d+([-.]\d+)?", cell) is not None for cell in firsts)
        self.is_numbered = self.width > 1 and numbers > _NUMBERED_SHARE * len(firsts)
        self.names = rows[0] if self.has_header else self._unwritten_names()
        self.misc = self.names.index("MISC") if "MISC" in self.names else None
        self.form = self.names.index("FORM") if "FORM" in self.names else int(self.is_numbered)
        miscs = [] if self.misc is None else [row[self.misc] for row in rows if len(row) > self.misc]
        self.entity_key = conllu.entity_key(miscs)

    def _unwritten_names(self) -> list[str]:
        declared = re.search(r"(?m)^# ?global\.columns ?= ?(.*)", self.text.head)
        if declared and len(declared[1].split()) == self.width:
            return declared[1].split()
        if self.is_numbered and self.width == len(conllu.COLUMNS):
            return conllu.COLUMNS
        return positions(self.width)

    @property
    def kind(self) -> str:
        kind = "CoNLL-U" if "FORM" in self.names else "CoNLL"
        return f"{kind}, {'tabs' if self.has_tabs else 'spaces'}, {self.text.encoding}"

    def table(self, with_source: bool) -> Table:
        with_source = with_source and self.names == conllu.COLUMNS
        columns = [*self.names, *["NER"] * bool(self.entity_key), SENTENCE_TEXT, "# id", "# document"]
        text_at, id_at, document_at = range(len(columns) - 3, len(columns))
        columns += [SENTENCE_SOURCE] * with_source
        records = self._records(with_source)
        table = Table(self.text.name, self.kind, columns, records, findings=self.text.findings)

        table.bookkeeping = set(range(text_at, len(columns)))
        if self.is_numbered:
            table.bookkeeping.add(0)
        if table.values("# id"):
            table.roles["id"] = [id_at]
        if len(set(table.values("# document"))) >= _LEAST_DOCUMENTS_TO_GROUP:
            table.roles["group"] = [document_at]
        return table

    def sentence_labels(self) -> list[str]:
        """The comments and the columns that give a whole sentence a label, by the file's first lines."""
        sentences = [
            own for own in self._sentences(self.text.head_lines()) if own.rows and not own.misfit_line
        ]
        if not sentences:
            return []
        wanted = self.text.options.label
        keys = [
            key for key in sentences[0].comments if key in wanted or names.is_like_a_label(names.folded(key))
        ]
        columns = [name for name in self.names if name in wanted]
        if keys or columns:
            return keys + columns
        # What follows the tags is a remark on them, such as the annotator's name.
        tagged = [
            at for at in range(self.width) if all(SPAN_TAG.fullmatch(row[at]) for row in sentences[0].rows)
        ]
        before_tags = range(self.form + 1, min((at for at in tagged if at > self.form), default=0))
        return [self.names[at] for at in before_tags if _labels_sentences(sentences, at)]

    def labelled_table(self, labels: list[str]) -> Table:
        """A record for each sentence, with its text and the `labels`."""

        def records() -> Iterator[Record]:
            for sentence in self._sentences(self.text.lines()):
                if sentence.misfit_line:
                    yield sentence.misfit_line, _MISFIT
                elif sentence.rows:
                    tokens = self._tokens(sentence)
                    text = self._text(sentence, tokens) or " ".join(token.form for token in tokens)
                    values = dict(zip(self.names, sentence.rows[0], strict=True)) | sentence.comments
                    yield sentence.line, [text, _id(sentence), *map(values.get, labels)]

        roles = {"text": [0]} | ({"label": [2]} if len(labels) == 1 else {})
        columns = ["text", "id", *labels]
        return Table(self.text.name, self.kind, columns, records(), findings=self.text.findings, roles=roles)

    def _fields(self, line: str) -> list[str]:
        # Only ASCII separates: a no-break or an ideographic space may be a token, or a part of one.
        if self.has_tabs and "\t" in line:
            return [cell.strip(" ") or cell for cell in line.split("\t")]
        return re.split(r"[ \t]+", line.lstrip(" \t"))

    def _is_comment(self, line: str, sentence: _Sentence) -> bool:
        """`#` is a token too, and so is a hashtag."""
        if not line.startswith("#"):
            return False
        if self.is_numbered or _KEYED_COMMENT.fullmatch(line):
            return True
        if self.has_tabs:
            return "\t" not in line
        return not sentence.rows and len(self._fields(line)) != self.width

    def _records(self, with_source: bool) -> Iterator[Record]:
        document = 0
        for sentence in self._sentences(self.text.lines()):
            if not sentence.comments.keys().isdisjoint({"newdoc", "newdoc id"}):
                document += 1
            if sentence.misfit_line:
                yield sentence.misfit_line, _MISFIT
            elif tokens := self._tokens(sentence):
                cells = [
                    *self._columns(tokens),
                    self._text(sentence, tokens),
                    _id(sentence),
                    document or None,
                ]
                if with_source:
                    cells.append("\n".join([*sentence.comment_lines, *map("\t".join, sentence.rows)]))
                yield sentence.line, cells

    def _sentences(self, lines: Iterable[str]) -> Iterator[_Sentence]:
        sentence = _Sentence()
        skips_header = self.has_header
        for number, line in enumerate(map(_trimmed, lines), 1):
            if not line or line.startswith(_DOCUMENT_START):
                if sentence.rows:
                    yield sentence
                    sentence = _Sentence()
                if line:
                    sentence.comments["newdoc"] = ""
            elif self._is_comment(line, sentence):
                sentence.comment_lines.append(line)
                if match := _KEYED_COMMENT.fullmatch(line):
                    sentence.comments[match[1] or match[3]] = match[2] or ""
            elif skips_header:
                skips_header = False
            else:
                self._add_token(sentence, number, self._fields(line))
        yield sentence

    def _add_token(self, sentence: _Sentence, line: int, row: list[str]) -> None:
        if self.has_tabs or (self.is_numbered and conllu.is_no_word(row[0])):
            row += [""] * (self.width - len(row))
        if len(row) != self.width:
            sentence.misfit_line = sentence.misfit_line or line
        sentence.line = sentence.line or line
        sentence.rows.append(row)

    def _tokens(self, sentence: _Sentence) -> list[conllu.Token]:
        if self.is_numbered:
            return list(conllu.tokens_in(sentence.rows, self.form))
        return [conllu.Token(row[self.form], [row], row) for row in sentence.rows]

    def _columns(self, tokens: list[conllu.Token]) -> list[list[str]]:
        rows = [self._cells(token) for token in tokens]
        return [list(column) for column in zip(*rows, strict=True)]

    def _cells(self, token: conllu.Token) -> list[str]:
        words = token.words
        if self.entity_key and self.misc is not None:
            words = [[*word, conllu.notes(word[self.misc]).get(self.entity_key) or "O"] for word in words]
        if len(words) == 1:
            return words[0]
        cells = list(map(conllu.joint_tag, zip(*words, strict=True)))
        cells[self.form] = token.form
        return cells

    def _text(self, sentence: _Sentence, tokens: list[conllu.Token]) -> str | None:
        """As a comment has it, or else as MISC spaces the tokens."""
        text = sentence.comments.get("text")
        if text is not None or self.misc is None or "FORM" not in self.names:
            return text
        has_space = [
            own.spacing is not None and conllu.NO_SPACE not in own.spacing[self.misc] for own in tokens
        ]
        return "".join(own.form + " " * space for own, space in zip(tokens, has_space, strict=True)).rstrip(
            " "
        )


def _id(sentence: _Sentence) -> str | None:
    return sentence.comments.get("sent_id") or sentence.comments.get("id")


def _labels_sentences(sentences: list[_Sentence], column: int) -> bool:
    """Whether a column has one value throughout each sentence, and that is no mere filler."""
    values = [{row[column] for row in sentence.rows} for sentence in sentences]
    distinct = set().union(*values)
    if any(len(own) > 1 for own in values) or not any(map(str.isalnum, "".join(distinct))):
        return False
    return len(distinct) > 1 or len(sentences) >= _LEAST_SENTENCES_OF_ONE_LABEL


def _trimmed(line: str) -> str:
    return line.rstrip(" \t\r")


def _is_header(row: list[str], width: int) -> bool:
    names = {cell.lower() for cell in row}
    return len(row) == width and bool(names & _HEADER_WORDS) and bool(names & _HEADER_TAGS)
