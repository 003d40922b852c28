"""Other projects' own clients, against one process that serves an embedder, a classifier and a translator."""

import sys
from urllib.error import HTTPError

import numpy as np
import pytest

import glotfit
from tests.serving import KEY, server_process
from tests.tiny import labelled_rows

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("serve")]
TEXTS = ["red cat sleeps", "blau hund rennt nie"]
PROGRAM = [
    sys.executable,
    "-c",
    "import tests.serving as own; own.use_byte_vocabulary(); import glotfit.__main__",
]


@pytest.fixture(scope="module")
def server(trained):
    runs = [trained(name) for name in ("embedder", "classifier", "translator")]
    with server_process(runs, "--precision", "fp32", key=KEY, program=PROGRAM) as server:
        yield server


@pytest.fixture(scope="module")
def answers(trained):
    return lambda name, texts=TEXTS, **options: glotfit.load(trained(name), precision="fp32")(
        texts, **options
    )


@pytest.mark.parametrize("options", [{}, {"check_embedding_ctx_length": False}], ids=["defaults", "texts"])
def test_langchain_sends_a_thousand_texts_at_once(server, answers, options):
    from langchain_openai import OpenAIEmbeddings

    texts = [row["text"] for row in labelled_rows(1001)]
    client = OpenAIEmbeddings(base_url=f"{server.url}/v1", api_key=KEY, **options)
    expected = answers("embedder", texts, normalize=True)
    np.testing.assert_allclose(client.embed_documents(texts), expected, atol=1e-5)
    np.testing.assert_allclose(client.embed_query(texts[0]), expected[0], atol=1e-5)


def test_openai(server, answers):
    import openai

    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0)
    for options in ({"model": "embedder"}, {"model": "text-embedding-3-small", "encoding_format": "float"}):
        vectors = [own.embedding for own in client.embeddings.create(input=TEXTS, **options).data]
        np.testing.assert_allclose(vectors, answers("embedder", normalize=True), atol=1e-5)
    assert len(client.embeddings.create(input="red", model="a", dimensions=4).data[0].embedding) == 4
    assert [model.id for model in client.models.list()] == ["embedder", "classifier", "translator"]
    with pytest.raises(openai.BadRequestError, match="cannot be empty"):
        client.embeddings.create(input="", model="a")
    with pytest.raises(openai.APIStatusError, match="classifier is a classify model"):
        client.embeddings.create(input="red", model="classifier")
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").embeddings.create(input="red", model="a")


def test_huggingface_hub(server, answers):
    from huggingface_hub import InferenceClient

    units = answers("embedder", normalize=True)
    for path in ("", "/embed", "/?model=embedder"):
        client = InferenceClient(server.url + path, token=KEY)
        np.testing.assert_allclose(client.feature_extraction(TEXTS[0]), units[:1], atol=1e-5)
        documents = client.feature_extraction(TEXTS, normalize=False, prompt_name="document", truncate=True)
        np.testing.assert_allclose(documents, answers("embedder", prompt_name="document"), atol=1e-5)

    client = InferenceClient(server.url, token=KEY)
    np.testing.assert_allclose(client.sentence_similarity(TEXTS[0], TEXTS), units @ units[0], atol=1e-5)
    scores = client.text_classification(TEXTS[0])
    row = {"prediction": scores[0].label} | {f"p_{own.label}": own.score for own in scores}
    assert row == pytest.approx(answers("classifier")[0], abs=1e-5)


def test_libretranslatepy(server, answers):
    from libretranslatepy import LibreTranslateAPI

    client = LibreTranslateAPI(server.url, KEY)
    for source, target in (("en", "de"), ("auto", "fr")):
        expected = answers("translator", TEXTS[:1], target_lang=target)
        assert [client.translate(TEXTS[0], source, target)] == expected != TEXTS[:1]
    assert client.languages()[0] == {"code": "en", "name": "English", "targets": ["de", "fr"]}
    assert client.detect("Das Paket kam leider zwei Tage zu spät.") == [{"confidence": 100, "language": "de"}]
    for key in (None, "wrong"):
        stranger = LibreTranslateAPI(server.url, key)
        for ask in (stranger.translate, stranger.detect):
            with pytest.raises(HTTPError, match="403"):
                ask("red")
