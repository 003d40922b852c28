"""Finding translations and near-copies among a command's rows, with the vectors of its model."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from glotfit.config.models import DEFAULT_ENCODER, RECURRENT
from glotfit.config.train import DeviceOptions
from glotfit.data import Finding, LabelSpace, Split
from glotfit.data.spec import DataSpec
from glotfit.errors import ModelError
from glotfit.progress import track
from glotfit.tasks.blend import student_source
from glotfit.vectors import neighbors

if TYPE_CHECKING:
    from glotfit.vectors.relatives import RelativeFinder

# The beginning of a text is enough to know its translation by.
MOST_TOKENS = 48
_BATCH_ROWS = 32


def relative_finder(data_spec: DataSpec, model: str | None, options: DeviceOptions) -> "RelativeFinder":
    """`model` is opened only if the rows call for it. Without one, only near-copies are found."""
    from glotfit.vectors.relatives import RelativeFinder  # only a new division waits for SciPy

    # A model that writes its answers is not trained to give texts vectors.
    embed = _Encoder(model, options) if model and not data_spec.generates_targets else None
    return RelativeFinder(data_spec, embed, partial(neighbors.search, say=lambda _: None))


def with_groups(
    rows: Split, data_spec: DataSpec, labels: LabelSpace | None, model: str, options: DeviceOptions
) -> tuple[Split, list[Finding]]:
    """Rows to score, in which translations and near-copies share their `group`, and what to say of them."""
    if not data_spec.compares_rows:
        return rows, []
    relatives = relative_finder(data_spec, model, options)({"test": rows}, labels)
    return (rows.with_groups(relatives.groups["test"]) if relatives.groups else rows), relatives.findings


class _Encoder:
    """The mean of a model's token vectors. It imports torch, which data in one language does not wait for."""

    def __init__(self, name: str, options: DeviceOptions) -> None:
        self._name = name
        self._options = options

    def __call__(self, texts: list[str]) -> np.ndarray | None:
        if self._embed is None:
            return None
        batches = [texts[rows] for rows in neighbors.slices(len(texts), _BATCH_ROWS)]
        tracked = track(batches, "Looking for translations", len(batches), "batches")
        return np.concatenate([self._embed(batch) for batch in tracked])

    @cached_property
    def _embed(self) -> Callable[[list[str]], np.ndarray] | None:
        """What gives a batch its vectors. None for a model that is no encoder."""
        if self._name == RECURRENT:
            return None
        import torch

        from glotfit.engine.hardware import choose_device
        from glotfit.engine.memory import in_halves
        from glotfit.engine.process import private_random_state
        from glotfit.models import inference
        from glotfit.models.loading import hub, pretrained
        from glotfit.models.loading.lengths import own_limit
        from glotfit.models.networks import encoder_network, why_not_packed
        from glotfit.models.pooling import pool
        from glotfit.models.sequences import ON_CPU, BatchLayout, Sequences
        from glotfit.tokens import encode

        folder = hub.locate(self._name, say=lambda _: None)  # the task names the model when it opens it
        folder = student_source(folder) or folder  # a blend's first transformer
        try:
            with private_random_state(), pretrained.quiet_libraries():
                config = pretrained.load_config(folder)
                body = pretrained.load_model("AutoModel", folder, config)
                tokenizer = pretrained.load_tokenizer(folder)
        except ModelError:  # an LSTM, a static model or an export. If it is damaged, the task will say so
            return None
        pretrained.offer_tokenizer(folder, tokenizer)  # the task opens this model after the search
        if config.is_encoder_decoder:
            return None
        device = choose_device(self._options.device)
        layout = BatchLayout(device) if device.type == "cuda" else ON_CPU
        network = encoder_network(body, tokenizer.pad_token_id, fast_path=not why_not_packed(config))
        network.to(layout.device).eval()
        limit = min(MOST_TOKENS, own_limit(folder))

        def tokenize(texts: Sequence[str]) -> list[list[int]]:
            return encode(tokenizer, texts, limit)[0]

        if layout is ON_CPU:
            # Whitening magnifies rounding errors, so only a model that is known to bear 8 bits gets them.
            in_int8 = self._name == DEFAULT_ENCODER and inference.use_int8(network, tokenize) is None
            if not in_int8:
                inference.use_floats(network)

        @torch.no_grad()
        def embed(texts: list[str]) -> np.ndarray:
            batch = Sequences(tokenize(texts), layout)
            return layout.fetch(pool(network(batch), batch.mask))

        return lambda texts: np.stack(in_halves(embed, texts))
