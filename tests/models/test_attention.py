"""Each way of attending over packed rows, against the definition."""

import pytest
import torch

from glotfit.models.kernels import native_attention
from glotfit.models.packed import attention
from glotfit.models.sequences import BatchLayout, Sequences, round_size
from tests.emulated import attend_to_row

LENGTHS = [40, 3, 17]


@pytest.mark.parametrize("kind", ["native", "row by row", "padded"])
@pytest.mark.parametrize("rounds_shapes", [False, True])
@pytest.mark.parametrize(
    ("first_only", "causal", "window"),
    [(False, False, 2), (False, True, 2), (False, True, None), (True, False, 2)],
)
def test_windows_and_filler_tokens(monkeypatch, kind, rounds_shapes, first_only, causal, window):
    if kind != "native":
        monkeypatch.setattr(native_attention, "kernel", lambda: None)
    monkeypatch.setattr(attention, "SMALL_SCORES", 0 if kind == "row by row" else 10**9)
    keys = Sequences(
        [[5] * n for n in LENGTHS], BatchLayout(torch.device("cpu"), rounds_shapes=rounds_shapes)
    )
    queries = keys.first_tokens if first_only else keys
    torch.manual_seed(0)
    inputs = [torch.randn(len(batch.ids), 2, 8, requires_grad=True) for batch in (queries, keys, keys)]

    ours = attention.pattern(queries, keys, causal=causal, window=window)(*inputs, 0.5, 0.0)[: queries.tokens]
    rows = [x[: b.tokens].split(b.lengths) for x, b in zip(inputs, (queries, keys, keys), strict=True)]
    right = torch.cat([attend_to_row(*row, 0.5, 0.0, causal, window) for row in zip(*rows, strict=True)])
    torch.testing.assert_close(ours, right)
    gradients = [torch.autograd.grad(output.square().sum(), inputs) for output in (ours, right)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_rounded_sizes_are_few_and_waste_little():
    sizes = {size: round_size(size) for size in range(1, 16385)}
    assert len(set(sizes.values())) == 64
    assert all(size <= rounded <= max(size + 15, size * 1.125) for size, rounded in sizes.items())
