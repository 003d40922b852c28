"""What is protected, what the model reads, and that no output is given back broken."""

import random
import re
import string
from collections import Counter
from xml.etree import ElementTree

import pytest

import glotfit
from glotfit.data.placeholders import find_placeholders
from glotfit.tasks.seq2seq.translation.markers import marked_pair

PLACEHOLDERS = [
    *(
        "%s",
        "%d",
        "%(name)s",
        "%(size).2f",
        "%1$s",
        "%-10s",
        "%05.1f",
        "%lld",
        "%zu",
        "%.*s",
        "%@",
        "%%",
        "%1",
    ),
    *("%{name}", "%<PRIu64>", "%#@files@", "%name%", "{}", "{0}", "{name}", "{size:,.2f}", "{a[0].b!r}"),
    *(
        "{{name}}",
        "{{ a | b }}",
        "{% if a %}",
        "${name}",
        "$name",
        "$NAME$",
        "$t(a.b)",
        "{n, number, ::percent}",
    ),
    *("<br/>", "<img src='a>b'>", "&nbsp;", "&#39;", "<code>a b</code>", "`a b`", "``a ` b``", "--dry-run"),
    *(
        "https://example.org/a_(b)?c=d#e",
        "www.example.org",
        "help@example.org",
        "\x1b[1;32m",
        "[1]",
        "👩‍👩‍👧",
        "❤️",
    ),
    *("%,.2f", "%1$tB", "%<tY", "%(,d", ":name", ":Name", "<b>:name</b>", "|project|", ":func:`a.b`", "♪"),
    *('$t(hello, {"name": "small house (red)"})', r"C:\Names\a.txt", "args[0]"),
]


@pytest.mark.parametrize("placeholder", PLACEHOLDERS)
def test_a_placeholder_comes_back_and_the_model_never_reads_it(translator, placeholder):
    assert translator(f"Take {placeholder}, or leave") == f"TAKE {placeholder}, OR LEAVE"
    assert translator.read in (["Take [1], or leave"], ["Take", ", or leave"])


@pytest.mark.parametrize(
    "text",
    [
        "It is 100% sure, 50%off and 20 % more.",
        "Fiyatlar %50'si kadar, 5%-a is.",
        "If a < b and c > d, pay $5 & go.",
        "The <unknown user> left -- for good.",
        "Use `this' or `that' way.",
    ],
)
def test_prose_is_no_placeholder(text):
    assert find_placeholders(text) == []


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("(see https://example.org/a).", "https://example.org/a"),
        ("请访问https://example.org了解详情。", "https://example.org"),
        ("见 https://example.org/wiki/北京。", "https://example.org/wiki/北京"),
        ("Go to https://example.org/%(path)s!", "https://example.org/%(path)s"),
    ],
)
def test_a_url_ends_where_the_sentence_goes_on(text, url):
    assert [each.text for each in find_placeholders(text)] == [url]


@pytest.mark.parametrize(
    ("source", "read", "output", "expected"),
    [
        ("%(a)s of %(b)s", "[1] of [2]", "[2] hat [1]", "%(b)s hat %(a)s"),
        ("Hi {name}", "Hi [1]", "你好【１】", "你好{name}"),
        ("See <b>this</b> now", "See [1] this [2] now", "Sieh[1] das [ 2 ]an", "Sieh <b>das</b> an"),
        ("Made by <b>%s</b> at %d%%", "Made by [1] at [2]", "Von [1] bei [2]", "Von <b>%s</b> bei %d%%"),
        ("<p><i>All of it</i> 🙂</p>", "All of it", "Alles", "<p><i>Alles</i> 🙂</p>"),
        ("<b>a</b> <i>b</i> c", "[1] a [2] [3] b [4] c", "[3] B [4] [1] A [2]", "<i>B</i> <b>A</b>"),
        ("Open www.example.org now", "Open [1] now", "Die[1]-Seite", "Die www.example.org -Seite"),
        ("Open %s now", "Open [1] now", "Die [1]-Seite", "Die %s-Seite"),
        ("File of {0}", "File of [1]", "L'objet d'[1]", "L’objet d’{0}"),
    ],
)
def test_markers_may_move_and_tags_keep_their_words(translator, capsys, source, read, output, expected):
    translator.write = {read: output}.get
    assert translator(source, target_lang="und") == expected
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "output",
    [
        "[1] [3] das [4]",  # one is lost
        "[1] von [2] [2] [3] das [4]",
        "[1] von [2] [3] das [4] [5]",
        "[2] von [1] [3] das [4]",  # %s and %d take their values by position
        "[1] von [2] [4] das [3]",
        "[1] von [2] das [3] [4]",  # the tags have lost their word
        "[1] von [2] % [3] das [4]",
        "[1] [2] [3] [4]",
    ],
)
def test_a_broken_output_is_repaired_in_pieces_and_listed(translator, capsys, output):
    translator.write = lambda text: output if "[" in text else f"{text.upper()}."
    assert translator("%s of %d: <b>this</b>") == "%s OF %d: <b>THIS</b>"
    assert "line 1: 1 translation repaired" in capsys.readouterr().err


def test_what_cannot_be_repaired_stays_and_is_listed(translator, capsys):
    translator.write = lambda text: "100 %" if "left" in text else text.upper()
    lines = "Good day.\nAll done. %d left.\n"
    assert translator.file("in.txt", lines, "out.jsonl").splitlines() == [
        '{"prediction": "GOOD DAY."}',
        '{"prediction": "ALL DONE. %d left.", "untranslated": true, '
        '"fault": "the output changes a placeholder, a symbol, a number or code"}',
    ]
    assert "Not translated (in.txt, line 2): 'All done. %d left.'" in capsys.readouterr().err


