"""A run, its exports, their cards and the server's routes give the same answer, or none."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import glotfit
from glotfit.data import Row
from glotfit.models.trimmed import why_unreadable
from glotfit.runs.records import ModelInfo
from tests.serving import server_thread
from tests.support import TINY_LSTM, roughly, write_jsonl
from tests.tiny import labelled_rows, parallel_rows, tagged_rows

SHORT = ["red cat sleeps", "grün hund rennt nie", "blue bird"]
LONG = "dog runs today " * 30 + "green green green"
FOREIGN = ["кошка спит", "red cat 白痴闭嘴"]
TEXTS = [*SHORT, LONG, "", " ", *FOREIGN]
TRIMMED = {"format": "hf", "trim": True}
ONNX = {"format": "onnx"}


def exports_of(run, *kinds):
    return [glotfit.export(run, out=run.path.with_name(f"export{n}"), **kind) for n, kind in enumerate(kinds)]


def is_trimmed(folder):
    return Path(folder, "export.json").exists() and "scripts" in json.loads(
        (folder / "export.json").read_text()
    )


def answers(folder, texts):
    """For each text, its columns, vector or text, and None where it gets no answer."""
    results = glotfit.load(folder, precision="fp32")  # a Hugging Face export would take bf16, as a run does
    return [plain(result) for result in results(texts)]


def plain(result):
    if isinstance(result, np.ndarray):
        return None if np.isnan(result).any() else result.tolist()
    if isinstance(result, dict) and all(value is None for value in result.values()):
        return None
    return result


def served(server, texts):
    rows = server.post("/v1/predict", texts=texts)["results"]
    gives_one_value = server.service.model.info.task in ("embed", "translate", "summarize")
    return [row["prediction"] if gives_one_value else plain(row) for row in rows]


def card_code(folder, texts):
    """The variables that the plain code on the card leaves."""
    first, *_, last = re.findall(r"(?s)```python\n(.*?)```", (folder / "README.md").read_text())
    assert "glotfit.load(folder)" in first
    variables = {"folder": str(folder), "texts": texts}
    exec(last, variables)
    return variables


def assert_one_answer(run, exports, texts=TEXTS, other_routes=None, on_card=None, refused_by_card=(LONG, "")):
    """`other_routes` asks a server about one text, and `on_card` checks the card's variables for SHORT."""
    of_run = dict(zip(texts, answers(run, texts), strict=True))
    assert [text for text, answer in of_run.items() if answer is None] == ["", " "]
    for folder in [run.path / "model", *exports]:
        declined = FOREIGN if is_trimmed(folder) else []
        expected = {text: None if text in declined else answer for text, answer in of_run.items()}
        assert answers(folder, texts) == roughly(list(expected.values()))
        with server_thread(folder, engine="auto" if folder in exports else "torch") as server:
            assert served(server, texts) == roughly(list(expected.values()))
            for text in texts if other_routes else ():
                other_routes(server, text, expected[text])
        if on_card:
            on_card(card_code(folder, SHORT), [of_run[text] for text in SHORT])
        for text in [*refused_by_card, *declined]:
            with pytest.raises(ValueError, match=r"glotfit\.load|no answer|cannot read"):
                card_code(folder, [text])


def ask(server, route, answer, **body):
    """The route's JSON. None where there is no answer, so that it must refuse or give an empty list."""
    response = server.client.post(route, json=body)
    if answer is None:
        assert response.status_code in (400, 422) or response.json() == [], response.text
        return None
    assert response.status_code == 200, response.text
    assert response.json()
    return response.json()


def tei_predict(server, text, answer):
    for route in ("/predict", "/"):
        if scores := ask(server, route, answer, inputs=text):
            assert scores[0]["label"] == answer["prediction"]
            assert {f"p_{each['label']}": each["score"] for each in scores} == roughly(
                {name: answer[name] for name in ("p_calm", "p_loud")}
            )


def card_probabilities(variables, expected):
    assert variables["probabilities"][:, 1].tolist() == roughly([row["p_loud"] for row in expected])


@pytest.mark.parametrize(
    "kind", ["lstm", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("bert", "static"))]
)
def test_classify(classify, tmp_path, kind):
    run = classify(max_length=20, positive="loud", **(TINY_LSTM if kind == "lstm" else {"head": "mean"}))
    if kind == "static":
        run = glotfit.distill(run, student="static", out=tmp_path / "student", max_steps=2)
    # A threshold just above one text's probability.
    near = answers(run, SHORT)[0]["p_loud"] + 1e-3
    record = run.path / "model/glotfit.json"
    notes = json.loads(record.read_text())
    notes["calibration"] = notes.get("calibration", {}) | {"thresholds": {"*": [1 - near, near]}}
    record.write_text(json.dumps(notes))
    assert answers(run, SHORT)[0]["prediction"] == "calm"

    exports = exports_of(run, ONNX, {"format": "hf"} if kind == "lstm" else TRIMMED)
    assert_one_answer(run, exports, other_routes=tei_predict, on_card=card_probabilities)


