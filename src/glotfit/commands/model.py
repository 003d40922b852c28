"""A trained model in use: `predict`, `evaluate` and `generate`."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from glotfit.commands.request import given, scratch_folders
from glotfit.commands.session import model_session
from glotfit.commands.store import open_model
from glotfit.config.commands import EvaluateOptions, GenerateOptions, PredictOptions
from glotfit.config.train import DeviceOptions
from glotfit.data import Row, load_split, read_inputs, spec_exists, stage
from glotfit.data.output.writers import open_writer
from glotfit.data.sources.streams import is_pipe
from glotfit.engine import xla_device
from glotfit.engine.distributed.group import Group, join_group
from glotfit.engine.distributed.launch import in_workers, workers_to_start
from glotfit.engine.runtime import Runtime
from glotfit.errors import DataError, SettingsError
from glotfit.events import Notice
from glotfit.report.terminal.check import print_findings
from glotfit.report.terminal.screen import Screen
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record
from glotfit.tasks import task_spec
from glotfit.tasks.base import Evaluation, LanguageModel

# A mistyped file name must be an error, not a text to predict for.
_LIKE_A_PATH = re.compile(r"-|\S+\.(csv|tsv|txt|jsonl?|parquet|arrow|xlsx?|gz|bz2|xz|zip)(@\w+)?")


class Model:
    """A trained model, as `glotfit.load` gives it."""

    def __init__(self, run: str | os.PathLike[str], **options: Any) -> None:
        self._device_options = given(options)
        device_options = DeviceOptions.parse(self._device_options)
        self._folder, self._group = RunFolder(run).model_folder(), Group()
        with model_session():
            plain = device_options.plain or xla_device.is_meant(device_options.device)
            self._predictor, self._notes = open_model(self._folder, plain)

    @property
    def task(self) -> str:
        return str(self._notes["task"])

    def __call__(self, texts: Any, **options: Any) -> Any:
        """One result for each text. A string is always a text: never a file, a folder or a URL."""
        return self.predict([texts] if isinstance(texts, str) else list(texts), **options)

    def predict(self, data: Any, out: str | os.PathLike[str] | None = None, **options: Any) -> Any:
        """One result for each input, in order; or None, after writing them to `out` ("-" is standard output).

        `data` is a list of texts, or any data that `glotfit predict` reads. A classifier and a language
        model give a dict for each row, an embedder one array, translation and summarization strings.
        """
        parsed, screen = PredictOptions.parse(self._device_options | given(options)), self._screen()
        if out is not None and Path(out).suffix.lower() == ".npy" and self.task != "embed":
            raise SettingsError(
                f"A .npy file holds vectors, which a {self.task} model does not give. Use .csv."
            )
        with scratch_folders() as scratch, model_session():
            if count := workers_to_start(parsed.processes):
                data = _texts(data) or Files(stage(getattr(data, "specs", data), scratch.inputs))
                return self._in_workers(count, "predict", data, {"out": out, **options})
            rows = self._inputs(data, parsed, scratch.inputs, screen)
            results = self._predictor.predict(rows, self._runtime(parsed, screen), parsed, screen.show)
            records = (self._record(row, columns, parsed) for row, columns in results)
            if out is None:
                return self._predictor.gather(list(records))
            if not self._group.leads:
                deque(records, maxlen=0)  # takes its share of the batches, and writes nothing
                return None
            with open_writer(None if out == "-" else os.fspath(out), exact=parsed.submission) as writer:
                for record in records:
                    writer.write(record)
        return None

    def evaluate(self, data: Any, **options: Any) -> dict[str, Any]:
        """Scores on labelled data: `overall` and `by_lang`, as in metrics.json."""
        return dict(self._scored("evaluate", data, options, lambda evaluation: evaluation.scores))

    def _scored_rows(self, data: Any, **options: Any) -> list[Record]:
        return list(
            self._scored("_scored_rows", data, options, lambda evaluation: list(evaluation.records()))
        )

    def _scored(
        self, method: str, data: Any, options: dict[str, Any], take: Callable[[Evaluation], Any]
    ) -> Any:
        parsed, screen = EvaluateOptions.parse(self._device_options | given(options)), self._screen()
        with scratch_folders() as scratch, model_session():
            if count := workers_to_start(parsed.processes):
                return self._in_workers(count, method, stage(data, scratch.inputs), options)
            split, findings = load_split(
                task_spec(self.task).reading(),
                stage(data, scratch.inputs),
                self._predictor.reading(parsed, labelled=True),
                labels=self._predictor.labels,
                trained_columns=self._notes["columns"],
                workdir=scratch.work,
            )
            print_findings(findings, screen.console)
            evaluation = self._predictor.evaluate(split, self._runtime(parsed, screen), parsed)
            for warning in evaluation.warnings:
                screen.show(Notice(warning, warning=True))
            return take(evaluation)

    def generate(self, prompt: str = "", **options: Any) -> str:
        """The prompt with a language model's continuation."""
        parsed = GenerateOptions.parse(given(options) | {"prompt": prompt})
        with model_session():
            return self._language_model("generate").generate(parsed, Screen().show)

    def word_vectors(self, sentences: list[list[str]]) -> list[Any]:
        """From a language model: for each sentence, given as its words, a `[words, width]` array."""
        with model_session():
            return self._language_model("word_vectors").word_vectors(sentences)

    def _screen(self) -> Screen:
        return Screen(quiet=not self._group.leads)

    def _in_workers(self, count: int, method: str, data: Any, options: dict[str, Any]) -> Any:
        return in_workers(count, together, self._folder, method, data, self._device_options | given(options))

    def _language_model(self, use: str) -> LanguageModel:
        if not isinstance(self._predictor, LanguageModel):
            raise SettingsError(
                f"`{use}` is for language models, and this is a {self.task} model. Use `predict`."
            )
        self._runtime(DeviceOptions.parse(self._device_options), Screen())
        return self._predictor

    def _runtime(self, options: DeviceOptions, screen: Screen) -> Runtime:
        if options.plain != DeviceOptions.parse(self._device_options).plain:
            raise SettingsError("Give `plain` to glotfit.load, which builds the forward pass.")
        runtime = Runtime(options, self._group)
        runtime.adapt(self._predictor, screen.show)
        self._predictor.network.to(runtime.layout.device).eval()
        return runtime

    def _inputs(self, data: Any, options: PredictOptions, staging: Path, screen: Screen) -> Iterable[Row]:
        if (texts := _texts(data)) is not None:
            return _text_rows(texts, options)
        if self._group.size > 1 and any(map(is_pipe, getattr(data, "specs", ()))):
            raise SettingsError(
                "Under torchrun every process reads the input, so it cannot be a pipe. Give a file."
            )
        return read_inputs(
            task_spec(self.task).reading(),
            data.specs if isinstance(data, Files) else stage(data, staging),
            self._predictor.reading(options, labelled=False),
            keep=options.keep,
            trained_columns=self._notes["columns"],
            notify=lambda finding: print_findings([finding], screen.console),
        )

    def _record(self, row: Row, columns: dict[str, Any], options: PredictOptions) -> dict[str, Any]:
        if options.submission:
            if self.task != "classify":
                raise SettingsError("--submission is for classifiers.")
            if row.id is None:
                raise DataError(f"{row.file} has no id column, which a submission needs. Name it with --id.")
            return {"id": row.id, **columns}
        # A kept column that is named like one of ours must not replace it.
        kept = {f"input_{name}" if name in columns else name: value for name, value in row.keep.items()}
        return ({} if row.id is None else {"id": row.id}) | kept | columns


