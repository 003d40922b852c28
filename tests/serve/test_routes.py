"""Each route gives `predict`'s answers, in its protocol's form."""

import base64
import json
from unittest.mock import Mock

import numpy as np
import pytest

import glotfit
from glotfit.cli import main
from glotfit.models.trimmed import SCRIPTS
from tests.serving import KEY, server_thread
from tests.support import roughly, write_jsonl
from tests.tiny import labelled_rows

pytestmark = pytest.mark.xdist_group("serve")
TEXTS = [row["text"] for row in labelled_rows(4, seed=7)]
LONG = "blau hund " * 60


def loaded(run):
    return glotfit.load(run, precision="fp32")


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def by_label(scores):
    return {own["label"]: own["score"] for own in scores}


@pytest.fixture(scope="module")
def classifier(trained):
    with server_thread(trained("classifier")) as server:
        yield server


@pytest.fixture(scope="module")
def embedder(trained):
    with server_thread(trained("embedder")) as server:
        yield server


@pytest.fixture(scope="module")
def translator(trained):
    with server_thread(trained("translator"), key=KEY) as server:
        yield server


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("classifier", {}),
        ("classifier", {"long_texts": "cut"}),
        ("regression", {}),
        ("embedder", {"prompt_name": "document"}),
        ("translator", {"target_lang": "fr"}),
        ("language_model", {}),
        ("tagger", {}),
    ],
    ids=str,
)
def test_every_task_gives_the_rows_of_predict(trained, tmp_path, capsys, name, options):
    run = trained(name)
    texts = [*TEXTS, "", LONG, str(run.path / "run.json"), "http://127.0.0.1:9/a.csv"]
    data = write_jsonl(tmp_path / "new.jsonl", [{"text": text} for text in texts])
    flags = [word for key, value in options.items() for word in (f"--{key.replace('_', '-')}", value)]
    capsys.readouterr()
    assert (
        main(["predict", str(run.path), str(data), "--precision", "fp32", "--source-lang", "en", *flags]) == 0
    )
    expected = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    with server_thread(run, **options) as server:
        results = server.post("/v1/predict", texts=texts, lang="en")["results"]
    assert [list(row) for row in results] == [list(row) for row in expected]
    for row, expected_row in zip(results, expected, strict=True):
        assert row == roughly(expected_row)


def test_a_language_has_its_own_threshold(trained):
    with server_thread(trained("classifier")) as server:
        calibration = server.service.model.predictor.calibration
        calibration.thresholds.update({"*": [0, 0], "de": [2, 2]})
        answers = [
            server.post("/v1/predict", texts=["red"], lang=lang)["results"][0] for lang in ("en", "deu")
        ]
    assert [row["prediction"] for row in answers] == ["loud", "calm"]


def test_the_server_abstains_as_predict_does(trained):
    model = loaded(trained("lstm"))
    least = float(np.median(model.predict_proba(TEXTS).max(1)))
    with server_thread(trained("lstm"), min_probability=least) as server:
        results = server.post("/v1/predict", texts=TEXTS)["results"]
    assert sorted(row["abstained"] for row in results) == [False, False, True, True]
    assert results == [pytest.approx(row) for row in model(TEXTS, min_probability=least)]


def test_a_long_text_is_read_whole(classifier):
    response = classifier.client.post("/v1/predict", json={"texts": ["red", LONG]})
    assert (response.headers["x-truncated-texts"], list(response.json())) == ("0", ["results"])
    assert classifier.post("/predict", inputs=LONG, truncate=False)


def test_cut_texts_are_reported_or_refused(trained):
    with server_thread(trained("classifier"), long_texts="cut") as server:
        response = server.client.post("/v1/predict", json={"texts": ["red", LONG]})
        assert response.headers["x-truncated-texts"] == "1"
        assert response.json()["warnings"][0].endswith("indices: 1.")
        assert "warnings" not in server.post("/v1/predict", texts=["red"])
        assert server.post("/predict", inputs=LONG)
        assert server.post("/predict", 422, inputs=LONG, truncate=False)["error_type"] == "Validation"
        assert server.post("/predict", 422, inputs=LONG, truncation_direction="Left")


