"""Plain text as paragraphs between blank lines."""

import re

from glotfit.data.documents.document import Document
from glotfit.data.documents.rules import Rules

_PARAGRAPH = re.compile(r"\S[^\n]*+(?:\n[^\S\n]*+\S[^\n]*+)*+")


class Paragraphs(Document):
    title = "plain text"
    endings = ()

    def read(self) -> None:
        for paragraph in _PARAGRAPH.finditer(self.source):
            text = paragraph[0].rstrip()
            self.add(text, paragraph.start(), paragraph.start() + len(text), str, Rules(wrapped=True))
