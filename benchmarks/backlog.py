"""A backlog on Ray Data: two workers on one core each, against one. Linux only.

A first pass over a few rows, which is not timed, starts the workers and loads the model.

python -m benchmarks.backlog RUN --data FOLDER
"""

import argparse
import csv
import math
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

import glotfit
from glotfit.batch import Predictor

BLOCKS = 16
TARGET = 1.7


def isolated(command: list[str]) -> tuple[list[str], dict[str, str]]:
    """The command in a network namespace that has only loopback, and its environment.

    Ray reports usage, and both Ray and Spark look for their address on the network.
    """
    unshare = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    paths = [str(Path(__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # or Ray saves one in the home folder
        "RAY_worker_niceness": "0",  # at Ray's 15, they starve on a busy machine
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
        "PYTHONPATH": os.pathsep.join(paths),
    }
    return [*unshare, *command], os.environ | env


def has_only_loopback() -> bool:
    """Some kernels give every namespace tunnel devices too, which are down and have no route."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    return all(line.split()[0] == "lo" for line in routes)


@contextmanager
def local_ray(cores: int) -> Iterator[Any]:
    """The module `ray`, with a cluster on this machine. It is for a process that `isolated` started."""
    if not has_only_loopback() or os.environ.get("RAY_USAGE_STATS_ENABLED") != "0":
        sys.exit("Ray is started only in a network namespace that has nothing but loopback.")
    import ray

    with tempfile.TemporaryDirectory(prefix="ray-") as folder:  # a socket's path must be short
        options = {"_node_ip_address": "127.0.0.1", "_temp_dir": folder, "include_dashboard": False}
        ray.init("local", num_cpus=cores, object_store_memory=500 << 20, **options)
        ray.data.DataContext.get_current().enable_progress_bars = False
        try:
            yield ray
        finally:
            ray.shutdown()


def comments(data: Path, rows: int) -> pa.Table:
    """Jigsaw's first ones."""
    with (data / "jigsaw_multilingual/validation.csv").open(encoding="utf-8", newline="") as file:
        return pa.table({"body": [row["comment_text"] for row in csv.DictReader(file)][:rows]})


def on_ray(ray: Any, predictor: Predictor, table: pa.Table) -> float:
    """The seconds of the manual's recipe, from Parquet to Parquet."""
    with tempfile.TemporaryDirectory() as folder:
        source, out = f"{folder}/rows.parquet", f"{folder}/scored"
        pq.write_table(table, source)
        start = time.perf_counter()
        rows = ray.data.read_parquet(source)
        rows = rows.repartition(target_num_rows_per_block=math.ceil(len(table) / BLOCKS))
        rows.map_batches(predictor, batch_format="pyarrow", num_cpus=1).write_parquet(out)
        seconds = time.perf_counter() - start
        scored = pq.read_table(out)
    if len(scored) != len(table) or scored["prediction"].null_count:
        sys.exit("Some rows were not scored.")
    return seconds


def measure(arguments: argparse.Namespace) -> None:
    predictor = Predictor(arguments.run, text="body", precision=arguments.precision)
    rates = defaultdict(list)
    table = comments(arguments.data, arguments.rows)
    # A cluster for each count: with a limit on the workers, Ray would keep a core free for writing.
    for workers in [1, 2] * arguments.repeats:
        with local_ray(cores=workers) as ray:
            on_ray(ray, predictor, table[: 4 * BLOCKS])
            rates[workers].append(len(table) / on_ray(ray, predictor, table))
        print(f"{workers} on Ray: {rates[workers][-1]:.1f} rows/s", flush=True)

    model = glotfit.load(arguments.run, precision=arguments.precision, threads=1)
    model.transform(table[:32], text="body")
    start = time.perf_counter()
    model.transform(table, text="body")
    print(f"transform on one thread, without Ray: {len(table) / (time.perf_counter() - start):.1f} rows/s")
    ratio = statistics.median(rates[2]) / statistics.median(rates[1])
    print(f"Two workers have {ratio:.2f} times the rate of one. The target is {TARGET}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run, a model folder, or a hub model that is in the cache")
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--precision")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside:
        measure(arguments)
        return
    command, env = isolated([sys.executable, "-m", "benchmarks.backlog", *sys.argv[1:], "--inside"])
    sys.exit(subprocess.run(command, env=env | {"HF_HUB_OFFLINE": "1"}, check=False).returncode)


if __name__ == "__main__":
    main()
