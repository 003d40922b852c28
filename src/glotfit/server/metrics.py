"""What /metrics reports, under the names that text-embeddings-inference's dashboards read."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector

_POWERS_OF_TWO = [2**exponent for exponent in range(16)]
_SECONDS = [0.001 * 2**exponent for exponent in range(17)]
# The `err` of a failed request, by its status. All others are "validation".
_FAILURES = {424: "model_type", 429: "overloaded", 500: "inference", 503: "inference"}


@dataclass
class Work:
    """What the models did for one request."""

    texts: int = 0
    family: str = ""  # "embed" or "predict", once a model has answered
    answered: int = 0  # texts
    # In seconds:
    tokenization: float = 0
    queue: float = 0
    inference: float = 0


# That of the request that this task answers. The gate sets it, and the batcher adds to it.
current_work: ContextVar[Work] = ContextVar("current_work")


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.queue_size = self._gauge("te_queue_size", "Texts that are accepted and not yet answered")
        self.batch_texts = self._histogram("te_batch_next_size", "Texts in a batch", _POWERS_OF_TWO)
        self.batch_tokens = self._histogram("te_batch_next_tokens", "Tokens in a batch", _POWERS_OF_TWO)
        self.text_tokens = self._histogram("te_request_input_length", "Tokens in a text", _POWERS_OF_TWO)

        # These only count up. As counters, the library would end their names in _total.
        self._by_route = self._gauge("te_request_count_total", "Requests of any kind", "route", "status")
        self._requests = self._gauge("te_request_count", "POST requests", "method")
        self._successes = self._gauge("te_request_success", "POST requests that were answered", "method")
        self._failures = self._gauge("te_request_failure", "POST requests that were refused", "err")
        self._texts = {
            family: [self._gauge(f"te_{family}_{name}", "Texts answered") for name in ("count", "success")]
            for family in ("embed", "predict")
        }
        self._durations = {
            family: [
                self._histogram(f"te_{family}_{stage}duration", "Seconds for a request", _SECONDS)
                for stage in ("", "tokenization_", "queue_", "inference_")
            ]
            for family in ("request", "embed", "predict")
        }

    def count_request(self, route: str, status: int) -> None:
        self._by_route.labels(route, status).inc()

    def count_work(self, work: Work, status: int, seconds: float) -> None:
        """Of a POST request that has ended."""
        method = "batch" if work.texts > 1 else "single"
        self._requests.labels(method).inc()
        if status != 200:
            self._failures.labels(_FAILURES.get(status, "validation")).inc()
            return
        self._successes.labels(method).inc()
        stages = seconds, work.tokenization, work.queue, work.inference
        for family in filter(None, ("request", work.family)):
            for histogram, own_seconds in zip(self._durations[family], stages, strict=True):
                histogram.observe(own_seconds)
        for count in self._texts.get(work.family, ()):
            count.inc(work.answered)

    def _gauge(self, name: str, words: str, *labels: str) -> Gauge:
        return Gauge(name, words, labels, registry=self.registry)

    def _histogram(self, name: str, words: str, buckets: Sequence[float]) -> Histogram:
        return Histogram(name, words, buckets=buckets, registry=self.registry)
