"""Batching, limits and the key. The model is held, so that no test depends on timing."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
import pytest

from glotfit.server import batcher, gate
from tests.serving import KEY, server_thread
from tests.tiny import labelled_rows

pytestmark = pytest.mark.xdist_group("serve")
TEXTS = list(dict.fromkeys(row["text"] for row in labelled_rows(8, seed=5)))


class Panic(BaseException):
    """As a library written in Rust raises it."""


class HeldModel:
    """Notes the texts of each batch, and lets none through until `release`."""

    def __init__(self, server, pool):
        self.server = server
        self.pool = pool
        self.batches = []
        self.gate = threading.Event()
        self.predict = server.service.model.predictor.predict
        server.service.model.predictor.predict = self.held_predict

    def held_predict(self, rows, *arguments):
        self.batches.append([row.text for row in rows])
        assert self.gate.wait(60)
        if "poison" in self.batches[-1]:
            raise Panic(f"cannot read {self.batches[-1]}")
        return self.predict(rows, *arguments)

    def send(self, texts, **fields):
        """The future response, once the request is in the queue."""
        queued = self.queued()
        future = self.pool.submit(self.server.client.post, "/v1/predict", json={"texts": texts, **fields})
        wait_until(lambda: self.queued() == queued + len(texts) and self.batches)
        return future

    def queued(self):
        return self.server.service.metrics.registry.get_sample_value("te_queue_size")

    def release(self):
        self.gate.set()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture
def held(trained):
    @contextmanager
    def start(name="lstm", **options):
        with server_thread(trained(name), **options) as server, ThreadPoolExecutor(16) as pool:
            model = HeldModel(server, pool)
            try:
                yield model
            finally:
                model.release()

    return start


def begin_request(server, body, length=None):
    """A connection on which a request has been written."""
    connection = socket.create_connection(("127.0.0.1", urlsplit(server.url).port))
    head = "POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    connection.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n{body}".encode())
    return connection


def test_a_lone_request_runs_alone_and_those_that_wait_share_a_batch(held):
    with held() as model:
        futures = [model.send([text]) for text in TEXTS]
        model.release()
        results = [future.result().json()["results"][0] for future in futures]
        assert model.batches == [TEXTS[:1], TEXTS[1:]]
        for row, text in zip(results, TEXTS, strict=True):
            assert row == pytest.approx(model.server.post("/v1/predict", texts=[text])["results"][0])


def test_clients_that_send_again_at_once_join_the_request_that_waits(held, monkeypatch):
    monkeypatch.setattr(batcher, "GATHERING_SHARE", 1e6)
    monkeypatch.setattr(batcher, "SLICE_SECONDS", 60)
    with held() as model:
        first, waiting = model.send(["red"]), model.send(["cat"])
        model.release()
        assert first.result().status_code == 200
        model.server.post("/v1/predict", texts=["dog"])
        assert waiting.result().status_code == 200
        assert model.batches == [["red"], ["cat", "dog"]]


def test_batches_go_by_tokens_and_a_large_request_takes_turns(held):
    with held("classifier", micro_batch_tokens=9) as model:  # each text is a word between two special tokens
        futures = [model.send(["red"]), model.send(["cat"] * 7), model.send(["dog"])]
        model.release()
        assert [len(future.result().json()["results"]) for future in futures] == [1, 7, 1]
        assert model.batches[1:] == [["cat"] * 3, ["dog", "cat", "cat"], ["cat"] * 2]


def test_requests_with_other_options_keep_them(held):
    with held() as model:
        futures = [model.send(["red"], **fields) for fields in ({}, {"top_k": 1}, {}, {"top_k": 1})]
        model.release()
        assert ["label_1" in future.result().json()["results"][0] for future in futures] == [0, 1, 0, 1]
        assert [len(batch) for batch in model.batches] == [1, 2, 1]


def test_a_request_that_breaks_the_model_fails_alone_and_logs_no_text(held, caplog):
    with held() as model:
        futures = [model.send([text]) for text in ("red", "cat", "poison", "dog")]
        model.release()
        assert [future.result().status_code for future in futures] == [200, 200, 500, 200]
        assert model.batches[1] == ["cat", "poison", "dog"]
    assert "RuntimeError" in caplog.text
    assert "poison" not in caplog.text + futures[2].result().text


def test_a_full_queue_refuses_at_once_and_recovers(held):
    with held(max_queue=3) as model:
        futures = [model.send(["red", "cat"])]
        assert model.server.post("/predict", 429, inputs=[["a"], ["b"]])["error_type"] == "Overloaded"
        futures.append(model.send(["dog"]))
        response = model.server.client.post("/v1/predict", json={"texts": ["a"]})
        assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        assert model.server.client.get("/health").status_code == 200
        model.release()
        assert [future.result().status_code for future in futures] == [200, 200]
        assert (
            len(model.server.post("/v1/predict", texts=["red"] * 5)["results"]) == 5
        )  # an idle one takes all
        assert (
            'te_request_count_total{route="/predict",status="429"} 1'
            in model.server.client.get("/metrics").text
        )


def test_the_texts_of_a_client_that_has_left_are_not_computed(held):
    with held() as model:
        first = model.send(["red"])
        with begin_request(model.server, json.dumps({"texts": ["gone"]})):
            wait_until(lambda: model.queued() == 2)
        wait_until(lambda: model.queued() == 1)
        last = model.send(["dog"])
        model.release()
        assert first.result().status_code == last.result().status_code == 200
        assert model.batches == [["red"], ["dog"]]


def test_limits_on_a_request(trained, monkeypatch):
    monkeypatch.setattr(gate, "BODY_SECONDS", 0.2)
    with server_thread(trained("lstm"), max_body_bytes=100, max_texts=2) as server:
        assert "100 bytes" in server.post("/v1/predict", 413, texts=["a" * 3_000_000])["error"]
        assert server.client.post("/v1/predict", content=iter([b" " * 60] * 2)).status_code == 413
        assert "the most is 2" in server.post("/v1/predict", 422, texts=["a"] * 3)["error"]
        assert server.post("/v1/predict", texts=[]) == {"results": []}
        for length, status in ((10**12, b"413"), (50, b"408")):  # neither body ever comes
            with begin_request(server, "{", length) as connection:
                assert connection.recv(100).split()[1] == status


def test_the_key_guards_all_but_the_page_and_the_probes(trained):
    with server_thread(trained("lstm"), key=KEY) as server, httpx.Client(base_url=server.url) as stranger:
        for headers in (
            {},
            {"Authorization": "Bearer wrong"},
            {"Authorization": KEY},
            {"Authorization": b"Bearer \xe9"},
        ):
            for path in ("/", "/predict", "/v1/predict"):
                assert stranger.post(path, json={"inputs": "a"}, headers=headers).status_code == 401
            assert stranger.get("/info", headers=headers).status_code == 401
        for path in ("/", "/health", "/metrics", "/openapi.json"):
            response = stranger.get(path)
            assert response.status_code == 200
            assert "calm" not in response.text
        assert server.post("/predict", inputs="red")


def test_metrics_name_no_path_that_a_client_made_up(trained):
    with server_thread(trained("lstm")) as server:
        assert server.client.get("/my-secret").status_code == 404
        assert "my-secret" not in server.client.get("/metrics").text


def test_several_bulk_requests_can_wait_at_once(held):
    with held() as model:
        futures = [model.send(["red"] * 600) for _ in range(2)]
        model.release()
        assert [future.result().status_code for future in futures] == [200, 200]
