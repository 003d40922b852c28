"""Long requests give way to short ones, and end with their client or the server."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import glotfit
from glotfit.data.output.values import as_json
from glotfit.progress import on_pause
from glotfit.server import batcher, gate
from glotfit.server.model import Question
from glotfit.tasks.passages import passage_bounds
from tests.serve.test_load import begin_request, wait_until
from tests.serving import server_process, server_thread
from tests.support import roughly
from tests.tiny import tagged_rows

pytestmark = pytest.mark.xdist_group("serve")
NAMES = ["classifier", "embedder", "translator", "language_model", "tagger"]
LONG = "".join(f"red cat {'blue dog ' * (line % 3)}runs.\n" for line in range(520))


def options_for(name):
    return {"target_lang": "de"} if name == "translator" else {}


class Stepper:
    """Holds the long request at its first pause in the network, and counts its steps there."""

    def __init__(self, server):
        self.server = server
        self.steps = 0
        self.is_long = False
        self.go_on = threading.Event()
        self.ended = []  # "short" or "long", for each call of `predict`
        predictor = server.service.model.predictor
        self.predict = predictor.predict
        predictor.predict = self.noting_predict
        for module in predictor.torch_backend.network.modules():
            module.register_forward_pre_hook(self.step)

    def noting_predict(self, rows, *arguments):
        outer, self.is_long = self.is_long, len(rows[0].text) > 100
        try:
            return list(self.predict(rows, *arguments))
        finally:
            self.ended.append("long" if self.is_long else "short")
            self.is_long = outer

    def step(self, *_):
        if self.is_long:
            self.steps += 1
            assert self.go_on.wait(60)

    def queued(self):
        return self.server.service.metrics.registry.get_sample_value("te_queue_size")


@pytest.mark.parametrize("name", NAMES)
def test_a_short_text_is_answered_within_a_long_one_and_neither_answer_changes(trained, monkeypatch, name):
    monkeypatch.setattr(batcher, "SLICE_SECONDS", 0)
    with server_thread(trained(name), **options_for(name)) as server, ThreadPoolExecutor() as pool:
        model = server.service.model
        rows = server.service.rows([LONG, "red cat"])
        with model.running() as executor:
            expected = [own for _, own in model.predictor.predict(rows, executor, model.options, print)]

        stepper = Stepper(server)
        long = pool.submit(server.post, "/v1/predict", texts=[LONG])
        wait_until(lambda: stepper.steps)
        short = pool.submit(server.post, "/v1/predict", texts=["red cat"])
        wait_until(lambda: stepper.queued() == 2)
        assert server.client.get("/health").status_code == 200
        stepper.go_on.set()
        results = [future.result()["results"][0] for future in (long, short)]
    assert stepper.ended == ["short", "long"]
    assert results == [roughly(json.loads(as_json(own))) for own in expected]


@pytest.mark.parametrize("name", NAMES)
def test_the_work_on_one_long_text_ends_with_its_client(trained, name):
    with server_thread(trained(name), **options_for(name)) as server:
        stepper = Stepper(server)
        with begin_request(server, json.dumps({"texts": [LONG * 4]})):
            wait_until(lambda: stepper.steps)
        wait_until(lambda: stepper.queued() == 0)
        stepper.go_on.set()
        assert server.post("/v1/predict", texts=["red cat"])
        modules = len(list(server.service.model.predictor.torch_backend.network.modules()))
    assert stepper.ended == ["long", "short"]
    assert stepper.steps <= modules  # no more than the pass that was under way


@pytest.mark.parametrize("name", ["classifier", "embedder", "translator", "tagger"])
def test_counting_a_long_texts_tokens_pauses_too(trained, name):
    pauses = []
    with server_thread(trained(name), **options_for(name)) as server, on_pause(lambda: pauses.append(1)):
        tokens, cut = server.service.model.token_counts(Question(), server.service.rows([LONG * 20]))
    assert len(pauses) >= 10
    assert tokens[0] >= len(LONG.split()) * 20
    assert cut == [False]


def test_large_requests_cannot_fill_the_room_of_short_ones(trained, monkeypatch):
    monkeypatch.setattr(gate, "SMALL_BODY_BYTES", 1000)
    monkeypatch.setattr(gate, "MOST_LARGE_BODIES", 1)
    limits = {"max_queue": 4, "max_body_bytes": 15_000}
    with server_thread(trained("lstm"), **limits) as server, ThreadPoolExecutor() as pool:
        stepper = Stepper(server)
        futures = [pool.submit(server.post, "/v1/predict", texts=[LONG[:1000]] * 4)]
        wait_until(lambda: stepper.steps)
        assert "queue holds 4" in server.post("/v1/predict", 429, texts=[LONG[:4000]])["error"]
        assert "large requests" in server.post("/v1/predict", 429, texts=[LONG])["error"]
        futures.append(pool.submit(server.post, "/v1/predict", texts=["red"]))
        wait_until(lambda: stepper.queued() == 5)
        stepper.go_on.set()
        assert [len(future.result()["results"]) for future in futures] == [4, 1]
        assert server.post("/v1/predict", texts=[LONG])


@pytest.mark.slow
def test_a_signal_ends_the_server_within_a_long_text(trained):
    with server_process(trained("translator"), "--target-lang", "de") as server, ThreadPoolExecutor() as pool:
        futures = [pool.submit(server.post, "/v1/predict", 503, texts=[LONG * 150]) for _ in range(4)]
        wait_until(lambda: "te_queue_size 4" in server.client.get("/metrics").text)
        with begin_request(server, "{", length=50):  # nor does a client that stalls hold it up
            server.process.send_signal(signal.SIGTERM)
            output = "".join(server.process.communicate(timeout=25))
        assert all("stopping" in future.result()["error"] for future in futures)
    assert server.process.returncode == 0
    assert "Traceback" not in output


def test_a_tagger_finds_in_each_passage_what_it_finds_there_alone(trained):
    model = glotfit.load(trained("tagger"), precision="fp32")
    sentences = [" ".join(row["tokens"]) for row in tagged_rows(900)]
    text = "\n\n".join(sentences)
    bounds = list(passage_bounds(text))
    whole, *parts = model([text, *(text[start:end] for start, end in bounds)])
    expected = [
        span | {"start": span["start"] + start, "end": span["end"] + start}
        for (start, _), part in zip(bounds, parts, strict=True)
        for span in part["prediction"]
    ]
    assert len(bounds) > 1
    assert expected[-1]["start"] > bounds[-1][0]
    assert whole["prediction"] == roughly(expected)
