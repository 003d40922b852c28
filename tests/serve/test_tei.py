"""Where the server follows text-embeddings-inference's router: tokens, /info and the metrics' names."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.serving import server_thread

pytestmark = pytest.mark.xdist_group("serve")


@pytest.fixture(scope="module")
def server(trained):
    runs = [trained(name) for name in ("embedder", "classifier", "pairs")]
    with server_thread(runs, positive="loud") as server:
        yield server


def test_tokens_have_the_models_ids_and_offsets_in_bytes(server, trained):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(trained("classifier").path / "model")
    texts = ["grün 猫 cat", "red " * 50]
    short, long = server.post("/tokenize", inputs=texts, model="classifier")
    assert [[token["id"] for token in own] for own in (short, long)] == tokenizer(texts)["input_ids"]
    assert short[0] == {"id": 0, "text": "<s>", "special": True, "start": None, "stop": None}
    bare = [(token["text"], token["start"], token["stop"]) for token in short if not token["special"]]
    assert bare == [("grün", 0, 5), ("猫", 6, 9), ("cat", 10, 13)]
    assert server.post("/tokenize", inputs=texts[0], add_special_tokens=False, model="classifier") == [
        short[1:-1]
    ]


def test_an_embedders_tokens_begin_with_its_prompt_and_can_be_decoded(server):
    (tokens,) = server.post("/tokenize", inputs="red", prompt_name="document", model="embedder")
    assert [token["text"] for token in tokens] == ["<s>", "passage", ":", "red", "</s>"]
    ids = [token["id"] for token in tokens]
    assert server.post("/decode", ids=ids, model="embedder") == ["passage: red"]
    assert server.post("/decode", ids=[ids[:1]], skip_special_tokens=False, model="embedder") == ["<s>"]


def test_tokens_have_limits(server):
    assert server.post("/tokenize", 400, inputs=[], model="embedder")["error_type"] == "Empty"
    assert server.post("/decode", 400, ids=[], model="embedder")["error_type"] == "Empty"
    assert server.post("/decode", 422, ids=[-1], model="embedder")
    assert server.post("/tokenize", 413, inputs="a" * 200_001, model="embedder")


def test_info_says_which_route_a_model_is_for(server):
    types = [
        server.client.get(f"/info?model={own.name}").json()["model_type"] for own in server.service.models
    ]
    assert [list(own) for own in types] == [["embedding"], ["classifier"], ["reranker"]]
    assert types[0]["embedding"]["pooling"] == "mean"
    assert types[2]["reranker"]["label2id"] == {"calm": 0, "loud": 1}


def test_a_reranker_comes_before_an_embedder_and_answers_at_the_root(server):
    request = {"query": "red", "texts": ["cat", "dog"]}
    ranks = server.post("/rerank", **request, model="pairs")
    assert server.post("/rerank", **request) == server.post("/", **request) == ranks
    assert server.post("/rerank", **request, model="embedder") != ranks


def test_the_metrics_have_the_routers_names(server):
    def samples():
        families = text_string_to_metric_families(server.client.get("/metrics").text)
        return {(own.name, *own.labels.values()): own.value for family in families for own in family.samples}

    before = samples()
    server.post("/embed", inputs=["red", "cat dog"])
    server.post("/predict", inputs="red", model="classifier")
    server.post("/embed", 424, inputs="red", model="classifier")
    gained = {key: value - before.get(key, 0) for key, value in samples().items()}
    expected = {
        ("te_request_count", "single"): 2,
        ("te_request_count", "batch"): 1,
        ("te_request_success", "single"): 1,
        ("te_request_success", "batch"): 1,
        ("te_request_failure", "model_type"): 1,
        ("te_embed_count",): 2,
        ("te_embed_success",): 2,
        ("te_predict_success",): 1,
        ("te_request_input_length_sum",): 5 + 6 + 3,
        ("te_batch_next_size_sum",): 3,
        ("te_request_duration_count",): 2,
        ("te_embed_queue_duration_count",): 1,
    }
    assert {key: gained[key] for key in expected} == expected
    stages = [gained[f"te_request_{stage}_duration_sum",] for stage in ("tokenization", "queue", "inference")]
    assert min(stages) > 0
    assert sum(stages) < gained["te_request_duration_sum",]
