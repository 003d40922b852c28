"""The page at / in a real browser, wide and narrow."""

import threading
from contextlib import ExitStack

import numpy as np
import pytest

import glotfit
from tests.serve.conftest import MARKUP
from tests.serve.test_load import wait_until
from tests.serving import KEY, server_thread
from tests.support import TINY_LSTM, write_jsonl
from tests.tiny import labelled_rows

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("serve")]
TEXT = f"مرحبا {MARKUP} red 猫 " + "x" * 200
LINES = ["red cat sleeps", "blau hund rennt", "green bird", "rot katze"]
NAMES = ["lstm", "zero_or_one", "regression", "pairs", "embedder", "translator", "tagger", "language_model"]


@pytest.fixture(scope="module")
def server(trained):
    with server_thread([trained(name) for name in NAMES], long_texts="cut") as server:
        yield server


@pytest.fixture(scope="module", params=[1200, 360])
def tab(browser, request):
    with browser.new_context(viewport={"width": request.param, "height": 800}) as context:
        yield context.new_page()


@pytest.fixture
def opened(tab):
    """Opens a server's page. It must call nothing else, and hold nothing live or too wide."""
    urls, seen = [], []
    listeners = {
        "request": lambda own: own.url.startswith(urls[-1]) or seen.append(own.url),
        "console": lambda own: "Failed to load resource" in own.text or seen.append(own.text),
        "pageerror": lambda own: seen.append(own),
        "dialog": lambda own: seen.append(own),
    }

    def open_page(server, name=None):
        urls.append(server.url)
        tab.goto(server.url)
        if name:
            switch(tab, name)
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    tab.unroute_all()
    assert seen == []
    assert tab.locator(".live, img").count() == 0
    assert tab.evaluate("document.documentElement.scrollWidth") <= tab.viewport_size["width"]


@pytest.fixture
def scripted(server, monkeypatch):
    """Makes a model give a function's columns for each text."""

    def script(name, columns_of):
        predictor = server.service.models[NAMES.index(name)].predictor
        monkeypatch.setattr(predictor, "predict", lambda rows, *_: [(row, columns_of(row)) for row in rows])

    return script


def switch(page, name):
    page.get_by_role("navigation").get_by_role("button", name=name, exact=True).dispatch_event("click")
    page.wait_for_function("name => document.title.startsWith(name)", arg=name)


def ask(page, text, box="#text"):
    page.fill(box, text)
    page.press(box, "Control+Enter")
    page.wait_for_function("() => !document.querySelector('.working')")


def answers(page, text):
    ask(page, text)
    return page.locator(".prediction").all_inner_texts()


def fields(page):
    return page.locator("#text-form [id]:is(input, select, textarea):visible").evaluate_all(
        "all => all.map((own) => own.id)"
    )


def rows_of(run, texts, **options):
    return glotfit.load(run, precision="fp32")(texts, **options)


def test_a_classifier_behind_a_key(opened, trained):
    (row,) = rows_of(trained("lstm"), [TEXT])
    with server_thread(trained("lstm"), key=KEY) as server:
        page = opened(server)
        for wrong in ("wrong", "ключ"):
            page.fill("#key", wrong)
            page.press("#key", "Enter")
            page.get_by_text("That is not the server's key.").wait_for()
        page.fill("#key", KEY)
        page.press("#key", "Enter")
        assert answers(page, TEXT) == [row["prediction"]]
    assert page.inner_text("h1") == "lstm"
    assert page.locator("nav").is_hidden()
    assert page.locator("#text").evaluate("own => getComputedStyle(own).direction") == "rtl"
    assert page.locator(".figure", has_text=MARKUP).inner_text().endswith(f"{row[f'p_{MARKUP}']:.0%}")
    assert page.locator("progress").count() == 3


def test_each_line_gets_a_label_unless_they_are_one_text(opened, server, scripted):
    scripted("lstm", lambda row: {"prediction": row.text.split()[-1]})
    page = opened(server)
    assert answers(page, "\n\n".join(LINES)) == ["sleeps", "rennt", "bird", "katze"]
    assert page.locator(".source").all_inner_texts() == LINES
    page.get_by_label("These lines are one text").check()
    assert page.locator("article").count() == 0
    assert answers(page, "\n".join(LINES)) == ["katze"]


