"""A transformer's 8-bit graphs, and how the check chooses among them."""

import copy
import time

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from glotfit.commands.model_files import open_model
from glotfit.config.train import DeviceOptions
from glotfit.data import Row
from glotfit.engine.runtime import Runtime
from glotfit.exporters import check
from glotfit.exporters.int8 import QUANTIZATIONS
from glotfit.tasks import task_spec
from tests.tiny import labelled_rows

SPEC = task_spec("classify")


@pytest.mark.parametrize("name", QUANTIZATIONS)
def test_a_token_with_outliers_does_not_blur_the_others(name):
    random = np.random.default_rng(0)
    up, down = (random.normal(size=shape).astype(np.float32) for shape in [(128, 256), (256, 128)])
    ends = [helper.make_tensor_value_info(end, TensorProto.FLOAT, ["rows", "tokens", 128]) for end in "xy"]
    nodes = [helper.make_node("MatMul", ["x", "up"], ["h"]), helper.make_node("MatMul", ["h", "down"], ["y"])]
    weights = [numpy_helper.from_array(up, "up"), numpy_helper.from_array(down, "down")]
    graph = helper.make_graph(nodes, "two matrices", ends[:1], ends[1:], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    quantized = QUANTIZATIONS[name](model).SerializeToString()
    assert len(quantized) < model.ByteSize() / 3

    tokens = random.normal(size=(2, 5, 128)).astype(np.float32)
    tokens[1, 0] *= 1000
    tokens[1, 1] = 0
    session = onnxruntime.InferenceSession(quantized)
    (together,) = session.run(None, {"x": tokens})
    (alone,) = session.run(None, {"x": tokens[:1]})
    expected = tokens[0] @ up @ down
    assert np.abs(together[0] - expected).max() < 0.04 * np.abs(expected).max()
    np.testing.assert_allclose(together[0], alone[0], atol=1e-3)
    assert not together[1, 1].any()


@pytest.mark.parametrize(
    ("broken", "scores", "chosen", "rejected"),
    [
        ([], SPEC.scores, "fast", []),
        (["fast"], SPEC.scores, "middle", ["fast"]),
        (["fast"], (), "middle", ["fast"]),
        (["fast", "middle", "exact"], SPEC.scores, "exact", ["fast", "middle"]),
    ],
)
def test_the_fastest_quantization_that_keeps_the_scores_is_chosen(classify, broken, scores, chosen, rejected):
    predictor, _ = open_model(classify(epochs=3).path / "model", plain=False)
    predictor.backend.network.eval()
    delays = {"middle": 0.04, "fast": 0.0, "exact": 0.08}
    written = []

    class Quantized:
        """The run's backend, as slow and as wrong as the quantization that was written last."""

        def run(self, batch, outputs, executor):
            time.sleep(delays[written[-1]] * (len(batch) > 1))
            sign = -1 if written[-1] in broken else 1
            return [sign * output for output in predictor.backend.run(batch, outputs, executor)]

    exported = copy.copy(predictor)
    exported.backend = Quantized()
    writers = {name: lambda name=name: written.append(name) for name in delays}
    rows = [Row(row["text"], labels=(row["label"],)) for row in labelled_rows(20)]
    runtime = Runtime(DeviceOptions.parse({"precision": "fp32"}))
    export_check = check.ExportCheck(SPEC.exporter(), check.Candidate(predictor, runtime), rows, scores)
    choice = export_check.choose_quantization(writers, lambda: check.Candidate(exported, runtime))
    assert choice == {"name": chosen, "faster_but_worse": rejected}
    assert written[-1] == chosen


@pytest.mark.parametrize(
    ("rows_per_second", "seconds", "words"),
    [(20, 0.5, None), (5, 0.5, "in batches."), (20, 2, "for one row alone.")],
)
def test_an_export_that_is_slower_than_its_run_says_so(rows_per_second, seconds, words):
    figures = {
        "megabytes": {"run": 4, "export": 1},
        "rows": 9,
        "on": "test rows",
        "agreement": "",
        "scores": {},
        "rows_per_second": {"run": 10, "export": rows_per_second},
        "one_row_seconds": {"run": 1, "export": seconds},
    }
    said = [line.partition("slower than its run, ")[2] for line in check.summary(figures, SPEC.scores)]
    assert next(filter(None, said), None) == words
