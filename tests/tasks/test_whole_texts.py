"""Summarizers and translators read a long text to its end."""

import json

import pytest

import glotfit
from glotfit.data import Row
from glotfit.tasks.seq2seq.model import TorchSeq2Seq
from glotfit.tasks.seq2seq.outputs import Output
from glotfit.tasks.seq2seq.parts import fitting_parts, summarize_whole
from tests.tiny import parallel_rows, sentence

LIMIT = 200  # characters, which stand for tokens
FILLER = "The committee met in the town hall and the members went through the minutes of the last meeting. "


def too_long(rows):
    return [len(row.text) > LIMIT for row in rows]


class Model:
    """It summarizes by a rule, and remembers what it has read."""

    def __init__(self, rule):
        self.rule = rule
        self.read = []

    def __call__(self, rows):
        assert not any(too_long(rows))
        self.read += [row.text for row in rows]
        summaries = [self.rule(row.text) for row in rows]
        return [Output(summary, len(summary), unfinished=False) for summary in summaries]


def largest_item(text):
    return f"Item {max(int(word.strip('.')) for word in text.split() if word[0].isdigit()):04}."


def items(count):
    return " ".join(f"Item {number:04}." for number in range(count))


@pytest.mark.parametrize(
    "text",
    [
        items(300),
        "\n".join(f"row {n}" for n in range(300)),
        "".join(f"第{n}条。" for n in range(300)),
        "é" * 999,
    ],
    ids=["sentences", "lines", "no spaces", "one word"],
)
def test_parts_fit_cover_the_text_and_are_of_like_length(text):
    (parts,) = fitting_parts([Row(text)], too_long)
    assert "".join("".join(part.text for part in parts).split()) == "".join(text.split())
    assert all(LIMIT // 3 < len(part.text) <= LIMIT for part in parts)
    if text[-1] in ".。":
        assert {part.text[-1] for part in parts} == {text[-1]}


def test_only_a_long_text_loses_its_repeated_sentences():
    rows = [Row(FILLER * 2), Row(FILLER * 9 + "Yes. Yes. The end.")]
    short, long = fitting_parts(rows, too_long)
    assert short == rows[:1]
    assert [part.text for part in long] == [FILLER + "Yes. Yes. The end."]


@pytest.mark.parametrize("limit", [12, 100])
@pytest.mark.parametrize("count", [3, 40, 70, 5000])
def test_the_end_reaches_a_short_summary(count, limit):
    model = Model(largest_item)
    before, summary, after = summarize_whole([Row(items(n)) for n in (2, count, 30)], too_long, model, limit)
    assert summary.text.endswith(f"Item {count - 1:04}.")
    assert summary.tokens <= limit
    assert summary.text.count("Item") <= 3
    assert (before.text, after.text[-10:]) == ("Item 0001.", "Item 0029.")


def test_the_work_is_linear_even_if_the_model_does_not_shorten():
    model = Model(str)
    text = items(5000)
    (summary,) = summarize_whole([Row(text)], too_long, model, LIMIT)
    assert len(summary.text) <= LIMIT + 2
    assert sum(map(len, model.read)) < 2.1 * len(text)


@pytest.fixture
def sources(monkeypatch):
    """The ids of every source that a model is given."""
    seen = []
    generate = TorchSeq2Seq.generate

    def recorded(self, batch, *arguments):
        seen.extend(batch)
        return generate(self, batch, *arguments)

    monkeypatch.setattr(TorchSeq2Seq, "generate", recorded)
    return seen


SETTINGS = {"valid": "none", "max_steps": 1, "max_length": 40, "max_target_length": 8, "beams": 1}
LONG_TEXTS = [f"{sentence([4, 5, 6] * 20, 'en')} {sentence([last], 'en')}" for last in (0, 1)]


def test_a_summarizer_reads_the_end_unless_it_is_told_to_cut(encoder_decoder, tmp_path, sources, capsys):
    rows = [{"source": row["en"], "target": row["en"]} for row in parallel_rows(8)]
    model = glotfit.load(
        glotfit.train("summarize", rows, model=encoder_decoder("t5"), out=tmp_path, **SETTINGS)
    )

    def read(text, **options):
        sources.clear()
        model([text], **options)
        return list(sources)

    assert read(LONG_TEXTS[0]) != read(LONG_TEXTS[1])
    assert "are cut" not in capsys.readouterr().err.rpartition("report")[2]
    assert read(LONG_TEXTS[0], long_texts="cut") == read(LONG_TEXTS[1], long_texts="cut")
    assert "1 of 1 sources are cut" in capsys.readouterr().err
    assert read(rows[0]["source"]) == read(rows[0]["source"], long_texts="cut")


def test_a_translator_that_scores_first_outputs_scores_whole_texts(encoder_decoder, tmp_path, sources):
    pair = {"source_lang": "en", "target_lang": "de"}
    run = glotfit.train(
        "translate", parallel_rows(8), model=encoder_decoder("t5"), out=tmp_path, **pair, **SETTINGS
    )
    record = run.path / "model/glotfit.json"
    record.write_text(
        json.dumps(
            {key: value for key, value in json.loads(record.read_text()).items() if key != "text_rules"}
        )
    )
    model = glotfit.load(run)

    def read(text):
        sources.clear()
        model.evaluate([{"en": text, "de": sentence([4], "de")}])
        return list(sources)

    assert read(LONG_TEXTS[0]) != read(LONG_TEXTS[1])


@pytest.mark.pretrained
def test_a_real_summarizer_tells_how_each_article_ends():
    endings = ["close the hospital and dismiss 400 nurses", "build a new stadium for 90 million dollars"]
    articles = [f"{FILLER * 26}In the end the council voted to {ending}." for ending in endings]
    first, second = glotfit.load("google-t5/t5-small", task="summarize")(articles)
    assert ("hospital" in first, "stadium" in second) == (True, True)
