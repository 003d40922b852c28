"""The benchmarks' own machinery. Nothing here is timed."""

import csv
import subprocess
import sys

import pytest

from benchmarks import results
from benchmarks.results import ROOT, Results
from tests.support import read_jsonl
from tests.tiny import labelled_rows

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")


def test_a_stopped_benchmark_goes_on_where_it_was(tmp_path):
    path = tmp_path / "results.jsonl"
    assert Results(path).get(lambda: {"seconds": 1}, job="a") == {"job": "a", "seconds": 1}
    with path.open("a") as file:
        file.write('{"conditions": {"co')
    assert Results(path).get(lambda: {"seconds": 2}, job="b")["seconds"] == 2
    saved = Results(path)
    assert [saved.get(pytest.fail, job=job)["seconds"] for job in "ab"] == [1, 2]
    assert Results(path, restart=True).get(lambda: {"seconds": 3}, job="a")["seconds"] == 3
    assert Results(path).get(pytest.fail, job="a")["seconds"] == 3


def test_results_of_other_code_are_kept_and_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "ROOT", tmp_path)
    source = tmp_path / "src/module.py"
    source.parent.mkdir()
    for seconds in (1, 2):
        source.write_text(f"version = {seconds}")
        assert Results(tmp_path / "saved").get({"seconds": seconds}.copy, job="a")["seconds"] == seconds
    assert len(read_jsonl(tmp_path / "saved")) == 2


@pytest.mark.slow
def test_the_race_to_a_score_measures_the_peers_score_too(encoder, tmp_path):
    (tmp_path / "jigsaw_multilingual").mkdir()
    rows = labelled_rows(80)
    with (tmp_path / "jigsaw_multilingual/validation.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "comment_text", "lang", "toxic"])
        for number, row in enumerate(rows):
            writer.writerow([number, row["text"], row["lang"], int(row["label"] == rows[0]["label"])])
    options = ["--data", tmp_path, "--jobs", "jigsaw", "--model", encoder(), "--results", tmp_path / "saved"]
    command = [sys.executable, "-m", "benchmarks.to_score", *options]
    table = subprocess.check_output(command, cwd=ROOT, text=True)

    peer, ours = (line["figures"] for line in read_jsonl(tmp_path / "saved"))
    assert f"| {peer['roc_auc']:.3f} | {ours['seconds']:.0f} | {ours['roc_auc']:.3f} |" in table
    assert table.endswith("| yes |\n" if ours["roc_auc"] >= peer["roc_auc"] else "| no |\n")
    assert subprocess.check_output(command, cwd=ROOT, text=True) == table
    assert len(read_jsonl(tmp_path / "saved")) == 2
