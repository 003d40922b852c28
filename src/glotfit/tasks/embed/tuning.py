"""How `tune` tries sentence encoders."""

from collections.abc import Sequence

from glotfit.tasks import tuning
from glotfit.tasks.embed.settings import EmbedSettings


class EmbedderTuner(tuning.Tuner):
    settings: EmbedSettings

    def candidates(self, few_rows: bool) -> Sequence[tuning.Candidate]:
        return tuning.GRANITE_311M, tuning.GRANITE_97M, tuning.MINILM, tuning.GRANITE_107M

    def probes(self, few_rows: bool) -> bool:
        """Each candidate embeds already, and few pairs change little. A teacher changes everything."""
        return few_rows and not self.settings.teacher
