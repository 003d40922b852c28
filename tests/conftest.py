import functools
import os

import pytest

# Tiny models gain nothing from threads, and tests run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOTFIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """Gives the folder of a tiny encoder of a family."""
    from tests.tiny import save_encoder

    return functools.cache(
        lambda family="bert", width=32: save_encoder(tmp_path_factory.mktemp(family), family, width)
    )


@pytest.fixture(scope="session")
def encoder_decoder(tmp_path_factory):
    from tests.tiny import save_encoder_decoder

    return functools.cache(lambda family="t5": save_encoder_decoder(tmp_path_factory.mktemp(family), family))


@pytest.fixture(scope="session")
def reviews(tmp_path_factory):
    """A file of 80 labelled rows in two languages."""
    from tests.support import write_jsonl
    from tests.tiny import labelled_rows

    return write_jsonl(tmp_path_factory.mktemp("data") / "reviews.jsonl", labelled_rows(80))


@pytest.fixture
def classify(encoder, reviews, tmp_path):
    """Trains a tiny classifier, with settings that a test may replace."""
    import glotfit

    def train(name="run", data=reviews, **options):
        settings = {"model": encoder(), "epochs": 1, "batch_size": 8, "lr": 3e-3, "precision": "fp32"}
        return glotfit.train("classify", data, out=tmp_path / name, **settings | options)

    return train
