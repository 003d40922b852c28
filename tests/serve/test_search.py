"""`serve --corpus`."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock

import pytest

import glotfit
from glotfit.cli import main
from glotfit.commands.searcher import Searcher
from glotfit.server import corpus as served_corpus
from tests.serve.test_load import wait_until
from tests.serving import server_thread
from tests.support import TINY_LSTM, roughly, write_jsonl
from tests.tiny import labelled_rows

pytestmark = pytest.mark.xdist_group("serve")
ROWS = labelled_rows(30)
NEW = {"id": "new", "text": "chien oiseau demain", "lang": "fr", "label": "calm"}


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(served_corpus, "POLL_SECONDS", 0.01)
    return write_jsonl(tmp_path / "corpus.jsonl", ROWS)


def best(server, query=NEW["text"]):
    return server.post("/v1/search", query=query, top_k=1)["results"][0]["id"]


def about(server):
    return server.client.get("/info").json()["corpus"]


@pytest.mark.parametrize("reranker", [None, "pairs"])
def test_the_rows_are_those_of_search(trained, corpus, tmp_path, reranker):
    options = {"keep": "label", "precision": "fp32"}
    if reranker:
        rows = [{"text": row["text"], "reply": row["id"], "label": len(row["text"]) / 7} for row in ROWS]
        settings = {"text": ["text", "reply"], "label_kind": "regression", **TINY_LSTM}
        options["rerank"] = str(glotfit.train("classify", rows, out=tmp_path / "pairs", **settings).path)
    with server_thread([trained("lstm"), trained("embedder")], corpus=corpus, **options) as server:
        for asked in ({}, {"top_k": 3, "filter": {"lang": "de", "label": ["loud"]}}, {"filter": "lang=en"}):
            expected = glotfit.search(trained("embedder"), corpus, query="red cat", **asked, **options)
            assert server.post("/v1/search", query="red cat", **asked) == {"results": roughly(expected)}
            assert len(expected) == asked.get("top_k", 10)


def test_a_request_that_cannot_be_searched_gets_its_cause(trained, corpus):
    with server_thread([trained("lstm"), trained("embedder")], corpus=corpus, top_k=2) as server:
        assert len(server.post("/v1/search", query="red", model="embedder")["results"]) == 2
        assert server.post("/v1/search", query="red", filter={"label": "none"}) == {"results": []}
        assert "cannot be empty" in server.post("/v1/search", 400, query="")["error"]
        assert "shelf" in server.post("/v1/search", 422, query="red", filter={"shelf": 1})["error"]
        assert "COLUMN=VALUE" in server.post("/v1/search", 422, query="red", filter="de")["error"]
        assert "top_k" in server.post("/v1/search", 422, query="red", top_k=0)["error"]
        assert "searched with embedder" in server.post("/v1/search", 424, query="red", model="lstm")["error"]
    with server_thread(trained("embedder")) as server:
        assert "--corpus" in server.post("/v1/search", 424, query="red")["error"]


def test_the_old_corpus_answers_until_the_new_one_is_ready(trained, corpus, monkeypatch):
    updated, began, go_on = Searcher.updated, threading.Event(), threading.Event()
    monkeypatch.setattr(Searcher, "updated", lambda own: began.set() or (go_on.wait(60) and updated(own)))
    with server_thread(trained("embedder"), corpus=corpus) as server, ThreadPoolExecutor() as pool:
        before = best(server)
        write_jsonl(corpus, [*ROWS[1:], NEW])
        assert began.wait(60)
        assert best(server) == before

        def ask_until_new():
            wait_until(lambda: best(server) == "new")  # `post` asserts that none is refused

        clients = [pool.submit(ask_until_new) for _ in range(2)]
        go_on.set()
        for client in clients:
            client.result()
        assert best(server, ROWS[0]["text"]) != ROWS[0]["id"]


def test_a_corpus_that_cannot_be_read_leaves_the_old_one_and_says_so(trained, corpus, capsys):
    with server_thread(trained("embedder"), corpus=corpus) as server:
        before = best(server)
        corpus.unlink()
        wait_until(lambda: about(server)["outdated"])
        assert best(server) == before
        write_jsonl(corpus, [NEW])
        wait_until(lambda: not about(server)["outdated"])
        assert [best(server), about(server)["rows"]] == ["new", 1]
    assert "searches keep to the old one" in capsys.readouterr().err


def test_a_file_is_read_only_once_it_is_at_rest(monkeypatch):
    monkeypatch.setattr(served_corpus, "POLL_SECONDS", 0)
    sizes, seen = iter([1, 2, 2, 3, 3, 3]), []
    searcher = MagicMock()
    searcher.updated.side_effect = lambda: seen.append(list(sizes)) or MagicMock(is_stale=lambda: False)
    with served_corpus.ServedCorpus(None, searcher, None, sizes.__next__, print).watching():
        wait_until(lambda: seen)
    assert seen == [[]]


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("lstm", ["--corpus", "CORPUS"], "needs an embedder"),
        ("embedder", ["--rerank", "runs/none"], "needs --corpus"),
        ("embedder", ["--corpus", "none.csv"], "none.csv"),
        ("embedder", ["--corpus", "CORPUS", "--keep", "shelf"], "shelf"),
    ],
)
def test_what_cannot_be_searched_stops_the_command(trained, corpus, capsys, name, flags, message):
    flags = [str(corpus) if flag == "CORPUS" else flag for flag in flags]
    assert main(["serve", str(trained(name).path), "--port", "0", "--engine", "torch", *flags]) == 2
    assert message in capsys.readouterr().err
