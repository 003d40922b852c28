"""The recurrent language model. Its parameters have the names that Flair gives them."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from glotfit.models.kernels import native_lstm
from glotfit.models.packed.dropout import dropout
from glotfit.models.packed.token_loss import summed_loss, token_losses


@dataclass(frozen=True)
class LanguageShape:
    vocabulary_size: int
    embedding_size: int
    hidden_size: int
    layers: int
    cell: str
    projection_size: int | None
    dropout: float


class LanguageNetwork(nn.Module):
    """Ids are [time, lanes]. The state is [lanes, parts, layers, hidden]; an LSTM's has two parts."""

    def __init__(self, shape: LanguageShape, plain: bool = False) -> None:
        super().__init__()
        self.shape, self.plain = shape, plain
        self.encoder = nn.Embedding(shape.vocabulary_size, shape.embedding_size)
        self.rnn = (nn.LSTM if shape.cell == "lstm" else nn.GRU)(
            shape.embedding_size,
            shape.hidden_size,
            shape.layers,
            dropout=shape.dropout if shape.layers > 1 else 0.0,
        )
        self.proj = nn.Linear(shape.hidden_size, shape.projection_size) if shape.projection_size else None
        self.decoder = nn.Linear(shape.projection_size or shape.hidden_size, shape.vocabulary_size)

    def blank_state(self, lanes: int) -> Tensor:
        parts = 2 if self.shape.cell == "lstm" else 1
        return torch.zeros(
            lanes, parts, self.shape.layers, self.shape.hidden_size, device=self.encoder.weight.device
        )

    def features(self, ids: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """[time, lanes, width] outputs, and the state after them."""
        rate = self.shape.dropout * self.training
        inputs, parts = dropout(self.encoder(ids), rate), state.permute(1, 2, 0, 3).contiguous().unbind()
        is_lstm = isinstance(self.rnn, nn.LSTM)
        halved = is_lstm and self.training and inputs.is_cpu and torch.is_autocast_enabled("cpu")
        if halved and not self.plain and native_lstm.fits(self.rnn):
            outputs, after = native_lstm.native_lstm(self.rnn, inputs, parts)
        else:
            # oneDNN's LSTM fails in bf16 where the processor cannot even emulate that.
            with torch.autocast("cpu", enabled=halved and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
                outputs, after = self.rnn(inputs, parts if is_lstm else parts[0])
        state = torch.stack([after] if isinstance(after, Tensor) else after).permute(2, 0, 1, 3)
        return dropout(outputs if self.proj is None else self.proj(outputs), rate), state.detach().float()

    def forward(self, ids: Tensor, labels: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """In training the summed loss, else each label's own; and the next state."""
        outputs, state = self.features(ids, state)
        arguments = outputs.flatten(0, 1), self.decoder.weight, self.decoder.bias, labels.flatten()
        losses = summed_loss(*arguments) if self.training else token_losses(*arguments).view(labels.shape)
        return losses, state
