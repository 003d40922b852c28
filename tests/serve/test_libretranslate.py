"""Detection, HTML and the list of languages, as LibreTranslate has them."""

import json
import re
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glotfit.server.html import HtmlTexts
from tests.serving import server_thread

pytestmark = pytest.mark.xdist_group("serve")
ENGLISH = "The parcel came two days late."
GERMAN = "Das Paket kam leider zwei Tage zu spät."
THAI = "พัสดุมาถึงช้าไปสองวัน"


@pytest.fixture(scope="module")
def server(trained):
    """Its model, for English into German or French, writes each text in capitals."""
    with server_thread(trained("translator")) as server:
        server.service.model.predictor.predict = lambda rows, *_: [
            (row, {"prediction": row.text.upper()} | ({"untranslated": True} if "?" in row.text else {}))
            for row in rows
        ]
        yield server


def test_detect_knows_languages_that_the_server_does_not_translate(server):
    for text, language in ((ENGLISH, "en"), (GERMAN, "de"), (THAI, "th"), ([THAI, THAI], "th")):
        (detection,) = server.post("/detect", q=text)
        assert detection["language"] == language
        assert 90 <= detection["confidence"] <= 100
    assert server.post("/detect", q="1234") == [{"confidence": 0, "language": "en"}]
    assert "missing q" in server.post("/detect", 400, q="")["error"]


def test_auto_detects_each_text_and_leaves_one_in_the_target_language_alone(server):
    content = server.post("/translate", q=[ENGLISH, GERMAN, "Bus"], source="auto", target="de")
    assert content["translatedText"] == [ENGLISH.upper(), GERMAN, "BUS"]
    assert [own["language"] for own in content["detectedLanguage"]] == ["en", "de", "en"]
    alone = server.post("/translate", q=ENGLISH, source="auto", target="de")
    assert alone["detectedLanguage"] == content["detectedLanguage"][0]
    assert list(server.post("/translate", q=ENGLISH, source="en", target="de")) == ["translatedText"]


def test_auto_refuses_a_language_that_no_model_reads(server):
    assert "'th' to 'de'" in server.post("/translate", 400, q=THAI, source="auto", target="de")["error"]


def test_a_header_counts_what_stays_untranslated(server):
    response = server.client.post("/translate", json={"q": ["a?", "b"], "source": "en", "target": "de"})
    assert response.headers["x-untranslated-texts"] == "1"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            '<p class="a">red <a href="/b?c=1&amp;d">cat</a></p>',
            '<p class="a">RED <a href="/b?c=1&amp;d">CAT</a></p>',
        ),
        ("<ul>\r\n <li>red\r\n  cat\r\n <li>dog</ul>", "<ul>\r\n <li>RED CAT\r\n <li>DOG</ul>"),
        ("<!doctype html><title>red</title><!-- cat -->", "<!doctype html><title>RED</title><!-- cat -->"),
        (
            "<script>if (a<b) c()</script>red<style>p {}</style>",
            "<script>if (a<b) c()</script>RED<style>p {}</style>",
        ),
        ("red <code>cat <b>dog</b></code> bird", "RED <code>cat <b>dog</b></code> BIRD"),
        ('<div translate="no"><div>a</div>b<br></div>c', '<div translate="no"><div>a</div>b<br></div>C'),
        ('<img translate="no" alt="a > b">red', '<img translate="no" alt="a > b">RED'),
        ("gr&uuml;n &lt;b&gt; &amp; a < b", "GRÜN &lt;B&gt; &amp; A &lt; B"),
        ("<p>12 &euro;</p>", "<p>12 &euro;</p>"),
    ],
    ids=range(9),
)
def test_html_keeps_its_markup_and_gains_none(server, source, expected):
    content = server.post("/translate", q=[source, "a"], source="en", target="de", format="html")
    assert content["translatedText"] == [expected, "A"]


def test_a_sentence_runs_across_inline_tags():
    assert len(HtmlTexts("<p>A <b>red</b>\n cat.</p><p>A dog.<br>A bird.").texts) == 3


PIECES = [
    "<p>",
    "</p>",
    "<b>",
    "</b>",
    "<br/>",
    "<code>",
    "</code>",
    "<!--x-->",
    "\n",
    "\r",
    " ",
    "é",
    "word",
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_only_the_words_of_any_html_change(source):
    page = HtmlTexts(source)
    translated = page.translated([text.replace("word", "Wort") for text in page.texts])
    assert "".join(translated.replace("Wort", "word").split()) == "".join(source.split())
    assert "word" not in translated or "<code>" in source


def test_a_real_translator_gives_every_tag_back(trained):
    source = '<p id="a">red <b>cat</b></p>\n<p>blue dog</p>'
    with server_thread(trained("translator"), protect_placeholders=False) as server:
        translated = server.post("/translate", q=source, source="en", target="de", format="html")
    assert re.findall("<.*?>", translated["translatedText"]) == re.findall("<.*?>", source)
    assert "blue dog" not in translated["translatedText"]


@pytest.mark.parametrize(
    ("family", "expected"),
    [("marian", {"English": ["German", "French"]}), ("t5", {"English": ["German", "Romanian"]})],
)
def test_a_model_from_elsewhere_lists_its_real_pairs(encoder_decoder, tmp_path, family, expected):
    folder = shutil.copytree(encoder_decoder(family), tmp_path / family)
    if family == "t5":
        tasks = {
            f"translation_en_to_{code}": {"prefix": f"translate English to {name}: "}
            for code, name in (("de", "German"), ("ro", "Romanian"))
        }
        config = json.loads((folder / "config.json").read_text()) | {"task_specific_params": tasks}
        (folder / "config.json").write_text(json.dumps(config))
    with server_thread(folder, task="translate", max_output_length=4) as server:
        languages = server.client.get("/languages").json()
        names = {own["code"]: own["name"] for own in languages}
        assert {
            own["name"]: [*map(names.get, own["targets"])] for own in languages if own["targets"]
        } == expected
        assert server.post("/translate", q="red", source="en", target="de")
        assert server.post("/translate", 400, q="rot", source="de", target="fr")