def test_the_form_offers_only_what_the_model_can_do(opened, server):
    page = opened(server)
    offered = {}
    for name in NAMES:
        switch(page, name)
        offered[name] = [page.inner_text("#run"), *fields(page)]
    assert offered == {
        "lstm": ["Classify", "text"],
        "zero_or_one": ["Classify", "text"],
        "regression": ["Score", "text"],
        "pairs": ["Classify", "text", "second"],
        "embedder": ["Compare", "text", "prompt"],
        "translator": ["Translate", "text", "lang", "target"],
        "tagger": ["Find", "text"],
        "language_model": ["Score", "text"],
    }
    assert float(answers(page, "red cat")[0]) > 1


def test_a_zero_or_a_one_stands_beside_its_columns_name(opened, server, trained):
    page = opened(server, "zero_or_one")
    names = {"0": "toxic: 0 (no)", "1": "toxic: 1 (yes)"}
    assert answers(page, "red cat") == [names[rows_of(trained("zero_or_one"), ["red cat"])[0]["prediction"]]]
    assert sorted(page.locator(".figure bdi").all_inner_texts()) == list(names.values())


def test_a_model_of_pairs_reads_the_boxes_line_by_line(opened, server, scripted):
    scripted("pairs", lambda row: {"prediction": f"{row.text} {row.second}"})
    page = opened(server, "pairs")
    assert answers(page, "a") == []
    assert "second box" in page.inner_text("#error")
    page.fill("#second", "x\ny")
    assert [answers(page, text) for text in ("a", "a\nb", "a\nb\nc")] == [["a x", "a y"], ["a x", "b y"], []]
    assert "has 3 texts" in page.inner_text("#error")


def test_an_embedder_tells_which_texts_are_alike(opened, server, trained):
    vectors = rows_of(trained("embedder"), LINES, normalize=True, prompt_name="document")
    firsts, seconds = np.triu_indices(len(LINES), 1)
    cosines = (vectors @ vectors.T)[firsts, seconds]
    page = opened(server, "embedder")
    page.select_option("#prompt", "document")
    ask(page, "\n".join(LINES))
    expected = [LINES[side[at]] for at in np.argsort(-cosines) for side in (firsts, seconds)]
    assert page.locator(".pair .source").all_inner_texts() == expected
    assert page.locator(".figure").first.inner_text().endswith(f"{cosines.max():.2f}")
    ask(page, "red")
    assert "Add another text" in page.inner_text("#error")
    ask(page, "red\n" + "red cat " * 40)
    assert page.inner_text(".warning") == "Texts were cut to 24 tokens (text 2)."


def test_a_translator_offers_its_pairs_and_shows_its_faults(opened, server, scripted):
    faults = {
        "a": {},
        "b": {"untranslated": True, "fault": "the output loops"},
        "c": {"missed_terms": [{"source": "cat", "target": MARKUP}]},
    }
    scripted("translator", lambda row: {"prediction": f"{row.lang} {row.target_lang}"} | faults[row.text])
    page = opened(server, "translator")
    assert page.locator("#lang option").all_inner_texts() == ["English"]
    assert page.locator("#target option").all_inner_texts() == ["French", "German"]
    page.select_option("#target", label="French")
    assert answers(page, "a\nb\nc") == ["en fr"] * 3
    assert [own.locator(".warning").all_inner_texts() for own in page.locator("article").all()] == [
        [],
        ["This is not translated, or only in part: the output loops."],
        [f"The glossary has {MARKUP} for cat, which is missing here."],
    ]


def test_spans_are_marked_by_their_characters(opened, server, scripted):
    text = f"😀 Anna {MARKUP} in 東京"
    spans = [
        {"start": 2, "end": 6, "text": "Anna", "label": MARKUP, "score": 0.9},
        {"start": len(text) - 2, "end": len(text), "text": "東京", "label": "LOC", "score": 0.8},
    ]
    scripted("tagger", lambda _: {"prediction": spans, "redacted": "[LOC]"})
    page = opened(server, "tagger")
    assert answers(page, text) == [f"😀 Anna{MARKUP} {MARKUP} in 東京LOC"]
    assert page.locator("mark").all_inner_texts() == [f"Anna{MARKUP}", "東京LOC"]
    assert page.inner_text(".redacted") == "[LOC]"


