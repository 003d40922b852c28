"""Several models behind one queue."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import glotfit
from glotfit.cli import main
from glotfit.server import batcher
from tests.serve.test_load import HeldModel, wait_until
from tests.serve.test_long_work import Stepper
from tests.serving import KEY, server_thread
from tests.support import roughly

pytestmark = pytest.mark.xdist_group("serve")
NAMES = ["classifier", "lstm", "tagger", "embedder", "translator"]
TEXTS = ["red cat sleeps", "blau hund rennt nie"]


@pytest.fixture(scope="module")
def server(trained):
    with server_thread([trained(name) for name in NAMES], key=KEY, target_lang="de") as server:
        yield server


def test_a_chat_bots_intents_and_slots_are_asked_by_name(server, trained):
    for name in ("classifier", "lstm", "tagger"):
        expected = roughly(glotfit.load(trained(name), precision="fp32")(TEXTS))
        assert server.post("/v1/predict", texts=TEXTS, model=name)["results"] == expected
        assert server.post(f"/v1/predict?model={name}", texts=TEXTS)["results"] == expected


@pytest.mark.parametrize(
    ("path", "body", "name"),
    [
        ("/v1/predict", {"texts": ["red"]}, "tagger"),
        ("/predict", {"inputs": "red"}, "lstm"),
        ("/", {"inputs": "red"}, "lstm"),
        ("/embed", {"inputs": "red"}, "embedder"),
        ("/similarity", {"inputs": {"source_sentence": "red", "sentences": ["cat"]}}, "embedder"),
        ("/rerank", {"query": "red", "texts": ["cat"]}, "classifier"),
        ("/tokenize", {"inputs": "red"}, "classifier"),
        ("/decode", {"ids": [4]}, "classifier"),
        ("/translate", {"q": "red", "source": "en", "target": "de"}, "translator"),
        ("/detect", {"q": "red"}, "translator"),
    ],
    ids=lambda own: own if isinstance(own, str) else "",
)
def test_every_route_takes_model_and_refuses_a_name_that_is_none(server, path, body, name):
    assert server.post(path, **body, model=name) == server.post(f"{path}?model={name}", **body)
    for error in (server.post(path, 404, **body, model="x"), server.post(f"{path}?model=x", 404, **body)):
        assert error["error"].endswith(f"It has: {', '.join(NAMES)}.")


def test_without_a_name_the_only_model_that_fits_answers_and_none_is_guessed(server):
    assert server.post("/embed", inputs="red") == server.post("/embed", inputs="red", model="embedder")
    ranks = server.post("/rerank", query="red", texts=TEXTS)  # the classifier learned no pairs
    assert ranks == server.post("/rerank", query="red", texts=TEXTS, model="embedder")
    assert server.post("/predict", 422, inputs="red")["error"].endswith("`model`: classifier, lstm.")
    assert "Choose with `model`" in server.post("/v1/predict", 422, texts=["red"])["error"]
    assert "tagger is a tag model" in server.post("/embed", 424, inputs="red", model="tagger")["error"]


def test_a_lone_model_has_any_name_only_on_other_projects_routes(trained):
    with server_thread(trained("lstm")) as server:
        assert server.post("/predict", inputs="red", model="another")
        assert server.post("/v1/predict", texts=["red"], model="lstm")
        assert "It has: lstm" in server.post("/v1/predict", 404, texts=["red"], model="another")["error"]


def test_info_describes_each_and_no_stranger_learns_their_names(server):
    infos = [server.client.get("/info", params={"model": name}).json() for name in NAMES]
    assert [info["output"] for info in infos] == ["labels", "labels", "spans", "vectors", "translations"]
    assert server.client.get("/info").json() == infos[0]
    assert infos[0]["models"] == NAMES
    for path in ("/", "/metrics", "/openapi.json", "/languages?model=x", "/info?model=x", "/v1/models"):
        assert "lstm" not in server.client.get(path, headers={"Authorization": ""}).text


def test_models_share_the_queue_but_no_batch(trained):
    runs = [trained("lstm"), trained("regression")]
    with server_thread(runs, max_queue=4) as server, ThreadPoolExecutor() as pool:
        held = HeldModel(server, pool)
        names = {"red": "lstm", "cat": "lstm", "dog": "regression", "bird": "lstm"}
        futures = [held.send([text], model=name) for text, name in names.items()]
        server.post("/v1/predict", 429, texts=["blue"], model="regression")
        held.release()
        predictions = [future.result().json()["results"][0]["prediction"] for future in futures]
    assert held.batches == [["red"], ["cat", "bird"]]
    assert [type(prediction) for prediction in predictions] == [str, str, float, str]


def test_a_label_is_given_within_a_translation_and_in_its_own_precision(trained, monkeypatch):
    monkeypatch.setattr(batcher, "SLICE_SECONDS", 0)
    runs = [trained("translator"), trained("classifier")]
    with server_thread(runs, target_lang="de") as server, ThreadPoolExecutor() as pool:
        expected = server.post("/v1/predict", texts=TEXTS, model="classifier")
        stepper = Stepper(server)

        def in_bf16(*arguments):
            with torch.autocast("cpu", torch.bfloat16):
                return stepper.noting_predict(*arguments)

        translator, classifier = (model.predictor for model in server.service.models)
        translator.predict = in_bf16
        classify, seen = classifier.predict, []
        classifier.predict = lambda *own: seen.append(list(stepper.ended)) or classify(*own)
        translation = pool.submit(server.post, "/v1/predict", texts=["red cat " * 14], model="translator")
        wait_until(lambda: stepper.steps)
        labels = pool.submit(server.post, "/v1/predict", texts=TEXTS, model="classifier")
        wait_until(lambda: stepper.queued() == 3)
        stepper.go_on.set()
        assert labels.result() == expected
        assert translation.result()
    assert seen == [[]]


def test_an_option_is_for_the_models_that_have_a_use_for_it(trained, capsys):
    runs = [trained(name) for name in ("pairs", "regression", "tagger")]
    options = {"explain": True, "positive": "loud", "task": "embed", "beams": 2, "top_k": 1}
    with server_thread(runs, **options) as server:
        assert "words" in server.post("/v1/predict", texts=[["red", "cat"]], model="pairs")["results"][0]
        assert "words" not in server.post("/v1/predict", texts=["red"], model="tagger")["results"][0]
        assert server.post("/rerank", query="red", texts=["cat"])
        assert server.post("/v1/predict", texts=["red"], model="regression")["results"][0]["prediction"] > 0
    ignored = [line for line in capsys.readouterr().err.splitlines() if "is ignored" in line]
    assert len(ignored) == 1
    assert "--beams" in ignored[0]


def test_two_models_of_one_name_are_refused_before_either_is_loaded(tmp_path, capsys):
    folders = [tmp_path / "a/best", tmp_path / "b/best/model"]
    for folder in folders:
        folder.mkdir(parents=True)
    assert main(["serve", *map(str, folders), "--port", "0"]) == 2
    assert "2 are named best" in capsys.readouterr().err


def test_translators_pool_their_languages(trained, tmp_path):
    other = shutil.copytree(trained("translator"), tmp_path / "back")
    record = other / "model/glotfit.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"pairs": [["de", "en"]]}))
    with server_thread([trained("translator"), other]) as server:
        for model in server.service.models:
            model.predictor.predict = lambda rows, *_, name=model.name: [
                (row, {"prediction": name}) for row in rows
            ]
        languages = {own["code"]: own["targets"] for own in server.client.get("/languages").json()}
        assert languages == {"en": ["de", "fr"], "de": ["en"], "fr": []}
        assert server.post("/translate", q="rot", source="de", target="en") == {"translatedText": "back"}
        assert server.post("/translate", q="red", source="en", target="fr") == {
            "translatedText": "translator"
        }
        assert server.post("/translate", 400, q="rot", source="de", target="en", model="translator")
