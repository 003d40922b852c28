"""How pairs are read for embedding: with hard negatives, a similarity score or several positives."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from glotfit.config.data import DataOptions
from glotfit.data import passages
from glotfit.data.checks import pairs as pair_checks
from glotfit.data.columns import names
from glotfit.data.columns.opening import RoleTable
from glotfit.data.columns.pairing import Sides, holds_pairs, infer_sources
from glotfit.data.columns.profile import Column
from glotfit.data.columns.roles import Roles
from glotfit.data.findings import Finding, listed
from glotfit.data.formats.table import Problem, as_number, as_text
from glotfit.data.rows.builders import Cells, RowBuilder, text_problem
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.labels import LabelSpace
from glotfit.data.rows.pair_builders import PairBuilder
from glotfit.data.rows.passages import Passages
from glotfit.data.rows.row import Row
from glotfit.data.rows.spellings import YES, are_answers, loosely
from glotfit.data.spec import PairDataSpec, Spelling
from glotfit.errors import DataError
from glotfit.tasks.embed.qrels import QrelsBuilder, RetrievalFiles

_NO_SCORE = Problem("the score is not a number", "Correct it, or name another column with --score.")
_UNLIKE = Problem(
    "its label does not say that the two texts mean the same",
    "To learn from such pairs, give each a --score.",
)
# The labels of inference and paraphrase data that make a pair one to learn from.
_ALIKE = YES | names.words(
    "entailment entails entailed duplicate paraphrase equivalent similar match relevant"
)
_RELATION_NAMES = (*names.LABEL, names.SCORE[1])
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
    # Whether a column with labels such as `entailment` chooses the pairs.
    follows_relations = True

    def with_answers(self, options: DataOptions) -> "EmbedDataSpec":
        return _RetrievalDataSpec(self.task, options)

    def infer_roles(self, roles: Roles) -> None:
        super().infer_roles(roles)
        if roles.labelled:
            negatives = roles.named(_NEGATIVES, lambda column: column.holds_texts, numbered=True)
            roles.settle("negative", negatives, several=True)
            if not _infer_score(roles) and self.follows_relations:
                _infer_relation(roles)

    def row_builder(self, opened: RoleTable, labels: LabelSpace | None) -> RowBuilder:
        return _EmbedBuilder(opened, self.sides)

    def findings(self, data: Collection, labels: LabelSpace | None, spelling: Spelling) -> Iterator[Finding]:
        yield from pair_checks.copies(data)
        if not data.is_rated:
            languages = data.row_languages(spelling)
            yield from pair_checks.alignment_slips(data, languages)
            # Queries and passages differ in length by nature.
            yield from pair_checks.extreme_lengths(data, languages, any_lengths=True)


def _infer_score(roles: Roles) -> bool:
    if roles.settle("score", roles.as_before("score", _is_graded) or roles.named(names.SCORE, _is_graded)):
        return True
    return not roles.table.named and roles.settle("score", roles.free(_is_graded))


def _infer_relation(roles: Roles) -> None:
    """The column that tells which pairs mean the same, as in inference data."""
    if found := roles.named(_RELATION_NAMES, _holds_relations):
        roles.settle("relation", found[:1])
        roles.table.bookkeeping = {*roles.table.bookkeeping, found[0].index}
        return
    is_sentence_pair = any(column.key in names.FIRST_OF_PAIR for column in roles.chosen.get("source", []))
    for column in roles.named(names.LABEL, lambda column: len(column.counts) > 1):
        if is_sentence_pair and column.is_numeric:
            raise DataError(
                f"{roles.table.name}: the numbers in column {listed([column.name])} may say which pairs mean "
                f"the same.\nIf a higher one means more alike, give {roles.flag('score', column)}. "
                "If they are classes, write their names, such as entailment."
            )
        roles.say(
            "warning",
            f"every pair is taken to mean the same, whatever column {listed([column.name])} says. "
            "Remove those that do not, or give a similarity with --score.",
            quotes=(),
        )


def _holds_relations(column: Column) -> bool:
    labels = list(map(_label_reader(column), column.counts))
    return are_answers(labels) or not (_ALIKE - YES | {"contradiction"}).isdisjoint(labels)


def _label_reader(column: Column) -> Callable[[str], str]:
    """What gives a class's name, also where the file stores its number."""
    declared = column.table.class_names.get(column.index, ())
    by_number = {str(number): name for number, name in enumerate(declared)}

    @lru_cache
    def label_of(value: str) -> str:
        return loosely(by_number.get(value, value))

    return label_of


def _is_graded(column: Column) -> bool:
    # Whole numbers beyond 0 and 1 under another name than `score` are classes, as in inference data.
    has_fractions = any("." in value or "," in value for value in column.counts)
    return column.is_numeric and (has_fractions or column.is_binary or column.key in names.SCORE[0])


class _EmbedBuilder(PairBuilder):
    def __init__(self, opened: RoleTable, sides: Sides) -> None:
        super().__init__(opened, sides)
        self._score = opened.roles.index("score")
        self._relations = {
            column.index: _label_reader(column) for column in opened.roles.chosen.get("relation", [])
        }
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
            for index, label_of in self._relations.items():
                if label_of(as_text(cells[index])) not in _ALIKE:
                    row.problem = row.problem or _UNLIKE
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
