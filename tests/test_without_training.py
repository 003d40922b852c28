"""`evaluate`, `predict`, `load` and `export` on models that glotfit did not train."""

import json
import re
import shlex
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

import glotfit
from glotfit import load
from glotfit.cli import main
from glotfit.models.loading import hub
from glotfit.tasks.classify.label_order import better_order
from tests.models.test_hub import NAME, server  # noqa: F401
from tests.support import contents, write_jsonl
from tests.tiny import labelled_rows, parallel_rows

ROWS = labelled_rows(24)
TEXTS = [row["text"] for row in ROWS]
SOURCES = [row["en"] for row in parallel_rows(5)]
WORDS_ONLY = {"bad_words_ids": [[0], [1], [3]], "no_repeat_ngram_size": 1}  # else a random T5 writes nothing


@pytest.fixture
def classifier(encoder, tmp_path):
    """Saves a classifier as transformers does, whose answers differ from text to text."""

    def save(names=("CALM", "LOUD"), family="bert", base=None, **options):
        base = base or encoder(family)
        labels = {"num_labels": names} if isinstance(names, int) else {"id2label": dict(enumerate(names))}
        config = hf.AutoConfig.from_pretrained(base, initializer_range=0.5, **labels, **options)
        torch.manual_seed(1)
        folder = tmp_path / "classifier"
        hf.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
        hf.AutoTokenizer.from_pretrained(base).save_pretrained(folder)
        return folder

    return save


def library_scores(folder, texts):
    """[texts, labels], from the library's pipeline."""
    pipeline = hf.pipeline("text-classification", str(folder), top_k=None, device="cpu")
    names = list(pipeline.model.config.id2label.values())
    by_name = [{entry["label"]: entry["score"] for entry in result} for result in pipeline(texts)]
    return np.array([[scores[name] for name in names] for scores in by_name])


def relabelled(*names):
    return [row | {"label": names[number % len(names)]} for number, row in enumerate(ROWS)]


def accuracy(folder, rows, **options):
    return glotfit.evaluate(folder, rows, **options)["overall"]["accuracy"]


def library_accuracy(folder, positions):
    return pytest.approx(np.mean(library_scores(folder, TEXTS).argmax(1) == positions))


ALTERNATING = np.arange(len(ROWS)) % 2


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("bert", {}),
        ("xlm-roberta", {}),
        ("distilbert", {}),
        ("bert", {"problem_type": "multi_label_classification"}),
    ],
)
def test_a_classifier_answers_as_the_pipeline_does(classifier, family, options):
    folder = classifier(["b", "a", "c"], family, **options)
    before = contents(folder)
    results = load(folder)(TEXTS)
    probabilities = [[result[f"p_{name}"] for name in "bac"] for result in results]
    np.testing.assert_allclose(probabilities, library_scores(folder, TEXTS), atol=1e-4)
    assert isinstance(results[0]["prediction"], list) == bool(options)
    assert contents(folder) == before


def test_an_encoder_decoder_that_classifies(classifier, encoder_decoder):
    folder = classifier(base=encoder_decoder("bart"))
    probabilities = [result["p_LOUD"] for result in load(folder)(TEXTS)]
    np.testing.assert_allclose(probabilities, library_scores(folder, TEXTS)[:, 1], atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"problem_type": "regression"}])
def test_one_output_is_a_number_for_a_text_or_a_pair(classifier, options):
    folder = classifier(1, **options)
    pairs = list(zip(TEXTS, reversed(TEXTS), strict=True))
    pipeline = hf.pipeline("text-classification", str(folder), function_to_apply="none", device="cpu")
    inputs = [{"text": first, "text_pair": second} for first, second in pairs]
    expected = [result["score"] for result in pipeline(inputs)]
    model = load(folder)
    np.testing.assert_allclose([result["prediction"] for result in model(pairs)], expected, atol=1e-4)
    assert model("red")[0]["prediction"] == pytest.approx(pipeline("red")[0]["score"], abs=1e-4)
    assert model.labels is None

    rows = [
        {"sentence1": first, "sentence2": second, "similarity": value, "odd": number % 2}
        for number, ((first, second), value) in enumerate(zip(pairs, expected, strict=True))
    ]
    scores = model.evaluate(rows, by="odd")
    assert scores["overall"]["rmse"] < 1e-4
    assert scores["baseline_by_column"]["0"]["rmse"] == pytest.approx(np.std(expected[::2]))


