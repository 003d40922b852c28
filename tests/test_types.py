"""The typed API: what a type checker, an editor and `help()` see."""

import inspect
import os
import pydoc
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints, is_typeddict

import pytest

import glotfit
from glotfit.api import results
from glotfit.config import commands
from glotfit.config.base import field_help
from glotfit.config.matching import DedupeOptions, MineOptions
from glotfit.config.search import SearchOptions
from glotfit.config.serve import ServeOptions
from glotfit.tasks import TASKS, task_spec
from tests.tiny import labelled_rows

GENERATOR = Path(__file__).parent.parent / "docs/keywords.py"

# Each line that must be rejected ends with the code of the error.
SCRIPT = """\
from pathlib import Path

import glotfit

task: str = "classify"
run = glotfit.train(task, "a.csv", out=Path("runs/a"), epochs=3, lr=1e-4, label=["a", "b"], text=2, seed=None)
glotfit.train("classify", [{"text": "a"}], valid=[{"text": "b"}], class_weights={"spam": 5}, freeze=6)
glotfit.train("embed", ["a.csv", Path("b.csv")], teacher=run, model=Path("m"), track="wandb", clip=1)
glotfit.train(config="a.toml", overwrite=True, class_weights="spam=5,ham=1")
accuracy: float = run.metrics["valid"]["overall"]["accuracy"]
glotfit.resume(run, max_steps=9).path.exists()
model: glotfit.Model = glotfit.load(run, device="cpu")
model(["a", None], top_k=2)[0]["prediction"]
model.predict(Path("a.csv"), "out.csv", keep="text")
print(model.task, model.evaluate("a.csv")["by_lang"]["de"]["rows"] + 1, model.word_vectors([["a"]])[0].shape)
glotfit.predict(run, "a.csv", out="b.csv", submission=True)
glotfit.generate(run, "The ", length=9).upper()
glotfit.check("translate", "a", source_lang="en", config="a.toml")["findings"][0]["message"].upper()
glotfit.calibrate(run, target_precision=0.9)["thresholds"][0]["fitted"]["precision"] > 0.5
glotfit.compare(run, "runs/b", [run], split="test")["comparisons"][0]["verdict"]
glotfit.export(run, format="onnx", out="x", int8=True, data="a.csv") / "model.onnx"
glotfit.demo().metrics["train"]["steps"]

glotfit.train("classify", "a.csv", epoch=3)  # call-arg
glotfit.train("classify", "a.csv", epochs="three")  # arg-type
glotfit.train("classify", "a.csv", optimizer="adam")  # arg-type
glotfit.load(None)  # arg-type
glotfit.resume(run, lr=0.1)  # call-arg
model(["a"], topk=2)  # call-arg
model.predicts(["a"])  # attr-defined
model.evaluate("a.csv")["overal"]  # typeddict-item
"""