class Files:
    """Data named on the command line: never texts, and standard input is streamed rather than copied."""

    def __init__(self, specs: list[str]) -> None:
        self.specs = specs


def together(run: str | os.PathLike[str], method: str, data: Any, options: dict[str, Any]) -> Any:
    """`predict` or `evaluate`, shared among the processes of a job if this is one of them."""
    loading = {name: options[name] for name in ("plain", "device") if name in options}
    with join_group() as group:
        model = Model(run, **loading)
        model._group = group
        result = getattr(model, method)(data, **options)
        group.gather(None)
        return result


def _texts(data: Any) -> list[str | None] | None:
    """The texts, if `data` is texts and no file or table."""
    if isinstance(data, str) and not (_LIKE_A_PATH.fullmatch(data) or spec_exists(data, Path.cwd())):
        return [data]
    if getattr(data, "ndim", None) == 1:  # a column of a frame, or an array
        data = data.tolist()
    is_texts = isinstance(data, list | tuple) and all(isinstance(text, str | None) for text in data)
    return list(data) if is_texts else None


def _text_rows(texts: Iterable[str | None], options: PredictOptions) -> Iterator[Row]:
    lang, target_lang = options.source_lang or "und", options.target_lang or "und"
    for line, text in enumerate(texts, 1):
        problem = None if text and text.strip() else "it is empty"
        yield Row(text or "", lang, target_lang=target_lang, file="the list", line=line, problem=problem)
