"""What training borrows of the process comes back, and threads do not disturb one another."""

import logging
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import glotfit
from glotfit.config.train import DeviceOptions
from glotfit.engine.process import borrowed_process
from glotfit.engine.runtime import Runtime
from glotfit.models.loading.pretrained import quiet_libraries
from glotfit.progress import watched
from tests.support import weight_bytes
from tests.tiny import parallel_rows


def process_state():
    level = logging.getLogger("transformers").level
    return list(warnings.filters), level, torch.get_num_threads(), torch.get_rng_state().tolist()


@pytest.mark.parametrize("borrow", [quiet_libraries, borrowed_process])
def test_blocks_that_overlap_as_those_of_threads_do(borrow):
    with borrow():
        pass  # libraries add filters of their own when they are imported
    before = process_state()
    first, second = borrow(), borrow()
    first.__enter__()
    if borrow is borrowed_process:
        torch.rand(1)
    second.__enter__()
    first.__exit__(None, None, None)
    assert process_state() != before
    second.__exit__(None, None, None)
    assert process_state() == before


def test_only_the_warnings_of_libraries_are_quiet():
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        with quiet_libraries():
            warnings.warn_explicit("theirs", UserWarning, "modeling.py", 1, module="transformers.modeling")
            warnings.warn("the caller's", stacklevel=1)
    assert [str(warning.message) for warning in shown] == ["the caller's"]


def test_another_threads_catch_warnings_does_not_bring_the_filter_back():
    before = list(warnings.filters)
    quiet = quiet_libraries()
    quiet.__enter__()
    with warnings.catch_warnings():
        quiet.__exit__(None, None, None)
    assert warnings.filters == before


def test_runs_in_threads_beside_loading_end_as_they_do_alone(classify):
    options = {"max_steps": 4, "valid": "none"}
    alone = classify("alone", **options)
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(classify, name, **options) for name in ("one", "two")]
        loads = [pool.submit(lambda: glotfit.load(alone)(["red cat"])) for _ in range(6)]
    assert [weight_bytes(run.result()) for run in runs] == [weight_bytes(alone)] * 2
    assert all(load.result() == loads[0].result() for load in loads)


def test_inference_shows_its_progress():
    phases, seen = [], []

    def double(batch):
        seen.append((phases[-1].done, phases[-1].total))
        return [2 * item for item in batch]

    runtime = Runtime(DeviceOptions(device="cpu", micro_batch_tokens=2))
    with watched(phases):
        assert runtime.map(double, range(5), [1] * 5) == [0, 2, 4, 6, 8]
    assert seen == [(0, 5), (2, 5), (4, 5)]
    assert not phases


@pytest.mark.parametrize(("family", "plain"), [("m2m100", False), ("m2m100", True), ("t5", True)])
@pytest.mark.usefixtures("unchecked_translations")
def test_translating_changes_nothing_and_logs_nothing(encoder_decoder, tmp_path, family, plain, caplog):
    options = {"source_lang": "en", "target_lang": "de", "valid": "none", "max_target_length": 8}
    run = glotfit.train(
        "translate", parallel_rows(8), model=encoder_decoder(family), out=tmp_path, max_steps=1, **options
    )
    model = glotfit.load(run, plain=plain)
    before = process_state()
    library_logger = logging.getLogger("transformers")  # it passes nothing on to the root logger
    library_logger.addHandler(caplog.handler)
    try:
        with warnings.catch_warnings(action="error"):
            model(["red cat", "dog " * 9000])
    finally:
        library_logger.removeHandler(caplog.handler)
    assert process_state() == before
    assert not caplog.records
