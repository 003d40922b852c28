"""What the server costs: `serve` on loopback, against `model(texts)` on the same texts."""

import asyncio
import json
from functools import partial

from benchmarks.http_load import each_once
from benchmarks.serve import CLIENTS, GLOTFIT, started, url_of
from benchmarks.wide import prediction
from benchmarks.wide.race import Race, case, mean_cosine, share_equal
from benchmarks.wide.workbench import Workbench

# The number of clients, and of texts in all and in each request.
LOADS = {"32-clients": (CLIENTS, 256, 1), "1-client": (1, 48, 1), "one-request": (1, 128, 128)}
AGREEMENT = {"classify": share_equal, "embed": mean_cosine, "tag": prediction.tagged_characters}
NAME = "serve {task} {precision} {load}"


@case(NAME, 6, task=["embed", "tag"], precision=prediction.PRECISIONS, load=list(LOADS))
@case(NAME, 2, task=["classify"], precision=prediction.PRECISIONS, load=list(LOADS))
def serve(bench: Workbench, task: str, precision: str, load: str) -> Race:
    clients, count, in_request = LOADS[load]
    texts = bench.texts("short", bench.scaled(count))

    def start() -> str:
        flags = ["--port=0", "--device=cpu", *(["--precision=int8"] if precision == "int8" else [])]
        server = bench.kept_open.enter_context(started([*GLOTFIT, "serve", str(bench.run(task)), *flags]))
        return f"{url_of(server)}/v1/predict"

    def ask(own: list[str]) -> list[bytes]:
        return [reply.body for reply in asyncio.run(each_once(url, own, clients, in_request))]

    def agreement(bodies: list[bytes], direct: list) -> float:
        served = [row["prediction"] for body in bodies for row in json.loads(body)["results"]]
        return AGREEMENT[task](served, direct if task == "embed" else [row["prediction"] for row in direct])

    url = bench.loaded("default", f"server {task} {precision}", start)
    timed = partial(prediction.warmed, texts=texts)
    direct = timed(prediction.load(bench, task, "default", precision), one_at_a_time=load == "1-client")
    return Race(timed(ask), {"model(texts)": direct}, agreement, len(texts), least_agreement=0.9, target=0.85)
