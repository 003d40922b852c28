"""What /metrics reports, under the names that text-embeddings-inference's dashboards read."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_POWERS_OF_TWO = [2**exponent for exponent in range(16)]


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("te_request_count", "Requests", ["route", "status"], registry=registry)
        self.seconds = Histogram("te_request_duration", "Seconds until a text's answer", registry=registry)
        self.queue = Gauge("te_queue_size", "Texts that are accepted and not yet answered", registry=registry)
        self.batch_texts = Histogram(
            "te_batch_next_size", "Texts in a batch", buckets=_POWERS_OF_TWO, registry=registry
        )
        self.batch_tokens = Histogram(
            "te_batch_next_tokens", "Tokens in a batch", buckets=_POWERS_OF_TWO, registry=registry
        )