def test_two_strings_are_a_pair_and_two_lists_a_batch(classifier, trained):
    model = loaded(trained("classifier"))
    first, second = TEXTS[:2]
    expected = [
        dict(zip(model.labels, row, strict=True))
        for row in model.predict_proba([first, second, (first, second)])
    ]
    assert by_label(classifier.post("/predict", inputs=first)) == pytest.approx(expected[0])
    assert by_label(classifier.post("/predict", inputs=[first])) == pytest.approx(expected[0])
    assert by_label(classifier.post("/predict", inputs=[first, second])) == pytest.approx(expected[2])
    batch = classifier.post("/predict", inputs=[[first], [second], [first, second]])
    for scores, expected_scores in zip(batch, expected, strict=True):
        assert by_label(scores) == pytest.approx(expected_scores)
        assert scores[0]["score"] >= scores[1]["score"]
    assert "a batch such as" in classifier.post("/predict", 422, inputs=TEXTS[:3])["error"]
    for empty in ("", [], [[""]]):
        assert classifier.post("/predict", 400, inputs=empty)["error_type"] == "Empty"


def test_raw_scores_are_the_logits(classifier, trained):
    import transformers

    folder = trained("classifier").path / "model"
    pipeline = transformers.pipeline("text-classification", str(folder), top_k=None, function_to_apply="none")
    scores = classifier.post("/predict", inputs=TEXTS[0], raw_scores=True)
    assert by_label(scores) == pytest.approx(by_label(pipeline([TEXTS[0]])[0]), abs=1e-3)


@pytest.mark.parametrize(("name", "column"), [("classifier", "p_loud"), ("regression", "prediction")])
def test_a_classifier_reranks_by_its_score_for_each_pair(trained, name, column):
    expected = [row[column] for row in loaded(trained(name))([("red", text) for text in TEXTS])]
    with server_thread(trained(name)) as server:
        ranks = server.post("/rerank", query="red", texts=TEXTS, return_text=True)
    assert [rank["score"] for rank in ranks] == pytest.approx(sorted(expected, reverse=True))
    assert [rank["score"] for rank in ranks] == pytest.approx([expected[rank["index"]] for rank in ranks])
    assert [rank["text"] for rank in ranks] == [TEXTS[rank["index"]] for rank in ranks]


def test_an_embedder_reranks_with_both_of_its_prompts(embedder, trained):
    model = loaded(trained("embedder"))
    cosines = unit(model(TEXTS, prompt_name="document")) @ unit(model(["red"], prompt_name="query"))[0]
    ranks = embedder.post("/rerank", query="red", texts=TEXTS)
    assert ranks == [
        {"index": index, "score": pytest.approx(cosines[index], abs=1e-5)} for index in np.argsort(-cosines)
    ]


def test_embed(embedder, trained):
    model = loaded(trained("embedder"))
    vectors = model(TEXTS)
    np.testing.assert_allclose(embedder.post("/embed", inputs=TEXTS, normalize=False), vectors, atol=1e-5)
    np.testing.assert_allclose(embedder.post("/embed", inputs=TEXTS[0]), unit(vectors[:1]), atol=1e-5)
    documents = embedder.post("/embed", inputs=TEXTS, prompt_name="document", dimensions=8)
    np.testing.assert_allclose(documents, unit(model(TEXTS, prompt_name="document")[:, :8]), atol=1e-5)
    assert np.isfinite(embedder.post("/embed", inputs=" ")).all()
    assert "It has: query, document" in embedder.post("/embed", 422, inputs="a", prompt_name="x")["error"]
    assert "only 32" in embedder.post("/embed", 422, inputs="a", dimensions=33)["error"]


def test_openais_form(embedder):
    floats = embedder.post("/v1/embeddings", input="red cat", model="any")
    packed = embedder.post("/v1/embeddings", input=["red cat"], encoding_format="base64")
    unpacked = np.frombuffer(base64.b64decode(packed["data"][0]["embedding"]), "<f4")
    np.testing.assert_allclose(unpacked, floats["data"][0]["embedding"], atol=1e-6)
    assert floats["usage"] == {"prompt_tokens": 6, "total_tokens": 6}  # <s> query : red cat </s>
    assert embedder.post("/embeddings", input="red cat") == floats


def test_token_ids_are_read_as_openais(embedder):
    expected = embedder.post("/v1/embeddings", input="red cat")
    for ids in (list(b"red cat"), [list(b"red cat")]):
        assert embedder.post("/v1/embeddings", input=ids) == expected
    for ids in ([10**6], [[-1]], [2**70]):
        assert (
            "not token ids of OpenAI's" in embedder.post("/v1/embeddings", 400, input=ids)["error"]["message"]
        )
    own = [token["id"] for token in embedder.post("/tokenize", inputs="red")[0]]
    assert "model's own" in embedder.post("/v1/embeddings", 400, input=own)["error"]["message"]
    for wrong in ([], [[]], [1, "a"], [True], [[1.5]]):
        assert embedder.post("/v1/embeddings", 400, input=wrong)


