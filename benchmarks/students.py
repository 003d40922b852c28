"""The int8 export and both students of the default Jigsaw classifier: scores, sizes and speeds.

Each part keeps its work in --out, so a benchmark that was stopped goes on where it was.
"""

import argparse
import json
import statistics
import sys
import timeit
from functools import partial
from pathlib import Path

from sklearn.metrics import roc_auc_score

import glotfit
from benchmarks import jobs, latency, machine

LAYERS = 4
TIMED_ROWS = 200
TIMED_ROUNDS = 3


class Benchmark:
    def __init__(self, data: Path, out: Path, teacher: Path | None) -> None:
        self.data = data
        self.out = out
        self.test = jobs.jigsaw_rows(data, test=True)
        out.mkdir(parents=True, exist_ok=True)
        self.teacher = teacher or out / "teacher"
        if teacher is None:
            glotfit.train("classify", jobs.jigsaw_rows(data), test=self.test, out=self.teacher)

    def int8(self) -> None:
        """The export's own check, on 1,000 of the test rows, times it beside the run in fp32."""
        folder = self.out / "int8"
        if not folder.exists():
            glotfit.export(self.teacher, format="onnx", int8=True, out=folder)
        print(f"int8: {json.dumps(json.loads((folder / 'export.json').read_text())['check'])}", flush=True)

    def layers(self) -> None:
        self._student(LAYERS)

    def static(self) -> None:
        trimmed = glotfit.export(self._student("static"), format="hf", trim=True, out=self.out / "trimmed")
        score = glotfit.evaluate(trimmed, self.test)["overall"]["roc_auc"]
        print(f"static, trimmed: ROC AUC {score:.4f}, {megabytes(trimmed):.1f} MB", flush=True)

    def english(self) -> None:
        """A language that none of them was trained on."""
        rows = jobs.read_table(self.data / "jigsaw_english/val_sample.csv")
        english = [{"text": row["comment_text"], "label": row["toxic"]} for row in rows]
        for run in (self.teacher, self.out / str(LAYERS), self.out / "static"):
            score = glotfit.evaluate(run, english)["overall"]["roc_auc"]
            print(f"{run.name}, on English: ROC AUC {score:.4f}", flush=True)

    def model2vec(self) -> None:
        from benchmarks.contenders.model2vec_classifier import trained

        held_out = {record["text"] for record in jobs.read_records(self.teacher / "predictions/valid.jsonl")}
        rows = jobs.jigsaw_rows(self.data)
        train = [row for row in rows if row["text"] not in held_out]
        valid = [row for row in rows if row["text"] in held_out]
        texts = [row["text"] for row in self.test]
        classifier = trained(self.teacher / "model", train, valid, texts, self.out / "model2vec")
        score = roc_auc_score([row["label"] for row in self.test], classifier.predict_proba(texts)[:, 1])
        rate = len(texts) / timeit.timeit(partial(classifier.predict_proba, texts), number=1)
        size = megabytes(self.out / "model2vec/vectors")
        print(f"model2vec: ROC AUC {score:.4f}, {size:.1f} MB, {rate:,.0f} rows/s", flush=True)

    def speed(self) -> None:
        """Loaded models take turns on the same texts. Then one row goes through a cold command."""
        runs = {"teacher": self.teacher} | {
            name: self.out / name for name in (str(LAYERS), "static", "trimmed")
        }
        models = {name: glotfit.load(run, device="cpu") for name, run in runs.items()}
        rates: dict[str, list[float]] = {name: [] for name in models}
        for start in range(0, TIMED_ROWS * TIMED_ROUNDS, TIMED_ROWS):
            texts = [row["text"] for row in self.test[start : start + TIMED_ROWS]]
            for name, model in models.items():
                rates[name].append(TIMED_ROWS / timeit.timeit(partial(model, texts), number=1))
        for name, own in rates.items():
            times = statistics.median(rate / its for rate, its in zip(own, rates["teacher"], strict=True))
            print(
                f"{name}: {statistics.median(own):,.1f} rows/s, {times:.2f} times the teacher's", flush=True
            )

        row = str(jobs.write_records(self.out / "row.jsonl", [{"text": self.test[0]["text"]}]))
        commands = {
            name: ["-m", "glotfit", "predict", str(runs[name]), row] for name in ("static", "trimmed")
        }
        commands["pipeline"] = ["-c", latency.PIPELINE_SCRIPT, str(self.teacher / "model"), row]
        calls = {name: partial(machine.measure, [sys.executable, *words]) for name, words in commands.items()}
        latency.alternate("a cold command", [calls] * (TIMED_ROUNDS + 1))

    def _student(self, student: str | int) -> glotfit.Run:
        run = glotfit.distill(self.teacher, student=student, out=self.out / str(student))
        scores = run.metrics["test"]
        own, teachers = (scores[key]["roc_auc"] for key in ("overall", "baseline"))
        size = megabytes(run.path / "model")
        print(f"{student}: ROC AUC {own:.4f}, its teacher {teachers:.4f}, {size:.1f} MB", flush=True)
        return run


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def main() -> None:
    parts = ["int8", "layers", "static", "english", "model2vec", "speed"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results/students")
    parser.add_argument("--run", type=Path, help="the teacher, if it is trained already")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    benchmark = Benchmark(args.data, args.out, args.run)
    for part in args.parts:
        getattr(benchmark, part)()


if __name__ == "__main__":
    main()