@pytest.mark.slow
def test_tag(encoder, tmp_path):
    options = {"model": encoder(), "max_length": 20, "max_steps": 20, "lr": 5e-3, "precision": "fp32"}
    run = glotfit.train("tag", tagged_rows(60), out=tmp_path / "run", **options)
    assert_one_answer(run, exports_of(run, ONNX, TRIMMED))


@pytest.mark.slow
def test_embed(encoder, tmp_path):
    def embedding_routes(server, text, vector):
        if text.isspace():
            return  # clients send blank chunks of documents, and need a vector for each
        if found := ask(server, "/embed", vector, inputs=text, normalize=False):
            assert found == roughly([vector])
        if found := ask(server, "/v1/embeddings", vector, input=text):
            assert found["data"][0]["embedding"] == roughly((vector / np.linalg.norm(vector)).tolist())

    def card_vectors(variables, expected):
        assert variables["vectors"].tolist() == roughly(expected)

    options = {"model": encoder(), "max_length": 20, "max_steps": 2, "source_lang": "en", "target_lang": "de"}
    run = glotfit.train("embed", parallel_rows(40), out=tmp_path / "run", **options)
    assert_one_answer(
        run, exports_of(run, ONNX, TRIMMED), other_routes=embedding_routes, on_card=card_vectors
    )


@pytest.mark.slow
@pytest.mark.parametrize("task", ["translate", "summarize"])
@pytest.mark.usefixtures("unchecked_translations")
def test_writing(encoder_decoder, tmp_path, task):
    def libretranslate(server, text, translation):
        if text.strip() and (
            found := ask(server, "/translate", translation, q=text, source="en", target="de")
        ):
            assert found["translatedText"] == translation

    def card_texts(variables, expected):
        assert variables["outputs"] == expected

    translates = task == "translate"
    options = {"model": encoder_decoder("bart"), "max_length": 20, "beams": 1, "precision": "fp32"}
    options |= {"source_lang": "en", "target_lang": "de"} if translates else {"source": "en", "target": "de"}
    rows = parallel_rows(60, longest=4)
    run = glotfit.train(task, rows, out=tmp_path / "run", max_steps=60, lr=5e-3, dropout=0, **options)
    marked = ["red %s cat", "Red cat. Blue dog.", "<b>red</b>"] if translates else []
    assert_one_answer(
        run,
        exports_of(run, {"format": "ctranslate2"}, {"format": "hf"}),
        texts=[*TEXTS, *marked],
        other_routes=libretranslate if translates else None,
        on_card=card_texts,
        refused_by_card=[LONG, "", *marked],
    )
    (trimmed,) = exports_of(run, TRIMMED)
    assert answers(trimmed, FOREIGN) == [None, None]


def test_lm(tmp_path):
    def card_losses(variables, expected):
        assert variables["losses"] == roughly([row["loss"] for row in expected])

    run = glotfit.train("lm", labelled_rows(40), out=tmp_path / "run", hidden_size=8, max_steps=2)
    assert_one_answer(run, exports_of(run, {"format": "hf"}), on_card=card_losses, refused_by_card=[""])


@pytest.mark.parametrize(
    ("text", "script"),
    [
        ("Żółć garçon 3€ 🙂", None),
        ("a gap of 3 µm, or π", None),
        ("𝐛𝐨𝐥𝐝 and ｗｉｄｅ", None),
        ("12 34", None),
        ("Ты идиот", "Cyrillic"),
        ("滚!", "CJK"),
        ("Thanks for the long and friendly article. " * 20 + "дурак", "Cyrillic"),
        ("so बिल्ली", "Devanagari"),
    ],
)
def test_one_word_of_a_lost_script_is_enough_to_decline(text, script):
    info = ModelInfo(format_version=2, task="classify", scripts=["LATIN"])
    for row in (Row(text), Row("first", second=text)):
        reason = why_unreadable(row, info)
        assert script in reason if script else reason is None


def test_a_trimmed_export_says_why_it_declines_and_scores_the_rest(classify, tmp_path, capsys):
    (export,) = exports_of(classify(positive="loud"), TRIMMED)
    foreign = [{"id": "ru", "text": FOREIGN[0], "lang": "ru", "label": "loud"}]
    data = write_jsonl(tmp_path / "new.jsonl", [*foreign, *labelled_rows(9, seed=5)])
    capsys.readouterr()
    assert [row["prediction"] is None for row in glotfit.predict(export, data)] == [True] + 9 * [False]
    assert "Cyrillic" in capsys.readouterr().err
    assert np.isnan(glotfit.load(export).predict_proba(FOREIGN)).all()
    assert glotfit.evaluate(export, data)["overall"]["rows"] == 9
    with pytest.raises(glotfit.DataError, match="No row can be scored"):
        glotfit.evaluate(export, foreign)
    with pytest.raises(glotfit.DataError, match="Cyrillic"):
        glotfit.predict(export, data, submission=True, out=tmp_path / "submission.csv")
    with server_thread(export) as server:
        assert "Cyrillic" in server.post("/v1/predict", texts=FOREIGN)["warnings"][0]