def mypy(folder):
    """Check the folder's script.py as a user would. Standard error lists the files that were read."""
    env = {**os.environ, "PYTHONPATH": str(Path(glotfit.__file__).parent.parent)}
    command = [sys.executable, "-m", "mypy", "--verbose", "script.py"]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def test_mypy_rejects_wrong_calls_and_accepts_right_ones_without_reading_torch(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = mypy(tmp_path)
    found = re.findall(r"(?m)^(.+?):(\d+): error: .*\[([\w-]+)\]$", done.stdout)
    lines = enumerate(SCRIPT.splitlines(), 1)
    expected = [("script.py", str(number), line.split("# ")[1]) for number, line in lines if "# " in line]
    assert found == expected, done.stdout
    assert 'Unexpected keyword argument "epoch"' in done.stdout
    assert "glotfit/__init__.pyi" in done.stderr
    assert not re.search(r"site-packages/(torch|transformers|numpy|pydantic)/", done.stderr)


@pytest.mark.slow
def test_mypy_knows_the_settings_of_the_estimator_without_reading_torch(tmp_path):
    calls = "TextClassifier(epochs=3).fit(['a'], ['b']).model_.task.upper()\nTextClassifier(epoch=3)\n"
    (tmp_path / "script.py").write_text(f"from glotfit.sklearn import TextClassifier\n{calls}")
    done = mypy(tmp_path)
    assert re.findall(r"(?m)^(.+?:\d+): error", done.stdout) == ["script.py:3"], done.stdout
    assert not re.search(r"site-packages/(torch|transformers|pydantic)/", done.stderr)


def test_the_typed_keywords_are_current():
    generator = runpy.run_path(str(GENERATOR))
    for path, text in generator["stubs"]().items():
        assert path.read_text() == text, "Run: python docs/keywords.py"


@pytest.mark.parametrize(
    ("function", "options"),
    [
        *((glotfit.train, task_spec(task).settings) for task in TASKS),
        (glotfit.resume, commands.ResumeOptions),
        (glotfit.load, commands.LoadOptions),
        (glotfit.evaluate, commands.ScoreOptions),
        (glotfit.predict, commands.PredictOptions),
        (glotfit.generate, commands.GenerateOptions),
        (glotfit.calibrate, commands.CalibrateOptions),
        (glotfit.compare, commands.CompareOptions),
        (glotfit.audit, commands.AuditOptions),
        (glotfit.suggest, commands.SuggestOptions),
        (glotfit.search, SearchOptions),
        (glotfit.mine, MineOptions),
        (glotfit.dedupe, DedupeOptions),
        (glotfit.serve, ServeOptions),
        (glotfit.export, commands.ExportOptions),
        (glotfit.Model.__call__, commands.TextOptions),
        (glotfit.Model.predict_proba, commands.ProbabilityOptions),
        (glotfit.Model.predict, commands.PredictOptions),
        (glotfit.Model.evaluate, commands.ScoreOptions),
    ],
)
def test_help_explains_every_keyword(function, options):
    shown = pydoc.render_doc(function, renderer=pydoc.plaintext)
    assert options.offered().keys() <= inspect.signature(function).parameters.keys()
    for name, field in options.offered().items():
        if name not in ("data", "prompt"):  # ordinary parameters, with words of their own
            assert re.search(f" {name}: .*{re.escape(field_help(field))}", shown), name


def misfits(value, kind, where="result"):
    """Where `value` is not what the type `kind` says."""
    if get_origin(kind) in (Union, UnionType):  # a type, and None or Any
        return [] if value is None else misfits(value, get_args(kind)[0], where)
    if kind is Any:
        return []
    if is_typeddict(kind):
        hints = get_type_hints(kind)
        odd = (value.keys() - hints.keys()) | (kind.__required_keys__ - value.keys())
        parts = [(value[key], hints[key], f"{where}.{key}") for key in value.keys() - odd]
        return [f"{where}.{key}" for key in odd] + [found for part in parts for found in misfits(*part)]
    if not isinstance(value, (int, float) if kind is float else get_origin(kind) or kind):
        return [where]
    if get_origin(kind) is None:
        return []
    items = value.values() if isinstance(value, dict) else value
    return [found for item in items for found in misfits(item, get_args(kind)[-1], f"{where}[]")]


def test_results_are_what_their_types_say(classify, reviews):
    test = labelled_rows(40, seed=1)
    run = classify(test=test, valid=labelled_rows(40, seed=2))
    assert misfits(run.metrics | {"task": 1, "new": 1}, results.Metrics) == ["result.new", "result.task"]
    for result, kind in [
        (run.metrics, results.Metrics),
        (glotfit.check("classify", reviews, test=test), results.Check),
        (glotfit.evaluate(run, reviews), results.SplitScores),
        (glotfit.calibrate(run, target_precision=0.5, positive="loud"), results.Calibration),
        (glotfit.compare(run, run), results.Comparison),
    ]:
        assert misfits(result, kind) == []
