"""The benchmarks' own machinery. Nothing here is timed."""

import csv
import subprocess
import sys
from functools import partial
from importlib.util import find_spec

import pytest

from benchmarks import results
from benchmarks.contenders import engines
from benchmarks.results import ROOT, Results
from benchmarks.wide import __main__ as wide
from benchmarks.wide import race, workbench
from tests.support import read_jsonl
from tests.tiny import labelled_rows, parallel_rows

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


def write_table(path, header, rows, delimiter=","):
    path.parent.mkdir(parents=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([header, *rows])


@pytest.fixture
def data(tmp_path):
    """Made-up rows in the layouts of the public data sets."""
    folder, rows = tmp_path / "data", labelled_rows(80)
    comments = [
        [number, row["text"], row["lang"], int(row["label"] == rows[0]["label"])]
        for number, row in enumerate(rows)
    ]
    write_table(
        folder / "jigsaw_multilingual/validation.csv", ["id", "comment_text", "lang", "toxic"], comments
    )
    topics = [[row["label"], row["text"]] for row in rows]
    write_table(folder / "sib200/eng_Latn/train.tsv", ["category", "text"], topics, "\t")
    (folder / "multi30k").mkdir()
    for lang in ("en", "de"):
        (folder / f"multi30k/train.{lang}").write_text(
            "\n".join(row[lang] for row in parallel_rows(40)), "utf-8"
        )
    return folder


@pytest.mark.full
def test_the_race_to_a_score_measures_the_peers_score_too(encoder, data, tmp_path):
    options = ["--data", data, "--jobs", "jigsaw", "--model", encoder(), "--results", tmp_path / "saved"]
    command = [sys.executable, "-m", "benchmarks.to_score", *options]
    table = subprocess.check_output(command, cwd=ROOT, text=True)

    peer, ours = (line["figures"] for line in read_jsonl(tmp_path / "saved"))
    assert f"| {peer['roc_auc']:.3f} | {ours['seconds']:.0f} | {ours['roc_auc']:.3f} |" in table
    assert table.endswith("| yes |\n" if ours["roc_auc"] >= peer["roc_auc"] else "| no |\n")
    assert subprocess.check_output(command, cwd=ROOT, text=True) == table
    assert len(read_jsonl(tmp_path / "saved")) == 2


@pytest.fixture
def run_wide(data, tmp_path, monkeypatch, capsys):
    """Gives the exit status, and the cells of each row of the table."""

    def run(*options):
        folders = ["--data", data, "--cache", tmp_path / "cache", "--results", tmp_path / "saved"]
        monkeypatch.setattr(sys, "argv", ["wide", *map(str, [*folders, *options])])
        status = wide.main()
        lines = capsys.readouterr().out.partition(wide.HEADER)[2].strip().splitlines()
        return status, [line[2:].split(" | ") for line in lines]

    return run


def test_the_wide_table_puts_the_worst_gap_first_and_names_faults(run_wide, monkeypatch):
    now = [0]

    def work(seconds, answer):
        now[0] += seconds
        return answer

    def build(bench, seconds, answer):
        peers = {"slow": partial(work, 8, "a"), "quick": partial(work, 2, answer)}
        return race.Race(partial(work, seconds, "a"), peers, race.share_equal, rounds=1)

    monkeypatch.setattr(wide.time, "process_time", lambda: now[0])
    cases = [
        race.Case("ahead", 1, partial(build, seconds=1, answer="a")),
        race.Case("broken", 1, lambda bench: 1 / 0),
        race.Case("behind", 1, partial(build, seconds=4, answer="b")),
    ]
    monkeypatch.setattr(wide, "CASES", cases)

    status, (behind, ahead, broken) = run_wide("--cpu-time")
    assert status == 1
    assert ahead[:6] == ["ahead", "1.00 s", "quick 2.00 s", "2.00", "1.00", "1.000"]
    assert behind[3] == "0.50" and "quick DISAGREES" in behind[5]
    assert broken == ["broken", "FAILED |"]
    elapsed = now[0]
    assert run_wide("--cpu-time", "--only", "ahead") == (0, [ahead])
    assert run_wide("--cpu-time", "--only", "behind") == (1, [behind])
    assert now[0] == elapsed  # both were saved


def test_openvino_is_refused_while_it_could_report_its_use(tmp_path, monkeypatch):
    installed = tmp_path / "openvino_telemetry-1.0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: openvino-telemetry\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "openvino", None)  # so that it is not imported even if the guard fails
    for use in (
        partial(engines.openvino_engine, tmp_path, 1),
        partial(engines.quantize_openvino, tmp_path, [], tmp_path),
    ):
        with pytest.raises(SystemExit, match="pip uninstall openvino-telemetry"):
            use()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # the peers trace the model, with many warnings
@pytest.mark.parametrize(
    "row", ["python classify default floats short", "serve classify floats 32-clients", "python search large"]
)
def test_a_tiny_model_and_its_peers_agree_in_the_wide_benchmark(run_wide, encoder, monkeypatch, row):
    if "default" in row and not find_spec("openvino"):
        pytest.skip("`make peers` installs OpenVINO")
    monkeypatch.setattr(workbench, "MAX_LENGTH", 64)
    status, (cells,) = run_wide("--model", f"default={encoder()}", "--size", 0.1, "--only", row)
    assert status == 0
    assert cells[0] == row and float(cells[5]) > 0.99
