import pytest

import glotfit
from tests.tiny import parallel_rows


@pytest.fixture(scope="session")
def embedder(encoder, tmp_path_factory):
    """A tiny run that has learned to match English and German."""
    options = {"model": encoder(), "valid": "none", "epochs": 10, "batch_size": 16, "lr": 3e-3, "dropout": 0}
    out = tmp_path_factory.mktemp("embedder") / "run"
    return glotfit.train("embed", parallel_rows(300), out=out, precision="fp32", **options)


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOTFIT_CACHE", str(tmp_path / "cache"))
