import functools
import gc
import logging
import os
import shutil
import uuid

import pytest

# Tiny models gain nothing from threads, and tests run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")
OFFLINE = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Or every full collection would visit all the libraries and tests, which takes a second."""
    gc.collect()
    gc.freeze()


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


@pytest.fixture(scope="session")
def s3_server():
    """A server of the S3 protocol on loopback. Child processes find it through the environment."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_ACCESS_KEY_ID", "testing")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
        yield
    server.stop()


@pytest.fixture
def s3(s3_server):
    """The URL of an empty bucket."""
    import fsspec

    bucket = f"bucket-{uuid.uuid4().hex}"
    fsspec.filesystem("s3", use_listings_cache=False).mkdir(bucket)
    return f"s3://{bucket}"


@pytest.fixture(scope="module")
def browser():
    """Chromium on the PATH, or the one that GLOTFIT_BROWSER names."""
    from playwright.sync_api import sync_playwright

    names = os.environ.get("GLOTFIT_BROWSER", "chromium"), "chromium-browser", "google-chrome"
    program = next(filter(None, map(shutil.which, names)), None) or pytest.skip("no Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def unchecked_translations(monkeypatch):
    """Translators write whatever a tiny model makes, so that it can be compared with a library's."""
    from glotfit.tasks.seq2seq import defaults, outputs, pretrained

    rules = pretrained.PretrainedTranslator.text_rules.model_copy(update={"tolerated": tuple(outputs.DAMAGE)})
    monkeypatch.setattr(pretrained.PretrainedTranslator, "text_rules", rules)
    monkeypatch.setattr(defaults, "_faults_of_targets", lambda *_: rules.tolerated)
