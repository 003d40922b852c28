"""Sentence embeddings, with sentence-transformers as the judge of what was saved."""

import json

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import glotfit
from glotfit.engine.gradients import accumulate
from glotfit.models.sequences import ON_CPU
from glotfit.tasks.embed import losses as embed_losses
from tests.support import (
    assert_resumes_exactly,
    losses,
    prepared,
    read_jsonl,
    run_snippet,
    stop_at,
    write_jsonl,
)
from tests.tiny import parallel_rows

PAIR = {"source_lang": "en", "target_lang": "de"}
TEXTS = ["red cat sleeps today", "hund", "blue bird sings often red green never"]


@pytest.fixture
def settings(encoder):
    return {
        "model": encoder(),
        "valid": "none",
        "epochs": 1,
        "batch_size": 16,
        "lr": 3e-3,
        "precision": "fp32",
    }


@pytest.fixture
def embed(settings, tmp_path):
    def train(data=None, name="run", **options):
        data, languages = (parallel_rows(48), PAIR) if data is None else (data, {})
        return glotfit.train("embed", data, out=tmp_path / name, **settings | languages | options)

    return train


def sentence_model(folder, base, pooling="mean", after=(), include_prompt=True, **options):
    pool = modules.Pooling(32, pooling_mode=pooling, include_prompt=include_prompt)
    transformer = modules.Transformer(str(base), max_seq_length=40)
    SentenceTransformer(modules=[transformer, pool, *after], device="cpu", **options).save(str(folder))
    return folder


@pytest.mark.parametrize("pooling", ["mean", "first"])
def test_it_learns_and_sentence_transformers_gives_the_same_vectors(embed, pooling):
    rows = parallel_rows(340)
    run = embed(rows[:300], test=rows[300:], epochs=10, pooling=pooling, dropout=0, **PAIR)
    test = run.metrics["test"]
    after, before = test["by_lang"]["en-de"], test["baseline"]
    assert after["retrieval_accuracy"] > before["retrieval_accuracy"] + 0.4
    assert after["alignment_error"] == pytest.approx(1 - after["positive_cosine"] + after["negative_cosine"])
    vectors = glotfit.load(run, precision="fp32").predict(TEXTS)
    np.testing.assert_allclose(run_snippet(run, TEXTS)["vectors"], vectors, atol=1e-5)


@pytest.mark.parametrize("pooling", ["cls", "max", "mean"])
def test_a_sentence_transformers_model_keeps_its_modules(embed, encoder, tmp_path, pooling):
    start = sentence_model(tmp_path / "st", encoder(), pooling, [modules.Dense(32, 12), modules.Normalize()])
    run = embed(model=start, lr=1e-12)
    expected = SentenceTransformer(str(start)).encode(TEXTS)
    np.testing.assert_allclose(glotfit.load(run, precision="fp32").predict(TEXTS), expected, atol=1e-5)
    np.testing.assert_allclose(run_snippet(run, TEXTS)["vectors"], expected, atol=1e-5)


@pytest.mark.parametrize("include_prompt", [True, False])
def test_prompts_are_the_same_in_training_scoring_and_after_loading(
    settings, encoder, tmp_path, include_prompt
):
    prompts = {"query": "query: ", "passage": "passage: "}
    start = sentence_model(tmp_path / "st", encoder(), include_prompt=include_prompt, prompts=prompts)
    rows, options = parallel_rows(8), settings | PAIR | {"model": start, "dropout": 0, "lr": 1e-12}
    peer = SentenceTransformer(str(start))
    sources = peer.encode([row["en"] for row in rows], prompt_name="query")
    targets = peer.encode([row["de"] for row in rows], prompt_name="passage")
    with prepared("embed", rows, out=tmp_path / "open", **options) as fit:
        batch = fit.task.plan.batch(0)
        trained = fit.task.forward(fit.predictor.torch_backend.network, batch, np.arange(8), ON_CPU)
    np.testing.assert_allclose(trained.detach(), np.stack([sources, targets], 1), atol=1e-5)

    run = glotfit.train("embed", parallel_rows(8, seed=1), test=rows, out=tmp_path / "run", **options)
    scored = [row["output"] for row in read_jsonl(run.path / "predictions/test.jsonl")]
    assert scored == pytest.approx(peer.similarity_pairwise(sources, targets).tolist(), abs=1e-5)
    loaded = glotfit.load(run, precision="fp32").predict([row["de"] for row in rows], prompt_name="passage")
    np.testing.assert_allclose(loaded, targets, atol=1e-5)
    np.testing.assert_allclose(run_snippet(run, [row["en"] for row in rows])["vectors"], sources, atol=1e-5)


