"""Several translation models as one: all their languages, and the model for a pair."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

from glotfit.data.detection import Detector
from glotfit.data.languages import english_name, fits_direction, same_language
from glotfit.data.rows.row import UNDETERMINED
from glotfit.predictor import Direction
from glotfit.server.errors import Refusal
from glotfit.server.model import ServedModel
from glotfit.terminal import excerpt

# In percent. With less confidence in another language, a text is taken to be in one that can be translated.
_SURE = 90
_CACHED = 1024  # there is a limit, as clients can name any languages


class Translators:
    def __init__(self, models: Sequence[ServedModel]) -> None:
        self.models = models
        self._directions = list(dict.fromkeys(own for model in models for own in model.directions))
        # A model may have forty thousand pairs to look through.
        self.model_for = lru_cache(_CACHED)(self._model_for)
        self._sources = lru_cache(_CACHED)(self._find_sources)

    @cached_property
    def languages(self) -> list[dict[str, Any]]:
        """Clients offer only the languages that are listed, so one that is only a target is listed too."""
        targets: dict[str, list[str]] = {}
        for source, target in self._directions:
            targets.setdefault(source, []).append(target)
            targets.setdefault(target, [])
        return [
            {"code": code, "name": english_name(code) or code, "targets": own}
            for code, own in targets.items()
        ]

    def _model_for(self, direction: Direction) -> ServedModel | None:
        """The first that has the pair, or else one whose pairs are unknown. None if nothing is to be done."""
        for model in self.models:
            if any(fits_direction(direction, own) for own in model.directions):
                return model
        if same_language(*direction):
            return None
        for model in self.models:
            if not model.directions:
                return model
        pair = " to ".join(map(excerpt, direction))
        raise Refusal(400, f"This server does not translate {pair}. /languages lists its languages.")

    def detect(self, texts: Sequence[str], target: str | None = None) -> list[dict[str, Any]]:
        """Each text's language. Where that is in doubt, it is one that can be translated into the target."""
        codes = self._detector.codes
        sources = self._sources(target)
        detections = []
        for text, percents in zip(texts, 100 * self._detector.probabilities(texts), strict=True):
            if not any(map(str.isalpha, text)):
                percents[:] = 0
            best = percents.argmax()
            if percents[best] < _SURE and sources:
                best = max(sources, key=percents.item)
            detections.append({"confidence": float(round(percents[best])), "language": codes[best]})
        return detections

    @cached_property
    def _detector(self) -> Detector:
        """It expects these models' languages, and knows all others too."""
        return Detector.of_model({language["code"]: 1 for language in self.languages})

    def _find_sources(self, target: str | None) -> list[int]:
        """The places among the detector's codes of those that can be translated into the target, if any."""
        sources = [own[0] for own in self._directions if fits_direction((None, target), own)]
        return [
            position
            for source in dict.fromkeys(sources if target else [own["code"] for own in self.languages])
            for position, code in enumerate(self._detector.codes)
            if code != UNDETERMINED and same_language(code, source)
        ]
