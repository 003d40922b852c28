"""Score a backlog on Ray Data, on Spark, or on any engine that hands its workers Arrow batches."""

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa

from glotfit.api.declaration import check_path
from glotfit.api.functions import with_keywords
from glotfit.api.types import Where
from glotfit.commands import model
from glotfit.commands.transform import transform_batch
from glotfit.config.commands import LoadOptions, TransformOptions
from glotfit.engine.threads import limited_libraries
from glotfit.engine.tuning import may_import_torch
from glotfit.report.terminal.screen import Screen
from glotfit.storage.disk import expand_home

__all__ = ["Predictor"]

# A worker keeps this many models, for a pipeline that has several.
_MODELS_IN_MEMORY = 4
_loading = threading.Lock()


class Predictor:
    """Adds a model's answers to each batch. It pickles as its path, and loads once in each worker."""

    @with_keywords(TransformOptions.offered())
    def __init__(self, run: Where, **options: Any) -> None:
        check_path(run, "run")
        self._options = TransformOptions.from_user(options).model_dump(exclude_unset=True)
        self._run = expand_home(getattr(run, "url", None) or os.fsdecode(run))
        # A worker may outlive this job, and must not answer the next one with a model that has changed.
        self._version = time.time_ns()
        folder = Path(self._run)
        if folder.is_dir():
            self._run = str(folder.absolute())
            files = [*folder.glob("*"), *folder.glob("model/*")]
            self._version = max((file.lstat().st_mtime_ns for file in files if file.is_file()), default=0)

    def __repr__(self) -> str:
        return f"<glotfit.batch.Predictor: {self._run}>"

    def __call__(self, batch: Any) -> Any:
        """The batch with the answers added, and `error`, which says why a row has none.

        Args:
            batch: an Arrow table or record batch, or a pandas or polars frame
        """
        options = TransformOptions.parse({"threads": _share_of_threads()} | self._options)
        for_loading = options.model_dump_json(include=set(LoadOptions.model_fields), exclude_unset=True)
        with limited_libraries(options.threads):
            with _loading:
                loaded, screen = _load(self._run, self._version, for_loading)
            return transform_batch(loaded, batch, options, screen)

    def batches(self, batches: Iterable[Any]) -> Iterator[Any]:
        """The same for each batch of a partition, as Spark's `mapInArrow` asks."""
        yield from map(self, batches)

    def schema(self, schema: pa.Schema) -> pa.Schema:
        """The Arrow schema of every output batch, given that of the input. This loads the model."""
        return self(schema.empty_table()).schema

    def spark_schema(self, schema: Any) -> Any:
        """The same from one Spark `StructType` to another."""
        from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
        from pyspark.sql.types import StructType

        output = self.schema(to_arrow_schema(schema))
        added = from_arrow_schema(pa.schema(list(output)[len(schema) :]))
        return StructType([*schema.fields, *added.fields])


@lru_cache(_MODELS_IN_MEMORY)
def _load(run: str, version: int, options: str) -> tuple[model.LoadedModel, Screen]:
    """With one screen for all batches, so that a worker gives each message once."""
    with may_import_torch():
        return model.load(run, LoadOptions.model_validate_json(options)), Screen()


def _share_of_threads() -> int | None:
    """The cores that Ray or Spark has given this task. None outside their workers."""
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        context = ray.get_runtime_context()
        if context.worker.mode == ray.WORKER_MODE:
            return max(1, int(context.get_assigned_resources().get("CPU", 1)))
    if (spark := sys.modules.get("pyspark")) and (task := spark.TaskContext.get()):
        return max(1, int(task.cpus()))
    return None