def test_an_empty_document_prompt_is_kept_and_encode_keeps_its_meaning(embed, encoder, tmp_path):
    prompts = {"query": "query: ", "document": ""}
    start = sentence_model(tmp_path / "st", encoder(), prompts=prompts)
    run = embed(model=start, lr=1e-12)
    before = SentenceTransformer(str(start))
    queries = before.encode(TEXTS, prompt_name="query")
    documents = before.encode(TEXTS)
    assert not np.allclose(queries, documents, atol=1e-3)

    model = glotfit.load(run, precision="fp32")
    np.testing.assert_allclose(model(TEXTS), queries, atol=1e-5)
    np.testing.assert_allclose(model(TEXTS, prompt_name="document"), documents, atol=1e-5)
    after = SentenceTransformer(str(run.path / "model"))
    assert after.prompts == prompts
    np.testing.assert_allclose(after.encode(TEXTS), documents, atol=1e-5)
    np.testing.assert_allclose(run_snippet(run, TEXTS)["vectors"], queries, atol=1e-5)


def test_repeated_texts_and_other_translations_are_masked_and_no_row_is_dropped(embed):
    same = [("red", "rot"), ("red", "rouge"), ("red today", "rot")]
    rows = [{"source": source, "target": target} for source, target in same]
    run = embed(rows)
    assert losses(run) == [0]  # nothing is left to be told apart from
    assert run.metrics["train"]["examples"] == 3
    assert losses(embed([*rows, {"source": "cat", "target": "katze"}], "other"))[0] > 0


def test_translations_in_one_row_of_a_table_are_masked(embed):
    rows = [{"en": "red", "de": "rot", "fr": "rouge", "es": "rojo"}]
    assert losses(embed(rows, source_lang="en,es", target_lang="de,fr")) == [0]


def test_the_loss_is_symmetric_with_a_margin_and_hard_negatives(monkeypatch):
    monkeypatch.setattr(embed_losses, "BLOCK", 2)
    torch.manual_seed(0)
    vectors = torch.nn.functional.normalize(torch.randn(5, 3, 8), dim=-1)
    group_ids = torch.stack([torch.arange(5), torch.arange(5), torch.arange(5, 10)], 1)
    source, target, negative = vectors.unbind(1)
    cosines, own = source @ target.T - 0.2 * torch.eye(5), torch.arange(5)
    halves = torch.cat([cosines, source @ negative.T], 1), cosines.T
    expected = sum(torch.nn.functional.cross_entropy(half / 0.1, own, reduction="sum") for half in halves) / 2
    torch.testing.assert_close(embed_losses.info_nce_loss(vectors, group_ids, 0.1, 0.2), expected)


def test_a_hard_negative_column_raises_the_loss(embed):
    rows = [{"anchor": row["en"], "positive": row["de"]} for row in parallel_rows(16)]
    harder = [row | {"negative": row["positive"] + " nie oft"} for row in rows]
    assert losses(embed(harder, "harder", dropout=0))[0] > losses(embed(rows, dropout=0))[0] + 0.3


def test_a_cached_batch_of_64_has_the_gradient_of_a_whole_one(settings, tmp_path):
    options = settings | PAIR | {"batch_size": 64, "dropout": 0}
    with prepared("embed", parallel_rows(64), out=tmp_path, **options) as fit:
        learner, found = fit.loop.learner, []
        for budget in (10_000, 50):
            accumulate(fit.task, learner, fit.task.plan.batch(0), 0, budget)
            found.append({name: p.grad.clone() for name, p in learner.parameters.items()})
            learner.optimizer.zero_grad()
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-3)