def test_a_model_without_a_trained_head_is_no_classifier(classifier, encoder):
    with pytest.raises(
        glotfit.ModelError, match=r"(?s)--task embed.*cannot classify: it has no trained head"
    ):
        load(encoder())
    with pytest.raises(glotfit.ModelError, match="no trained head"):
        load(encoder(), task="classify")
    folder = classifier()  # its configuration claims a head that its weights lack
    weights = load_file(folder / "model.safetensors")
    save_file({key: weights[key] for key in weights if "classifier" not in key}, folder / "model.safetensors")
    with pytest.raises(glotfit.ModelError, match="no trained head"):
        load(folder)


def test_labels_match_by_name_in_any_case_and_order(classifier):
    folder = classifier(["VERY_LOUD", "Calm"])
    assert accuracy(folder, relabelled("calm", "very loud")) == library_accuracy(folder, 1 - ALTERNATING)
    assert accuracy(folder, relabelled("calm", "very loud")) != 0.5


def test_the_baseline_is_the_majority_of_the_scored_rows(classifier):
    scores = glotfit.evaluate(classifier(), relabelled("loud", "loud", "calm"))
    assert scores["baseline"]["accuracy"] == pytest.approx(2 / 3)


def test_class_label_names_count_and_not_their_numbers(classifier):
    import datasets

    features = {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["loud", "calm"])}
    data = datasets.Dataset.from_dict({"text": TEXTS, "label": ALTERNATING}, datasets.Features(features))
    folder = classifier(["CALM", "LOUD"])
    assert accuracy(folder, data) == library_accuracy(folder, 1 - ALTERNATING)
    assert accuracy(classifier(2), data) == library_accuracy(folder, ALTERNATING)
    with pytest.raises(glotfit.DataError, match="do not match"):
        accuracy(classifier(["ham", "spam"]), data)


def test_numbers_are_outputs_only_if_all_of_them_can_be(classifier, capsys):
    folder = classifier()
    assert accuracy(folder, relabelled(0, 1)) == library_accuracy(folder, ALTERNATING)
    assert "0 is CALM, 1 is LOUD" in capsys.readouterr().err
    with pytest.raises(glotfit.DataError, match="do not match"):
        accuracy(folder, relabelled(1, 2))
    assert accuracy(folder, relabelled(1, 2), label_names="2,1") == library_accuracy(folder, 1 - ALTERNATING)


@pytest.mark.parametrize("order", [(1, 0), (2, 0, 1)])
@pytest.mark.parametrize("names", [("CALM", "LOUD", "ODD"), ("contradiction", "neutral", "entailment")])
def test_numbers_that_fit_far_better_in_another_order_are_asked_about(classifier, names, order):
    folder = classifier(names[-len(order) :])
    texts = [row["text"] for row in labelled_rows(60)]
    outputs = library_scores(folder, texts).argmax(1)
    rows = [{"text": text, "label": order[output]} for text, output in zip(texts, outputs, strict=True)]
    with pytest.raises(glotfit.DataError, match=r"It is 1\.000 if") as refusal:
        accuracy(folder, rows)
    better, same = re.findall(r"--label-names (\S+)", str(refusal.value))
    assert accuracy(folder, rows, label_names=better) == 1
    assert accuracy(folder, rows, label_names=same) == 0


@pytest.mark.parametrize(("rows", "labels"), [(8, 2), (24, 2), (30, 5), (100, 77)])
def test_chance_seldom_makes_another_order_look_better(rows, labels):
    draws = np.random.default_rng(0).integers(labels, size=(200, 2, rows))
    assert np.mean([better_order(*draw, labels) is not None for draw in draws]) <= 0.05


def test_an_nli_model_cannot_be_given_classes_by_renaming(classifier):
    folder = classifier(["contradiction", "neutral", "entailment"])
    with pytest.raises(
        glotfit.SettingsError, match=r"(?s)natural language inference.*glotfit train classify"
    ):
        load(folder, label_names="sport,politics,food")
    respelt = ["Contradictory", "neutral", "entails"]
    assert load(folder, label_names=respelt).labels == respelt


