"""The page at / in a real browser."""

from contextlib import contextmanager

import pytest

import glotfit
from tests.serve.conftest import MARKUP
from tests.serving import KEY, server_thread
from tests.support import TINY_LSTM
from tests.tiny import labelled_rows

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("serve")]
TEXT = f"مرحبا {MARKUP} red 猫 " + "x" * 200


@pytest.fixture(params=[1200, 360])
def opened(browser, request, tmp_path):
    """Opens a server's page. It must call nothing else, and hold nothing live or too wide."""

    @contextmanager
    def open_page(server):
        with browser.new_context(viewport={"width": request.param, "height": 800}) as context:
            page, seen = context.new_page(), []
            page.on("request", lambda own: own.url.startswith(server.url) or seen.append(own.url))
            page.on("console", lambda own: "status of 4" in own.text or seen.append(own.text))
            for event in ("pageerror", "dialog"):
                page.on(event, lambda own: seen.append(own))
            page.goto(server.url)
            yield page
            page.screenshot(path=tmp_path / "page.png", full_page=True)
            assert seen == []
            assert page.locator(".live, img").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= request.param

    return open_page


def answer(page, text):
    page.fill("#text", text)
    page.click("#run")
    return page.inner_text(".prediction")


def test_a_classifier_behind_a_key(opened, trained):
    run = trained("lstm")
    (row,) = glotfit.load(run, precision="fp32")([TEXT])
    with server_thread(run, key=KEY) as server, opened(server) as page:
        page.fill("#key", "wrong")
        page.press("#key", "Enter")
        page.get_by_text("That is not the server's key.").wait_for()
        page.fill("#key", KEY)
        page.press("#key", "Enter")
        assert answer(page, TEXT) == row["prediction"]
        assert page.inner_text("h1") == "lstm"
        assert page.locator("#text").evaluate("own => getComputedStyle(own).direction") == "rtl"
        assert page.locator(".figure", has_text=MARKUP).inner_text().endswith(f"{row[f'p_{MARKUP}']:.3f}")
        assert page.locator("progress").count() == 3


def test_a_translator_and_its_errors(opened, trained):
    run = trained("translator")
    with server_thread(run) as server, opened(server) as page:
        page.fill("#target", "<b>")
        page.fill("#text", "red cat")
        page.press("#text", "Control+Enter")
        page.locator("#error", has_text="no language '<b>'").wait_for()
        page.fill("#target", "fr")
        assert [answer(page, "red cat")] == glotfit.load(run, precision="fp32")(["red cat"], target_lang="fr")
        assert page.locator("#error").is_hidden()


def test_an_embedder_and_a_cut_text(opened, trained):
    with server_thread(trained("embedder"), long_texts="cut") as server, opened(server) as page:
        page.select_option("#prompt", "document")
        assert answer(page, "red cat " * 40).startswith("32 numbers: ")
        assert "was cut to 24 tokens" in page.inner_text(".warning")


def test_spans_are_marked_by_their_characters(opened, trained):
    text = f"😀 Anna {MARKUP} in 東京"
    spans = [
        {"start": 2, "end": 6, "text": "Anna", "label": MARKUP, "score": 0.9},
        {"start": len(text) - 2, "end": len(text), "text": "東京", "label": "LOC", "score": 0.8},
    ]
    with server_thread(trained("lstm")) as server, opened(server) as page:
        server.service.predictor.predict = lambda rows, *_: [(row, {"prediction": spans}) for row in rows]
        assert answer(page, text) == f"😀 Anna{MARKUP} {MARKUP} in 東京LOC"
        assert page.locator("mark").all_inner_texts() == [f"Anna{MARKUP}", "東京LOC"]


def test_an_explanation_keeps_texts_as_text(opened, tmp_path):
    rows = [row | {"text": f"{row['text']} {MARKUP}"} for row in labelled_rows(40)]
    run = glotfit.train("classify", rows, out=tmp_path / "run", **TINY_LSTM)
    text = f"😀 {TEXT}"
    (row,) = glotfit.load(run, precision="fp32")([text], explain=True)
    words = sorted((word for word in row["words"] if word["weight"] > 0), key=lambda word: word["start"])
    with server_thread(run, explain=True) as server, opened(server) as page:
        answer(page, text)
        assert page.inner_text(".words") == text
        assert page.locator(".words mark").all_inner_texts() == [word["text"] for word in words] != []
        assert page.locator(".similar p").all_inner_texts() == [other["text"] for other in row["similar"]]
