"""The compiled attention against torch's own."""

import functools
import itertools

import pytest
import torch

from glotfit.models.kernels import native, native_attention
from glotfit.models.packed import attention
from glotfit.models.sequences import Sequences
from tests.support import losses


@pytest.fixture(autouse=True)
def kernel():
    return native_attention.kernel() or pytest.skip("no C compiler with OpenMP")


def rows_of(lengths):
    return Sequences([[5] * length for length in lengths])


def assert_matches_torch(queries, keys, size, kind=torch.float32):
    torch.manual_seed(0)
    queries, keys, filler = rows_of(queries), rows_of(keys), 3
    states = [torch.randn(len(side.ids) + filler, 3, size).to(kind) for side in (queries, keys, keys)]
    inputs = [
        part.requires_grad_() for part in (*states, torch.randn(3, queries.padded_length, keys.padded_length))
    ]
    upstream = torch.randn_like(states[0])

    def results(pattern):
        output = pattern(queries, keys, inputs[3])(*states, 0.3, 0.0).to(kind)
        return output, *torch.autograd.grad(output, inputs, upstream)

    within = 2e-5 if kind == torch.float32 else 0.01
    torch.testing.assert_close(
        results(attention.Native), results(attention.RowByRow), atol=within, rtol=within
    )


@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("size", [4, 26, 32, 64])
def test_lengths_around_the_tiles_and_blocks(size, kind):
    assert_matches_torch([1, 47, 48, 49, 130, 5], [33, 1, 32, 16, 97, 31], size, kind)


@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16])
def test_slices_of_one_product_give_what_their_copies_give(kind):
    torch.manual_seed(0)
    rows = rows_of([5, 40])
    joined = torch.randn(45, 3, 2, 16).to(kind).requires_grad_()
    upstream = torch.randn(45, 2, 16).to(kind)

    def results(states):
        output = attention.Native(rows, rows, None)(*states, 0.3, 0.0)
        return output, *torch.autograd.grad(output, joined, upstream)

    copies = [part.contiguous() for part in joined.unbind(1)]
    torch.testing.assert_close(results(joined.unbind(1)), results(copies), atol=0, rtol=0)


@pytest.mark.parametrize("flag", ["-mno-avx512f", "-mno-avx"])
def test_narrower_vectors(flag, monkeypatch):
    built = native.compiled("native_attention", "-O3", flag) or pytest.skip("not an x86 processor")
    monkeypatch.setattr(native_attention, "kernel", lambda: built)
    assert_matches_torch([1, 50, 9], [17, 8, 70], 26)


def test_dropout_has_its_probability_and_the_backward_pass_has_the_same_mask():
    rows, length, p = rows_of([60, 60]), 60, 0.25
    query, key = (torch.randn(120, 2, length, requires_grad=True) for _ in range(2))
    value = torch.eye(length).repeat(2, 1)[:, None].repeat(1, 2, 1).requires_grad_()  # shows the weights
    torch.manual_seed(3)
    output = attention.Native(rows, rows, None)(query, key, value, 0.1, p)
    mask = (output != 0).view(2, length, 2, length).transpose(1, 2).float()
    assert float(mask.mean()) == pytest.approx(1 - p, abs=0.015)
    shifted = mask[0, 0].roll(1, 0), mask[0, 0].roll(1, 1)
    for one, other in itertools.combinations([*mask.flatten(0, 1), *shifted], 2):
        assert abs(torch.corrcoef(torch.stack([one.flatten(), other.flatten()]))[0, 1]) < 0.07

    q, k, v = (part.view(2, length, 2, length).transpose(1, 2) for part in (query, key, value))
    expected = ((q @ k.mT * 0.1).softmax(-1) * mask / (1 - p) @ v).transpose(1, 2).flatten(0, 1)
    upstream = torch.randn_like(output)
    torch.testing.assert_close(
        *(torch.autograd.grad(result, [query, key, value], upstream) for result in (output, expected))
    )
    torch.manual_seed(3)
    assert torch.equal(attention.Native(rows, rows, None)(query, key, value, 0.1, p), output)


@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16])
def test_a_nan_comes_through_and_stays_in_its_row(kind):
    rows, states = rows_of([3, 2]), torch.randn(3, 5, 1, 8).to(kind)
    states[1, 0] = torch.nan
    output = attention.Native(rows, rows, None)(*states, 1.0, 0.0)
    assert output.isnan().all(2).flatten().tolist() == [True] * 3 + [False] * 2


@pytest.fixture
def unbuilt(tmp_path, monkeypatch):
    """The kernel as on a machine that has never built it."""
    monkeypatch.setenv("GLOTFIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(native, "build_failures", {})
    monkeypatch.setattr(native_attention, "kernel", functools.cache(native_attention.kernel.__wrapped__))


def test_without_a_compiler_training_is_the_same_and_says_why(classify, request, monkeypatch, capsys):
    expected = losses(classify("native", head="stock", dropout=0))
    assert "could not be built" not in capsys.readouterr().err
    request.getfixturevalue("unbuilt")
    monkeypatch.setenv("CC", "no-such-compiler")
    assert losses(classify("bare", head="stock", dropout=0)) == pytest.approx(expected, abs=1e-5)
    said = " ".join(capsys.readouterr().err.split())
    assert said.count("could not be built: no-such-compiler cannot be run") == 1


def test_a_failed_build_quotes_the_compiler(unbuilt, monkeypatch):
    monkeypatch.setenv("CC", "cc -include no-such-header.h")
    assert native_attention.kernel() is None
    assert "no-such-header.h: No such file" in native.build_failures["native_attention"]


def test_a_cache_that_cannot_hold_the_kernel_is_named(unbuilt, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert native.compiled("native_attention", "-O0") is None
    assert "GLOTFIT_CACHE" in native.build_failures["native_attention"]
