"""A task is one module and one line in the table, and shared code names none."""

import ast
import json
from pathlib import Path

import pytest

import glotfit
from glotfit.cli import main
from glotfit.tasks import TASKS
from tests.support import assert_resumes_exactly, read_jsonl, write_jsonl
from tests.tiny import labelled_rows

SOURCE = Path(glotfit.__file__).parent


@pytest.fixture
def toy(monkeypatch, tmp_path):
    monkeypatch.setitem(TASKS, "toy", "tests.toy_task:TOY")
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "train.jsonl", labelled_rows(300))
    write_jsonl(tmp_path / "test.jsonl", labelled_rows(80, seed=1))


def test_a_new_task_gets_every_command(toy, capsys):
    def printed(command):
        capsys.readouterr()
        assert main(command.split()) == 0
        return capsys.readouterr().out

    assert json.loads(printed("check toy train.jsonl --json"))["labels"] == {"calm": 150, "loud": 150}
    printed("train toy train.jsonl --test test.jsonl --lower-case --epochs 4 --out run")
    printed("resume run --epochs 6")
    printed("train toy train.jsonl --test test.jsonl --max-steps 1 --out weak")

    test = json.loads(Path("run/metrics.json").read_text())["test"]
    assert test["overall"]["error"] < 0.25 < test["baseline"]["error"]
    assert json.loads(printed("evaluate run test.jsonl --json"))["by_lang"].keys() == {"de", "en"}
    printed("predict run test.jsonl --out answers.jsonl")
    pairs = zip(read_jsonl("answers.jsonl"), read_jsonl("test.jsonl"), strict=True)
    wrong = sum(answer["prediction"] != row["label"] for answer, row in pairs)
    assert wrong / 80 == pytest.approx(test["overall"]["error"])
    assert glotfit.compare("weak", "run")["comparisons"][0]["verdict"] == "better"
    assert "error rate" in Path("run/report.html").read_text()
    assert main(["calibrate", "run"]) == main(["export", "run", "--format", "onnx", "--out", "x"]) == 2


def test_it_resumes_exactly(toy, tmp_path):
    assert_resumes_exactly(tmp_path, 40, "toy", "train.jsonl")


def compared_in(node):
    """What a comparison, a `case` or a dict holds another value against."""
    if isinstance(node, ast.Compare):
        return [part for other in node.comparators for part in ast.walk(other)]
    if isinstance(node, ast.MatchValue):
        return [node.value]
    return node.keys if isinstance(node, ast.Dict) else []


def test_shared_code_compares_no_tasks_name():
    found = []
    for path in SOURCE.rglob("*.py"):
        if path.relative_to(SOURCE).parts[0] == "tasks":
            continue
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if any(isinstance(part, ast.Constant) and part.value in TASKS for part in compared_in(node)):
                found.append(f"{path.relative_to(SOURCE)}:{node.lineno}")
    assert found == []
