"""Pairs as a retrieval problem: the queries, their answers, and the passages that each is searched among."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from glotfit.data import Row
from glotfit.data.findings import counted
from glotfit.data.languages import same_language
from glotfit.data.rows.passages import Passages, with_title
from glotfit.data.rows.row import UNDETERMINED
from glotfit.tasks.embed.metrics import RANKING_DEPTH, ranking_scores
from glotfit.tasks.embed.qrels import NO_PASSAGE, Judgment
from glotfit.vectors import neighbors


@dataclass
class Pool:
    """Passages, and the queries that are searched among them."""

    texts: list[int] = field(default_factory=list)  # of each passage, as a position in `RetrievalSet.texts`
    queries: list[int] = field(default_factory=list)
    passage_of_text: dict[str, int] = field(default_factory=dict)  # for pairs, which name no ids
    position_of_id: Mapping[str, int] = field(default_factory=dict)  # for qrels
    # Each row of the corpus and each added target, with its position in `texts`. Copies share one.
    rows: list[tuple[Row, int]] = field(default_factory=list)

    def as_in_files(self) -> tuple[list[Row], list[int]]:
        """The rows in the order in which `search` reads them, and the position of each in `texts`."""
        ordered = sorted(self.rows, key=lambda each: (not each[0].file, each[0].file, each[0].line))
        return [row for row, _ in ordered], [place for _, place in ordered]

    def search_order(self) -> np.ndarray:
        """Positions in `texts`. The earlier one wins a tie, which in trec_eval has the greater id."""
        if not self.position_of_id:
            return np.arange(len(self.texts))
        return np.array([self.position_of_id[name] for name in sorted(self.position_of_id, reverse=True)])


@dataclass
class Query:
    row: Row  # its first pair
    pool: Pool
    lost_grades: tuple[float, ...] = ()
    grades: dict[int, float] = field(default_factory=dict)  # by the passage's position in the pool
    stand_in: int | None = (
        None  # if the pool has no answer: the target, as a position in `RetrievalSet.texts`
    )

    @property
    def answers(self) -> list[int]:
        """Positions in `RetrievalSet.texts`, beginning with the target of `row`."""
        if self.stand_in is not None:
            return [self.stand_in]
        return [self.pool.texts[passage] for passage in self.grades]

    def without_itself(self, hits: list[int]) -> list[int]:
        """As in BEIR, the passage with the query's own id is no hit. But one that answers the query stays."""
        itself = self.pool.position_of_id.get(self.row.id or "")
        return [hit for hit in hits if hit != itself or hit in self.grades]


