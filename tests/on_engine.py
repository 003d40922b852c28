"""Scores the folder `tickets` on two workers of Ray or Spark, and then runs the manual's `recipe.py`."""

import os
import runpy
import sys
from unittest import mock

import pyarrow as pa

from glotfit.batch import Predictor

# The workers inherit this, so only their share can hold them to one thread.
os.environ["OMP_NUM_THREADS"] = "2"
PREDICTORS = {
    name: Predictor(f"runs/{name}", text="body", precision="fp32") for name in ("intents", "tag", "embed")
}


def worker_of(batch):
    """Who scored this batch, after how many loads, and on how many threads."""
    import torch

    from glotfit.batch import _load
    from glotfit.tasks.classify.predictor import Classifier

    threads = set()
    predict = Classifier.predict

    def watched(*arguments):
        threads.add(torch.get_num_threads())
        return predict(*arguments)

    with mock.patch.object(Classifier, "predict", watched):
        PREDICTORS["intents"](batch)
    loads = _load.cache_info().misses
    return pa.record_batch({"pid": [os.getpid()], "loads": [loads], "threads": [max(threads)]})


def on_ray():
    from benchmarks.backlog import local_ray

    with local_ray(cores=2) as ray:
        tickets = ray.data.read_parquet("tickets").repartition(target_num_rows_per_block=50).materialize()
        workers = tickets.map_batches(lambda batch: pa.table(worker_of(batch)), batch_format="pyarrow")
        workers.write_parquet("workers")
        for name, predictor in PREDICTORS.items():
            tickets.map_batches(predictor, batch_format="pyarrow").write_parquet(f"out-{name}")
        runpy.run_path("recipe.py")


def on_spark():
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
    with builder.config("spark.driver.host", "127.0.0.1").getOrCreate() as spark:
        tickets = spark.read.parquet("tickets")
        schema = "pid long, loads long, threads long"
        tickets.repartition(6).mapInArrow(lambda own: map(worker_of, own), schema).write.parquet("workers")
        for name, predictor in PREDICTORS.items():
            scored = tickets.mapInArrow(predictor.batches, predictor.spark_schema(tickets.schema))
            scored.write.parquet(f"out-{name}")
        runpy.run_path("recipe.py")


if __name__ == "__main__":
    {"ray": on_ray, "pyspark": on_spark}[sys.argv[1]]()
