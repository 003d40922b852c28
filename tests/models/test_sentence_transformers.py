"""A model that sentence-transformers saved gives the vectors of its `encode`, or is refused."""

import shutil

import numpy as np
import pytest
from sentence_transformers import MultiVectorEncoder, SentenceTransformer
from sentence_transformers.base.modules import Dense, Normalize, Transformer
from sentence_transformers.sentence_transformer.modules import Pooling
from transformers import AutoTokenizer

import glotfit

pytestmark = pytest.mark.slow

TEXTS = ["red cat", "blau hund rennt heute nie"]
TEMPLATE = "{% for message in messages %}query : {{ message['content'] }}{% endfor %}"


def saved(folder, *modules, **options):
    SentenceTransformer(modules=list(modules), device="cpu", **options).save(
        str(folder), create_model_card=False
    )
    return folder


@pytest.mark.parametrize(
    ("normalizes", "options"),
    [
        (False, {}),
        (False, {"truncate_dim": 8}),
        (True, {"truncate_dim": 8}),
        (True, {"truncate_dim": 64}),
        (True, {"similarity_fn_name": "dot"}),
    ],
    ids=str,
)
def test_the_vectors_are_those_of_encode_in_an_export_too(encoder, tmp_path, normalizes, options):
    modules = [Transformer(str(encoder())), Pooling(32), *([Normalize()] if normalizes else [])]
    folder = saved(tmp_path / "model", *modules, **options)
    expected = SentenceTransformer(str(folder)).encode(TEXTS)
    np.testing.assert_allclose(glotfit.load(folder)(TEXTS), expected, atol=1e-5)
    export = glotfit.export(folder, format="hf", out=tmp_path / "export")
    np.testing.assert_allclose(SentenceTransformer(str(export)).encode(TEXTS), expected, atol=1e-5)


def assert_refused(folder, reason):
    with pytest.raises(glotfit.ModelError, match=reason):
        glotfit.load(folder, task="embed")


def test_a_chat_template_is_refused_where_the_library_would_apply_it(encoder, tmp_path):
    base = shutil.copytree(encoder(), tmp_path / "base")
    tokenizer = AutoTokenizer.from_pretrained(base)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(base)
    folder = saved(tmp_path / "model", Transformer(str(base)), Pooling(32))
    assert_refused(folder, "chat template")

    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 20}')  # as before version 6
    expected = SentenceTransformer(str(folder)).encode(TEXTS)
    np.testing.assert_allclose(glotfit.load(folder)(TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize(
    "setting", [{"processing_kwargs": {"text": {"add_special_tokens": False}}}, {"query_length": 4}], ids=str
)
def test_settings_that_change_the_input_are_refused(encoder, tmp_path, setting):
    assert_refused(saved(tmp_path, Transformer(str(encoder()), **setting), Pooling(32)), next(iter(setting)))


def test_vectors_whose_length_counts_are_not_compared_by_cosine(encoder, tmp_path):
    assert_refused(
        saved(tmp_path, Transformer(str(encoder())), Pooling(32), similarity_fn_name="dot"), "by dot"
    )


def test_a_vector_for_each_token_is_refused(encoder, tmp_path):
    MultiVectorEncoder(str(encoder()), device="cpu").save(str(tmp_path / "new"), create_model_card=False)
    assert_refused(tmp_path / "new", "MultiVectorEncoder")
    assert_refused(saved(tmp_path / "pylate", Transformer(str(encoder())), Dense(32, 8)), "ColBERT")
