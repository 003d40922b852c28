"""Getting a model by name, with the hub's real client against a small hub on loopback."""

import hashlib
import http.server
import json
import re
import threading
from urllib.parse import unquote, urlparse

import fsspec
import numpy as np
import pytest
import torch
from huggingface_hub import constants, hf_hub_download, snapshot_download
from safetensors.torch import load_file

import glotfit
from glotfit.models.loading import hub, pretrained
from glotfit.models.loading.hub import origin
from tests.support import TINY_LSTM, contents
from tests.tiny import labelled_rows

NAME = "someone/model"
COMMIT = "a" * 40
GATED = f"Access to model {NAME} is restricted. You must have access to it and be authenticated to access it."


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves `server.files` as the repository NAME, by the routes that the client uses."""

    def do_GET(self):
        path = unquote(urlparse(self.path).path)
        files = self.server.files
        self.server.asked.append(path)
        if NAME not in path:
            self.reply(404, headers={"X-Error-Code": "RepoNotFound"})
        elif "/tree/" in path:
            tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": "0"} for name in files]
            self.reply(200, json.dumps(tree).encode())
        elif path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in files]
            self.reply(200, json.dumps({"id": NAME, "sha": COMMIT, "siblings": siblings}).encode())
        elif self.server.gated:
            self.reply(401, headers={"X-Error-Code": "GatedRepo", "X-Error-Message": GATED})
        else:
            content = files[path.split("/", 5)[5]]
            self.reply(200, content, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(content).hexdigest()})

    do_HEAD = do_GET

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(encoder, tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {path.name: path.read_bytes() for path in encoder().iterdir()}
        server.files["README.md"] = b"---\nlicense: cc-by-4.0\n---\nA model."
        server.gated = False
        server.asked = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        # What HF_ENDPOINT would have set when the client was imported.
        endpoint = f"http://127.0.0.1:{server.server_port}"
        file_url = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        assert file_url.startswith(endpoint)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", file_url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield server
        server.shutdown()


def go_offline(server):
    server.shutdown()
    server.server_close()


def locate(name=NAME, **options):
    return hub.locate(name, lambda message: None, **options)


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_only_one_copy_of_the_weights_is_downloaded(server):
    wanted = {*server.files, "1_Pooling/config.json"}
    unwanted = ["pytorch_model.bin", "tf_model.h5", "onnx/config.json", "onnx/model.safetensors"]
    server.files |= dict.fromkeys([*unwanted, "1_Pooling/config.json"], b"{}")
    assert files_in(locate(weights=False)) == wanted - {"model.safetensors"}
    assert files_in(locate()) == wanted


def test_pickled_weights_are_taken_where_there_are_no_others(server, encoder, tmp_path):
    torch.save(load_file(encoder() / "model.safetensors"), tmp_path / "weights")
    del server.files["model.safetensors"]
    server.files["pytorch_model.bin"] = (tmp_path / "weights").read_bytes()
    server.files |= {"2_Dense/config.json": b"{}", "2_Dense/pytorch_model.bin": b"dense"}
    folder = locate()
    assert files_in(folder) == set(server.files)
    assert pretrained.load_model("AutoModel", folder, pretrained.load_config(folder))


def test_a_cached_model_is_found_without_the_hub(server):
    folder = locate()
    go_offline(server)
    assert locate() == folder


def test_the_hub_is_not_even_asked_about_a_cached_model(server):
    folder = locate()
    server.asked.clear()
    assert locate() == folder
    assert server.asked == []


def test_what_the_cache_lacks_is_still_downloaded(server):
    server.files["1_Pooling/config.json"] = b"{}"
    for name in ("config.json", "model.safetensors"):  # as transformers caches a model
        hf_hub_download(NAME, name)
    folder = locate()
    assert files_in(folder) == set(server.files)
    (folder / "1_Pooling/config.json").unlink()
    assert files_in(locate()) == set(server.files)


def test_a_model_that_another_tool_cached_without_its_card_works_offline(server):
    folder = snapshot_download(NAME, ignore_patterns="README.md")
    go_offline(server)
    assert str(locate()) == folder


def test_a_cached_tokenizer_is_not_taken_for_the_model(server):
    locate(weights=False)
    go_offline(server)
    with pytest.raises(glotfit.ModelError, match=r"weights .* out of reach"):
        locate()


def test_a_gated_model_says_so(server):
    server.gated = True
    with pytest.raises(glotfit.ModelError, match=r"Cannot access gated repo(.|\n)*Accept its terms") as error:
        locate()
    assert GATED in str(error.value)


def test_an_unknown_name_and_a_repository_of_another_kind(server):
    with pytest.raises(glotfit.ModelError, match=r"Repository Not Found(.|\n)*Check the name"):
        locate("someone/else")
    del server.files["config.json"]
    with pytest.raises(glotfit.ModelError, match=r"no config\.json"):
        locate()


def test_a_remote_model_folder(classify, encoder, tmp_path):
    url = f"memory://{tmp_path.name}/model"
    fsspec.filesystem("memory").put(str(encoder()), url, recursive=True)
    assert classify(model=url, max_steps=1).metrics["train"]["steps"] == 1
    with pytest.raises(glotfit.GlotfitError, match="nothing"):
        locate(f"memory://{tmp_path.name}/nothing")


@pytest.mark.parametrize(
    ("card", "licence"),
    [
        ("---\nlicense: mit\n---\nText", "mit"),
        ("\ufeff---\r\ntags: [a --- b]\r\nlicense: mit\r\n---\r\n", "mit"),
        ("---\nlicense: mit\nmodel-index: [{name: odd}]\n---\n", "mit"),
        ("---\nlicense: [unclosed\n---\n", None),
        ("No front matter", None),
    ],
)
def test_the_licence_is_the_cards(tmp_path, card, licence):
    (tmp_path / "README.md").write_bytes(card.encode())
    assert origin(NAME, tmp_path) == {"name": NAME, "base_model": NAME, "license": licence}


@pytest.mark.parametrize("kind", ["mean head", "lstm", "onnx"])
def test_a_published_model_answers_by_its_name(server, classify, tmp_path, kind):
    run = classify(**{"head": "mean", "max_steps": 2} if kind == "mean head" else TINY_LSTM)
    folder = (
        glotfit.export(run, format="onnx", out=tmp_path / "onnx") if kind == "onnx" else run.path / "model"
    )
    server.files = contents(folder)
    texts = ["red cat", "blau hund rennt"]
    expected = glotfit.load(run, precision="fp32").predict_proba(texts)
    np.testing.assert_allclose(glotfit.load(NAME, precision="fp32").predict_proba(texts), expected, atol=1e-5)

    variables = {"folder": NAME, "texts": texts}
    exec(re.findall(r"(?s)```python\n(.*?)```", server.files["README.md"].decode())[-1], variables)
    np.testing.assert_allclose(variables["probabilities"].tolist(), expected, atol=1e-5)


def test_the_revision_is_recorded_and_on_the_card(server, classify, tmp_path):
    run = classify(model=NAME, max_steps=2)
    child = classify("child", data=labelled_rows(40, seed=3), model=run.path, max_steps=2)
    export = glotfit.export(NAME, task="embed", format="hf", out=tmp_path / "export")
    for folder in (run.path / "model", child.path / "model", export):
        assert json.loads((folder / "glotfit.json").read_text())["base"]["revision"] == COMMIT
        assert f"{NAME} at revision {COMMIT}" in (folder / "README.md").read_text()


def test_another_programs_export_json_does_not_make_an_export(server):
    server.files["export.json"] = b'{"format": "theirs"}'
    assert glotfit.load(NAME, task="embed")(["red"]).shape == (1, 32)
