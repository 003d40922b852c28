"""`model.transform` and `glotfit.batch`: a table in memory, given back with the model's answers added."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import pyarrow as pa

from glotfit.commands.explain import prepare_explaining
from glotfit.commands.model import LoadedModel
from glotfit.config.commands import PredictOptions
from glotfit.data import Row
from glotfit.data.checks.columns import changed_columns
from glotfit.data.columns import names
from glotfit.data.columns.kept import renaming, vacant_name
from glotfit.data.columns.opening import TableOpener
from glotfit.data.findings import counted
from glotfit.data.formats.table import SAMPLE_ROWS, Table
from glotfit.data.frames import ArrowFrame, Frame, as_frame
from glotfit.data.limits import field_limit
from glotfit.data.sources.files import Source, single
from glotfit.errors import GlotfitError, first_line
from glotfit.events import Notice
from glotfit.models.backends import Executor
from glotfit.models.trimmed import declining
from glotfit.predictor import (
    BLOCK_ROWS,
    Predictor,
    TagPredictor,
    TextPredictor,
    TranslationPredictor,
    VectorPredictor,
    label_names,
    row_blocks,
)
from glotfit.progress import track
from glotfit.report.terminal.screen import Screen
from glotfit.tasks import task_spec

# The column of a batch that says why a row has no answer.
ERROR = "error"

Answer = dict[str, Any]

_NAME = "the table"
_TOO_LONG = "the text is over the limit of --max-field-mb"


def transform(model: LoadedModel, table: Any, options: PredictOptions) -> Any:
    """`model.transform`. The columns are inferred as `predict` infers a file's."""
    frame = as_frame(table)
    columns = (frame.values(index, slice(SAMPLE_ROWS)) for index in range(len(frame.columns)))
    screen = model.screen()
    with screen.watching():
        job = _Job(model, frame, list(zip(*columns, strict=True)), options, screen)
        answers = job.answers(is_batch=False)
    for problem, count in job.problems.items():
        message = f"No prediction for {counted(count, 'row')}, kept in place: {problem}."
        screen.show(Notice(message, warning=True))
    return frame.joined(answers)


def transform_batch(model: LoadedModel, table: Any, options: PredictOptions, screen: Screen) -> Any:
    """The same for one batch of many, with a column that says why a row has no answer.

    Only the names and types of its columns decide their roles, so that all batches are read alike.
    """
    frame = as_frame(table)
    types = frame.types if isinstance(frame, ArrowFrame) else [pa.string()] * len(frame.columns)
    typical = list(map(_typical_cell, frame.columns, types))
    return frame.joined(_Job(model, frame, [typical], options, screen).answers(is_batch=True))


def _typical_cell(name: str, kind: pa.DataType) -> Any:
    """A made-up cell of such a column."""
    if names.is_among(names.leaf(name), (*names.LANG, *names.SOURCE_LANG, *names.TARGET_LANG)):
        return "en"
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    if hasattr(kind, "value_type"):
        return [_typical_cell(name, kind.value_type)]
    holds_text = re.search("string|binary|null", str(kind))
    return "some text" if holds_text else 0


