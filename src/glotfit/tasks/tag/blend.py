"""A blend of taggers: one CRF, with the weighted means of their words' logits and of their transitions."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from glotfit.config.commands import EvaluateOptions
from glotfit.data import Row
from glotfit.errors import RunError
from glotfit.models.backends import Executor
from glotfit.predictor import Evaluation, fixed_sample
from glotfit.runs.predictions import Record
from glotfit.runs.records import BLEND, ModelInfo
from glotfit.tasks.blend import Blend, MemberOutputs, Running, require_same_labels
from glotfit.tasks.tag.decoding import CrfDecoder, Emissions
from glotfit.tasks.tag.features import LstmBackend
from glotfit.tasks.tag.info import TaggerInfo
from glotfit.tasks.tag.predictor import Tagger
from glotfit.tasks.tag.words import Words

# Each try of some weights decodes the rows again, and a few weights need no more than these.
_MOST_FITTED_ROWS = 600


class BlendedTagger(Blend, Tagger):
    """Words are the same for every member, whatever pieces its tokenizer makes of them."""

    def __init__(self, info: ModelInfo, member_infos: Sequence[ModelInfo]) -> None:
        super().__init__(info, member_infos)
        own = TaggerInfo.of(info)
        self.tag_set = own.tag_set
        self.labels = self.tag_set.types
        self.max_length = own.max_length
        self.min_probability = own.min_probability
        # For each member, where the blend's tags are among its outputs.
        self._positions = [list(map(TaggerInfo.of(member).tags.index, own.tags)) for member in member_infos]
        # While weights are tried: the members' emissions for each text.
        self._remembered: dict[tuple[str, bytes, bytes], list[Emissions]] | None = None

    @staticmethod
    def describe(names: Sequence[str], infos: Sequence[ModelInfo]) -> dict[str, Any]:
        first, *_ = members = [TaggerInfo.of(info) for info in infos]
        require_same_labels(names, [member.tag_set.types.names for member in members])
        if len({member.plain_tags for member in members}) > 1:
            raise RunError(
                "Some of these runs tag every token, and others find spans. Blend runs of one kind."
            )
        max_length = min(member.max_length for member in members)
        return {"head": BLEND, "tags": first.tags, "plain_tags": first.plain_tags, "max_length": max_length}

    def emissions(self, texts: list[Words], executor: Executor) -> list[Emissions]:
        remembered = {} if self._remembered is None else self._remembered
        keys = [(words.text, words.starts.tobytes(), words.joined.tobytes()) for words in texts]
        if new := {key: words for key, words in zip(keys, texts, strict=True) if key not in remembered}:
            by_member = [member.emissions(list(new.values()), own) for member, own in self.runners(executor)]
            remembered.update(zip(new, map(list, zip(*by_member, strict=True)), strict=True))
        return [self._mixed(remembered[key]) for key in keys]

    def _mixed(self, by_member: list[Emissions]) -> Emissions:
        """A member that has no piece for a word gives it logits of 0, and so leaves it to the others."""
        logits = [own.logits[:, positions] for own, positions in zip(by_member, self._positions, strict=True)]
        joined = np.all([own.joined for own in by_member], axis=0)
        return Emissions(np.tensordot(self.weights, logits, 1), joined)

    def decoder(self) -> CrfDecoder:
        return CrfDecoder(self.tag_set, self._transitions())

    def _transitions(self) -> np.ndarray | None:
        """None if no member has learned any."""
        weighted = []
        for member, weight, positions in zip(self.members, self.weights, self._positions, strict=True):
            if isinstance(member, BlendedTagger):
                transitions = member._transitions()
            else:
                transitions = (
                    member.backend.transitions() if isinstance(member.backend, LstmBackend) else None
                )
            if transitions is not None:
                with_ends = [*positions, -1]
                weighted.append(weight * transitions[np.ix_(with_ends, with_ends)])
        return np.sum(weighted, axis=0) if weighted else None

    def member_outputs(
        self, rows: list[Row], stored: list[list[Record | None]], running: Running
    ) -> MemberOutputs:
        return _MemberEmissions(self, rows, running)


class _MemberEmissions(MemberOutputs):
    def __init__(self, blend: BlendedTagger, rows: list[Row], running: Running) -> None:
        self._rows = rows
        self._fitted_rows = fixed_sample(rows, _MOST_FITTED_ROWS)
        with running() as self._executor:
            self._blend = copy.copy(blend)
            self._blend._remembered = {}
            self.evaluation(blend.weights)  # the only one that runs the members

    def loss(self, weights: np.ndarray) -> float:
        self._blend.weights = weights
        decoded = self._blend.decoded(self._fitted_rows, self._executor, None, with_loss=True)
        return float(np.nansum([own.loss for _, _, own in decoded]))

    def evaluation(self, weights: np.ndarray) -> Evaluation:
        self._blend.weights = weights
        return self._blend.evaluate(self._rows, self._executor, EvaluateOptions.parse({}))
