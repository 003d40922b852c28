"""No character vanishes: fine-tuning adds those that a vocabulary lacks, and mT5 falls back on bytes."""

import shutil

import pytest
import torch
import transformers as hf

import glotfit
from glotfit.tasks.seq2seq import vocabulary
from glotfit.tasks.seq2seq.frames import Framer
from tests.support import run_snippet
from tests.tiny import ALL_WORDS

SETTINGS = {"source_lang": "en", "target_lang": "de", "valid": "none", "beams": 1, "precision": "fp32"}
PAIRS = [{"source": "red cat", "target": "Äpfel"}, {"source": "blue dog", "target": "rot Öl"}]


def saved_t5(folder, further_pieces=(), model_type="t5"):
    """With T5's own tokenizer, which has a piece for each small letter."""
    pieces = ["<pad>", "</s>", "<unk>", *"▁abcdefghijklmnopqrstuvwxyzäöüEG:", *further_pieces]
    tokenizer = hf.T5Tokenizer([(piece, -5.0) for piece in pieces], extra_ids=0)
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 4}
    config = hf.AutoConfig.for_model(model_type, vocab_size=len(tokenizer), decoder_start_token_id=0, **sizes)
    torch.manual_seed(0)
    hf.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def test_fine_tuning_adds_the_characters_that_the_vocabulary_lacks(tmp_path, capsys):
    by_heart = {"max_steps": 80, "lr": 6e-3, "dropout": 0}
    run = glotfit.train(
        "translate", PAIRS, model=saved_t5(tmp_path / "t5"), out="run", **SETTINGS, **by_heart
    )
    said = capsys.readouterr().err
    assert "Added 2 characters that the vocabulary lacks: 'Ä', 'Ö'." in said
    assert "unknown" not in said
    sources, targets = ([pair[side] for pair in PAIRS] for side in ("source", "target"))
    assert glotfit.load(run, precision="fp32")(sources) == targets
    assert run_snippet(run, sources)["outputs"] == targets
    assert "transformers>=5" in (run.path / "model/README.md").read_text()


@pytest.mark.parametrize("family", ["mbart", "mbart50", "nllb", "m2m100", "marian"])
def test_every_other_token_keeps_its_row(encoder_decoder, tmp_path, family):
    folder = shutil.copytree(encoder_decoder(family), tmp_path / "start")
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(folder)
    tokenizer = vocabulary.load_tokenizer(folder)
    framer = Framer(model.config, tokenizer, True, None, {})
    vocabulary.add_token_row(model, framer.add("gsw"), [])
    tokens = [*tokenizer.tokenize(ALL_WORDS[0]), *framer.tokens.values()]
    rows = model.lm_head.weight[tokenizer.convert_tokens_to_ids(tokens)].clone()

    vocabulary.add_characters(tokenizer, model, ["Ä", "Ö"]).save_pretrained(tmp_path / "grown")
    model.save_pretrained(tmp_path / "grown")
    tokenizer = hf.AutoTokenizer.from_pretrained(tmp_path / "grown")
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "grown")
    assert torch.equal(model.lm_head.weight[tokenizer.convert_tokens_to_ids(tokens)], rows)
    new_ids = tokenizer.convert_tokens_to_ids(["Ä", "Ö"])
    assert (
        len({*new_ids, *tokenizer.convert_tokens_to_ids(tokens), tokenizer.unk_token_id})
        == len(set(tokens)) + 3
    )
    assert not torch.equal(*model.lm_head.weight[new_ids])
    assert tokenizer.decode(new_ids) == "ÄÖ"
    if family not in ("m2m100", "marian"):  # their tiny tokenizers split no words
        assert tokenizer.encode("ÄÖ", add_special_tokens=False)[-2:] == new_ids


def test_mt5_keeps_its_byte_fallback_also_once_it_is_saved(tmp_path):
    start = saved_t5(tmp_path / "mt5", [f"<0x{byte:02X}>" for byte in range(256)], "mt5")
    run = glotfit.train("translate", PAIRS, model=start, out="run", max_steps=1, **SETTINGS)
    untrained = glotfit.load(start, task="translate")._loaded.predictor.tokenizer
    for tokenizer in (untrained, hf.AutoTokenizer.from_pretrained(run.path / "model")):
        assert tokenizer.decode(tokenizer.encode("a 𩸽b Äc"), skip_special_tokens=True) == "a 𩸽b Äc"
        assert len(tokenizer) == len(hf.AutoTokenizer.from_pretrained(start))