def test_the_advice_on_a_mismatch_works(classifier, tmp_path, capsys):
    folder = classifier(2)
    command = ["evaluate", str(folder), str(write_jsonl(tmp_path / "a.jsonl", relabelled("is calm", "loud")))]
    assert main(command) == 2
    message = capsys.readouterr().err
    assert re.search("is calm.*do not match.*LABEL_0", message)
    advice = shlex.split(re.search("that is (.*)", message)[1])
    assert main([*command, *advice, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["overall"]["accuracy"] == library_accuracy(folder, ALTERNATING)
    with pytest.raises(glotfit.SettingsError, match="has 3 names, and the model has 2 outputs"):
        load(folder, label_names=["a", "b", "c"])


def test_a_label_that_the_model_lacks_counts_as_an_error(classifier, capsys):
    assert accuracy(classifier(), relabelled("calm", "other", "other", "other")) <= 0.25
    assert re.search("no label .other., which counts as an error in 18 rows", capsys.readouterr().err)


def test_a_column_for_each_label(classifier):
    folder = classifier(["Calm", "Loud"], problem_type="multi_label_classification")
    answers = library_scores(folder, TEXTS) >= 0.5
    rows = [
        {"text": text, "checked": number % 2, "loud": int(loud), "calm": int(calm)}
        for number, (text, (calm, loud)) in enumerate(zip(TEXTS, answers, strict=True))
    ]
    assert accuracy(folder, rows) == 1


def test_an_embedder_gives_the_vectors_of_sentence_transformers(encoder, tmp_path):
    from sentence_transformers import SentenceTransformer

    library = SentenceTransformer(str(encoder()), device="cpu", prompts={"query": "query: "})
    texts = [*TEXTS, "red " * 200]
    np.testing.assert_allclose(
        load(encoder(), task="embed")(texts, long_texts="cut"), library.encode(texts), atol=1e-4
    )

    library.max_seq_length = 10
    library.save(str(tmp_path / "saved"))
    model = load(tmp_path / "saved")
    np.testing.assert_allclose(model(texts, long_texts="cut"), library.encode(texts), atol=1e-4)
    queries = library.encode(texts, prompt_name="query")
    np.testing.assert_allclose(model(texts, prompt_name="query", long_texts="cut"), queries, atol=1e-4)
    assert model.evaluate(parallel_rows(8))["overall"]["rows"] == 8
    exported = glotfit.export(tmp_path / "saved", format="hf", out=tmp_path / "out")
    np.testing.assert_allclose(load(exported)(texts, long_texts="cut"), library.encode(texts), atol=1e-4)


def library_outputs(folder, texts, source_lang=None, target_lang=None):
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(folder)
    forced = {}
    if source_lang:
        tokenizer.src_lang = source_lang
        forced = {"forced_bos_token_id": tokenizer.get_lang_id(target_lang)}
    outputs = []
    for text in texts:
        ids = model.generate(torch.tensor([tokenizer(text)["input_ids"]]), **forced)[0]
        outputs.append(tokenizer.decode(ids[1 + len(forced) :], skip_special_tokens=True).strip())
    return outputs


@pytest.fixture
def generator(encoder_decoder, tmp_path):
    """Copies a tiny encoder-decoder, and gives it generation settings of its own."""

    def save(family, **settings):
        folder = shutil.copytree(encoder_decoder(family), tmp_path / family)
        generation = hf.GenerationConfig.from_pretrained(folder)
        generation.update(max_length=9, **settings)
        generation.save_pretrained(folder)
        return folder

    return save


@pytest.mark.parametrize(
    ("family", "task", "prefix", "settings"),
    [
        ("t5", "summarize", "summarize: ", {"num_beams": 3, **WORDS_ONLY}),
        ("t5", "translate", "translate English to German: ", WORDS_ONLY),
        ("bart", "summarize", "", {"num_beams": 2, "min_length": 6, "no_repeat_ngram_size": 1}),
        ("bart", "translate", "", {"forced_bos_token_id": 0, "no_repeat_ngram_size": 1}),
        ("marian", None, ">>deu<< ", {}),
        ("m2m100", None, "", {}),
    ],
)
@pytest.mark.usefixtures("unchecked_translations")
def test_an_encoder_decoder_generates_by_its_own_settings(generator, family, task, prefix, settings):
    folder = generator(family, **settings)
    langs = {} if task == "summarize" else {"source_lang": "en", "target_lang": "de"}
    model = load(folder, task=task)
    expected = library_outputs(
        folder, [prefix + text for text in SOURCES], **langs if family == "m2m100" else {}
    )
    assert any(expected)
    assert model(SOURCES, **langs) == expected
    rows = [{"source": text, "target": text.title()} for text in SOURCES]
    assert model.evaluate(rows, **langs)["overall"]["rows"] == len(SOURCES)


def test_the_task_is_asked_for_where_the_files_name_none_or_several(generator):
    folder = generator("t5")
    with pytest.raises(glotfit.ModelError, match="Give --task translate or --task summarize"):
        load(folder)
    (folder / "README.md").write_text("---\npipeline_tag: summarization\n---\n")
    assert load(folder).task == "summarize"

    config = json.loads((folder / "config.json").read_text())
    config["task_specific_params"] = {"summarization": {}, "translation_en_to_de": {}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(glotfit.ModelError, match="several tasks"):
        load(folder)
    with pytest.raises(glotfit.SettingsError, match="pairs are en-de"):
        load(folder, task="translate")(SOURCES, target_lang="es")
    with pytest.raises(glotfit.SettingsError, match="only a model that glotfit trained"):
        load(folder, task="lm")


def test_a_run_keeps_its_task_and_its_labels(classify):
    run = classify()
    assert load(run, task="classify").task == "classify"
    with pytest.raises(glotfit.SettingsError, match="is a classify model"):
        load(run, task="embed")
    with pytest.raises(glotfit.SettingsError, match="has its own"):
        load(run, label_names="a,b")
    (run.path / "model/glotfit.json").unlink()
    for path in (run.path, run.path / "model"):
        with pytest.raises(glotfit.RunError):
            load(path)


def test_a_model_on_the_hub(classifier, server, tmp_path, capsys):  # noqa: F811
    folder = classifier()
    server.files = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert accuracy(NAME, ROWS) == library_accuracy(folder, ALTERNATING)
    cached = contents(tmp_path / "hub")
    glotfit.predict(NAME, ROWS, out=tmp_path / "predictions.csv")
    exported = glotfit.export(NAME, format="hf", out=tmp_path / "out", label_names="calm,noisy")
    assert contents(tmp_path / "hub") == cached
    assert f"An export of {NAME}" in (exported / "README.md").read_text()
    assert "p_noisy" in load(exported)("red")[0]
    assert hf.AutoConfig.from_pretrained(exported).id2label == {0: "calm", 1: "noisy"}

    with pytest.raises(glotfit.RunError, match=r"(?s)someone/other does not exist.*the hub gave"):
        load("someone/other")


def test_weights_are_not_fetched_for_a_model_that_is_refused(server, tmp_path):  # noqa: F811
    with pytest.raises(glotfit.ModelError, match="no trained head"):
        load(NAME, task="classify")
    assert not list((tmp_path / "hub").rglob("*.safetensors"))


def test_a_remote_folder(classifier):
    folder = classifier()
    fsspec.filesystem("memory").put(str(folder), "/elsewhere/classifier", recursive=True)
    assert load("memory://elsewhere/classifier")(TEXTS) == load(folder)(TEXTS)


@pytest.mark.parametrize(
    "name",
    [
        "runs/frist",
        "work/frist",
        "./a-b",
        "a/b/c",
        "a-b/",
        "~/a-b",
        "nowhere",
        "my-frist",
        Path("a/b"),
        "é/b",
    ],
)
def test_a_mistyped_path_stays_on_this_machine(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hub, "locate", lambda *_, **__: pytest.fail("The hub was asked."))
    Path("work").mkdir()
    Path("my-first").mkdir()
    Path("my-first/run.json").write_text('{"format_version": 2, "versions": {"glotfit": "1"}}')
    with pytest.raises(glotfit.RunError, match=r"does not exist\. Give the folder"):
        load(name)
    with pytest.raises(glotfit.RunError, match="does not exist"):
        glotfit.generate(NAME)


@pytest.mark.slow
def test_workers_open_the_model_in_the_same_way(classifier):
    model = load(classifier(2), label_names="calm,loud")
    alone = model.evaluate(ROWS, by="lang")["by_column"]
    shared = model.evaluate(ROWS, by="lang", processes=2)["by_column"]
    assert shared["en"] == pytest.approx(alone["en"], abs=1e-4)


def test_a_cross_encoder_that_sentence_transformers_saved(classifier, tmp_path):
    from sentence_transformers import CrossEncoder

    library = CrossEncoder(str(classifier(1)), device="cpu", activation_fn=torch.nn.Identity())
    library.save(str(tmp_path / "saved"))
    pairs = list(zip(TEXTS, reversed(TEXTS), strict=True))
    predictions = [result["prediction"] for result in load(tmp_path / "saved")(pairs)]
    np.testing.assert_allclose(predictions, library.predict(pairs), atol=1e-4)


@pytest.mark.slow
def test_a_classifier_exports_to_onnx(classifier, tmp_path):
    folder = classifier()
    before = contents(folder)
    exported = glotfit.export(folder, format="onnx", out=tmp_path / "out", data=ROWS)
    check = json.loads((exported / "export.json").read_text())["check"]
    assert check["scores"]["accuracy"]["export"] == library_accuracy(folder, ALTERNATING)
    exported = glotfit.export(folder, format="onnx", out=tmp_path / "out", data=ROWS, trim=True)
    assert (
        json.loads((exported / "export.json").read_text())["check"]["scores"] == {}
    )  # it was trimmed for them
    assert str(tmp_path) not in (exported / "README.md").read_text()
    assert contents(folder) == before


@pytest.mark.parametrize("kind", ["hf", pytest.param("ctranslate2", marks=pytest.mark.slow)])
def test_a_generator_exports_with_its_own_settings(generator, tmp_path, kind):
    folder = generator("bart", min_length=5, no_repeat_ngram_size=1)
    exported = glotfit.export(folder, task="summarize", format=kind, out=tmp_path / "out")
    code = re.findall(r"(?s)```python\n(.*?)```", (exported / "README.md").read_text())[-1]
    variables = {"folder": str(exported), "texts": SOURCES}
    exec(code, variables)
    assert variables["outputs"] == library_outputs(folder, SOURCES)


@pytest.mark.pretrained
def test_a_real_classifier():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    texts = ["A warm and funny film.", "Dull from start to end.", "It has its moments, I suppose."]
    model = load(name)
    probabilities = [result["p_POSITIVE"] for result in model(texts)]
    np.testing.assert_allclose(probabilities, library_scores(name, texts)[:, 1], atol=1e-4)
    rows = [{"text": texts[0], "label": "positive"}, {"text": texts[1], "label": "negative"}]
    assert model.evaluate(rows)["overall"]["accuracy"] == 1


@pytest.mark.pretrained
def test_a_real_cross_encoder():
    from sentence_transformers import CrossEncoder

    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    query = "How many people live in Berlin?"
    pairs = [(query, "Berlin has 3.7 million inhabitants."), (query, "Cats sleep all day. " * 200)]
    predictions = [result["prediction"] for result in load(name)(pairs)]
    np.testing.assert_allclose(predictions, CrossEncoder(name).predict(pairs), atol=1e-3)


@pytest.mark.pretrained
def test_a_real_embedder():
    from sentence_transformers import SentenceTransformer

    name = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    texts = ["Wo ist der Bahnhof?", "A long text. " * 100]
    model, expected = load(name), SentenceTransformer(name).encode(texts)
    np.testing.assert_allclose(model(texts, long_texts="cut"), expected, atol=1e-4)
    np.testing.assert_allclose(model(texts)[0], expected[0], atol=1e-4)


@pytest.mark.pretrained
def test_a_real_translator():
    name = "google-t5/t5-small"
    texts = ["The house is wonderful.", "Where is the station?"]
    expected = library_outputs(name, [f"translate English to German: {text}" for text in texts])
    assert load(name, task="translate")(texts, source_lang="en", target_lang="de") == expected
