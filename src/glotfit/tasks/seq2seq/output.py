"""What a model wrote for one row, and the count of what went wrong with such outputs."""

from collections import defaultdict
from dataclasses import dataclass

from glotfit.data import Row
from glotfit.data.findings import counted
from glotfit.data.rows.tally import Marks
from glotfit.tasks.seq2seq.translation.faults import FAULTS
from glotfit.tokens import Cuts


@dataclass(frozen=True)
class Output:
    text: str
    tokens: int
    unfinished: bool  # it reached the length limit
    cut: bool = False  # the model did not read all of the source
    faults: frozenset[str] = frozenset()  # keys of `FAULTS`, which only a translation has


class Troubles:
    """Counts the outputs of one command that the user should know of."""

    def __init__(self) -> None:
        self.cuts = Cuts()
        self.unfinished = 0
        self.faults: dict[str, Marks] = defaultdict(Marks)

    def add(self, key: str, row: Row, output: Output) -> None:
        """`key` is the language that a cut source is counted under."""
        self.cuts.add([key], [output.cut])
        self.unfinished += output.unfinished
        for fault in output.faults:
            self.faults[fault].add(row.file, row.line)

    def limit_messages(self, max_length: int) -> list[str]:
        messages = self.cuts.messages("sources", max_length)
        if self.unfinished:
            messages.append(
                f"{self.unfinished:,} outputs reached the length limit unfinished (--max-output-length)."
            )
        return messages

    def fault_messages(self) -> list[str]:
        """Each names the first lines that it is about, and quotes no text."""
        messages = []
        for name, fault in FAULTS.items():
            marks = self.faults[name]
            if marks.count:
                message = f"{counted(marks.count, 'translation')} {fault.words}."
                messages.append(marks.finding("warning", message).message if marks.file else message)
        return messages
