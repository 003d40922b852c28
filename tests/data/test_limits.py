import gzip
import io
import json
import os
import random
import tracemalloc
import zipfile

import pytest

from glotfit.errors import DataError, GlotfitError
from tests.data.test_formats import FORMATS, PO, TMX

ROUNDS = int(os.environ.get("GLOTFIT_FUZZ_ROUNDS", 25))


@pytest.mark.parametrize(
    "content",
    [
        "text,label\nfine,a\n{},b\n",
        "{}",
        'text,label\nfine,a\n"{lines}',
        '{{"text": "a b", "label": 1}}\n{{"text": "{}", "label": 0}}\n',
        '[{{"text": "{}"}}]',
        "<tmx><tu><tuv><seg>{}",
    ],
)
def test_a_field_over_the_limit_is_refused_in_little_memory(write, load, content):
    name = write("a.dat", content.format("x" * 20_000_000, lines=("y" * 999 + "\n") * 20_000))
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=r"(?s)line \d.*limit of 1 MB.*--max-field-mb"):
            load(name, max_field_mb=1)
        assert tracemalloc.get_traced_memory()[1] < 15_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("depth", [70, 100_000])
@pytest.mark.parametrize("shape", ['{{"text": "a b", "label": 1, "x": {}}}\n' * 2, '[{{"x": {}}}]'])
def test_deep_json(write, load, depth, shape):
    with pytest.raises(DataError, match="--max-nesting"):
        load(write("a.jsonl", shape.format(*["[" * depth + "]" * depth] * 2)))


def test_the_nesting_limit_can_be_raised(write, load):
    deep = json.loads("[" * 70 + "]" * 70)
    name = write("a.json", json.dumps([{"text": "a b", "label": n, "x": deep} for n in (0, 1)]))
    assert load(name, max_nesting=80).rows == 2
    with pytest.raises(DataError, match="--max-nesting"):
        load(write("a.tmx", "<tmx>" + "<a>" * 100), task="translate")


def test_archives_that_expand_too_far(write, load):
    content = b"text,label\n" + b"the same again,1\n" * 400_000
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", content)
    for name in (write("a.csv.gz", gzip.compress(content)), write("a.zip", buffer.getvalue())):
        with pytest.raises(DataError, match="--max-expansion"):
            load(name, max_expansion=5)


def test_too_many_labels(write, as_csv, load):
    with pytest.raises(DataError, match=r"(?s)line 52.*--max-labels"):
        load(write("a.csv", as_csv((f"text {n}", f"name{n}") for n in range(100))), max_labels=50)


def mutated(content, rng):
    data = bytearray(content)
    for _ in range(rng.randint(1, 6)):
        at = rng.randrange(len(data) + 1)
        junk = rng.choice(
            [
                b"",
                rng.randbytes(2),
                bytes([rng.choice(b'",;\t\n\r\0{}[]<>\\:')]),
                b"null",
                data[: rng.randrange(40)],
            ]
        )
        data[at : at + rng.choice([0, 0, 1, 5, 50, len(data) * (rng.random() < 0.2)])] = junk
    return bytes(data)


@pytest.mark.parametrize("kind", [*FORMATS, "csv", "tsv", "utf-16", "tmx", "po"])
def test_damaged_files_give_rows_or_a_clear_error(write, as_csv, load, inputs, reviews, kind):
    makers = FORMATS | {
        "csv": as_csv,
        "tsv": lambda rows: as_csv(rows, None, delimiter="\t"),
        "utf-16": lambda rows: as_csv(rows, delimiter=";").encode("utf-16"),
        "tmx": lambda _: TMX.format(encoding="UTF-8", doctype="", word="Start"),
        "po": lambda _: PO.format("UTF-8"),
    }
    content, rng = makers[kind](reviews), random.Random(kind)
    for _ in range(ROUNDS):
        name = write(
            rng.choice(["a.csv", "a.jsonl", "a.txt"]),
            mutated(content if isinstance(content, bytes) else content.encode(), rng),
        )
        task = rng.choice(["classify", "classify", "embed", "translate", "summarize", "lm"])
        for read in (inputs, load):
            try:
                read(name, task=task)
            except GlotfitError as error:
                assert name in str(error)