class _Job:
    """One table on its way through the model. The roles of its columns follow from `sample`."""

    def __init__(
        self,
        model: LoadedModel,
        frame: Frame,
        sample: Sequence[Sequence[Any]],
        options: PredictOptions,
        screen: Screen,
    ) -> None:
        self._model = model
        self._frame = frame
        self._options = options
        self._screen = screen
        self.problems: Counter[str] = Counter()

        data_spec = task_spec(model.info.task).data_spec()
        reading = model.predictor.data_options(options, labelled=False)
        opener = TableOpener(data_spec, reading, "test", model.info.columns, labelled=False)
        table = Table(_NAME, "table", frame.columns, enumerate(sample, 1))
        opened = opener.with_roles(table, single(Source(_NAME)))
        self._roles = opened.roles
        self._builder = data_spec.row_builder(opened, None)
        if not options.text:
            table.findings += changed_columns(_NAME, opened.columns, model.info.columns, options)
        for finding in table.findings:
            screen.show(Notice(finding.message, warning=finding.level != "note"))

    def answers(self, is_batch: bool) -> pa.Table:
        """A row for each of the table's. Their schema depends on no cell."""
        if self._options.explain:
            prepare_explaining(self._model, self._options, self._screen)
        self._model.warn_of_other_tasks_options(self._options, self._screen)
        with self._model.running(self._options, self._screen) as executor:
            schema = self._schema(executor)
            if is_batch:
                schema = schema.append(pa.field(ERROR, pa.string()))
            predict = self._despite_errors if is_batch else self._predict
            rows = declining(self._rows(), self._model.info, self._screen.show)
            blocks = row_blocks(track(rows, "Predicting", len(self._frame.given)))
            batches = [pa.RecordBatch.from_pylist(predict(block, executor), schema) for block in blocks]
        return pa.Table.from_batches(batches, schema).rename_columns(self._vacant_names(schema.names))

    def _rows(self) -> Iterator[Row]:
        """Only the columns that have a role become Python values."""
        used = {column.index for columns in self._roles.chosen.values() for column in columns}
        used |= self._roles.table.bookkeeping  # the text that a tagger's tokens were cut from
        limit = field_limit(self._options)
        count = len(self._frame.given)
        for start in range(0, count, BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            columns = [
                self._frame.values(index, block) if index in used else repeat(None)
                for index in range(len(self._frame.columns))
            ]
            for line, cells in enumerate(zip(*columns, strict=False), start + 1):
                row = self._builder.input(cells)
                row.file, row.line = _NAME, line
                if sum(map(len, row.texts)) > limit:
                    row.problem = _TOO_LONG
                if row.problem:
                    row.text, row.second = "", None
                    self.problems[row.problem] += 1
                yield row

    def _predict(self, rows: list[Row], executor: Executor) -> list[Answer]:
        results = self._model.predictor.predict(rows, executor, self._options, self._screen.show)
        return [{ERROR: str(row.problem)} if row.problem else columns for row, columns in results]

    def _despite_errors(self, rows: list[Row], executor: Executor) -> list[Answer]:
        """A translator refuses a language that it lacks. If a column gave it, only those rows fail."""
        try:
            return self._predict(rows, executor)
        except GlotfitError as error:
            has_languages = self._roles.chosen.keys() & {"lang", "target_lang"}
            if not has_languages or not isinstance(self._model.predictor, TextPredictor):
                raise
            by_direction = defaultdict(list)
            for row in rows:
                by_direction[row.lang, row.target_lang].append(row)
            if len(by_direction) == 1:
                self._screen.show(Notice(f"Some rows get no prediction. {error}", warning=True))
                return [{ERROR: str(row.problem or first_line(error))} for row in rows]
        answers = {key: iter(self._despite_errors(own, executor)) for key, own in by_direction.items()}
        return [next(answers[row.lang, row.target_lang]) for row in rows]

    def _schema(self, executor: Executor) -> pa.Schema:
        """The columns that the predictor gives a row of this table's form. A wrong option is refused here."""
        cells = [["word"] if column.lists else "word" for column in self._roles.columns]
        row = self._builder.input(cells)
        predictor = self._model.predictor
        if isinstance(predictor, TextPredictor):
            row.problem = "it is an example, and its languages are made up"
        ((_, example),) = predictor.predict([row], executor, self._options, lambda notice: None)
        columns = list(example)
        if isinstance(predictor, TranslationPredictor):
            columns += predictor.further_columns(self._options)
        return pa.schema([(name, _answer_type(name, predictor, len(row.texts) == 2)) for name in columns])

    def _vacant_names(self, answers: list[str]) -> list[str]:
        taken = {name.casefold() for name in self._frame.names}
        vacant = [vacant_name(name, taken) for name in answers]
        if renamed := [new for old, new in zip(answers, vacant, strict=True) if old != new]:
            self._screen.say(renaming(renamed))
        return vacant


def _answer_type(column: str, predictor: Predictor, is_pair: bool) -> pa.DataType:
    texts = pa.list_(pa.string())
    place = {"start": pa.int64(), "end": pa.int64(), "text": pa.string()}
    if column == "prediction":
        if isinstance(predictor, VectorPredictor):
            return pa.list_(pa.float32())
        if isinstance(predictor, TagPredictor):
            return pa.list_(pa.struct(place | {"label": pa.string(), "score": pa.float64()}))
        if label_names(predictor) is not None:
            return texts if predictor.labels and predictor.labels.kind == "multilabel" else pa.string()
        return pa.string() if isinstance(predictor, TextPredictor) else pa.float64()
    if column == "words":
        side = {"second": pa.bool_()} if is_pair else {}
        return pa.list_(pa.struct(place | {"weight": pa.float64()} | side))
    if column == "similar":
        row = {"text": pa.string()} | ({"text_pair": pa.string()} if is_pair else {})
        label = _answer_type("prediction", predictor, is_pair)
        return pa.list_(pa.struct(row | {"label": label, "score": pa.float64()}))
    if column in ("tokens", "tags"):
        return texts
    if column in ("suggestions", "missed_terms"):
        score = {"score": pa.float64()} if column == "suggestions" else {}
        return pa.list_(pa.struct({"source": pa.string(), "target": pa.string()} | score))
    if column in ("abstained", "merged_pair", "untranslated", "approved"):
        return pa.bool_()
    return pa.string() if re.fullmatch(r"text|fault|redacted|label_\d+", column) else pa.float64()
