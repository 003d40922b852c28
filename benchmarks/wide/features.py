"""What a feature costs, against the plain answers of the same model."""

from functools import partial

import glotfit.batch
from benchmarks.wide.prediction import load, warmed
from benchmarks.wide.race import Race, case, share_equal
from benchmarks.wide.workbench import Workbench

TEXT_COUNTS = {"small": 4, "large": 96}


def predictions(rows: list[dict]) -> list:
    return [row["prediction"] for row in rows]


@case("python explain {size}", 4, size=list(TEXT_COUNTS))
def explain(bench: Workbench, size: str) -> Race:
    def agreement(explained: list[dict], plain: list[dict]) -> float:
        return share_equal([row["words"] and row["prediction"] for row in explained], predictions(plain))

    model, texts = load(bench, "classify", "default"), bench.texts("short", bench.scaled(TEXT_COUNTS[size]))
    peers = {"model(texts)": warmed(model, texts)}
    return Race(warmed(partial(model, explain=True), texts), peers, agreement, len(texts), 0.95, target=1 / 4)


@case("python {method} {size}", 4, method=["transform", "batch.Predictor"], size=list(TEXT_COUNTS))
def transform(bench: Workbench, method: str, size: str) -> Race:
    import pandas as pd

    def agreement(frame: pd.DataFrame, plain: list[dict]) -> float:
        return share_equal(frame["prediction"], predictions(plain))

    model, texts = load(bench, "classify", "default"), bench.texts("short", bench.scaled(TEXT_COUNTS[size]))
    answer = model.transform if method == "transform" else glotfit.batch.Predictor(bench.run("classify"))
    ours = warmed(lambda own: answer(pd.DataFrame({"text": own})), texts)
    return Race(ours, {"model(texts)": warmed(model, texts)}, agreement, len(texts), target=0.9)
