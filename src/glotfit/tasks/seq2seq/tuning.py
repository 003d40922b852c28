"""How `tune` tries translators."""

from collections.abc import Sequence

from glotfit.data.rows.row import UNDETERMINED
from glotfit.tasks.seq2seq import defaults
from glotfit.tasks.seq2seq.languages import base_language
from glotfit.tasks.seq2seq.settings import TranslateSettings
from glotfit.tasks.tuning import Candidate, Tuner

# A model that translates already is useful after a few steps.
M2M100 = Candidate(defaults.M2M100, 484e6, 353e6, 1.94e9, 1 / 10)
M2M100_LARGE = Candidate("facebook/m2m100_1.2B", 1240e6, 1108e6, 4.96e9, 1 / 10)
T5_BASE = Candidate("google-t5/t5-base", 223e6, 198e6, 0.89e9, 1 / 10)
T5_SMALL = Candidate("google-t5/t5-small", 61e6, 44e6, 0.24e9, 1 / 10)
FLAN_T5_SMALL = Candidate("google/flan-t5-small", 77e6, 60e6, 0.31e9)
_T5_DIRECTIONS = {("en", "de"), ("en", "fr"), ("en", "ro")}


class TranslatorTuner(Tuner):
    settings: TranslateSettings

    def candidates(self, few_rows: bool) -> Sequence[Candidate]:
        """One that lacks a language refuses to start, and is then left out."""
        kinds, _ = self.corpus.train.kinds("lang", "target_lang")
        directions = {(row.lang or UNDETERMINED, row.target_lang or UNDETERMINED) for row in kinds}
        if any(UNDETERMINED in direction for direction in directions):
            return T5_BASE, FLAN_T5_SMALL, T5_SMALL
        suits_t5 = all(tuple(map(base_language, direction)) in _T5_DIRECTIONS for direction in directions)
        if suits_t5 and not self.settings.reverses_rows:
            return M2M100, T5_BASE, T5_SMALL, M2M100_LARGE
        return M2M100, M2M100_LARGE
