"""`predict` and `model(texts)`: what they take, what they refuse, and where they write."""

import copy
import gzip
import http.server
import json
import logging
import os
import pickle
import shutil
import signal
import stat
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import datasets
import fsspec
import numpy as np
import pandas
import polars
import pyarrow as pa
import pytest
import torch

import glotfit
from glotfit.cli import main
from tests.support import write_jsonl
from tests.tiny import labelled_rows, parallel_rows

TEXTS = ["red cat", "blau hund"]
CSV = "id,text\n7,red cat\n8,blau hund\n"


@pytest.fixture(scope="module")
def run(encoder, reviews, tmp_path_factory):
    """A classifier that cuts texts at 8 tokens."""
    out = tmp_path_factory.mktemp("classifier")
    return glotfit.train("classify", reviews, out=out, model=encoder(), max_steps=2, max_length=8).path


@pytest.fixture(scope="module")
def model(run):
    return glotfit.load(run, precision="fp32")


@pytest.fixture(scope="module")
def embedder(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedder")
    pairs = write_jsonl(folder / "pairs.jsonl", parallel_rows(20))
    options = {"source_lang": "en", "target_lang": "de", "valid": "none", "max_steps": 1}
    return glotfit.load(glotfit.train("embed", pairs, out=folder / "run", model=encoder(), **options))


@pytest.fixture(autouse=True)
def in_a_folder_with_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("test.csv").write_text(CSV)


@pytest.fixture
def web(tmp_path):
    """The URL of a web server with the test's folder, and the paths that it was asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


@contextmanager
def redirected(descriptor, name, mode):
    """As a shell does it."""
    before = os.dup(descriptor)
    with Path(name).open(mode) as file:
        os.dup2(file.fileno(), descriptor)
    try:
        yield
    finally:
        os.dup2(before, descriptor)
        os.close(before)


def said(capsys):
    return " ".join(capsys.readouterr().err.split())


# Where the results go


@pytest.mark.parametrize(
    "out", ["test.csv", "./test.csv", "link.csv", "run/model/model.safetensors", "run/metrics.json"]
)
def test_no_input_is_overwritten(out, run, capsys):
    shutil.copytree(run, "run")
    Path("link.csv").symlink_to("test.csv")
    before = Path(out).read_bytes()
    assert main(["predict", "run", "test.csv", "--out", out]) == 2
    assert "would be lost" in said(capsys)
    with pytest.raises(glotfit.GlotfitError, match="would be lost"):
        glotfit.load("run").predict(Path("test.csv"), out=out)
    assert Path(out).read_bytes() == before


def test_the_file_behind_standard_input_is_not_overwritten(run, capsys):
    with redirected(0, "test.csv", "r"):
        assert main(["predict", str(run), "-", "--out", "test.csv"]) == 2
    assert "standard input, which would be lost" in said(capsys)
    assert Path("test.csv").read_text() == CSV


def test_a_new_file_may_be_written_into_the_run(run):
    shutil.copytree(run, "run")
    for _ in range(2):
        glotfit.predict("run", "test.csv", out="run/answers.csv")
    assert list(pandas.read_csv("run/answers.csv").id) == [7, 8]


def test_dev_stdout_appends_to_a_log(model):
    Path("log").write_text("earlier\n")
    with redirected(1, "log", "a"):
        model.predict(TEXTS, out="/dev/stdout")
    assert Path("log").read_text().split() == ["earlier", *(row["prediction"] for row in model(TEXTS))]


def test_a_private_file_stays_private(model):
    Path("out.csv").touch(0o600)
    model.predict(TEXTS, out="out.csv")
    assert len(pandas.read_csv("out.csv")) == 2
    assert stat.S_IMODE(Path("out.csv").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--out dir/", "does not name a file"),
        ("--out loop", "symbolic links"),
        ("--out loop/a.csv", "symbolic links"),
        (f"--out {'a' * 300}.csv", "too long"),
        ("--out a.po", "cannot write .po"),
        ("--out a.npy.gz", "holds vectors"),
        ("--out a.txt --submission", "named columns"),
    ],
)
def test_a_wrong_out_is_refused_and_leaves_nothing(words, message, run, capsys):
    Path("loop").symlink_to("loop")
    assert main(["predict", str(run), "test.csv", *words.split()]) == 2
    assert message in said(capsys)
    assert sorted(path.name for path in Path().iterdir()) == ["loop", "test.csv"]


@pytest.mark.parametrize("submission", [False, True])
@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("a.xlsx", partial(pandas.read_excel, engine="openpyxl")),
        ("a.json", partial(pandas.read_json, precise_float=True)),
        ("a.csv.gz", pandas.read_csv),
        ("a.csv.zip", pandas.read_csv),
        ("a.parquet", pandas.read_parquet),
    ],
)
def test_the_ending_names_the_format(name, read, submission, model):
    options = {"submission": True, "positive": "loud"} if submission else {}
    assert model.predict(Path("test.csv"), out=name, **options) is None
    expected = pandas.DataFrame(model.predict(Path("test.csv"), **options))
    pandas.testing.assert_frame_equal(read(name).astype({"id": str}), expected)


def test_vectors_keep_their_width_when_every_text_is_empty(embedder):
    embedder.predict([None, ""], out="a.npy")
    np.testing.assert_array_equal(np.load("a.npy"), np.full((2, 32), np.nan))


def test_a_remote_model_writes_to_a_remote_file(run, s3):
    store = fsspec.url_to_fs(s3, use_listings_cache=False)[0]
    store.put(str(run / "model"), f"{s3}/bare", recursive=True)
    assert main(["predict", f"{s3}/bare", "test.csv", "--out", f"{s3}/out/a.jsonl.gz"]) == 0
    lines = gzip.decompress(store.cat_file(f"{s3}/out/a.jsonl.gz")).splitlines()
    assert [json.loads(line) for line in lines] == glotfit.predict(run, "test.csv")
    assert len(store.find(f"{s3}/out")) == 1
    assert [path.name for path in Path().iterdir()] == ["test.csv"]

    remote = glotfit.load(f"{s3}/bare")
    assert remote(TEXTS) == glotfit.load(run)(TEXTS)
    store.pipe_file(f"{s3}/test.csv", CSV.encode())
    for out in (f"{s3}/test.csv", f"{s3}/bare/model.safetensors"):
        with pytest.raises(glotfit.GlotfitError, match="would be lost"):
            remote.predict(f"{s3}/test.csv", out=out)
    assert store.cat_file(f"{s3}/test.csv") == CSV.encode()


def test_ignored_options_are_named(model, embedder, capsys):
    embedder(TEXTS, top_k=2)
    assert "--top-k is ignored" in said(capsys)
    model.evaluate(labelled_rows(8), beams=2)
    assert "--beams is ignored" in said(capsys)
    model.predict(TEXTS, keep="text", encoding="cp1252")
    assert said(capsys).count("is ignored") == 2
    model.predict(Path("test.csv"), out="a.txt", keep="text")
    assert "--keep is ignored" in said(capsys)
    model(TEXTS, top_k=2, source_lang="en")
    assert not said(capsys)
    with pytest.raises(glotfit.SettingsError, match="for classifiers"):
        embedder.predict([], submission=True)


# What is taken as texts


@pytest.mark.parametrize(
    "container",
    [
        tuple,
        iter,
        lambda texts: (text for text in texts),
        lambda texts: dict(enumerate(texts)).values(),
        partial(np.array, dtype=object),
        pandas.Series,
        partial(pandas.Series, dtype="string"),
        partial(pandas.Series, dtype="category", index=[5, 3, 1]),
        polars.Series,
        pa.array,
        lambda texts: pa.chunked_array([texts]),
        lambda texts: datasets.Dataset.from_dict({"text": texts})["text"],
    ],
)
def test_any_iterable_of_texts_works(container, model):
    texts = [TEXTS[0], None, TEXTS[1]]
    expected = model(texts)
    assert [row["prediction"] is None for row in expected] == [False, True, False]
    assert model(container(texts)) == model.predict(container(texts)) == expected


def test_a_lone_string_a_set_and_an_array_of_strings(model):
    assert model("red cat") == model(["red cat"])
    for texts in ({"red cat"}, np.array(["red cat"]), np.array("red cat")):
        assert model(texts) == model.predict(texts) == model(["red cat"])
    assert model([]) == []


def test_predict_reads_a_series_with_numbers_as_a_table(model):
    assert model.predict(pandas.Series(["red cat", 42], name="text")) == model(["red cat", "42"])


def test_missing_values_are_empty_rows(model, embedder):
    missing = [None, float("nan"), np.float32("nan"), pandas.NA, pandas.NaT, "", " "]
    assert model(missing) == model([None]) * 7
    assert np.isnan(embedder([*missing, "cat"])).all(axis=1).tolist() == [True] * 7 + [False]


def test_surrogates_are_repaired_and_named(model, capsys):
    results = model(["red \ud83d", "red \ud83d\ude00", "cat"])
    assert "repaired in 2 texts" in said(capsys)
    assert results == model(["red \ufffd", "red 😀", "cat"])


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (None, "None"),
        (5, "the int '5'"),
        (b"cat", "the bytes"),
        (["cat", 1.5], "index 1 is the float '1.5'"),
        ([["red", "cat", "red"]], "index 0 is the list"),
        ({"text": ["cat"]}, "not a dict"),
        (pandas.DataFrame({"text": ["cat"]}), "one column"),
        (polars.DataFrame({"text": ["cat"]}), "one column"),
        (Path("test.csv"), "model.predict"),
    ],
)
def test_what_is_no_text_is_refused(texts, message, model):
    with pytest.raises(glotfit.DataError, match=message):
        model(texts)


def test_a_call_reads_no_file_and_asks_no_server(model, web):
    url, asked = web
    Path("good").mkdir()
    Path("good/a.csv").write_text(CSV)
    for text in ("good", "test.csv", "-", f"{url}/test.csv"):
        assert model(text) == model.predict([text])
    assert not asked


def test_for_predict_a_lone_string_is_a_path_and_the_strings_of_a_collection_are_texts(model, web, capsys):
    Path("good").mkdir()
    Path("good/a.csv").write_text(CSV)
    Path("export").write_text(CSV)
    rows = model.predict(Path("good"))
    for data in ("good", "test.csv", "./good", f"{web[0]}/export", Path().glob("*.csv")):
        assert model.predict(data) == rows
    assert "model(texts)" not in said(capsys)
    assert model.predict(iter(["test.csv"])) == model("test.csv")


@pytest.mark.parametrize("text", ["red cat", "tset.csv", "C++", "", "a\0b", "a" * 5000])
def test_a_string_that_names_no_data_is_refused_with_the_call_for_texts(text, model):
    with pytest.raises(glotfit.DataError, match=r"For a text, call model\(texts\)"):
        model.predict(text)


# The model as a guest in a server


def process_state():
    loggers = [logging.getLogger(name).level for name in ("", "transformers", "huggingface_hub")]
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return list(warnings.filters), loggers, handlers, torch.get_rng_state().tolist(), torch.nn.init.normal_


def test_threads_get_the_right_results_and_leave_the_process_as_it_was(run, model):
    batches = [[" ".join(["red cat"] * words), "blau"] for words in range(1, 9)] * 3
    expected = [model(batch) for batch in batches]
    before = process_state()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(model, batches)) == expected
        loaded = pool.map(lambda batch: glotfit.load(run, precision="fp32").predict(batch), batches[:8])
        assert list(loaded) == expected[:8]
    assert process_state() == before


def test_the_state_is_untouched_even_during_a_call(model):
    model(TEXTS)
    seen = []
    with torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: seen.append(process_state())):
        model(TEXTS)
    assert seen[0] == process_state()


@pytest.mark.slow
def test_even_the_first_call_opens_no_file_or_socket(run):
    code = (
        "import sys, glotfit\n"
        "model = glotfit.load(sys.argv[1])\n"
        "kinds = ('open', 'tempfile.', 'socket.', 'subprocess.', 'glob.')\n"
        "sys.addaudithook(lambda event, details: event.startswith(kinds) and print(event, details))\n"
        "model(['test.csv', 'red cat'])\n"
    )
    done = subprocess.run([sys.executable, "-c", code, run], capture_output=True, text=True, check=True)
    assert not done.stderr
    # A library may still import a module of its own.
    assert [line for line in done.stdout.splitlines() if "/lib/python" not in line] == []


def test_a_model_can_be_copied_and_pickled(model):
    assert copy.deepcopy(model)(TEXTS) == pickle.loads(pickle.dumps(model))(TEXTS) == model(TEXTS)
