"""A run of each task on data that tries to be markup."""

import functools
import random
import string

import pytest

import glotfit
from tests.tiny import labelled_rows, parallel_rows

MARKUP = "<img class=live src=x onerror=alert(1)><script>alert(1)</script></svg>'\"{{7*7}}\u202e"
SECRET, ARABIC = "secretword", "هذا نص عربي"


def _marked(text, number):
    return f"{ARABIC} {MARKUP} {SECRET} {text}" + " Ã³" * (number == 0) + " " + "x" * 300 * (number % 7 == 0)


def _noise(seed):
    """Enough letters that a text which ends in them is no near-copy of itself."""
    return "".join(random.Random(seed).choices(string.ascii_lowercase, k=60))


@pytest.fixture(scope="session")
def marked_run(tmp_path_factory, encoder, encoder_decoder):
    labels = ("<b class=live>calm", "loud</td> ![a](b)", "هادئ")
    labelled = [row | {"text": _marked(row["text"], n)} for n, row in enumerate(labelled_rows(60, 0, labels))]
    labelled = [row | {"lang": '"><i class=live>'} if n % 5 == 0 else row for n, row in enumerate(labelled)]
    pairs = [
        {"source": _marked(r["en"], n), "target": _marked(r["de"], n)}
        for n, r in enumerate(parallel_rows(30))
    ]
    jobs = {
        "classify": ("classify", labelled, {"model": encoder()}),
        "multilabel": (
            "classify",
            [row | {"label": [row["label"], "z"][: 1 + n % 2]} for n, row in enumerate(labelled)],
            {"model": encoder()},
        ),
        "unnamed": (
            "classify",
            [{"text": r["text"], "label": r["label"]} for r in labelled_rows(60)],
            {"model": encoder()},
        ),
        "embed": ("embed", pairs, {"model": encoder()}),
        "translate": ("translate", pairs, {"model": encoder_decoder(), "max_output_length": 5}),
        "summarize": ("summarize", pairs, {"model": encoder_decoder(), "max_output_length": 5}),
        "lm": ("lm", [{"text": row["text"]} for row in labelled], {"hidden_size": 16}),
    }

    @functools.cache
    def train(name, keep_texts=True):
        task, rows, options = jobs[name]
        out = tmp_path_factory.mktemp(name) / "run <u class=live>"
        options = options | {"detect_lang": False}
        field = "text" if "text" in rows[0] else "source"
        test = [row | {field: f"{row[field]} {_noise(number)}"} for number, row in enumerate(rows)]
        return glotfit.train(
            task, rows, test=test, out=out, max_steps=4, eval_every=2, keep_texts=keep_texts, **options
        )

    return train


@pytest.fixture(scope="session")
def missing_run(tmp_path_factory):
    """It misses 49 of 91 toxic texts, 43 of them in Swahili, which is the smallest of eight languages."""
    others = ["ar", "de", "en", "es", "fr", "hi", "th"]

    def rows(count, word, toxic, langs):
        return [
            {
                "text": f"\u202b{word} {word} {_noise(f'{count}{word}{number}')[:8]}\u202c",
                "toxic": toxic,
                "lang": langs[number % len(langs)],
            }
            for number in range(count)
        ]

    train = rows(80, "rude", 1, [*others, "sw"]) + rows(81, "kind", 0, [*others, "sw"])
    test = rows(42, "rude", 1, others) + rows(6, "kind", 1, others) + rows(43, "kind", 1, ["sw"])
    test += rows(400, "kind", 0, others) + rows(5, "kind", 0, ["sw"]) + rows(2, "rude", 0, ["sw"])
    out = tmp_path_factory.mktemp("missing") / "run"
    return glotfit.train(
        "classify", train, test=test, out=out, model="lstm", hidden_size=16, lr=0.02, epochs=6
    )


@pytest.fixture(params=["classify", "multilabel", "embed", "translate", "summarize", "lm"])
def kind(request):
    return request.param