def test_each_branch_of_an_icu_choice_is_translated(translator):
    message = (
        "{who, select, other {They have {n, plural, offset:1 =0 {no cat} one {#} other {# '{' cats}}}} here"
    )
    expected = (
        "{who, select, other {THEY HAVE {n, plural, offset:1 =0 {NO CAT} one {#} other {# '{' CATS}}}} HERE"
    )
    assert translator(message) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("Run this command::", "RUN THIS COMMAND::"),
        ("This is **very important** for |project|.", "THIS IS **VERY IMPORTANT** FOR |project|."),
        ("See :ref:`the list <plant-list>` for more.", "SEE :ref:`THE LIST <plant-list>` FOR MORE."),
        ("See `the list <https://example.org>`_ now", "SEE `THE LIST <https://example.org>`_ NOW"),
        (r"{\pos(10,20)}The old house\NThe new street", r"{\pos(10,20)}THE OLD HOUSE\NTHE NEW STREET"),
        ("♪ The sun is shining ♪\n[door closes]", "♪ THE SUN IS SHINING ♪\n[DOOR CLOSES]"),
        (".. note:: Water the plants", ".. note:: WATER THE PLANTS"),
        ("one apple|many apples", "ONE APPLE|MANY APPLES"),
        ("The page $1 was moved to $2.", "THE PAGE $1 WAS MOVED TO $2."),
        ("Got {{plural:$1|one cat|0=no cat|$1 cats}}.", "GOT {{plural:$1|ONE CAT|0=NO CAT|$1 CATS}}."),
    ],
)
def test_markup_in_running_text_outlasts_a_model_that_writes_only_words(translator, source, expected):
    translator.write = lambda text: re.sub(r"(\[\d\])|[^\w .]", r"\1", text).upper()
    assert translator(source) == expected


def nested(depth, words):
    return "{n, select, other {" * depth + words + "}}" * depth


@pytest.mark.parametrize("depth", [5, 6, 64])
def test_choices_are_translated_at_any_depth_within_the_limit(translator, depth):
    assert translator(nested(depth, "a cat")) == nested(depth, "A CAT")


@pytest.mark.parametrize("depth", [65, 2000])
def test_deeper_choices_are_refused(translator, depth):
    with pytest.raises(glotfit.DataError, match=r"line 1: .*nested more than 64 deep"):
        translator(nested(depth, "a cat"))


def test_a_percent_sign_before_many_zeros_is_read_in_one_pass():
    """A pattern that tried each way to divide the zeros would not finish."""
    text = "%" + "0" * 300_000
    assert find_placeholders(text) == []
    assert [each.text for each in find_placeholders(f"{text}d")] == [f"{text}d"]


def test_protection_can_be_switched_off(translator):
    assert translator("Hi %(name)s", protect_placeholders=False) == "HI %(NAME)S"


def careless(rng):
    """A model that drops, repeats and moves words and markers, and writes characters with a meaning."""

    def write(text):
        words = re.findall(r"\[\d+\]|[^\s\[]+", text)
        for _ in range(rng.randrange(3)):
            at = rng.randrange(len(words))
            words.insert(rng.randrange(len(words)), rng.choice([words[at], *"%{}<>", "%s", "<b>", "[9]"]))
            if rng.random() < 0.7:
                del words[at]
        return " ".join(words).upper()

    return write


@pytest.mark.parametrize("seed", range(3))
def test_whatever_the_model_writes_a_program_can_still_use_the_message(translator, seed):
    rng = random.Random(seed)
    translator.write = careless(rng)

    def messages(*placeholders):
        sources = [
            " ".join(rng.sample(["one", "two.", "Three", "four", *placeholders], 7)) for _ in range(100)
        ]
        outputs = translator.model(sources, source_lang="en", target_lang="de")
        assert sum(output != source for source, output in zip(sources, outputs, strict=True)) > 50
        return zip(sources, outputs, strict=True)

    for source, output in messages("%s", "%d", "%.1f"):
        assert re.findall(r"%\S?", output) == re.findall(r"%\S?", source)
    for pair in messages("{a}", "{b:>3}", "{c!r}"):
        source, output = (
            Counter(field[1:] for field in string.Formatter().parse(text) if field[1]) for text in pair
        )
        assert output == source
    for pair in messages("<b>bold <i>both</i></b>", '<a href="x">link</a>', "<img/>"):
        trees = (ElementTree.fromstring(f"<p>{text}</p>") for text in pair)
        source, output = (
            sorted((node.tag, bool("".join(node.itertext()))) for node in t.iter()) for t in trees
        )
        assert output == source


@pytest.mark.parametrize(
    ("source", "target", "learned"),
    [
        ("%(a)s of %(b)s", "%(b)s hat %(a)s", ("[1] of [2]", "[2] hat [1]")),
        ("<b>All</b>", "<b>Alles</b>", ("All", "Alles")),
        ("<b>All</b>", "Das <b>Ganze</b>", ("[1] All [2]", "Das [1] Ganze [2]")),
        ("{n, plural, other {# cats}}", "{n, plural, other {# Katzen}}", ("[1] cats", "[1] Katzen")),
        ("See <1>this</1> <2/>", "<2/> <1>das</1> an", ("See [1] this [2] [3]", "[3] [1] das [2] an")),
        ("Hi %(name)s", "Hallo %(nom)s", ("Hi %(name)s", "Hallo %(nom)s")),
    ],
)
def test_a_training_pair_has_the_markers_of_its_source(source, target, learned):
    assert marked_pair(source, target) == learned