def test_without_openais_vocabulary_a_client_learns_how_to_send_texts(embedder, monkeypatch):
    monkeypatch.setattr("tiktoken.get_encoding", Mock(side_effect=ConnectionError))
    message = embedder.post("/v1/embeddings", 400, input=[1])["error"]["message"]
    assert "check_embedding_ctx_length=False" in message


def test_translate_takes_json_or_a_form(translator, trained):
    texts = ["red cat", "blue dog runs"]
    french = loaded(trained("translator"))(texts, target_lang="fr")
    assert set(french).isdisjoint(texts)
    pair = {"source": "en", "target": "fr"}
    assert translator.post("/translate", q=[*texts, " "], **pair) == {"translatedText": [*french, " "]}
    assert (
        translator.post("/translate", q=texts[0], source="auto", target="fr")["translatedText"] == french[0]
    )
    form = {"q": texts[0], **pair}
    multipart = {name: (None, value) for name, value in form.items()}
    for body in ({"data": form}, {"files": multipart}):
        assert translator.client.post("/translate", **body).json() == {"translatedText": french[0]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": ""}, "missing q"),
        ({"target": "ja"}, "does not translate 'en' to 'ja'"),
        ({"target": None}, "target"),
        ({"format": "pdf"}, "format"),
    ],
)
def test_translate_refuses_as_libretranslate_does(translator, change, message):
    request = {"q": "red", "source": "en", "target": "de"} | change
    assert message in translator.post("/translate", 400, **request)["error"]


def test_a_message_names_the_requests_field_and_no_flag(translator):
    assert "Choose with `target_lang`" in translator.post("/v1/predict", 422, texts=["red"])["error"]


def test_a_route_for_another_kind_of_model_says_so(classifier, embedder):
    assert classifier.post("/embed", 424, inputs="a")["error_type"] == "Backend"
    assert "needs an embedder" in classifier.post("/v1/embeddings", 424, input="a")["error"]["message"]
    assert "one text at a time" in embedder.post("/v1/predict", 422, texts=[["a", "b"]])["error"]
    assert "no use for `top_k`" in embedder.post("/v1/predict", 422, texts=["a"], top_k=1)["error"]
    assert classifier.client.get("/predict").status_code == 405
    assert "/embed" not in classifier.client.get("/openapi.json").json()["paths"]


def test_info_has_the_labels_and_no_path(classifier):
    info = classifier.client.get("/info").json()
    assert info["model_id"] == "classifier"
    assert info["model_type"]["classifier"]["id2label"] == {"0": "calm", "1": "loud"}
    assert [info["max_input_length"], info["max_client_batch_size"], info["model_dtype"]] == [
        20,
        2048,
        "float32",
    ]


@pytest.mark.parametrize(
    ("body", "content_type", "status", "message"),
    [
        (b'{"texts": [', "application/json", 400, "not valid JSON"),
        (b'{"texts": ["\xff"]}', "application/json", 400, "body"),
        (b"[" * 1500, "application/json", 400, "body"),
        (b'{"texts": ["a"]}', "application/x-www-form-urlencoded", 422, "Content-Type: application/json"),
        (b'{"text": "a"}', "application/json", 422, "texts: Field required"),
        (b'{"texts": [1]}', "application/json", 422, "texts.0"),
        (b"", "application/json", 422, "The body"),
    ],
    ids=range(7),
)
def test_a_body_that_cannot_be_used_gets_its_cause(classifier, body, content_type, status, message):
    response = classifier.client.post("/v1/predict", content=body, headers={"Content-Type": content_type})
    assert response.status_code == status
    assert message in response.json()["error"]


def test_half_a_character_and_a_bom_are_read(classifier):
    body = b'\xef\xbb\xbf{"texts": ["red \\ud83d", "red \\ufffd", null]}'
    response = classifier.client.post(
        "/v1/predict", content=body, headers={"Content-Type": "application/json"}
    )
    broken, repaired, missing = response.json()["results"]
    assert broken == pytest.approx(repaired)
    assert set(missing.values()) == {None}


