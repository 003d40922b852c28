"""`--preset fast`: frozen lower layers whose outputs are computed once."""

import pytest
import torch
from safetensors.torch import load_file

import glotfit
from glotfit.models.packed.encoder import PackedEncoder
from tests.support import assert_resumes_exactly, losses, weights
from tests.tiny import labelled_rows, parallel_rows

JOBS = {
    "classify": (labelled_rows(90), {"balance": "label"}),
    "embed": (parallel_rows(90), {"source_lang": "en", "target_lang": "de", "micro_batch_tokens": 60}),
}


@pytest.fixture(params=list(JOBS))
def job(request, encoder):
    data, options = JOBS[request.param]
    common = {"model": encoder(), "preset": "fast", "epochs": 3, "batch_size": 16, "valid": "none"}
    return {"task": request.param, "data": data, **common, **options}


def test_each_row_passes_the_frozen_layers_once_with_the_same_result(job, tmp_path, monkeypatch):
    passed, frozen_outputs = [], PackedEncoder.frozen_outputs

    def counting(self, batch, *rest):
        passed.append(len(batch) * bool(self.frozen_layers))
        return frozen_outputs(self, batch, *rest)

    monkeypatch.setattr(PackedEncoder, "frozen_outputs", counting)
    kept = glotfit.train(**job, out=tmp_path / "kept", precision="fp32")
    once = sum(passed)
    assert once == {"classify": 90, "embed": 180}[job["task"]]
    monkeypatch.setattr("glotfit.tasks.training_tokens.MOST_BYTES", 0)
    anew = glotfit.train(**job, out=tmp_path / "anew", precision="fp32")
    assert sum(passed) >= 4 * once
    assert losses(kept) == pytest.approx(losses(anew), abs=1e-5)


def test_it_resumes_exactly_and_leaves_the_lower_half_as_it_was(job, tmp_path):
    run = assert_resumes_exactly(tmp_path, 8, **job, precision="bf16")
    before = load_file(job["model"] / "model.safetensors")
    moved = {n for n, t in weights(run).items() if not torch.equal(before.get(n.removeprefix("bert."), t), t)}
    assert any("layer.1." in name for name in moved)
    assert not any("layer.0." in name or "embeddings" in name for name in moved)
    assert glotfit.train(**job, out=run.path, precision="bf16").metrics == run.metrics  # it is the same run


def test_where_it_has_nothing_to_freeze_it_says_so(classify, capsys):
    classify(model="lstm", hidden_size=8, preset="fast")
    assert "--preset fast changes nothing here" in capsys.readouterr().err
