"""Requests that are refused for their shape, their Host or their slowness. Nothing here leaves loopback."""

import asyncio
import json
import socket
import tracemalloc
from urllib.parse import urlsplit

import numpy as np
import pytest

from glotfit.cli import main
from glotfit.config.serve import ServeOptions
from glotfit.data.output.values import as_json
from glotfit.errors import SettingsError
from glotfit.server import bodies, connection, gate, listening
from glotfit.server.service import Service
from tests.serving import KEY, server_thread

pytestmark = pytest.mark.xdist_group("serve")
JSON = {"Content-Type": "application/json"}
HEAD = b"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"


@pytest.fixture(scope="module")
def lstm(trained):
    with server_thread(trained("lstm")) as server:
        yield server


def connect(server):
    return socket.create_connection(("127.0.0.1", urlsplit(server.url).port), timeout=30)


def until_closed(client):
    """All that the server sends. It raises if the server never hangs up."""
    received = b""
    try:
        while chunk := client.recv(1 << 16):
            received += chunk
    except ConnectionResetError:
        pass
    return received


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("classifier", {"/v1/predict": "texts", "/predict": "inputs", "/": "inputs", "/rerank": "texts"}),
        ("embedder", {"/embed": "inputs", "/similarity": "inputs", "/v1/embeddings": "input", "/": "inputs"}),
        ("translator", {"/translate": "q"}),
    ],
    ids=["classifier", "embedder", "translator"],
)
def test_a_body_of_very_many_values_is_refused_before_it_is_parsed(trained, name, fields):
    values = [
        "[" + "1," * 900_000 + "1]",
        "[" + "[]," * 600_000 + "[]]",
        "[" + '"",' * 600_000 + '""]',
        "{" + ",".join(f'"{key}":1' for key in range(150_000)) + "}",
        "[" * 900_000,
    ]
    with server_thread(trained(name)) as server:
        for path, field in fields.items():
            for value in values:
                body = f'{{"{field}": {value}}}'.encode()
                tracemalloc.start()
                response = server.client.post(path, content=body, headers=JSON)
                _, peak = tracemalloc.get_traced_memory()
                tracemalloc.stop()
                assert response.status_code == (400 if field in ("q", "input") else 422)
                assert "at most 2,048 texts" in response.text
                assert len(response.text) < 300
                assert peak < 8 * len(body)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32-be"])
def test_only_signs_outside_strings_count_as_values(encoding):
    texts = ['a, [b] {c} "d", \\' * 50, "\\", "∢,"]  # in UTF-16, the last has the byte of a quotation mark

    def is_refused(value):
        return bodies.has_more_values(json.dumps(value, ensure_ascii=False).encode(encoding), "json", 20)

    assert not is_refused({"texts": texts})
    assert is_refused({"texts": [*texts, *range(20)]})


def test_a_form_of_very_many_fields_is_refused(trained):
    with server_thread(trained("translator")) as server:
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        response = server.client.post("/translate", content=b"q=a&" * 400_000, headers=form)
    assert (response.status_code, "too many values" in response.text) == (400, True)


def test_the_most_pairs_are_answered(trained):
    with server_thread(trained("lstm"), max_texts=2000) as server:
        assert len(server.post("/v1/predict", texts=[["a", "b"]] * 2000, lang="en")["results"]) == 2000


def test_an_error_does_not_grow_with_the_request(lstm):
    assert len(lstm.post("/v1/predict", 422, texts=[], **{"x" * 500_000: 1})["error"]) < 1100


def test_a_query_counts_once_for_each_text_that_it_is_paired_with(trained):
    with server_thread(trained("regression"), max_body_bytes=1000) as server:
        assert "1,000 characters" in server.post("/rerank", 413, query="a" * 400, texts=["b"] * 3)["error"]