@pytest.mark.parametrize("raw_scores", [False, True])
def test_the_decided_label_comes_first_even_if_it_is_the_less_probable(trained, raw_scores):
    with server_thread(trained("classifier")) as server:
        decided = []
        for threshold in (0, 2):
            server.service.model.predictor.calibration.thresholds.clear()
            server.service.model.predictor.calibration.thresholds["*"] = [threshold] * 2
            (row,) = server.post("/v1/predict", texts=["red"])["results"]
            scores = server.post("/predict", inputs="red", raw_scores=raw_scores)
            (best,) = server.post("/", inputs="red", raw_scores=raw_scores, parameters={"top_k": 1})
            assert [scores[0]["label"], len(scores), best] == [row["prediction"], 2, scores[:1]]
            decided.append(row["prediction"])
    assert sorted(decided) == ["calm", "loud"]


def test_where_the_model_abstains_no_route_gives_a_label(trained):
    least = float(np.median(loaded(trained("lstm")).predict_proba(TEXTS).max(1)))
    texts = [*TEXTS, " "]
    with server_thread(trained("lstm"), min_probability=least, top_k=1) as server:
        decided = [row["prediction"] for row in server.post("/v1/predict", texts=texts)["results"]]
        batch = server.post("/predict", inputs=[[text] for text in texts])
    assert decided.count(None) == 3
    assert [scores[0]["label"] if scores else None for scores in batch] == decided
    assert {len(scores) for scores in batch} == {0, 3}


@pytest.mark.parametrize("raw_scores", [False, True])
def test_rerank_asks_for_the_positive_class_and_follows_it(trained, raw_scores):
    request = {"query": "red", "texts": TEXTS, "raw_scores": raw_scores}
    with server_thread(trained("pairs")) as server:
        assert "--positive=calm or --positive=loud" in server.post("/rerank", 422, **request)["error"]
    rows = loaded(trained("pairs"))([("red", text) for text in TEXTS])
    for label in ("calm", "loud"):
        with server_thread(trained("pairs"), positive=label) as server:
            order = [rank["index"] for rank in server.post("/rerank", **request)]
        assert order == np.argsort([-row[f"p_{label}"] for row in rows]).tolist()


def test_a_pair_for_a_model_of_single_texts_is_said_on_every_route(trained):
    with server_thread(trained("regression")) as server:
        assert server.client.get("/info").json()["takes_pairs"] is False
        (warning,) = server.post("/v1/predict", texts=["red", ["red", "cat"]])["warnings"]
        assert "learned single texts" in warning
        batch = server.post("/predict", inputs=[["red"], ["red", "cat"]])
        assert [scores[0].get("warning") for scores in batch] == [None, warning]
        assert server.post("/rerank", query="red", texts=["cat"])[0]["warning"] == warning


def test_a_model_of_pairs_offers_them_and_has_no_warning(trained):
    with server_thread(trained("pairs"), positive="loud") as server:
        assert server.client.get("/info").json()["takes_pairs"] is True
        assert "warnings" not in server.post("/v1/predict", texts=[["red", "cat"]])
        assert list(server.post("/rerank", query="red", texts=["cat"])[0]) == ["index", "score"]


def test_no_route_answers_for_a_script_that_a_trimmed_model_has_lost(trained):
    russian = "красный кот"

    def trim(server):
        server.service.model.info.model_extra[SCRIPTS] = ["LATIN"]

    with server_thread(trained("classifier")) as server:
        trim(server)
        content = server.post("/v1/predict", texts=["red", russian, ""])
        assert [row["prediction"] is None for row in content["results"]] == [False, True, True]
        assert content["warnings"][0].startswith("No prediction at these indices: 1: it has words in the Cyr")
        for raw_scores in (False, True):
            batch = server.post("/predict", inputs=[["red"], [russian]], raw_scores=raw_scores)
            assert [len(scores) for scores in batch] == [2, 0]
            ranks = server.post("/rerank", query="red", texts=[russian, "cat"], raw_scores=raw_scores)
            assert ranks[1] == {"index": 0, "score": None}
    with server_thread(trained("embedder")) as server:
        trim(server)
        assert "index 1" in server.post("/embed", 422, inputs=["red", russian])["error"]
        assert "Cyrillic" in server.post("/v1/embeddings", 400, input=russian)["error"]["message"]
    with server_thread(trained("translator")) as server:
        trim(server)
        assert "Cyrillic" in server.post("/translate", 400, q=russian, source="en", target="de")["error"]
