"""Training an encoder-decoder to translate or to summarize."""

from collections.abc import Iterable, Iterator

import numpy as np
from torch import Tensor, nn

from glotfit.data import Corpus, Row
from glotfit.data.rows.cache import Ragged, ragged
from glotfit.events import Notice, Notify
from glotfit.models.sequences import BatchLayout
from glotfit.models.tokens import Cuts
from glotfit.models.trainable import prepare_training
from glotfit.plan import Batch, ExamplePlan
from glotfit.tasks.base import Start, Task, TaskInputs, windows
from glotfit.tasks.seq2seq.predictor import Generator, teacher_forcing
from glotfit.tasks.seq2seq.rows import Selection, sample
from glotfit.tasks.seq2seq.settings import Seq2SeqSettings
from glotfit.tasks.seq2seq.start import start


class Seq2Seq(Task):
    predictor: Generator
    scores_start = True
    open = staticmethod(Generator.open)

    def __init__(self, predictor: Generator, settings: Seq2SeqSettings, task_inputs: TaskInputs) -> None:
        super().__init__(predictor, settings, task_inputs)
        self.settings, self.notify, train = settings, task_inputs.notify, task_inputs.corpus.train
        pairs: dict[str, int] = {}

        def chunks() -> Iterator[dict[str, np.ndarray]]:
            for rows in windows(Selection(train, settings, settings.max_train_rows)):
                (sources, source_cut), (targets, target_cut) = (
                    predictor.source_ids(rows),
                    predictor.target_ids(rows),
                )
                yield (
                    ragged("source", sources)
                    | ragged("target", targets)
                    | {
                        "source_cut": np.array(source_cut),
                        "target_cut": np.array(target_cut),
                        "pair": np.array([pairs.setdefault(row.key, len(pairs)) for row in rows], np.int32),
                    }
                )
            yield {"pair_names": np.array(list(pairs))}

        selection = settings.model_dump(include={"max_train_rows", "both_directions"})
        arrays = task_inputs.cache.arrays([train.fingerprint, selection], chunks)
        self.sources, self.targets = Ragged(arrays, "source"), Ragged(arrays, "target")
        assert settings.batch_size
        self.plan = ExamplePlan(
            self.sources.lengths + self.targets.lengths - 1, settings.batch_size, settings.seed
        )
        for side, fact, limit, flag in (
            ("source", "cut", predictor.max_length, "--max-length"),
            ("target", "targets_cut", predictor.max_target_length, "--max-target-length"),
        ):
            cuts = Cuts.from_arrays(arrays["pair_names"], arrays["pair"], arrays[f"{side}_cut"])
            self.facts[fact] = cuts.shares()
            for message in cuts.messages(f"training {side}s", limit, flag):
                task_inputs.notify(Notice(message))
        predictor.network.smoothing = settings.label_smoothing
        prepare_training(predictor.model, predictor.network, settings)

    def forward(self, network: nn.Module, batch: Batch, rows: np.ndarray, layout: BatchLayout) -> Tensor:
        return network(*teacher_forcing(self.sources.take(rows), self.targets.take(rows), layout))

    def loss(self, outputs: Tensor, rows: np.ndarray) -> Tensor:
        return outputs  # summed within the network, where the logits exist a chunk at a time

    def count(self, batch: Batch) -> int:
        return int(self.targets.lengths[batch.rows].sum()) - len(batch.rows)

    def rows_to_score(self, split: str, rows: Iterable[Row]) -> Iterable[Row]:
        rows, cap = Selection(rows, self.settings), getattr(self.settings, f"max_{split}_rows")
        if cap is None or sum(1 for _ in rows) <= cap:
            return rows
        self.notify(Notice(f"The {split} scores are of a fixed sample of {cap:,} rows (--max-{split}-rows)."))
        return sample(rows, cap)


class Translate(Seq2Seq):
    @staticmethod
    def start(settings: Seq2SeqSettings, corpus: Corpus, notify: Notify) -> Start:
        return start("translate", settings, corpus, notify)


class Summarize(Seq2Seq):
    @staticmethod
    def start(settings: Seq2SeqSettings, corpus: Corpus, notify: Notify) -> Start:
        return start("summarize", settings, corpus, notify)
