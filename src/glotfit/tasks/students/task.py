"""Training a student on its teacher's outputs. A task's subclass says what is particular to its models.

The student has the teacher's tokenizer, so an example is a sequence of ids with the teacher's outputs.
"""

import hashlib
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from glotfit.config.commands import ModelOptions
from glotfit.config.students import ResolvedStudentSettings, StudentSettings
from glotfit.data import Corpus, Finding, Row
from glotfit.data.rows.cache import Chunks
from glotfit.engine.runtime import Runtime
from glotfit.engine.task import Start, Task, TaskInputs, enough_epochs
from glotfit.errors import ModelError, RunError
from glotfit.events import Notice, Notify
from glotfit.metrics.groups import TEACHER, Scores, defined, members
from glotfit.models.loading.pretrained import default_lr
from glotfit.models.sequences import BatchLayout, Ids, Sequences, to_device
from glotfit.plan import ExamplePlan
from glotfit.predictor import Predictor, fixed_sample, row_blocks
from glotfit.progress import track
from glotfit.runs.records import find_model_info
from glotfit.tasks.spec import TaskSpec
from glotfit.tasks.students.examples import Example, Use, all_examples, fragment_count
from glotfit.tasks.students.model import TRIAL_TEXTS, TokenVectors, fitted_layer
from glotfit.tasks.students.teacher import Teacher
from glotfit.tasks.training_tokens import (
    EncoderInputs,
    StoredWindows,
    TrainingTokens,
    default_long_texts,
    window_arrays,
)

HEAD_EXAMPLES = 2000  # that the output layer is fitted to, before training
# Each pass makes a gradient of the whole table, so a static student takes its batch in one.
STATIC_MICRO_BATCH_TOKENS = 32768


