"""The recurrent language model. Its parameters have the names that Flair gives them."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from glotfit.models.kernels import native_lstm
from glotfit.models.packed.dropout import dropout
from glotfit.models.packed.token_loss import summed_loss, token_losses
from glotfit.models.recurrent.lstm import without_unscaled_fp16
from glotfit.models.recurrent.stepwise import LEAST_INT8_SIZE, Int8Lstm, single_step


@dataclass(frozen=True)
class LanguageShape:
    """The sizes of a language model, as glotfit.json stores them."""

    vocabulary_size: int
    embedding_size: int
    hidden_size: int
    layers: int
    cell: str  # "lstm" or "gru"
    projection_size: int | None
    dropout: float


class LanguageNetwork(nn.Module):
    """Ids are [time, streams]. The state is [streams, parts, layers, hidden_size].

    An LSTM's state has two parts, the hidden state and the cell state. A GRU's has one.
    """

    def __init__(self, shape: LanguageShape, plain: bool = False) -> None:
        super().__init__()
        self.shape = shape
        self.plain = plain
        self.encoder = nn.Embedding(shape.vocabulary_size, shape.embedding_size)
        rnn_class = nn.LSTM if shape.cell == "lstm" else nn.GRU
        dropout_between_layers = shape.dropout if shape.layers > 1 else 0.0
        self.rnn = rnn_class(
            shape.embedding_size, shape.hidden_size, shape.layers, dropout=dropout_between_layers
        )
        self.proj = nn.Linear(shape.hidden_size, shape.projection_size) if shape.projection_size else None
        self.decoder = nn.Linear(shape.projection_size or shape.hidden_size, shape.vocabulary_size)
        self.in_int8: Int8Lstm | None = None

    def use_int8(self) -> str | None:
        """Have the recurrent layers multiply in 8 bits on a CPU, or else say why they will not."""
        if not isinstance(self.rnn, nn.LSTM) or self.shape.hidden_size < LEAST_INT8_SIZE:
            return (
                f"of recurrent language models, only an LSTM of {LEAST_INT8_SIZE} units or more gains by it"
            )
        self.in_int8 = Int8Lstm(self.rnn)
        return None

    def blank_state(self, streams: int) -> Tensor:
        """The state before any text: all zeros."""
        parts = 2 if self.shape.cell == "lstm" else 1
        device = self.encoder.weight.device
        return torch.zeros(streams, parts, self.shape.layers, self.shape.hidden_size, device=device)

    def features(self, ids: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """[time, streams, width] outputs, and the state after them."""
        dropout_p = self.shape.dropout if self.training else 0.0
        inputs = dropout(self.encoder(ids), dropout_p)
        parts = state.permute(1, 2, 0, 3).contiguous().unbind()  # each [layers, streams, hidden_size]
        with without_unscaled_fp16():
            outputs, parts = self._run_rnn(inputs, parts)
        next_state = torch.stack(parts).permute(2, 0, 1, 3)
        if self.proj is not None:
            outputs = self.proj(outputs)
        return dropout(outputs, dropout_p), next_state.detach().float()

    def forward(self, ids: Tensor, labels: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """In training the summed loss, else [time, streams] losses. And the next state."""
        outputs, next_state = self.features(ids, state)
        hidden = outputs.flatten(0, 1)  # [tokens, width]
        if self.training:
            return summed_loss(hidden, self.decoder.weight, self.decoder.bias, labels.flatten()), next_state
        losses = token_losses(hidden, self.decoder.weight, self.decoder.bias, labels.flatten())
        return losses.view(labels.shape), next_state

    def _run_rnn(self, inputs: Tensor, parts: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
        """On a CPU, only an LSTM in training runs in bf16."""
        if isinstance(self.rnn, nn.GRU):
            with torch.autocast("cpu", enabled=False):
                outputs, hidden = self.rnn(inputs, parts[0])
            return outputs, (hidden,)

        if self.in_int8:
            return self.in_int8(inputs, parts)
        if len(inputs) == 1 and inputs.is_cpu and not (self.training or self.plain):
            with torch.autocast("cpu", enabled=False):
                return single_step(self.rnn, inputs, parts)

        wants_bf16 = self.training and inputs.is_cpu and torch.is_autocast_enabled("cpu")
        if wants_bf16 and not self.plain and native_lstm.fits(self.rnn):
            return native_lstm.native_lstm(self.rnn, inputs, parts)
        with torch.autocast("cpu", enabled=wants_bf16 and onednn_runs_bf16()):
            outputs, parts = self.rnn(inputs, parts)
        return outputs, parts


def onednn_runs_bf16() -> bool:
    """oneDNN's LSTM fails in bf16 where the processor cannot even emulate that. torch has no public test."""
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
