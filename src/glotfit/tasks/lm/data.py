"""How running text is read for language modelling."""

from glotfit.data.formats import Expect
from glotfit.data.reading import Reading, Spelling
from glotfit.data.rows import holdout
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.labels import LabelSpace

_MAX_RUNS = 4
_MIN_RUN_DOCUMENTS = 100


class LmReading(Reading):
    own_settings = ("document_delimiter",)
    row_name = "document"
    compares_rows = False  # Memory stays flat, however large the corpus.

    def expects(self, labelled: bool) -> Expect:
        return "documents" if labelled else "lines"

    def held_out(
        self, train: Collection, labels: LabelSpace | None, spelling: Spelling, seed: int
    ) -> list[int]:
        return held_runs(train.tally.size, seed)


def held_runs(documents: int, seed: int) -> list[int]:
    """A few unbroken runs of documents, one in each stretch of the corpus, so that each has its context."""
    wanted = holdout.quota(documents)
    generator = holdout.seeded_generator(seed)
    runs = max(1, min(_MAX_RUNS, wanted // _MIN_RUN_DOCUMENTS))
    held: list[int] = []
    for run in range(runs):
        size = (wanted + run) // runs
        offset = int(generator.integers(documents // runs - size + 1))
        start = documents * run // runs + offset
        held += range(start, start + size)
    return held


READING = LmReading("lm")