def test_an_answer_in_slices_is_the_same_json():
    spans = [{"start": 0, "text": "é\u2028"}, {"start": 1, "score": np.nan}]
    content = {
        "results": [{"prediction": spans, "tags": ["a"]}, {}, {"prediction": []}],
        "v": np.eye(2, dtype="f4"),
    }
    assert asyncio.run(bodies.json_in_slices(content)).decode() == as_json(content)


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost", "LOCALHOST.:80", "127.0.0.1:1", "[::1]:8000")),
        *((host, 403) for host in ("other.example", "localhost.other.example", "127.0.0.1.example", "[", "")),
    ],
)
def test_on_loopback_only_the_servers_own_names_are_answered(lstm, host, status):
    headers = {"Host": host}
    response = lstm.client.post("/v1/predict", json={"texts": ["red"]}, headers=headers)
    assert [response.status_code, lstm.client.get("/info", headers=headers).status_code] == [status] * 2
    assert ("--allow-host" in response.text) == (status == 403)


@pytest.mark.parametrize(
    ("options", "key", "on_loopback", "answered"),
    [
        ({"allow_host": "Models.example"}, None, True, [True, False]),
        ({"allow_host": "models.example:8443"}, None, True, [True, False]),
        ({"auth": False}, None, True, [False, False]),
        ({}, KEY, True, [True, True]),
        ({"auth": False}, None, False, [True, True]),
        ({"auth": False, "allow_host": "models.example"}, None, False, [True, False]),
    ],
)
def test_which_further_names_are_answered(lstm, options, key, on_loopback, answered):
    service = Service(lstm.service.models, ServeOptions.parse(options), key, on_loopback)
    assert [service.is_called(host) for host in ("models.example:443", "other.example")] == answered
    assert service.is_called("127.0.0.1:8000")  # as a container's health check calls it


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0", "192.0.2.1"])
def test_an_address_beyond_loopback_needs_a_key_or_no_auth(monkeypatch, capsys, host):
    def bound(address):
        raise SettingsError("It would listen.")

    monkeypatch.setattr(listening, "bound", bound)
    monkeypatch.delenv("GLOTFIT_API_KEY", raising=False)
    command = ["serve", "runs/none", "--host", host]
    assert main(command) == 2
    assert "Set GLOTFIT_API_KEY to a key, or give --no-auth" in capsys.readouterr().err
    assert main([*command, "--no-auth"]) == 2
    monkeypatch.setenv("GLOTFIT_API_KEY", KEY)
    assert main(command) == 2
    assert capsys.readouterr().err.count("It would listen.") == 2


@pytest.mark.parametrize(
    ("sent", "statuses"),
    [
        (b"", []),
        (HEAD, []),
        (HEAD + b"Content-Length: 9\r\n\r\n{", [b"408"]),
        (HEAD + b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n", [b"408"]),
        (HEAD + b"Content-Length: 999999999\r\n\r\n{", [b"413"]),
        (b"GET /health HTTP/1.1\r\nContent-Length: 9\r\n\r\n", [b"200"]),
        (b"GET /health HTTP/1.1\r\n\r\nGET /hea", [b"200"]),
    ],
    ids=["nothing", "headers", "body", "chunks", "refused body", "unwanted body", "second request"],
)
def test_a_request_that_never_ends_is_closed(lstm, monkeypatch, sent, statuses):
    monkeypatch.setattr(connection, "HEADER_SECONDS", 0.2)
    monkeypatch.setattr(gate, "BODY_SECONDS", 0.3)
    with connect(lstm) as client:
        client.sendall(sent)
        assert [part[:3] for part in until_closed(client).split(b"HTTP/1.1 ")[1:]] == statuses


@pytest.mark.parametrize("drip", [b"\r\n", b"GET /health HTTP/1.1\r\nX: "])
def test_a_connection_that_was_answered_cannot_be_kept_by_half_a_request(lstm, monkeypatch, drip):
    monkeypatch.setattr(connection, "HEADER_SECONDS", 0.2)
    with connect(lstm) as client:
        client.sendall(b"GET /health HTTP/1.1\r\n\r\n")
        assert client.recv(1000).startswith(b"HTTP/1.1 200")
        client.sendall(drip)
        assert until_closed(client) == b""


def test_endless_headers_are_not_collected(lstm):
    with connect(lstm) as client, pytest.raises(ConnectionError):
        client.sendall(HEAD + b"X: " + b"a" * 50_000_000)