@pytest.mark.parametrize("is_one_text", [False, True])
def test_each_line_has_its_direction_and_each_label_stands_by_its_words(
    opened, server, scripted, is_one_text
):
    names = ["ليلى", "Paris", "Anna", "دبي"]

    def spans(row):
        starts = {name: row.text.find(name) for name in names if name in row.text}
        found = [
            {"start": at, "end": at + len(name), "label": "X", "score": 1} for name, at in starts.items()
        ]
        return {"prediction": found}

    scripted("tagger", spans)
    page = opened(server, "tagger")
    text = "ليلى زارت Paris\nAnna saw دبي"
    page.fill("#text", text)
    page.set_checked("#whole", is_one_text)
    ask(page, text)
    directions = page.locator(".line").evaluate_all(
        "all => all.map((own) => getComputedStyle(own).direction)"
    )
    assert directions == ["rtl", "ltr"]
    # From the end of each mark's word, in its line's direction, to its label.
    gaps = page.locator("mark").evaluate_all("""all => all.map((mark) => {
        const range = new Range();
        range.selectNode(mark.firstChild);
        const [word, label] = [range, mark.lastChild].map((own) => own.getBoundingClientRect());
        return getComputedStyle(mark).direction === "rtl" ? word.left - label.right : label.left - word.right;
    })""")
    assert [2 < gap < 10 for gap in gaps] == [True] * 4


def test_an_explanation_keeps_texts_as_text(opened, explainer):
    text = f"😀 {TEXT}"
    (row,) = explainer.post("/v1/predict", texts=[text])["results"]
    words = sorted((word for word in row["words"] if word["weight"] > 0), key=lambda word: word["start"])
    page = opened(explainer)
    ask(page, text)
    assert page.inner_text(".words") == text
    assert page.locator(".words mark").all_inner_texts() == [word["text"] for word in words] != []
    assert page.locator(".similar .source").all_inner_texts() == [other["text"] for other in row["similar"]]


@pytest.fixture(scope="module")
def explainer(tmp_path_factory):
    rows = [row | {"text": f"{row['text']} {MARKUP}"} for row in labelled_rows(40)]
    run = glotfit.train("classify", rows, out=tmp_path_factory.mktemp("explainer") / "run", **TINY_LSTM)
    with server_thread(run, explain=True) as server:
        yield server


def test_a_corpus_has_a_search_box(opened, searching):
    page = opened(searching)
    assert [page.inner_text("#run"), *fields(page)] == ["Search", "query", "column"]
    page.select_option("#column", "shelf")
    page.fill("#value", "2")
    ask(page, "green bird", "#query")
    hits = searching.post("/v1/search", query="green bird", filter={"shelf": 2})["results"]
    assert page.locator(".passage").all_inner_texts() == [hit["passage"] for hit in hits]
    assert [hit["passage"] for hit in hits] == [LINES[2], TEXT[:40]]
    page.fill("#value", "3")
    ask(page, "green bird", "#query")
    assert page.inner_text("#result .note") == "Nothing was found."
    switch(page, "embedder")
    assert fields(page) == ["text", "prompt"]


@pytest.fixture(scope="module")
def searching(trained, tmp_path_factory):
    rows = [{"text": text, "shelf": 1 + (at > 1)} for at, text in enumerate([*LINES[:3], TEXT[:40]])]
    corpus = write_jsonl(tmp_path_factory.mktemp("corpus") / "texts.jsonl", rows)
    with server_thread(trained("embedder"), corpus=corpus, keep="shelf") as server:
        yield server


def test_a_failure_is_in_plain_words_and_leaves_no_old_answer(opened, trained):
    def failure(text="red"):
        assert answers(page, text) == []
        return page.inner_text("#error")

    with ExitStack() as serving:
        page = opened(serving.enter_context(server_thread(trained("lstm"))))
        assert answers(page, "red")
        assert failure(" \n ") == "Type or paste some text first."
        for status, words in ((502, "does not answer"), (429, "is busy"), (200, "other than the model")):
            assert answers(page, "red")
            page.route(
                "**/predict", lambda own, _, code=status: own.fulfill(status=code, body="<h1>"), times=1
            )
            assert words in failure()
        assert answers(page, "red")
    assert failure().startswith("The server does not answer.")


def test_long_work_shows_and_can_be_cancelled(opened, server, scripted):
    go_on = threading.Event()
    scripted("translator", lambda row: go_on.wait(60) and {"prediction": row.text})
    queue_size = lambda: server.service.metrics.registry.get_sample_value("te_queue_size")  # noqa: E731
    page = opened(server, "translator")
    page.fill("#text", "first")
    page.click("#run")
    page.locator("#status.working", has_text="Working…").wait_for()
    wait_until(queue_size)
    page.get_by_role("button", name="Cancel").click()
    wait_until(lambda: not queue_size())
    go_on.set()
    assert [page.inner_text("#status"), page.inner_text("#result")] == ["Cancelled.", ""]
    assert answers(page, "second") == ["second"]
    assert page.locator("#cancel").is_hidden()
    page.fill("#text", "third")
    assert page.inner_text("#status").startswith("These answers are for the earlier text.")
