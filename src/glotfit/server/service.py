"""What every route is given: the models, the limits, and the way from a request's texts to their answers."""

import ipaddress
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any
from urllib.parse import urlsplit

from starlette.responses import Response

from glotfit.config.serve import ServeOptions
from glotfit.data import Row
from glotfit.data.rows.row import UNDETERMINED, text_row
from glotfit.errors import DataError
from glotfit.server.batcher import Answer, Batcher
from glotfit.server.bodies import json_in_slices
from glotfit.server.choice import Need, choose
from glotfit.server.corpus import ServedCorpus
from glotfit.server.errors import Refusal
from glotfit.server.metrics import Metrics, current_work
from glotfit.server.model import ServedModel

# A text, or a pair of texts.
Input = str | Sequence[str]

_PAIR_WARNING = "This model learned single texts, so it read the two texts of a pair as one."


class Service:
    def __init__(
        self,
        models: Sequence[ServedModel],
        options: ServeOptions,
        api_key: str | None,
        on_loopback: bool,
        corpus: ServedCorpus | None = None,
    ) -> None:
        self.models = models
        self.corpus = corpus
        self.options = options
        self.api_key = api_key
        # A web page can give its own name the address of loopback, and then call the server from the user's
        # browser. It lacks the key, though, and beyond loopback the server's names are the proxy's business.
        self._checks_host = api_key is None and (on_loopback or bool(options.allow_host))
        self._host_names = {_host_name(name) for name in ("localhost", options.host, *options.allow_host)}
        self.metrics = Metrics()
        self.batcher = Batcher(models, options.max_queue, self.metrics)

    @property
    def model(self) -> ServedModel:
        """The first. It is the one that /info describes, unless it is asked for another."""
        return self.models[0]

    @contextmanager
    def running(self) -> Iterator[None]:
        """Answer within the block."""
        with self.batcher.running(), self.corpus.watching() if self.corpus else nullcontext():
            yield

    def has(self, need: Need) -> bool:
        return bool(need.candidates(self.models))

    def choose(self, need: Need, name: str | None) -> ServedModel:
        return choose(self.models, need, name)

    def is_called(self, host: str) -> bool:
        """Whether a request with this Host header may be answered."""
        if not self._checks_host:
            return True
        name = _host_name(host)
        with suppress(ValueError):
            if ipaddress.ip_address(name).is_loopback:
                return True
        return name in self._host_names

    def admits(self, key: str | None) -> bool:
        """Whether a client that gave this API key may be answered."""
        if self.api_key is None:
            return True
        return secrets.compare_digest(_as_bytes(key or ""), _as_bytes(self.api_key))

    def check_count(self, texts: int) -> None:
        """Note how many texts the request has, and refuse too many."""
        if work := current_work.get(None):
            work.texts = max(work.texts, texts)
        if texts > self.options.max_texts:
            raise Refusal(
                422,
                f"The request has {texts:,} texts, and the most is {self.options.max_texts:,}. "
                "Send fewer at a time.",
            )

    def rows(
        self, inputs: Sequence[Input], lang: str | None = None, target_lang: str | None = None
    ) -> list[Row]:
        """The rows that `predict` would make of these. Languages that are not given are the server's."""
        self.check_count(len(inputs))
        inputs = [[item] if isinstance(item, str) else item for item in inputs]
        # A query that is paired with each text can come to far more than the body.
        if sum(len(text) for texts in inputs for text in texts) > self.options.max_body_bytes:
            message = f"The texts and pairs have over {self.options.max_body_bytes:,} characters. Send fewer."
            raise Refusal(413, message)
        lang = lang or self.options.source_lang or UNDETERMINED
        target_lang = target_lang or self.options.target_lang or ""
        return [text_row(texts, lang, target_lang) for texts in inputs]

    def rows_without_gaps(self, inputs: Sequence[Input], field: str) -> list[Row]:
        """For a protocol that has no empty result. It refuses an empty text."""
        rows = self.rows(inputs)
        if not rows or not all(row.text or row.second for row in rows):
            raise Refusal(400, f"`{field}` cannot be empty, and neither can any text in it.", "Empty")
        return rows


def check_pairs(model: ServedModel, rows: Sequence[Row]) -> str | None:
    """Refuse a pair that the model cannot read. Returns a warning if it would read one as a single text."""
    if all(row.second is None for row in rows):
        return None
    if not model.predictor.takes_pairs:
        raise DataError("The request has a pair of texts, and this model reads one text at a time.")
    return _PAIR_WARNING if model.predictor.learned_pairs is False else None


async def answered(content: Any, *answers: Answer) -> Response:
    """The response, with headers that say how many tokens were read and how many texts were cut."""
    headers = {
        "x-compute-tokens": str(sum(sum(answer.tokens) for answer in answers)),
        "x-truncated-texts": str(sum(sum(answer.cut) for answer in answers)),
    }
    return Response(await json_in_slices(content), headers=headers, media_type="application/json")


def unreadable(rows: Sequence[Row]) -> dict[str, list[int]]:
    """Of answered rows, the positions of those that the model could not read, by the reason."""
    positions: dict[str, list[int]] = {}
    for position, row in enumerate(rows):
        if row.problem and any(text.strip() for text in row.texts):
            positions.setdefault(row.problem, []).append(position)
    return positions


def refuse_unreadable(rows: Sequence[Row]) -> None:
    """For a protocol that has no empty result."""
    for reason, positions in unreadable(rows).items():
        raise DataError(f"There is no answer for the text at index {positions[0]}: {reason}.")


def _host_name(host: str) -> str:
    """Without a port, and in one spelling."""
    with suppress(ValueError):
        return (urlsplit(host if "://" in host else f"//{host}").hostname or host).rstrip(".")
    return host


def _as_bytes(key: str) -> bytes:
    return key.encode(errors="backslashreplace")
