"""`glotfit serve` as a process: the real clients, signals, engines and refusals."""

import json
import shutil
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import glotfit
from glotfit.cli import main
from glotfit.commands import engines
from tests.serving import KEY, server_process, server_thread
from tests.tiny import labelled_rows

pytestmark = pytest.mark.xdist_group("serve")
TEXTS = ["red cat sleeps", "blau hund rennt nie"]
WITHOUT_TORCH = [
    sys.executable,
    "-c",
    "import sys; sys.modules.update(torch=None, transformers=None); import glotfit.__main__",
]


@pytest.fixture(scope="module")
def export(trained, tmp_path_factory):
    return glotfit.export(trained("lstm"), format="onnx", out=tmp_path_factory.mktemp("export") / "onnx")


def answers(run, texts=TEXTS, **options):
    return glotfit.load(run, precision="fp32")(texts, **options)


def test_an_export_is_served_without_torch_to_the_hubs_client(trained, export):
    from huggingface_hub import InferenceClient
    from huggingface_hub.errors import HfHubHTTPError

    expected = answers(trained("lstm"))
    with server_process(export, key=KEY, program=WITHOUT_TORCH) as server:
        for row, expected_row in zip(
            server.post("/v1/predict", texts=TEXTS)["results"], expected, strict=True
        ):
            assert row == pytest.approx(expected_row, abs=1e-5)
        client = InferenceClient(server.url, token=KEY)
        scores = {f"p_{own.label}": own.score for own in client.text_classification(TEXTS[0])}
        assert scores | {"prediction": expected[0]["prediction"]} == pytest.approx(expected[0], abs=1e-5)
        assert [own.label for own in client.text_classification(TEXTS[0], top_k=1)] == [
            expected[0]["prediction"]
        ]
        endpoint = InferenceClient(server.url, provider="hf-inference", token=KEY)
        assert endpoint.health_check()
        assert endpoint.get_endpoint_info()["engine"] == "onnx"
        with pytest.raises(HfHubHTTPError, match="401"):
            InferenceClient(server.url, token="wrong").text_classification("red")


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
def test_a_signal_finishes_what_was_accepted_and_no_text_is_logged(export, number):
    # Windows make these texts slow enough to be under way when the signal comes.
    texts = ["secret red cat. " * 500] * 8
    with server_process(export) as server, ThreadPoolExecutor() as pool:
        server.post("/v1/predict?secret", 422, texts="secret")
        future = pool.submit(server.post, "/v1/predict", texts=texts)
        while "te_queue_size 8" not in server.client.get("/metrics").text:
            assert not future.done()
            time.sleep(0.002)
        server.process.send_signal(number)
        assert len(future.result()["results"]) == 8
        output = "".join(server.process.communicate(timeout=60))
        assert server.process.returncode == 0
    assert "secret" not in output
    assert "Traceback" not in output


def test_a_run_is_converted_once_and_again_when_it_changes(trained, tmp_path, capsys):
    run = shutil.copytree(trained("lstm"), tmp_path / "run")

    def served():
        with server_thread(run, engine="onnx") as server:
            assert server.client.get("/info").json()["engine"] == "onnx"
            assert server.post("/v1/predict", texts=TEXTS)["results"][0] == pytest.approx(
                answers(run)[0], abs=1e-5
            )
        return "Writing onnx" in capsys.readouterr().err

    assert [served(), served()] == [True, False]
    record = json.loads((run / "model/glotfit.json").read_text())
    record["calibration"]["scale"] = [7.5]
    (run / "model/glotfit.json").write_text(json.dumps(record))
    assert served()


@pytest.fixture
def engine_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOTFIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/engines"


def onnx_answer(run):
    with server_thread(run, engine="onnx") as server:
        return server.post("/v1/predict", texts=TEXTS)


def test_a_damaged_engine_is_written_again(trained, engine_cache, capsys):
    expected = onnx_answer(trained("lstm"))
    (graph,) = engine_cache.rglob("*.onnx")
    content = bytearray(graph.read_bytes())
    content[len(content) // 2] ^= 0x40
    damages = [
        lambda: graph.write_bytes(content),
        graph.with_name("export.json").unlink,
        lambda: (graph.parents[1] / "engine.json").write_text("[]"),
    ]
    for damage in damages:
        damage()
        capsys.readouterr()
        assert onnx_answer(trained("lstm")) == expected
        assert "is damaged, so it is written again" in capsys.readouterr().err


def test_the_cache_of_engines_holds_no_text_and_no_deleted_model(trained, engine_cache, tmp_path):
    run = shutil.copytree(trained("lstm"), tmp_path / "run")
    onnx_answer(run)
    (home,) = (path for path in engine_cache.iterdir() if path.is_dir())
    cached = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    texts = [row["text"] for row in labelled_rows(60) if len(row["text"].split()) > 2]
    assert texts
    assert [text for text in texts if text.encode() in cached] == []
    assert home.stat().st_mode & 0o077 == 0

    shutil.rmtree(run)
    onnx_answer(trained("lstm"))
    assert not home.exists()


@pytest.mark.slow
def test_a_translator_runs_on_ctranslate2_when_asked(trained):
    run = trained("translator")
    with server_thread(run, engine="ctranslate2") as server:
        translated = server.post("/translate", q=TEXTS[:1], source="en", target="de")["translatedText"]
        assert server.client.get("/info").json()["engine"] == "ctranslate2"
    assert translated == answers(run, TEXTS[:1], target_lang="de")


@pytest.mark.parametrize(
    ("name", "may_be_beaten", "is_faster", "engine"),
    [
        ("lstm", True, True, "onnx"),
        ("lstm", True, False, "torch"),
        ("lstm", False, True, "torch"),
        ("translator", True, True, "torch"),  # CTranslate2's beam search gives other texts
    ],
)
def test_auto_takes_another_engine_only_if_it_is_faster_and_answers_alike(
    trained, monkeypatch, name, may_be_beaten, is_faster, engine
):
    trial = engines._is_faster
    monkeypatch.setattr(engines, "_may_be_beaten", lambda *_: may_be_beaten)
    monkeypatch.setattr(engines, "_is_faster", lambda *models: [trial(*models), is_faster][1])
    with server_thread(trained(name), engine="auto") as server:
        assert server.client.get("/info").json()["engine"] == engine


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("lstm", ["--engine", "ctranslate2"], "Use torch or onnx"),
        ("export", ["--engine", "torch"], "is an export for onnx"),
        ("lstm", ["--processes", "2"], "behind a load balancer"),
        ("lstm", ["--port", "70000"], "--port cannot be"),
        ("embedder", ["--prompt-name", "none"], "no prompt named"),
        ("classifier", ["--positive", "quiet"], "quiet"),
        ("regression", ["--top-k", "2"], "predicts a number"),
    ],
)
def test_what_cannot_work_stops_the_command(trained, export, capsys, name, flags, message):
    run = export if name == "export" else trained(name).path
    assert main(["serve", str(run), "--port", "0", *flags]) == 2
    assert message in capsys.readouterr().err


def test_a_port_that_is_taken_is_named_before_the_model_is_looked_for(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "runs/none", "--port", str(taken.getsockname()[1])]) == 2
    assert "already in use" in capsys.readouterr().err


def test_an_empty_key_is_not_taken_for_none(monkeypatch):
    monkeypatch.setenv("GLOTFIT_API_KEY", "")
    with pytest.raises(glotfit.SettingsError, match="GLOTFIT_API_KEY is empty"):
        glotfit.serve("runs/none", port=0)
