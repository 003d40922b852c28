"""The token cache."""

import os
import random

import numpy as np
import pytest

import glotfit
from glotfit.data.rows.cache import Ragged, ragged, stored_arrays
from tests.support import losses, write_jsonl
from tests.tiny import labelled_rows


def test_a_second_start_reuses_it_but_not_for_other_content_or_settings(
    encoder, tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("GLOTFIT_CACHE", str(tmp_path / "cache"))
    path = write_jsonl(tmp_path / "rows.jsonl", labelled_rows(20))

    def start(name, **options):
        run = glotfit.train("classify", path, model=encoder(), max_steps=1, out=tmp_path / name, **options)
        return losses(run), "Reusing the token cache" in capsys.readouterr().err

    first, reused = start("first")
    assert not reused
    assert start("second") == (first, True)
    assert not start("shorter", max_length=5)[1]

    before = path.stat()
    path.write_text(path.read_text().replace("red", "cat"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    changed, reused = start("changed")
    assert changed != first
    assert not reused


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


def test_arrays_that_a_run_of_format_1_kept_are_not_built_again(tmp_path):
    stored_arrays(tmp_path / "entry", build)
    (tmp_path / "entry/checksum.txt").unlink()
    assert stored_arrays(tmp_path / "entry", build=None)["ids"].tolist() == [1, 2, 7, 2, 9]
