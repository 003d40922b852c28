"""What every route is given: the model, the limits, and the way from a request's texts to their answers."""

import secrets
from collections.abc import Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from starlette.responses import Response

from glotfit.config.commands import ServeOptions
from glotfit.data import Row
from glotfit.data.rows.row import UNDETERMINED, text_row
from glotfit.errors import DataError
from glotfit.server.batcher import Answer, Batcher
from glotfit.server.errors import Refusal, json_response
from glotfit.server.model import ServedModel

# A text, or a pair of texts.
Input = str | Sequence[str]


class Service:
    def __init__(self, model: ServedModel, options: ServeOptions, api_key: str | None) -> None:
        self.model = model
        self.predictor = model.predictor
        self.options = options
        self.api_key = api_key

        # What /metrics reports. The names are those that text-embeddings-inference's dashboards read.
        self.metrics = CollectorRegistry()
        ProcessCollector(registry=self.metrics)
        self.request_count = Counter(
            "te_request_count", "Requests", ["route", "status"], registry=self.metrics
        )
        self.request_seconds = Histogram(
            "te_request_duration", "Seconds until a text's answer", registry=self.metrics
        )
        self.batcher = Batcher(model, options.max_queue, self.metrics)

    @property
    def max_length(self) -> int | None:
        """The most tokens that the model reads of a text at once."""
        return getattr(self.predictor, "max_length", None)

    def admits(self, key: str | None) -> bool:
        """Whether a client that gave this API key may be answered."""
        if self.api_key is None:
            return True
        return secrets.compare_digest(_as_bytes(key or ""), _as_bytes(self.api_key))

    def rows(
        self, inputs: Sequence[Input], lang: str | None = None, target_lang: str | None = None
    ) -> list[Row]:
        """The rows that `predict` would make of these. Languages that are not given are the server's."""
        if len(inputs) > self.options.max_texts:
            raise Refusal(
                422,
                f"The request has {len(inputs):,} texts, and the most is {self.options.max_texts:,}. "
                "Send fewer at a time.",
            )
        lang = lang or self.options.source_lang or UNDETERMINED
        target_lang = target_lang or self.options.target_lang or ""
        rows = [text_row([item] if isinstance(item, str) else item, lang, target_lang) for item in inputs]
        if not self.predictor.takes_pairs and any(row.second is not None for row in rows):
            raise DataError("The request has a pair of texts, and this model reads one text at a time.")
        return rows

    def rows_without_gaps(self, inputs: Sequence[Input], field: str) -> list[Row]:
        """For a protocol that has no empty result. It refuses an empty text, and answers a blank one."""
        rows = self.rows(inputs)
        if not rows or not all(row.text or row.second for row in rows):
            raise Refusal(400, f"`{field}` cannot be empty, and neither can any text in it.", "Empty")
        for row in rows:
            row.problem = None
        return rows


def answered(content: Any, *answers: Answer) -> Response:
    """The response, with headers that say how many tokens were read and how many texts were cut."""
    headers = {
        "x-compute-tokens": str(sum(sum(answer.tokens) for answer in answers)),
        "x-truncated-texts": str(sum(sum(answer.cut) for answer in answers)),
    }
    return json_response(content, headers=headers)


def _as_bytes(key: str) -> bytes:
    return key.encode(errors="backslashreplace")