def test_a_replayed_piece_has_the_dropout_of_its_first_pass(settings, tmp_path):
    with prepared("embed", parallel_rows(16), out=tmp_path, dropout=0.3, **settings | PAIR) as fit:
        seen = []
        fit.predictor.torch_backend.network.register_forward_hook(
            lambda _, __, output: seen.append(output.detach())
        )
        accumulate(fit.task, fit.loop.learner, fit.task.plan.batch(0), 0, 50)
    assert len(seen) > 2
    assert torch.equal(torch.cat(seen[: len(seen) // 2]), torch.cat(seen[len(seen) // 2 :]))


def test_columns_go_by_name_not_by_position(embed):
    rows = parallel_rows(32)
    plain = [{"anchor": row["en"], "positive": row["de"]} for row in rows]
    mixed = [{"id": number, "positive": row["de"], "anchor": row["en"]} for number, row in enumerate(rows)]
    options = {"source_prompt": "query: ", "batch_size": 8}  # so that swapped sides would show
    assert losses(embed(mixed, "mixed", **options)) == losses(embed(plain, "plain", **options))


@pytest.mark.parametrize(("temperature", "share"), [(1, 0.1), (2, 0.25), (1000, 0.5)])
def test_sampling_temperature_lifts_a_small_pair(settings, tmp_path, temperature, share):
    large = write_jsonl(tmp_path / "de.jsonl", parallel_rows(180))
    small = write_jsonl(tmp_path / "fr.jsonl", parallel_rows(20, 1, ("en", "fr")))
    with prepared(
        "embed", [large, small], out=tmp_path / "run", sampling_temperature=temperature, **settings
    ) as fit:
        drawn = fit.task.tokens.lang_names[fit.task.tokens.langs[fit.task.plan.order(0)]]
    assert (drawn == "en-fr").mean() == pytest.approx(share, abs=0.01)


def test_a_student_lands_on_the_teachers_vectors_and_resumes_without_it(settings, encoder, tmp_path, capsys):
    teacher = sentence_model(
        tmp_path / "teacher", encoder(), after=[modules.Dense(32, 12), modules.Normalize()]
    )
    rows = parallel_rows(200)
    index = SentenceTransformer(str(teacher)).encode([row["en"] for row in rows])
    options = settings | PAIR | {"teacher": teacher, "epochs": 12, "dropout": 0}
    stop_at(3, "embed", rows, out=tmp_path / "run", **options)
    teacher.rename(tmp_path / "gone")
    run = glotfit.resume(tmp_path / "run")
    assert capsys.readouterr().err.count("Computing the vectors of the teacher") == 1
    queries = glotfit.load(run).predict([row["de"] for row in rows])
    assert ((queries @ index.T).argmax(1) == np.arange(len(rows))).mean() > 0.5


def test_scored_pairs_are_ranked(embed):
    rows = [
        {"sentence1": row["en"], "sentence2": f"{row['de']} {word}", "score": score}
        for row in parallel_rows(80)
        for word, score in (("rouge", 4.5), ("vert", 2.5), ("bleu", 0.5))
    ]
    test = embed(rows[:180], test=rows[180:], epochs=6).metrics["test"]
    assert test["overall"]["spearman"] > max(0.7, test["baseline"]["spearman"])
    assert test["overall"]["retrieval_accuracy"] is None


def test_a_collapse_and_a_language_that_got_worse_are_named(embed):
    rows = parallel_rows(120)
    good = embed(rows, "good", epochs=10, **PAIR)
    test = parallel_rows(60, seed=1)
    warnings = " ".join(embed(rows, model=good, test=test, lr=1.0, epochs=2, **PAIR).metrics["warnings"])
    assert "collapsed" in warnings
    assert "worse for en-de" in warnings


def test_vectors_are_written_in_input_order(embed, tmp_path):
    model = glotfit.load(embed(), precision="fp32")
    (tmp_path / "texts.txt").write_text("\n".join([TEXTS[0], "", *TEXTS[1:]]) + "\n")
    model.predict(tmp_path / "texts.txt", out=tmp_path / "vectors.npy")
    model.predict(tmp_path / "texts.txt", out=tmp_path / "vectors.jsonl")
    vectors, alone = np.load(tmp_path / "vectors.npy"), [model.predict([text])[0] for text in TEXTS]
    np.testing.assert_allclose(vectors[[0, 2, 3]], alone, atol=1e-5)
    assert np.isnan(vectors[1]).all()
    lines = (tmp_path / "vectors.jsonl").read_text().splitlines()
    assert json.loads(lines[3])["prediction"] == pytest.approx(vectors[3].tolist())


def test_bf16_stays_near_fp32(embed):
    half, full = (embed(name=name, precision=name, micro_batch_tokens=60) for name in ("bf16", "fp32"))
    assert losses(half) == pytest.approx(losses(full), abs=0.05)


def test_it_resumes_exactly_with_the_moving_average(settings, tmp_path):
    options = settings | PAIR | {"valid": None, "epochs": 3, "ema": 0.9, "micro_batch_tokens": 80}
    assert_resumes_exactly(tmp_path, 6, "embed", parallel_rows(70), **options)
