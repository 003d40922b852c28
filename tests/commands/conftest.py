import shutil

import pytest

import glotfit
from tests.support import TINY_LSTM


@pytest.fixture(scope="session")
def trained(tmp_path_factory, reviews):
    return glotfit.train(
        "classify", reviews, out=tmp_path_factory.mktemp("trained") / "run", **TINY_LSTM
    ).path


@pytest.fixture
def run(trained, tmp_path):
    """A finished classifier's folder, which the test may change."""
    return shutil.copytree(trained, tmp_path / "run")
