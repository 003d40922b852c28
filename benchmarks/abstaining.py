"""Abstaining: does `confidence` tell out-of-scope queries, and does the error bound hold?"""

import argparse
import json
import tempfile
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import glotfit
from benchmarks.jobs import Record, jigsaw_rows, read_lines
from glotfit.commands.results import read_results
from glotfit.errors import DataError
from glotfit.runs.folder import RunFolder
from glotfit.tasks.classify.calibration.abstention import choose_abstention
from glotfit.tasks.classify.calibration.scaling import fit_calibration
from glotfit.tasks.classify.info import ClassifierInfo
from glotfit.tasks.classify.scores import ScoredRows

MAX_ERROR = 0.05
SHOTS = 10


def banking_rows(data: Path, split: str) -> list[Record]:
    texts, labels = (read_lines(data / "banking77_few" / split / name) for name in ("seq.in", "label"))
    return [{"text": text, "label": label} for text, label in zip(texts, labels, strict=True)]


def out_of_scope(data: Path, split: str, run: Path, is_trained: bool) -> None:
    """CLINC150. No out-of-scope query is trained or calibrated on."""
    clinc = json.loads((data / "clinc150/data_full.json").read_text(encoding="utf-8"))
    if not is_trained:
        by_label = defaultdict(list)
        for text, label in clinc["train"]:
            by_label[label].append({"text": text, "label": label})
        generator = np.random.default_rng(0)
        train = [
            own[n] for own in by_label.values() for n in generator.choice(len(own), SHOTS, replace=False)
        ]
        glotfit.train("classify", train, out=run)
    glotfit.calibrate(
        run, [{"text": text, "label": label} for text, label in clinc["val"]], max_error=MAX_ERROR
    )

    queries = clinc[split] + clinc[f"oos_{split}"]
    answers = glotfit.load(run)([text for text, _ in queries], top_k=1)
    in_scope = np.arange(len(queries)) < len(clinc[split])
    answered = np.array([not answer["abstained"] for answer in answers])
    is_right = np.array(
        [answer["prediction"] == query[1] for answer, query in zip(answers, queries, strict=True)]
    )
    for column in ("confidence", "probability_1"):
        print(f"AUROC of {column}: {roc_auc_score(in_scope, [answer[column] for answer in answers]):.4f}")
    error = 1 - is_right[in_scope & answered].mean()
    print(f"In scope: {answered[in_scope].mean():.3f} answered, and {error:.3f} of those wrongly")
    print(f"Out of scope: {answered[~in_scope].mean():.3f} answered", flush=True)


def bound(data: Path, job: str, run: Path, is_trained: bool, splits: int) -> None:
    """Halve a run's stored test predictions at random: one half chooses the rule, and the other judges it."""
    train, test = banking_rows(data, "train_5"), banking_rows(data, "test")
    if job == "jigsaw":
        train, test = jigsaw_rows(data), jigsaw_rows(data, test=True)
    if not is_trained:
        glotfit.train("classify", train, test=test, out=run)
    if ClassifierInfo.of(read_results(RunFolder(run)).info).prototypes is None:
        glotfit.calibrate(run, test, max_error=0.5)  # only so that the stored rows get their distances
    results = read_results(RunFolder(run))
    info = ClassifierInfo.of(results.info)
    rows = ScoredRows.from_records(results.rows("test"), info)
    fit = partial(fit_calibration, priors=info.priors)

    outcomes = defaultdict(list)  # by language: the coverage and the error of each split
    for seed in range(splits):
        chooses, judges = np.array_split(np.random.default_rng(seed).permutation(len(rows.langs)), 2)
        try:
            abstention, _ = choose_abstention(rows.take(chooses), fit, MAX_ERROR, "data")
        except DataError:
            continue  # no rule, so no answers and no errors
        calibration = replace(fit(rows.take(chooses)), abstention=abstention)
        scores = replace(rows.take(judges), calibration=calibration).scores(info.priors)
        by_lang = scores["by_lang"] if len(scores["by_lang"]) > 1 else {}
        for lang, own in (by_lang | {"all": scores["overall"]}).items():
            outcomes[lang].append((own["coverage"], own["answered_error"] or 0))

    print(f"\n{job}: accuracy {rows.is_right.mean():.3f} on {len(rows.langs):,} rows, {splits} splits\n")
    print("| Rows | Mean coverage | Error of all answers | Splits over the bound | Splits with no answers |")
    print("|---|---|---|---|---|")
    for lang, values in outcomes.items():
        coverage, error = np.array(values).T
        pooled_error = (coverage * error).sum() / max(coverage.sum(), 1e-9)
        print(
            f"| {lang} | {coverage.sum() / splits:.3f} | {pooled_error:.3f} | {(error > MAX_ERROR).sum()} "
            f"| {splits - np.count_nonzero(coverage)} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=("clinc", "banking", "jigsaw"))
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--split", choices=("val", "test"), default="test", help="clinc: choose on val")
    parser.add_argument("--splits", type=int, default=200, help="banking, jigsaw: how many random halvings")
    parser.add_argument(
        "--run", type=Path, help="the job's run, in place of a new one. It is calibrated anew"
    )
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        run = args.run or Path(scratch, "run")
        if args.job == "clinc":
            out_of_scope(args.data, args.split, run, is_trained=bool(args.run))
        else:
            bound(args.data, args.job, run, bool(args.run), args.splits)


if __name__ == "__main__":
    main()
