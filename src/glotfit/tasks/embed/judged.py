"""Retrieval data as pairs: each query with every passage that its qrels call relevant."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from glotfit.config.data import DataOptions
from glotfit.config.train import CorpusOptions
from glotfit.data import Finding, Row, read_inputs
from glotfit.data.columns.opening import Opened
from glotfit.data.columns.pairing import Sides
from glotfit.data.findings import counted, finding_at, listed
from glotfit.data.passages import PassageReading, for_other_file
from glotfit.data.qrels import Qrels, read_qrels
from glotfit.data.rows.builders import Cells
from glotfit.data.rows.pair_builders import PairBuilder
from glotfit.data.rows.passages import Passages, with_title
from glotfit.data.rows.row import UNDETERMINED
from glotfit.data.sources.layout import Part
from glotfit.data.sources.source import Source
from glotfit.errors import DataError, SettingsError


class Judgment(NamedTuple):
    """A pair's `extra`, as a plain tuple."""

    corpus: int  # a position among the split's corpora
    passage: int  # a position in that corpus
    grade: float
    lost_grades: tuple[float, ...]  # of the query's relevant passages that the corpus lacks


class RetrievalFiles:
    """The corpora and the qrels of one command. A corpus is read once, however many splits use it."""

    def __init__(self, options: DataOptions) -> None:
        self._options = for_other_file(options)
        self._corpus_specs: list[str] = getattr(options, "corpus", [])
        self.qrels_paths: list[str] = getattr(options, "qrels", [])
        # In training, a BEIR folder's own qrels are what divides it into splits.
        self._qrels_replace_a_folders = not isinstance(options, CorpusOptions)
        self._qrels_are_used = False
        self._numbers: dict[Source, int] = {}
        self._findings: list[Finding] = []
        self.corpora: list[Passages] = []
        if self._corpus_specs:
            self._read_corpus(self._corpus_specs)

    def corpus_number(self, part: Part) -> int:
        """Of the corpus that the part's queries are searched in."""
        if part.kind == "judged":
            _, _, corpus = (file.source for file in part.files)
            if corpus not in self._numbers:
                self._numbers[corpus] = len(self.corpora)
                self._read_corpus(part)
            return self._numbers[corpus]
        if not self._corpus_specs:
            raise SettingsError("--qrels names passages by their ids. Give the passages with --corpus.")
        return 0

    def qrels(self, part: Part) -> Qrels:
        """The judgments of the part's queries."""
        if part.kind == "judged" and not (self.qrels_paths and self._qrels_replace_a_folders):
            _, qrels, _ = (file.source for file in part.files)
            return read_qrels([qrels], self._options)
        self._qrels_are_used = True
        return read_qrels(map(Source, self.qrels_paths), self._options)

    def findings(self) -> Iterator[Finding]:
        """Once all the data has been read."""
        yield from self._findings
        if self.qrels_paths and not self._qrels_are_used:
            message = "--qrels is not used: it is for a file of queries alone, and the data has its answers."
            yield Finding("warning", message, quotes=())
        if self._corpus_specs and self._numbers:
            message = "The queries of a BEIR folder are searched in its own corpus, and not in --corpus."
            yield Finding("note", message, quotes=())

    def _read_corpus(self, data: Sequence[str] | Part) -> None:
        rows = read_inputs(
            PassageReading("embed"), data, self._options, skips_unusable=True, notify=self._findings.append
        )
        try:
            corpus = Passages(rows)
        except DataError as error:
            if "--text" not in str(error):
                raise
            advice = "No flag applies to a corpus, though: name its columns `id` and `text` in the file."
            raise DataError(f"{error}\n{advice}") from None
        if not corpus.rows:
            raise DataError("The corpus has no passage with a text. Check --corpus, or the BEIR folder.")
        self.corpora.append(corpus)


class JudgedBuilder(PairBuilder):
    """Makes the rows of a table of queries. One that has no judgments belongs to another split."""

    def __init__(self, opened: Opened, sides: Sides, files: RetrievalFiles) -> None:
        super().__init__(opened, sides)
        if "id" not in opened.roles.chosen and not opened.table.plain:
            advice = "The qrels name each query by its id: give --id. If the file has pairs, give --target."
            raise opened.roles.missing("id", advice)
        self._corpus_number = files.corpus_number(opened.part)
        self._corpus = files.corpora[self._corpus_number]
        self._qrels = files.qrels(opened.part)
        self._judged: set[str] = set()
        self._unjudged_count = 0
        self._unanswered: list[str] = []
        self._lost_passages: list[str] = []

    def examples(self, cells: Cells, number: int) -> Sequence[Row]:
        query = self.input(cells)
        query_id = str(number + 1) if self.opened.table.plain else (query.id or "").strip()
        if query_id not in self._qrels:
            self._unjudged_count += 1
            return ()
        self._judged.add(query_id)
        query.id = query.group = query_id
        query.target_lang = self._corpus.lang or query.target_lang or UNDETERMINED

        positions = self._corpus.position_of_id
        grades = {passage: grade for passage, grade in self._qrels[query_id].items() if grade > 0}
        lost = [passage for passage in grades if passage not in positions]
        self._lost_passages += lost
        lost_grades = tuple(grades.pop(passage) for passage in lost)
        if not grades:
            self._unanswered.append(query_id)
        rows = []
        for passage in sorted(grades, key=lambda passage: (-grades[passage], passage)):
            judgment = Judgment(self._corpus_number, positions[passage], grades[passage], lost_grades)
            text = with_title(self._corpus.rows[judgment.passage])
            rows.append(replace(query, targets=(text,), extra=tuple(judgment)))
        return rows

    def findings(self) -> Iterator[Finding]:
        yield from super().findings()
        name = self.opened.table.name
        if not self._judged:
            raise DataError(
                f"{name}: no query has an id that the qrels have, such as {listed(self._qrels, 3)}.\n"
                "Check that the files belong together, or name the column with --id."
            )
        if len(self._unanswered) == len(self._judged):
            lost = f" It lacks {listed(self._lost_passages, 3)}." if self._lost_passages else ""
            raise DataError(
                f"{name}: no query has a passage in the corpus with a grade above 0.{lost}\n"
                "Check that the corpus and the qrels belong together."
            )
        if self._unjudged_count and self.opened.part.kind != "judged":
            message = f"{counted(self._unjudged_count, 'row')} left out: the qrels do not have their ids."
            yield finding_at("note", name, [], message, quotes=())
        faults = {
            "the qrels judge queries that it lacks": sorted(self._qrels.keys() - self._judged),
            "queries with no relevant passage in the corpus are left out": self._unanswered,
            "relevant passages that the corpus lacks count as not found": self._lost_passages,
        }
        for fault, ids in faults.items():
            if ids:
                examples = listed(ids, 3)
                yield finding_at("warning", name, [], f"{fault}: {examples}.", quotes=[examples])