class Distill(Task):
    predictor: Any
    scores_start = True
    spec: ClassVar[TaskSpec]
    static_lr: ClassVar[float] = 3e-2
    static_head_lr: ClassVar[float] = 1e-3
    # Of a student with layers, beside the rate at which its teacher would be fine-tuned.
    lr_factor: ClassVar[float] = 1

    # What a subclass writes, beside `forward`, `head` and `open`

    @staticmethod
    @abstractmethod
    def student_with_layers(teacher: Any, settings: StudentSettings) -> Predictor:
        """It may take the teacher's predictor apart."""

    @staticmethod
    @abstractmethod
    def features(teacher: Any, batch: Sequences) -> Tensor:
        """[rows, width]: the teacher's vectors that a static student's are made of."""

    @staticmethod
    @abstractmethod
    def static_student(teacher: Any, vectors: TokenVectors, texts: list[str]) -> Predictor:
        """The predictor around `vectors.network(texts, ...)`."""

    @staticmethod
    @abstractmethod
    def main_score(student: Any, corpus: Corpus) -> str:
        """The default of `--best-by`."""

    @abstractmethod
    def examples(self, rows: list[Row]) -> Iterable[Example]:
        """Every sequence that a model is given of these rows."""

    @abstractmethod
    def outputs(self, predictor: Any, batch: list[Ids], prompts: list[int]) -> np.ndarray:
        """[sequences, outputs] of the teacher or the student, in the form that the student is to give."""

    @abstractmethod
    def distance(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """[sequences] losses."""

    @abstractmethod
    def last_layer(self) -> tuple[nn.Linear, Callable[[Sequences], Tensor]] | None:
        """The output layer, if it is to be fitted, and what gives its [sequences, width] inputs."""

    @abstractmethod
    def prepare_student(self, settings: ResolvedStudentSettings) -> None:
        """As `prepare_training` does, for the tokens of `self.inputs`."""

    @abstractmethod
    def agreement(self, outputs: np.ndarray, targets: np.ndarray) -> Scores:
        """How alike the student's outputs and the teacher's are, beside their correlation."""

    # The start

    @classmethod
    def start(cls, settings: StudentSettings, corpus: Corpus, notify: Notify) -> Start:
        settings.refuse(["max_length", "dropout", "preset"], "does not apply to a student")
        teacher = cls._teacher(settings, notify)
        if not (teacher.folder / "config.json").is_file():
            raise ModelError(f"{teacher.name} is no transformer, so no smaller model can be made of it.")
        rows = len(corpus.all_training) * (1 + fragment_count(corpus.all_training))
        student: Any
        if settings.is_static:
            settings.refuse(["freeze", "lora", "gradient_checkpointing"], "is for a student with layers")
            student = cls._static_start(teacher, settings, corpus)
            settings = settings.with_defaults(
                batch_size=64, lr=cls.static_lr, head_lr=cls.static_head_lr, warmup=0.05
            )
            epochs = partial(enough_epochs, least=3, most=20, wanted_steps=700)
        else:
            student = cls.student_with_layers(teacher.open(), settings)
            lr = cls.lr_factor * default_lr(student.torch_backend.model.config.hidden_size)
            settings = settings.with_defaults(batch_size=32, lr=lr, warmup=0.1)
            epochs = partial(enough_epochs, least=1, most=10, wanted_steps=700)
        student.long_texts = default_long_texts(corpus.all_training, student.are_long)
        settings = settings.with_epochs(epochs(math.ceil(rows / (settings.batch_size or 1))))
        settings = settings.with_defaults(best_by=cls.main_score(student, corpus))
        return Start(student, settings, list(_findings(settings, corpus)), teacher.folder)

    @classmethod
    def _teacher(cls, settings: StudentSettings, notify: Notify) -> Teacher:
        def open_folder(folder: Path) -> Predictor:
            if info := find_model_info(folder):
                return cls.open(folder, info, settings.plain)
            assert cls.spec.pretrained is not None  # every task that has students has one
            options = ModelOptions.parse({"label_names": settings.label_names})
            return cls.spec.pretrained().open(folder, options, settings.plain)

        return Teacher(settings.model or "", open_folder, settings, notify)

    @classmethod
    def _static_start(cls, teacher: Teacher, settings: StudentSettings, corpus: Corpus) -> Predictor:
        runtime = Runtime(settings)
        predictor = teacher.on(runtime)
        vectors = TokenVectors(teacher, predictor.tokenizer, partial(cls.features, predictor), runtime)
        texts = [row.text for row in fixed_sample(corpus.all_training, TRIAL_TEXTS)]
        return cls.static_student(predictor, vectors, texts)

    # Training

    def __init__(self, predictor: Any, settings: ResolvedStudentSettings, task_inputs: TaskInputs) -> None:
        super().__init__(predictor, settings, task_inputs)
        self.corpus = task_inputs.corpus
        self.executor = task_inputs.executor
        self.teacher = self._teacher(settings, task_inputs.notify)
        if settings.is_static:
            self.micro_batch_tokens = STATIC_MICRO_BATCH_TOKENS

        train = self.corpus.all_training
        examples = all_examples(train, predictor.tokenizer, self.examples)
        cache_key = ["student", train.fingerprint, predictor.long_texts]
        self.tokens = TrainingTokens(task_inputs, cache_key, examples, _example_arrays)
        self.ids = StoredWindows(self.tokens.arrays, "ids")
        self.inputs = EncoderInputs([self.ids])
        self.targets = self._teacher_outputs(task_inputs)
        # The plan's rows count among these.
        self.training = np.flatnonzero(self.tokens["use"] == Use.TRAINING)
        self.plan = ExamplePlan(self.ids.lengths[self.training], settings.batch_size, settings.seed)

        if last_layer := self.last_layer():
            layer, inputs_of = last_layer
            fitted = task_inputs.keep("head", lambda: self._fitted(inputs_of))
            layer.load_state_dict({name: torch.tensor(array) for name, array in fitted.items()})
        self.prepare_student(settings)

        cuts = self.tokens.cuts(rows=~self.tokens["is_made_up"])
        cuts.seen = +cuts.seen  # without the names of scripts
        self.facts = {"cut": cuts.shares()}
        for message in cuts.messages("training texts", predictor.max_length, "the teacher's limit"):
            task_inputs.notify(Notice(message))

    def _teacher_outputs(self, task_inputs: TaskInputs) -> np.ndarray:
        """The teacher's outputs for every example. A digest ties them to the ids that it read."""
        digest = hashlib.sha256()
        for name in ("ids", "ids_lengths", "ids_segments", "prompt"):
            digest.update(self.tokens[name].data)

        def ask(teacher: Predictor) -> Chunks:
            yield from ({"outputs": outputs} for outputs in self.teacher_outputs(teacher))
            yield {"digest": np.frombuffer(digest.digest(), np.uint8)}

        kept = self.teacher.ask_once(ask, task_inputs, cache_key=digest.hexdigest())
        if kept["digest"].tobytes() != digest.digest():
            raise RunError(
                "This run cannot go on: its texts no longer give the tokens that its teacher read.\n"
                "Go on with the versions of the libraries that run.json names, or distill a new student."
            )
        return kept["outputs"]

    def teacher_outputs(self, teacher: Predictor) -> Iterator[np.ndarray]:
        """For one block of examples after another."""
        count = len(self.ids.lengths)
        for positions in row_blocks(track(range(count), "Asking the teacher", count)):
            yield self._outputs_at(teacher, positions)

    def _outputs_at(self, predictor: Predictor, positions: list[int]) -> np.ndarray:
        def run(batch: list[int]) -> np.ndarray:
            return self.outputs(predictor, self.ids.take(batch), self.tokens["prompt"][batch].tolist())

        return np.array(self.executor.map(run, positions, self.ids.lengths[positions].tolist()), np.float32)

    def _fitted(self, inputs_of: Callable[[Sequences], Tensor]) -> Chunks:
        layout = self.executor.layout
        positions = fixed_sample(self.training.tolist(), HEAD_EXAMPLES)

        def run(batch: list[int]) -> np.ndarray:
            return layout.fetch(inputs_of(Sequences(self.ids.take(batch), layout)))

        network = self.predictor.torch_backend.network
        network.to(layout.device).eval()
        inputs = np.array(self.executor.map(run, positions, self.ids.lengths[positions].tolist()), np.float64)
        network.cpu()
        yield self.fit_layer(inputs, self.targets[positions])

    def fit_layer(self, inputs: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
        """The starting weights of the `last_layer`."""
        return fitted_layer(inputs, targets)

    def sequences(self, rows: np.ndarray, layout: BatchLayout) -> Sequences:
        """The batch of these rows of the plan."""
        return self.inputs.batch(self.training[rows], layout)

    def loss(self, outputs: Tensor, rows: np.ndarray) -> Tensor:
        return self.distance(outputs, to_device(self.targets[self.training[rows]], outputs.device))

    # The comparison with the teacher

    def baseline_scores(self, split: str, score: Callable[[Predictor], Scores]) -> Scores:
        scores = self.teacher.stored_scores(split, self.corpus.splits()[split])
        if scores is None:
            scores = score(self.teacher.on(self.executor))
        return scores | {"is": TEACHER}

    def closing_facts(self) -> dict[str, Any]:
        return {
            "agreement": self._compared(Use.HELD_OUT),
            "agreement_on_unseen_words": self._compared(Use.UNSEEN_WORD),
        }

    def _compared(self, use: Use) -> dict[str, Scores]:
        """By language or script."""
        positions = np.flatnonzero(self.tokens["use"] == use)
        if not len(positions):
            return {}
        outputs = self._outputs_at(self.predictor, positions.tolist())
        targets = self.targets[positions]
        langs = self.tokens.lang_names[self.tokens.langs[positions]]
        scores = {}
        for name, rows in members(langs.tolist()).items():
            scores[name] = {"rows": len(rows), "correlation": _correlation(outputs[rows], targets[rows])}
            if use == Use.HELD_OUT:
                scores[name] |= self.agreement(outputs[rows], targets[rows])
        return scores


def _example_arrays(examples: list[Example]) -> dict[str, np.ndarray]:
    ids, _ = window_arrays("ids", [[example.ids] for example in examples])
    return ids | {
        "use": np.array([example.use for example in examples], np.int8),
        "is_made_up": np.array([example.is_made_up for example in examples]),
        "cut": np.array([example.is_cut for example in examples]),
        "prompt": np.array([example.prompt for example in examples], np.int8),
    }


def _correlation(outputs: np.ndarray, targets: np.ndarray) -> float | None:
    """Pearson's, pooled over the columns of two [rows, outputs] arrays."""
    first, second = (array - array.mean(0) for array in (outputs, targets))
    size = np.linalg.norm(first) * np.linalg.norm(second)
    return defined((first * second).sum() / size) if size else None


def _findings(settings: StudentSettings, corpus: Corpus) -> Iterator[Finding]:
    """Why the student may not suit the data."""
    if settings.is_static and isinstance(corpus.columns.get("text"), list):
        message = (
            "A static student reads a pair as one bag of tokens, so it cannot compare the two texts. "
            "If that matters here, give --student a number of layers."
        )
        yield Finding("warning", message, quotes=())
