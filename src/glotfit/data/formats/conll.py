"""CoNLL and CoNLL-U: a token on each line, and a blank line after each sentence.

A record is a sentence. Each column holds a list with a cell for each token, and the comments that matter
follow as columns of their own.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from glotfit.data.formats.table import Expect, Problem, Record, Table, positions
from glotfit.data.limits import check_width
from glotfit.data.sources.decoding import Text
from glotfit.errors import DataError

CONLL_ENDINGS = frozenset({"conll", "conllu", "conllup", "iob", "iob2", "bio", "bioes", "bmes"})
SENTENCE_TEXT = "# text"

_CONLLU_COLUMNS = ["ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC"]
_HEADER_WORDS = frozenset({"token", "tokens", "word", "words", "form"})
_HEADER_TAGS = frozenset({"tag", "tags", "label", "labels", "ner", "ner_tags", "pos", "upos"})
_DOCUMENT_START = "-DOCSTART-"
# With fewer documents, holding out whole ones would give a validation set of any size.
_LEAST_DOCUMENTS_TO_GROUP = 20
_LEAST_REGULAR_LINES = 20
_NUMBERED_SHARE = 0.75  # of the lines, so that a stray one does not make the numbers the tokens
_SPAN_TAG = re.compile(r"O|[BIESLU]-\S+")
# Without a space after the # or before the =, it is a hashtag.
_KEYED_COMMENT = re.compile(r"#(?: |(?=\S+ =))(\w[\w.-]*(?: id)?) ?[=:](?: (.*))?|# (newdoc|newpar)")
_NO_TOKEN = re.compile(r"\d+[-.]\d+")  # CoNLL-U's ranges and empty nodes
_ENTITY_IN_MISC = re.compile(r"(?:^|\|)(?:NER|NE|ner|name)=([^|]+)")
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
    if "" not in lines and not is_expected:
        return False
    if width == 10 and [row[0] for row in rows].count("1") > 1 and rows[0][0].startswith("1"):
        return True  # CoNLL-U numbers the words of each sentence.
    for column in range(1, width):
        tags = [row[column] for row in rows if column < len(row) and _SPAN_TAG.fullmatch(row[column])]
        if len(tags) >= 0.9 * len(rows) and len(set(tags)) > 1:
            return True
    return False


def read_conll(text: Text) -> Table:
    return _Reader(text).table()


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
        self.has_entities_in_misc = self.misc is not None and any(
            _ENTITY_IN_MISC.search(row[self.misc]) for row in rows if len(row) > self.misc
        )

    def _unwritten_names(self) -> list[str]:
        declared = re.search(r"(?m)^# ?global\.columns ?= ?(.*)", self.text.head)
        if declared and len(declared[1].split()) == self.width:
            return declared[1].split()
        if self.is_numbered and self.width == len(_CONLLU_COLUMNS):
            return _CONLLU_COLUMNS
        return positions(self.width)

    def table(self) -> Table:
        columns = [*self.names, *["NER"] * self.has_entities_in_misc, SENTENCE_TEXT, "# id", "# document"]
        text_at, id_at, document_at = range(len(columns) - 3, len(columns))
        kind = "CoNLL-U" if "FORM" in self.names else "CoNLL"
        kind += f", {'tabs' if self.has_tabs else 'spaces'}, {self.text.encoding}"
        table = Table(self.text.name, kind, columns, self._records(), findings=self.text.findings)

        table.bookkeeping = {text_at, id_at, document_at}
        if self.is_numbered:
            table.bookkeeping.add(0)
        if table.values("# id"):
            table.roles["id"] = [id_at]
        if len(set(table.values("# document"))) >= _LEAST_DOCUMENTS_TO_GROUP:
            table.roles["group"] = [document_at]
        return table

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

    def _records(self) -> Iterator[Record]:
        document = 0
        for sentence in self._sentences():
            if not sentence.comments.keys().isdisjoint({"newdoc", "newdoc id"}):
                document += 1
            if sentence.misfit_line:
                yield sentence.misfit_line, _MISFIT
            elif sentence.rows:
                yield sentence.line, [*self._cells(sentence), document or None]

    def _sentences(self) -> Iterator[_Sentence]:
        sentence = _Sentence()
        skips_header = self.has_header
        for number, line in enumerate(map(_trimmed, self.text.lines()), 1):
            if not line or line.startswith(_DOCUMENT_START):
                if sentence.rows:
                    yield sentence
                    sentence = _Sentence()
                if line:
                    sentence.comments["newdoc"] = ""
            elif self._is_comment(line, sentence):
                if match := _KEYED_COMMENT.fullmatch(line):
                    sentence.comments[match[1] or match[3]] = match[2] or ""
            elif skips_header:
                skips_header = False
            else:
                self._add_token(sentence, number, self._fields(line))
        yield sentence

    def _add_token(self, sentence: _Sentence, line: int, row: list[str]) -> None:
        if self.is_numbered and _NO_TOKEN.fullmatch(row[0]):
            return
        if self.has_tabs:
            row += [""] * (self.width - len(row))
        if len(row) != self.width:
            sentence.misfit_line = sentence.misfit_line or line
        sentence.line = sentence.line or line
        sentence.rows.append(row)

    def _cells(self, sentence: _Sentence) -> list[Any]:
        columns = [list(column) for column in zip(*sentence.rows, strict=True)]
        text = sentence.comments.get("text")
        if self.misc is not None:
            misc = columns[self.misc]
            if self.has_entities_in_misc:
                columns.append([match[1] if match else "O" for match in map(_ENTITY_IN_MISC.search, misc)])
            if text is None and "FORM" in self.names:
                gaps = ["" if "SpaceAfter=No" in cell else " " for cell in misc]
                text = "".join(map(str.__add__, columns[self.names.index("FORM")], gaps)).rstrip(" ")
        return [*columns, text, sentence.comments.get("sent_id") or sentence.comments.get("id")]


def _trimmed(line: str) -> str:
    return line.rstrip(" \t\r")


def _is_header(row: list[str], width: int) -> bool:
    names = {cell.lower() for cell in row}
    return len(row) == width and bool(names & _HEADER_WORDS) and bool(names & _HEADER_TAGS)
