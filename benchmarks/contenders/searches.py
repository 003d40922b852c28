"""Make the best classifier that a budget allows, and print its scores on the test rows."""

import json
import math
import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.jobs import JOBS, MINILM, XLM_R, Record, read_records

# Those that `tune` chooses among on a CPU.
STARTS = [
    MINILM,
    "ibm-granite/granite-embedding-311m-multilingual-r2",
    "ibm-granite/granite-embedding-97m-multilingual-r2",
    "ibm-granite/granite-embedding-107m-multilingual",
    XLM_R,
]
# A new head needs some hundreds of steps, so the search is over steps, which suits data of any size.
STEPS = (150, 1200)
EVALUATIONS = 4


def with_glotfit(folder: Path, minutes: float | None) -> dict[str, Any]:
    """Without `minutes`, the defaults of `train`."""
    import glotfit

    options = {split: path for split in ("valid", "test") if (path := folder / f"{split}.jsonl").exists()}
    options |= {"out": folder / "run", "device": "cpu", "threads": os.environ.get("OMP_NUM_THREADS")}
    if minutes is None:
        run = glotfit.train("classify", folder / "train.jsonl", **options)  # type: ignore[arg-type]
    else:
        run = glotfit.tune("classify", folder / "train.jsonl", max_minutes=minutes, **options)  # type: ignore[arg-type]
    return {
        **run.metrics["test"]["overall"],
        "model": json.loads((run.path / "model/glotfit.json").read_text())["base"]["name"],
        "trials": run.metrics.get("trials", []),
        "tuning": run.metrics.get("tuning"),
        "train": run.metrics["train"],
    }


def with_optuna(folder: Path, deadline: float) -> dict[str, Any]:
    """TPE with median pruning, as in `Trainer.hyperparameter_search`, but over the starts too.

    The best weights of any trial are kept, so no time goes to a final run.
    """
    import optuna
    import transformers as hf
    from datasets import Dataset
    from sklearn.metrics import accuracy_score, roc_auc_score

    from benchmarks.contenders.common import trainer_arguments
    from benchmarks.contenders.trainer import LIMIT, classifier_trainer, label_names

    rows, valid_rows = _with_validation(folder)
    names = label_names(rows)
    deciding = "roc_auc" if len(names) == 2 else "accuracy"
    best: dict[str, Any] = {"score": -math.inf}

    def scores(trainer: hf.Trainer, scored: list[Record]) -> dict[str, float]:
        scored = sorted(scored, key=lambda row: len(row["text"]))  # for less padding
        inputs = Dataset.from_dict(dict(trainer.processing_class([row["text"] for row in scored], **LIMIT)))
        strategy = trainer.args.train_sampling_strategy
        trainer.args.train_sampling_strategy = "random"  # grouping by length would reorder the answers too
        logits = trainer.predict(inputs).predictions
        trainer.args.train_sampling_strategy = strategy
        truth = [names.index(row["label"]) for row in scored]
        found = {"accuracy": float(accuracy_score(truth, logits.argmax(1)))}
        if len(names) == 2:
            found["roc_auc"] = float(roc_auc_score(truth, logits[:, 1] - logits[:, 0]))
        return found

    def new_trainer(model: str, **settings: Any) -> hf.Trainer:
        arguments = trainer_arguments(replace(JOBS["jigsaw"], model=model), folder / "trial", "tuned")
        arguments |= {"per_device_eval_batch_size": 32, **settings}
        return classifier_trainer(model, hf.AutoTokenizer.from_pretrained(model), rows, arguments)

    def objective(trial: optuna.Trial) -> float:
        model = trial.suggest_categorical("model", STARTS)
        steps = trial.suggest_int("steps", *STEPS, log=True)
        trainer = new_trainer(
            model,
            max_steps=steps,
            learning_rate=trial.suggest_float("lr", 1e-5, 2e-4, log=True),
            per_device_train_batch_size=trial.suggest_categorical("batch_size", [16, 32]),
            warmup_steps=steps // 10,
        )
        stages = [steps * stage // EVALUATIONS for stage in range(1, EVALUATIONS + 1)]
        seen = []

        class Judge(hf.TrainerCallback):
            def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
                is_late = time.monotonic() >= deadline
                if state.global_step not in stages and not is_late:
                    return
                seen.append(scores(trainer, valid_rows)[deciding])
                if seen[-1] > best["score"]:
                    weights = {name: own.clone() for name, own in trainer.model.state_dict().items()}
                    best.update(score=seen[-1], model=model, weights=weights)
                trial.report(seen[-1], len(seen))
                if trial.should_prune():
                    raise optuna.TrialPruned
                control.should_training_stop |= is_late

        trainer.add_callback(Judge())
        trainer.train()
        return max(seen)

    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(n_startup_trials=4, seed=0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=1, n_warmup_steps=2),
    )
    # As a user would begin, and so that a short budget is not lost to one slow draw.
    study.enqueue_trial({"model": MINILM, "steps": 400, "lr": 1e-4, "batch_size": 32})
    study.optimize(objective, timeout=max(deadline - time.monotonic(), 1), gc_after_trial=True)

    trainer = new_trainer(best["model"])
    trainer.model.load_state_dict(best["weights"])
    trials = [{**trial.params, "score": trial.value, "state": trial.state.name} for trial in study.trials]
    return {**scores(trainer, read_records(folder / "test.jsonl")), "model": best["model"], "trials": trials}


def _with_validation(folder: Path) -> tuple[list[Record], list[Record]]:
    """The training and the validation rows. Without a file of those, a tenth, with every label in it."""
    from sklearn.model_selection import train_test_split

    rows = read_records(folder / "train.jsonl")
    if (folder / "valid.jsonl").exists():
        return rows, read_records(folder / "valid.jsonl")
    labels = [row["label"] for row in rows]
    size = max(len(rows) // 10, len(set(labels)))
    kept, held_out = train_test_split(rows, test_size=size, stratify=labels, random_state=0)
    return kept, held_out


def main() -> None:
    began = time.monotonic()
    contender, folder, minutes = sys.argv[1:]
    if contender == "optuna":
        figures = with_optuna(Path(folder), began + 60 * float(minutes))
    else:
        figures = with_glotfit(Path(folder), float(minutes) if contender == "tune" else None)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
