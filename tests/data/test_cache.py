"""The token cache."""

import random

import numpy as np
import pytest

import glotfit
from glotfit.data.checks import tokens
from glotfit.data.rows.cache import Ragged, ragged, stored_arrays
from glotfit.data.rows.row import Row
from glotfit.data.rows.split import Split, Spool
from tests.tiny import labelled_rows


def build():
    return [ragged("ids", [[1, 2], []]), ragged("ids", [[7, 2, 9]])]


DAMAGE = {
    "cut short": lambda content: content[:4],
    "zeroed": lambda content: bytes(len(content)),
    "random": lambda content: random.Random(0).randbytes(len(content)),
    "one bit": lambda content: content.replace(b"i4", b"u4").replace(b"\x02", b"\x03"),
    "other JSON": lambda content: b"[1]",
}


@pytest.mark.parametrize("file", ["ids", "ids_lengths", "index.json", "checksum.txt"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_built_again(tmp_path, file, damage):
    stored_arrays(tmp_path / "entry", build)
    path = tmp_path / "entry" / file
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    ids = Ragged(stored_arrays(tmp_path / "entry", build), "ids")
    assert [row.tolist() for row in ids.take([2, 1, 0])] == [[7, 2, 9], [], [1, 2]]
    np.testing.assert_array_equal(ids.distinct(), [1, 2, 7, 9])
    assert ids.values.dtype == np.int32


def test_rows_are_found_by_position_across_chunks_and_held_out_rows(tmp_path):
    rows = (Row(f"text {number}", "EN" if number % 2 else "en", line=number) for number in range(5000))
    spool = Spool(tmp_path, rows)
    split = Split.of(spool, {"EN": "en"}, without=range(0, 5000, 7))
    positions = np.array([len(split) - 1, 0, 1754, 1755, 1756, 0])
    rows = list(split)
    assert split.at(positions) == [rows[position] for position in positions]
    assert {row.lang for row in split.at(positions)} == {"en"}


def test_the_tokenizer_is_tried_on_the_rare_languages_of_many_rows(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(tokens, "LARGE_SPLIT_ROWS", 50)
    rows = [*labelled_rows(3000), {"text": "猫", "label": "calm", "lang": "zh", "id": "last"}]
    findings = glotfit.check("classify", rows, model=encoder(), valid="none")["findings"]
    assert any(
        "unknown tokens" in finding["message"] and "zh 100" in finding["message"] for finding in findings
    )
