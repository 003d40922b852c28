"""How pairs are read for embedding: with hard negatives, a similarity score or several positives."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from glotfit.config.data import DataOptions
from glotfit.data import passages
from glotfit.data.checks import pairs as pair_checks
from glotfit.data.columns import names
from glotfit.data.columns.opening import RoleTable
from glotfit.data.columns.pairing import Sides, holds_pairs, infer_sources
from glotfit.data.columns.profile import Column
from glotfit.data.columns.roles import Roles
from glotfit.data.findings import Finding, listed
from glotfit.data.formats.table import Problem, as_number
from glotfit.data.rows.builders import Cells, RowBuilder, text_problem
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.labels import LabelSpace
from glotfit.data.rows.pair_builders import PairBuilder
from glotfit.data.rows.passages import Passages
from glotfit.data.rows.row import Row
from glotfit.data.spec import PairDataSpec, Spelling
from glotfit.tasks.embed.qrels import QrelsBuilder, RetrievalFiles

_NO_SCORE = Problem("the score is not a number", "Correct it, or name another column with --score.")
_POSITIVES = names.words("positives positive_passages positive_ctxs pos_passages")
_NEGATIVES = (
    *names.NEGATIVE,
    names.words("hard_negative_ctxs"),
    names.words("negative_passages negative_ctxs neg_passages"),
)


class EmbedDataSpec(PairDataSpec):
    answer_roles = ("target", "negative", "score")
    sides = Sides(
        source_names=(names.QUERY | names.SOURCE, names.FIRST_OF_PAIR | names.QUESTION, names.PLAIN_TEXT),
        target_names=(names.POSITIVE | names.TARGET, names.SECOND_OF_PAIR | names.ANSWER, _POSITIVES),
        directed=False,
    )

    def with_answers(self, options: DataOptions) -> "EmbedDataSpec":
        return _RetrievalDataSpec(self.task, options)

    def infer_roles(self, roles: Roles) -> None:
        super().infer_roles(roles)
        if roles.labelled:
            negatives = roles.named(_NEGATIVES, lambda column: column.holds_texts, numbered=True)
            roles.settle("negative", negatives, several=True)
            _infer_score(roles)

    def row_builder(self, opened: RoleTable, labels: LabelSpace | None) -> RowBuilder:
        return _EmbedBuilder(opened, self.sides)

    def findings(self, data: Collection, labels: LabelSpace | None, spelling: Spelling) -> Iterator[Finding]:
        yield from pair_checks.copies(data)
        if not data.is_rated:
            languages = data.row_languages(spelling)
            yield from pair_checks.alignment_slips(data, languages)
            # Queries and passages differ in length by nature.
            yield from pair_checks.extreme_lengths(data, languages, any_lengths=True)


def _infer_score(roles: Roles) -> None:
    if roles.settle("score", roles.as_before("score", _is_graded) or roles.named(names.SCORE, _is_graded)):
        return
    if not roles.table.named and roles.settle("score", roles.free(_is_graded)):
        return
    for column in roles.named(names.LABEL, lambda column: len(column.counts) > 1):
        roles.say(
            "warning",
            f"every pair is taken to mean the same, whatever column {listed([column.name])} says. "
            "Remove those that do not, or give a similarity with --score.",
            quotes=(),
        )


def _is_graded(column: Column) -> bool:
    # Whole numbers beyond 0 and 1 under another name than `score` are classes, as in inference data.
    has_fractions = any("." in value or "," in value for value in column.counts)
    return column.is_numeric and (has_fractions or column.is_binary or column.key in names.SCORE[0])


class _EmbedBuilder(PairBuilder):
    def __init__(self, opened: RoleTable, sides: Sides) -> None:
        super().__init__(opened, sides)
        self._score = opened.roles.index("score")
        self._negatives = opened.roles.indexes("negative")

    def examples(self, cells: Cells, number: int) -> Sequence[Row]:
        rows = []
        for row in super().examples(cells, number):
            if self._negatives:
                self._add_negatives(row, cells)
            if self._score is not None:
                row.score = as_number(cells[self._score])
                if row.score is None and not row.problem:
                    row.problem = _NO_SCORE
            if len(row.targets) > 1:
                rows += [replace(row, targets=(positive,)) for positive in row.targets]
            else:
                rows.append(row)
        return rows

    def input(self, cells: Cells) -> Row:
        row = super().input(cells)
        row.target_lang = ""  # A text is embedded alone.
        return row

    def _add_negatives(self, row: Row, cells: Cells) -> None:
        negatives = self.texts(cells, self._negatives)
        if isinstance(negatives, Problem):
            row.problem = row.problem or negatives
        elif negatives:
            row.negatives = negatives
            row.problem = row.problem or text_problem("".join(negatives))


class _RetrievalDataSpec(EmbedDataSpec):
    """Also takes a table of queries alone, whose answers are in qrels and a corpus."""

    def __init__(self, task: str, options: DataOptions) -> None:
        super().__init__(task)
        self._files = RetrievalFiles(options)

    @property
    def corpora(self) -> Sequence[Passages]:
        return self._files.corpora

    def infer_roles(self, roles: Roles) -> None:
        if not self._holds_queries(roles):
            super().infer_roles(roles)
            return
        passages.infer_id(roles)
        passages.take_text_of_beir(roles, "source")
        infer_sources(roles, self.sides)

    def _holds_queries(self, roles: Roles) -> bool:
        if roles.is_judged:
            return True
        if not self._files.qrels_paths or "target" in roles.chosen:
            return False
        return passages.is_from_beir(roles) or not holds_pairs(roles, self.sides)

    def row_builder(self, opened: RoleTable, labels: LabelSpace | None) -> RowBuilder:
        if opened.roles.pairs[0].targets:
            return super().row_builder(opened, labels)
        return QrelsBuilder(opened, self.sides, self._files)

    def findings(self, data: Collection, labels: LabelSpace | None, spelling: Spelling) -> Iterator[Finding]:
        yield from self._files.findings()
        yield from super().findings(data, labels, spelling)


DATA_SPEC = EmbedDataSpec("embed")