class RetrievalSet:
    """The queries that some pairs make, each with its answers. Pairs of one source are one query.

    A query of qrels is searched for in its whole corpus. That of a plain pair is searched for among the first
    corpus's passages, and the targets that those lack. `by_language` keeps to its target's language.
    """

    def __init__(self, rows: Iterable[Row], corpora: Sequence[Passages], by_language: bool = True) -> None:
        self.texts: list[str] = []  # of the passages, each once
        self.queries: list[Query] = []
        self.query_of_row: list[int] = []
        self.added_targets = 0
        self._corpora = corpora
        self._by_language = by_language
        self._text_positions: dict[str, int] = {}
        self._pools: dict[int | str, Pool] = {}  # by a corpus's number, or by the language of pairs' targets
        self._query_positions: dict[tuple[object, ...], int] = {}
        for row in rows:
            if row.extra is None:
                self._add_pair(row)
            else:
                self._add_judged(row, Judgment(*row.extra))

    @property
    def pools(self) -> list[Pool]:
        return list(self._pools.values())

    def ranked(self, queries: np.ndarray, texts: np.ndarray) -> list[tuple[dict[str, float], str]]:
        """Each query's scores and its first hit, from the unit vectors of the queries and of `texts`."""
        results = {}
        for pool in self.pools:
            order = pool.search_order()
            passages = texts[np.array(pool.texts)[order]]
            found = neighbors.exact_search(queries[pool.queries], passages, RANKING_DEPTH + 1)
            for position, nearest, cosines in zip(pool.queries, *found, strict=True):
                results[position] = self.judged(position, order[nearest[np.isfinite(cosines)]].tolist())
        return [results[position] for position in range(len(self.queries))]

    def judged(self, position: int, hits: list[int]) -> tuple[dict[str, float], str]:
        """A query's scores and its first hit, from its hits in its pool. An answer counts only once."""
        query = self.queries[position]
        hits = query.without_itself(hits)
        grades = [0.0 if hit in hits[:rank] else query.grades.get(hit, 0.0) for rank, hit in enumerate(hits)]
        scores = ranking_scores(grades, [*query.grades.values(), *query.lost_grades])
        return scores, self.texts[query.pool.texts[hits[0]]] if hits else ""

    def warnings(self) -> list[str]:
        if not self.added_targets:
            return []
        missing = counted(self.added_targets, "target")
        return [f"The corpus lacks {missing} of the pairs. They are searched along with it."]

    def _add_judged(self, row: Row, judgment: Judgment) -> None:
        if judgment.corpus not in self._pools:
            corpus = self._corpora[judgment.corpus]
            texts = [self._position(with_title(passage)) for passage in corpus.rows]
            rows = list(zip(corpus.rows, range(len(texts)), strict=True))
            self._pools[judgment.corpus] = Pool(texts, position_of_id=corpus.position_of_id, rows=rows)
        query = self._query((judgment.corpus, row.id), row, self._pools[judgment.corpus])
        query.lost_grades = judgment.lost_grades
        if judgment.passage == NO_PASSAGE:
            query.stand_in = self._position(row.targets[0])
        else:
            query.grades[judgment.passage] = judgment.grade

    def _add_pair(self, row: Row) -> None:
        lang = row.target_lang if self._by_language else UNDETERMINED
        if lang not in self._pools:
            self._pools[lang] = self._pool_in(lang)
        pool = self._pools[lang]
        target = row.targets[0]
        if _plain(target) not in pool.passage_of_text:
            self._add_passage(pool, Row(target, row.target_lang or UNDETERMINED))
            self.added_targets += 1
        self._query((), row, pool).grades[pool.passage_of_text[_plain(target)]] = 1.0

    def _pool_in(self, lang: str) -> Pool:
        """The passages in this language or in none. All of them, if none is in this language."""
        passages = self._corpora[0].rows if self._corpora else []
        known = {passage.lang for passage in passages} - {UNDETERMINED}
        wanted = {each for each in known if lang != UNDETERMINED and same_language(each, lang)} or known
        pool = Pool()
        for passage in passages:
            if passage.lang in wanted or passage.lang == UNDETERMINED:
                # A pair may quote a passage with or without its title.
                place = self._add_passage(pool, passage)
                pool.passage_of_text.setdefault(_plain(passage.text), place)
        return pool

    def _add_passage(self, pool: Pool, row: Row) -> int:
        """Its position in the pool. A copy of a right answer would count as a wrong one, so there is none."""
        text = with_title(row)
        place = pool.passage_of_text.setdefault(_plain(text), len(pool.texts))
        pool.rows.append((row, place))
        if place == len(pool.texts):
            pool.texts.append(self._position(text))
        return place

    def _query(self, identity: tuple[object, ...], row: Row, pool: Pool) -> Query:
        position = self._query_positions.setdefault((*identity, row.named_key, row.text), len(self.queries))
        if position == len(self.queries):
            self.queries.append(Query(row, pool))
            pool.queries.append(position)
        self.query_of_row.append(position)
        return self.queries[position]

    def _position(self, text: str) -> int:
        position = self._text_positions.setdefault(text, len(self.texts))
        if position == len(self.texts):
            self.texts.append(text)
        return position


def _plain(text: str) -> str:
    return " ".join(text.split())
