"""Taggers beside `Trainer` and Flair on Danish names, and at their defaults on Chinese names and on slots.

Every F1 is seqeval's in strict mode, from the tags that a contender gives the test tokens.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from seqeval.metrics import f1_score
from seqeval.scheme import IOB2

import glotfit
from benchmarks.contenders import tagger
from benchmarks.contenders.common import trainer_arguments
from benchmarks.jobs import BATCH_SIZE, JOBS, MAX_LENGTH, XLM_R, Sentence, read_conll, uner_rows
from benchmarks.results import Result, Results, add_arguments

CHAR_MODEL = {"hidden_size": 512, "epochs": 8, "valid": "none"}
LSTM_EPOCHS = 11  # glotfit's default for this many rows

Contenders = Iterator[tuple[str, Callable[[], Result]]]


def f1(rows: list[Sentence], found: list[list[str]]) -> float:
    return float(f1_score([row["tags"] for row in rows], found, mode="strict", scheme=IOB2, zero_division=0))


@dataclass
class Benchmark:
    args: argparse.Namespace
    scratch: Path

    def xlm_r(self) -> Contenders:
        """The seconds are those of the training steps."""
        settings = {"model": self.args.model, "epochs": 2, "batch_size": BATCH_SIZE, "max_length": MAX_LENGTH}
        yield "glotfit", partial(self._ours, "da", steps_alone=True, valid="none", **settings)
        yield "Trainer, tuned", self._trainer

    def lstm(self) -> Contenders:
        """The seconds are from reading the files to the test score, without training the language models."""
        settings = {"model": "lstm", "epochs": self.args.epochs, "batch_size": BATCH_SIZE}
        yield "glotfit", partial(self._ours, "da", **settings)
        yield "glotfit, character models", lambda: self._ours("da", char_model=self.char_models, **settings)
        yield "Flair, the same models", self._flair

    def da(self) -> Contenders:
        yield "glotfit", partial(self._ours, "da")

    def zh(self) -> Contenders:
        yield "glotfit", partial(self._ours, "zh")

    def xsid(self) -> Contenders:
        """Trained on English alone."""
        for lang in ("en", "de", "tr"):
            yield f"glotfit, tested on {lang}", partial(self._xsid, lang)

    def _rows(self, lang: str, split: str) -> list[Sentence]:
        return uner_rows(self.args.data, lang, split)[: self.args.rows]

    def _folder(self, lang: str) -> Path:
        """Tokens and tags alone, so that every contender reads the same."""
        folder = self.scratch / lang
        folder.mkdir(exist_ok=True)
        for split in ("train", "dev", "test"):
            with (folder / f"{split}.conll").open("w", encoding="utf-8") as file:
                for row in self._rows(lang, split):
                    file.writelines(map("{}\t{}\n".format, row["tokens"], row["tags"]))
                    file.write("\n")
        return folder

    def _train(self, task: str, data: Any, **settings: Any) -> Any:
        return glotfit.train(task, data, out=tempfile.mkdtemp(dir=self.scratch), **settings)

    def _ours(self, lang: str, steps_alone: bool = False, **settings: Any) -> Result:
        folder = self._folder(lang)
        started = time.perf_counter()
        run = self._train("tag", folder, **settings)
        seconds = run.metrics["train"]["seconds"] if steps_alone else time.perf_counter() - started
        return {"f1": self._f1_of(run, self._rows(lang, "test")), "seconds": seconds}

    def _f1_of(self, run: Any, rows: list[Sentence]) -> float:
        answers = glotfit.load(run).predict([{"tokens": row["tokens"]} for row in rows])
        return f1(rows, [answer["tags"] for answer in answers])

    def _trainer(self) -> Result:
        train, test = self._rows("da", "train"), self._rows("da", "test")
        names = tagger.tag_names(train + test)
        arguments = trainer_arguments(JOBS["uner"], self.scratch / "trainer", "tuned") | {
            "num_train_epochs": 2
        }
        trainer = tagger.tagging_trainer(self.args.model, train, names, arguments)
        seconds = trainer.train().metrics["train_runtime"]
        return {"f1": f1(test, tagger.predicted_tags(trainer, test, names)), "seconds": seconds}

    @cached_property
    def char_models(self) -> list[Any]:
        """Flair files of a forward and a backward model, which have read only the training sentences."""
        texts = [{"text": " ".join(row["tokens"])} for row in self._rows("da", "train")]
        runs = [self._train("lm", texts, backward=backward, **CHAR_MODEL) for backward in (False, True)]
        return [glotfit.export(run, format="flair", out=self.scratch / "char_models") for run in runs]

    def _flair(self) -> Result:
        command = [self.args.flair_python, "-m", "benchmarks.contenders.flair_tagger"]
        command += [self._folder("da"), self.scratch / "flair", str(self.args.epochs), *self.char_models]
        figures = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
        return {"f1": f1(self._rows("da", "test"), figures["tags"]), "seconds": figures["seconds"]}

    @cached_property
    def _xsid_run(self) -> Any:
        return self._train("tag", self.args.data / "xsid/en.valid.conll")

    def _xsid(self, lang: str) -> Result:
        rows = read_conll(self.args.data / f"xsid/{lang}.test.conll", tag_column=3)
        return {
            "f1": self._f1_of(self._xsid_run, rows),
            "seconds": self._xsid_run.metrics["train"]["seconds"],
        }


def main() -> None:
    jobs = ["xlm_r", "lstm", "da", "zh", "xsid"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("--model", default=XLM_R, help="the encoder of the job xlm_r")
    parser.add_argument("--epochs", type=int, default=LSTM_EPOCHS, help="of the job lstm")
    parser.add_argument("--rows", type=int, help="take only so many of each split, to try the benchmark out")
    parser.add_argument("--flair-python", default=".venv-flair/bin/python")
    add_arguments(parser, "tagging")
    args = parser.parse_args()

    saved = Results(args.results, args.restart)
    lines = ["| Job | Contender | Test F1 | Seconds |", "|---|---|---|---|"]
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(args, Path(scratch))
        for job in args.jobs:
            for name, measure in getattr(benchmark, job)():
                result = saved.get(
                    measure, job=job, name=name, model=args.model, epochs=args.epochs, rows=args.rows
                )
                lines.append(f"| {job} | {name} | {result['f1']:.3f} | {result['seconds']:.0f} |")
                print(lines[-1], flush=True)
    print("", *lines, sep="\n")


if __name__ == "__main__":
    main()
