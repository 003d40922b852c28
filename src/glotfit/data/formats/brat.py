"""brat's standoff format: each text is a .txt file, and its spans are the lines of an .ann file."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from glotfit.config.data import DataOptions
from glotfit.data.findings import Finding
from glotfit.data.formats.table import Occurrences, Problem, Record, Table
from glotfit.data.sources.decoding import Text
from glotfit.data.sources.files import File, Part
from glotfit.data.sources.streams import Content

# T1, a tab, the type with the offsets of one fragment or of several, a tab, and the span's text.
_SPAN = re.compile(r"T\S*\s+(\S+) (\d{1,11} \d{1,11}(?:;\d{1,11} \d{1,11})*)(?:\s(.*))?")


def read_brat(part: Part, options: DataOptions) -> Table:
    """A row for each text. The part's files are each text, followed by its annotations."""
    findings: list[Finding] = []
    texts, annotations = part.files[::2], part.files[1::2]

    def read(file: File) -> str:
        with ExitStack() as stack:
            text = Text(Content(file.source, options, stack))
            whole = text.read_whole()
        findings.extend(text.findings)
        return whole

    def records() -> Iterator[Record]:
        others = Occurrences("line", "with relations, events or notes, which a tagger does not learn.")
        for number, (text, annotation) in enumerate(zip(texts, annotations, strict=True), 1):
            lines = [line.strip() for line in re.split("[\r\n]", read(annotation)) if line.strip()]
            others.count += sum(not line.startswith("T") for line in lines)
            spans = _spans([line for line in lines if line.startswith("T")])
            name = text.source.name.removeprefix(f"{part.name}/")
            yield number, spans if isinstance(spans, Problem) else (read(text).rstrip("\r\n"), spans, name)
        findings.extend(others.findings(part.name))

    return Table(
        part.name,
        "brat",
        ["text", "spans", "file"],
        records(),
        findings=findings,
        roles={"text": [0], "label": [1], "id": [2]},
        files=[file.source.name for file in annotations],
        blank_answer="doubtful",  # brat makes an empty file for a text that nobody has opened
    )


def _spans(lines: list[str]) -> list[dict[str, Any]] | Problem:
    """Each fragment of a span that has gaps is a span of its own."""
    spans = []
    for line in lines:
        match = _SPAN.fullmatch(line)
        if match is None:
            return Problem("a line that begins with T is no span", "Write it as: T1<tab>PER 0 4<tab>Mira")
        fragments = match[2].split(";")
        for start, end in map(str.split, fragments):
            mention = match[3] if len(fragments) == 1 else None
            spans.append({"start": int(start), "end": int(end), "label": match[1], "text": mention})
    return spans
