"""Qrels say which passages answer which query, and how well. Each relevant passage makes a pair."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

from glotfit.config.data import DataOptions, RetrievalOptions
from glotfit.config.ranking import RankingOptions
from glotfit.config.train import CorpusOptions
from glotfit.data import Finding, Row, read_inputs
from glotfit.data.columns import names
from glotfit.data.columns.kept import EVERY_COLUMN
from glotfit.data.columns.opening import RoleTable
from glotfit.data.columns.pairing import Sides
from glotfit.data.findings import counted, finding_at, listed
from glotfit.data.formats import open_table
from glotfit.data.formats.table import BLANK, Problem, Table, as_number, as_text
from glotfit.data.passages import PassageReading, for_other_file
from glotfit.data.rows.builders import Cells
from glotfit.data.rows.pair_builders import PairBuilder
from glotfit.data.rows.passages import Passages, with_title
from glotfit.data.rows.row import UNDETERMINED
from glotfit.data.sources.files import Part, Source
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError, SettingsError
from glotfit.terminal import excerpt

# By the query's id and then the passage's. A grade above 0 means relevant.
Qrels = dict[str, dict[str, float]]
# The columns of the query, the passage and the grade. Without a grade, every passage is relevant.
_Places = tuple[int, int, int | None]

_QUERY = names.words("query_id queryid qid q_id query topic topic_id question_id")
_PASSAGE = names.words("corpus_id doc_id docid docno pid passage_id document_id")
_GRADE = names.words("score relevance rel label grade")
_BY_WIDTH: dict[int, _Places] = {2: (0, 1, None), 3: (0, 1, 2), 4: (0, 2, 3)}  # 4 is TREC's layout
_FIX = "Each line of qrels has a query's id, a passage's id and a grade, as in: q1 d7 1"


# In the one pair of a scored query whose relevant passages the corpus all lacks. Its target is such an id.
NO_PASSAGE = -1


class Judgment(NamedTuple):
    """A pair's `extra`, as a plain tuple."""

    corpus: int  # a position among the split's corpora
    passage: int  # a position in that corpus, or NO_PASSAGE
    grade: float
    lost_grades: tuple[float, ...]  # of the query's relevant passages that the corpus lacks


def read_qrels(sources: Iterable[Source], options: DataOptions) -> Qrels:
    """From BEIR's tables, TREC's lines, or any table with such columns."""
    qrels: Qrels = {}
    # Ids look much like column names, so a header is recognised here, by those of qrels.
    options = options.model_copy(update={"header": False})
    for source in sources:
        with ExitStack() as stack:
            table = open_table(Content(source, options, stack), "texts")
            line = None
            for line, query, passage, grade in _judgments(table):
                if qrels.setdefault(query, {}).setdefault(passage, grade) != grade:
                    raise DataError(
                        f"{table.name}, line {line}: the query {excerpt(query)} has another grade for "
                        f"{excerpt(passage)} on an earlier line.\nKeep one of them."
                    )
            if line is None:
                raise DataError(f"{table.name} has no judgments.\n{_FIX}")
    return qrels


def _judgments(table: Table) -> Iterator[tuple[int, str, str, float]]:
    places = _named_places(table.columns, table.name)
    if places is None and table.named and not table.plain:
        raise DataError(f"{table.name} has no columns named query-id and corpus-id.\n{_FIX}")
    width = len(table.columns) if places else 0
    for line, cells in table.records:
        if isinstance(cells, Problem) and cells is not BLANK:
            raise DataError(f"{table.name}, line {line}: {cells}.\n{_FIX}")
        fields = [] if cells is BLANK else _fields(cells)
        if not any(fields):
            continue
        if places is None:
            width = len(fields)
            if places := _named_places(fields, table.name):
                continue
            places = _BY_WIDTH.get(width)
        if places is None or len(fields) != width or not (fields[places[0]] and fields[places[1]]):
            raise DataError(f"{table.name}, line {line}: {excerpt(' '.join(fields))} is no judgment.\n{_FIX}")
        grade = 1.0 if places[2] is None else as_number(fields[places[2]])
        if grade is None:
            raise DataError(f"{table.name}, line {line}: the grade is not a number.\n{_FIX}")
        yield line, fields[places[0]], fields[places[1]], grade


def _fields(cells: Sequence[Any]) -> list[str]:
    texts = [as_text(cell).strip() for cell in cells]
    return texts[0].split() if len(texts) == 1 else texts


def _named_places(header: Sequence[str], file: str) -> _Places | None:
    keys = [names.folded(name) for name in header]
    query, passage, grade = (
        next((index for index, key in enumerate(keys) if key in known), None)
        for known in (_QUERY, _PASSAGE, _GRADE)
    )
    if query is None or passage is None:
        return None
    if grade is None and len(header) > 2:  # or a passage that was judged irrelevant would count as relevant
        raise DataError(f"{file}: none of {listed(header)} is known as the grade.\nName that column `score`.")
    return query, passage, grade


class RetrievalFiles:
    """The corpora and the qrels of one command. A corpus is read once, however many splits use it."""

    def __init__(self, options: DataOptions) -> None:
        self._options = for_other_file(options)
        retrieval = options if isinstance(options, RetrievalOptions) else RetrievalOptions.parse({})
        self._corpus_specs = retrieval.corpus
        self.qrels_paths = retrieval.qrels
        # In training, a BEIR folder's own qrels are what divides it into splits.
        self._qrels_replace_a_folders = not isinstance(options, CorpusOptions)
        self._qrels_are_used = False
        self._keep = [EVERY_COLUMN] if isinstance(options, RankingOptions) and options.filter else []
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
            PassageReading("embed"),
            data,
            self._options,
            keep=self._keep,
            skips_unusable=True,
            notify=self._findings.append,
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


class QrelsBuilder(PairBuilder):
    """Makes the rows of a table of queries. One that has no judgments belongs to another split."""

    def __init__(self, opened: RoleTable, sides: Sides, files: RetrievalFiles) -> None:
        super().__init__(opened, sides)
        if "id" not in opened.roles.chosen and not opened.table.plain:
            advice = "The qrels name each query by its id: give --id. If the file has pairs, give --target."
            raise opened.roles.missing("id", advice)
        self._corpus_number = files.corpus_number(opened.part)
        self._corpus = files.corpora[self._corpus_number]
        self._qrels = files.qrels(opened.part)
        self._judged: set[str] = set()
        self._unjudged_count = 0
        self._unanswerable_count = 0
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
            if lost and self.opened.split != "train":  # it scores 0, as in trec_eval
                self._unanswerable_count += 1
                judgment = Judgment(self._corpus_number, NO_PASSAGE, 0.0, lost_grades)
                return [replace(query, targets=(lost[0],), extra=tuple(judgment))]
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
        if len(self._unanswered) + self._unanswerable_count == len(self._judged):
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
