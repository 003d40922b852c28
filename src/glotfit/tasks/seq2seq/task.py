"""Training an encoder-decoder to translate or to summarize."""

from collections.abc import Iterable
from functools import partial

import numpy as np
from torch import Tensor, nn

from glotfit.data import Row
from glotfit.data.rows.cache import Ragged, ragged
from glotfit.engine.task import Task, TaskInputs
from glotfit.events import Notice
from glotfit.models.sequences import BatchLayout
from glotfit.models.trainable import prepare_training
from glotfit.plan import Batch, ExamplePlan
from glotfit.predictor import fixed_sample
from glotfit.progress import track
from glotfit.tasks.seq2seq.data import SelectedRows
from glotfit.tasks.seq2seq.model import TorchSeq2Seq, open_predictor, teacher_forcing
from glotfit.tasks.seq2seq.predictor import Seq2SeqPredictor, Summarizer
from glotfit.tasks.seq2seq.settings import ResolvedSeq2SeqSettings
from glotfit.tasks.seq2seq.spec import SUMMARIZE, TRANSLATE
from glotfit.tasks.seq2seq.start import Seq2SeqKind, start
from glotfit.tasks.seq2seq.translator import Translator
from glotfit.tasks.training_tokens import TrainingTokens


class Seq2Seq(Task):
    predictor: Seq2SeqPredictor
    scores_start = True

    def __init__(
        self, predictor: Seq2SeqPredictor, settings: ResolvedSeq2SeqSettings, task_inputs: TaskInputs
    ) -> None:
        super().__init__(predictor, settings, task_inputs)
        self.settings = settings
        self.notify = task_inputs.notify
        predictor.takes_any_pair = True

        train = task_inputs.corpus.train
        rows = SelectedRows(train, settings.reverses_rows, settings.max_train_rows)
        cache_key = [train.fingerprint, rows.both_directions, rows.most_rows]
        tokens = TrainingTokens(task_inputs, cache_key, track(rows, "Tokenizing"), self._tokenize)
        self.sources = Ragged(tokens.arrays, "source")
        self.targets = Ragged(tokens.arrays, "target")
        lengths = self.sources.lengths + self.targets.lengths - 1  # the start token is no label
        self.plan = ExamplePlan(lengths, settings.batch_size, settings.seed)

        source_cuts = tokens.cuts("source_cut")
        target_cuts = tokens.cuts("target_cut")
        self.facts = {"cut": source_cuts.shares(), "targets_cut": target_cuts.shares()}
        messages = source_cuts.messages("training sources", predictor.max_length)
        messages += target_cuts.messages(
            "training targets", predictor.max_target_length, "--max-target-length"
        )
        for message in messages:
            self.notify(Notice(message))

        backend = predictor.backend
        assert isinstance(backend, TorchSeq2Seq)
        backend.network.label_smoothing = settings.label_smoothing
        prepare_training(backend.model, backend.network, settings)

    def _tokenize(self, rows: list[Row]) -> dict[str, np.ndarray]:
        pairs = self.predictor.training_pairs(rows)
        sources, source_cut = self.predictor.source_ids(pairs)
        targets, target_cut = self.predictor.target_ids(pairs)
        return {
            **ragged("source", sources),
            **ragged("target", targets),
            "source_cut": np.array(source_cut),
            "target_cut": np.array(target_cut),
        }

    def forward(self, network: nn.Module, batch: Batch, rows: np.ndarray, layout: BatchLayout) -> Tensor:
        """The loss, summed within the network, where the logits exist a chunk at a time."""
        return network(*teacher_forcing(self.sources.take(rows), self.targets.take(rows), layout))

    def count(self, batch: Batch) -> int:
        """The labels: every target token but the start token."""
        return int(self.targets.lengths[batch.rows].sum()) - len(batch.rows)

    def rows_to_score(self, split: str, rows: Iterable[Row]) -> Iterable[Row]:
        rows = SelectedRows(rows, self.settings.reverses_rows)
        most = self.settings.max_valid_rows if split == "valid" else self.settings.max_test_rows
        if most is None or sum(1 for _ in rows) <= most:
            return rows
        self.notify(
            Notice(f"The {split} scores are of a fixed sample of {most:,} rows (--max-{split}-rows).")
        )
        return fixed_sample(rows, most)


class Translate(Seq2Seq):
    start = staticmethod(partial(start, Seq2SeqKind(TRANSLATE, Translator, batch_size=32, best_by="bleu")))
    open = staticmethod(partial(open_predictor, Translator))


class Summarize(Seq2Seq):
    start = staticmethod(partial(start, Seq2SeqKind(SUMMARIZE, Summarizer, batch_size=16, best_by="rouge2")))
    open = staticmethod(partial(open_predictor, Summarizer))
