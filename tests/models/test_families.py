"""What the adapters say of their families, and models that have none."""

import json

import pytest
import torch
import transformers

import glotfit
from glotfit.config.models import DefaultLengths
from glotfit.config.train import TrainSettings
from glotfit.models.loading import pretrained
from glotfit.models.loading.lengths import planned_limits
from glotfit.models.recurrent.language import onednn_runs_bf16
from tests.support import run_snippet
from tests.tiny import word_tokenizer


@pytest.mark.parametrize("family", ["bert", "xlm-roberta", "camembert", "mpnet", "distilbert"])
def test_the_limit_is_the_longest_text_that_the_model_has_positions_for(encoder, family):
    folder = encoder(family)
    limit, _ = planned_limits(DefaultLengths(1000), folder, TrainSettings())
    model = pretrained.load_model("AutoModel", folder, pretrained.load_config(folder))
    model(torch.full((1, limit), 5))
    with pytest.raises((IndexError, RuntimeError)):
        model(torch.full((1, limit + 1), 5))
    with pytest.raises(glotfit.SettingsError, match=f"at most {limit} tokens"):
        planned_limits(DefaultLengths(1000), folder, TrainSettings(max_length=limit + 1))


def test_a_sentence_models_own_limit_counts_only_for_a_task_that_asks(encoder, tmp_path):
    (tmp_path / "config.json").write_bytes((encoder() / "config.json").read_bytes())
    (tmp_path / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 20}))
    assert planned_limits(DefaultLengths(50, sentence_limit=True), tmp_path, TrainSettings()) == (20, None)
    assert planned_limits(DefaultLengths(50, 100), tmp_path, TrainSettings()) == (50, 80)


def test_a_decoder_whose_config_has_no_pad_id_classifies(classify, tmp_path):
    tokenizer = word_tokenizer()
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}
    config = transformers.Qwen3Config(
        vocab_size=len(tokenizer), num_attention_heads=2, num_key_value_heads=1, **sizes
    )
    assert config.pad_token_id is None
    transformers.Qwen3ForCausalLM(config).save_pretrained(tmp_path / "qwen")
    tokenizer.save_pretrained(tmp_path / "qwen")
    run = classify(model=tmp_path / "qwen", max_steps=2)

    texts = ["red cat", "green dog runs today and never sleeps"]
    model = glotfit.load(run, precision="fp32")
    batched = [row["p_loud"] for row in model.predict(texts)]
    assert batched == pytest.approx([model.predict([text])[0]["p_loud"] for text in texts], abs=1e-5)
    assert run_snippet(run, texts)["probabilities"][:, 1].tolist() == pytest.approx(batched, abs=1e-5)


def test_torch_still_has_its_private_test_for_bf16():
    assert onednn_runs_bf16() in (True, False)  # it raises an AttributeError if the name has moved
