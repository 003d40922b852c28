"""An LSTM that runs a step at a time, against torch's own."""

import pickle

import pytest
import torch
from torch import nn

from glotfit.models.quantized import has_onednn
from glotfit.models.recurrent.stepwise import Int8Lstm, single_step


def lstm_with_inputs(time, streams):
    torch.manual_seed(0)
    state = torch.rand(2, streams, 24) - 0.5, torch.randn(2, streams, 24)
    return nn.LSTM(10, 24, num_layers=2), torch.randn(time, streams, 10), state


@torch.no_grad()
def test_a_single_step():
    lstm, inputs, state = lstm_with_inputs(time=1, streams=3)
    torch.testing.assert_close(single_step(lstm, inputs, state), lstm(inputs, state))


@pytest.mark.skipif(not has_onednn(), reason="8-bit products need an x86 processor")
@pytest.mark.parametrize("streams", [1, 5])
@torch.no_grad()
def test_eight_bits_stay_close_over_many_steps_and_in_a_copy(streams):
    lstm, inputs, state = lstm_with_inputs(time=200, streams=streams)
    in_int8 = Int8Lstm(lstm)
    results = in_int8(inputs, state)
    torch.testing.assert_close(results, lstm(inputs, state), atol=0.02, rtol=0)
    torch.testing.assert_close(pickle.loads(pickle.dumps(in_int8))(inputs, state), results, atol=0, rtol=0)
