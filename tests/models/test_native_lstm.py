"""The compiled LSTM against torch's own."""

import pytest
import torch

from glotfit.models.kernels import native_lstm
from glotfit.models.kernels.needs import build_lstm_kernel
from glotfit.models.recurrent.language import LanguageNetwork, LanguageShape


@pytest.fixture
def kernel():
    return native_lstm.kernel() or pytest.skip("no AVX512-BF16, or no C compiler")


@pytest.mark.parametrize(
    ("streams", "width", "size", "layers"), [(8, 10, 64, 1), (1, 7, 128, 2), (13, 64, 192, 3)]
)
@pytest.mark.parametrize("threads", [1, 3])
def test_outputs_state_and_gradients(kernel, streams, width, size, layers, threads):
    torch.manual_seed(0)
    lstm, inputs = torch.nn.LSTM(width, size, layers), (torch.randn(9, streams, width) * 3).requires_grad_()
    state, upstream = tuple(torch.randn(2, layers, streams, size)), torch.randn(9, streams, size)

    def results(run):
        outputs, after = run(inputs, state)
        return outputs, *after, *torch.autograd.grad(outputs, [inputs, *lstm.parameters()], upstream)

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        ours = results(lambda *arguments: native_lstm.native_lstm(lstm, *arguments))
    finally:
        torch.set_num_threads(before)
    for got, expected in zip(ours, results(lstm), strict=True):
        assert (got - expected).norm() < 0.01 * expected.norm()


def test_huge_values_saturate_and_a_nan_comes_through(kernel):
    lstm, inputs = torch.nn.LSTM(1, 64), torch.tensor([1e30, -1e30, torch.nan, 0]).view(1, 4, 1)
    outputs, _ = native_lstm.native_lstm(lstm, inputs, tuple(torch.zeros(2, 1, 4, 64)))
    torch.testing.assert_close(outputs.float(), lstm(inputs)[0], atol=0.01, rtol=0, equal_nan=True)


def test_without_a_compiler_the_loss_is_the_same(tmp_path, monkeypatch):
    torch.manual_seed(0)
    network, ids = LanguageNetwork(LanguageShape(9, 8, 64, 1, "lstm", None, 0.0)), torch.randint(9, (6, 3))

    def loss():
        native_lstm.kernel.cache_clear()
        with torch.autocast("cpu", torch.bfloat16):
            return network(ids[:-1], ids[1:], network.blank_state(3))[0].item()

    with monkeypatch.context() as bare:
        bare.setenv("CC", "no-such-compiler")
        bare.setenv("GLOTFIT_CACHE", str(tmp_path))
        without = loss()
        assert native_lstm.kernel() is None
        problem = build_lstm_kernel(network)
    assert loss() == pytest.approx(without, rel=0.01)
    assert not native_lstm.kernel() or "no-such-compiler cannot be run" in problem
