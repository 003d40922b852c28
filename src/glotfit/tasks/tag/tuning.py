"""How `tune` tries and judges taggers."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_softmax

from glotfit.data import Row
from glotfit.models.backends import Executor
from glotfit.predictor import Predictor
from glotfit.runs.predictions import Record
from glotfit.tasks import tuning
from glotfit.tasks.tag.decoding import CrfDecoder, Emissions, TagSet
from glotfit.tasks.tag.pieces import PieceReader
from glotfit.tasks.tag.predictor import Tagger
from glotfit.tasks.tag.spans import SpanTypes, scorable, tag_names, true_spans, words_of


class TaggerTuner(tuning.Tuner):
    def candidates(self, few_rows: bool) -> Sequence[tuning.Candidate]:
        return tuning.XLM_R_BASE, tuning.XLM_R_LARGE, tuning.GRANITE_311M, tuning.GRANITE_97M, tuning.MINILM

    def logits(
        self, predictor: Predictor, rows: list[Row], records: list[Record], executor: Executor
    ) -> np.ndarray | None:
        """[words, tags + 1]: log-probabilities, and then `Emissions.joined`."""
        assert isinstance(predictor, Tagger)
        texts = [words for words in map(words_of, rows) if len(words)]
        if not isinstance(predictor.reader, PieceReader) or not texts:  # an LSTM has transitions too
            return None
        emissions = predictor.emissions(texts, executor)
        return np.vstack(
            [np.column_stack([log_softmax(own.logits, axis=1), own.joined]) for own in emissions]
        )

    def records_of(self, rows: list[Row], logits: np.ndarray) -> list[Record]:
        types = self.corpus.labels
        assert isinstance(types, SpanTypes)
        decoder = CrfDecoder(TagSet(tag_names(types.names, types.plain), types.plain))
        texts = [words_of(row) for row in rows]
        by_text = np.split(logits, np.cumsum([len(words) for words in texts])[:-1])
        records: list[Record] = []
        for row, words, own in zip(rows, texts, by_text, strict=True):
            found = scorable(decoder.decode(words, Emissions(own[:, :-1], own[:, -1] > 0)).spans, row)
            records.append({"reference": types.respelt(true_spans(row)), "output": found})
        return records
