"""A folder for each class and a file for each text, as a table."""

from collections.abc import Iterator
from contextlib import ExitStack

from glotfit.config.data import DataOptions
from glotfit.data.findings import Finding, counted, listed
from glotfit.data.formats.table import Problem, Record, Table
from glotfit.data.limits import LimitError, field_limit, too_long
from glotfit.data.sources.decoding import Text
from glotfit.data.sources.layout import Part
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError

_UNREADABLE = Problem("the file is not readable text", "Remove it, or give --encoding.", malformed=True)
_SHOWN_GUESSES = 3


def class_folders(part: Part, options: DataOptions) -> Table:
    """A row for each file, labelled with the name of its folder."""
    findings: list[Finding] = []

    def records() -> Iterator[Record]:
        guesses = []
        for number, file in enumerate(part.files, 1):
            try:
                with ExitStack() as stack:
                    text = Text(Content(file.source, options, stack))
                    body = _whole(text)
            except LimitError:
                raise
            except DataError:
                yield number, _UNREADABLE
                continue
            guesses += text.findings
            yield number, (body, file.label, file.source.name.removeprefix(part.name + "/"))
        findings.extend(guesses[:_SHOWN_GUESSES])
        if more := guesses[_SHOWN_GUESSES:]:
            files = listed((finding.file for finding in more), 3, 200)
            message = f"The encoding was guessed for {counted(len(more), 'more file')}: {files}."
            findings.append(Finding("warning", message, quotes=()))

    return Table(
        part.name,
        "a folder for each class",
        ["text", "label", "file"],
        records(),
        findings=findings,
        roles={"text": [0], "label": [1], "id": [2]},
        files=[file.source.name for file in part.files],
    )


def _whole(text: Text) -> str:
    body = ""
    for block in text.blocks():
        body += block
        if len(body) > field_limit(text.options):
            raise too_long(text.name, 1, text.options)
    return body.rstrip("\r\n")
