"""The trainer: what every process of `train`, `resume` and `distill` does, from the lock to the results.

`run_job` is the outline. `Trainer` builds the model, the task and the loop, trains, and publishes.
All processes run the same lines, and only the main one writes.
"""

import gc
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from glotfit.commands.calibrate import calibrate_again
from glotfit.commands.evaluate import evaluate_by, with_by_column
from glotfit.commands.model import load
from glotfit.commands.model_files import open_model, save_model
from glotfit.commands.request import Request, scratch_folders
from glotfit.commands.results import edited_card_staying, write_predictions, write_report_and_card
from glotfit.commands.session import model_session
from glotfit.commands.training import data, setup
from glotfit.commands.training.setup import Job
from glotfit.commands.training.stages import CrossValidation, EarlierStage, Teaching
from glotfit.config.commands import EvaluateOptions, LoadOptions, PredictOptions, ResumeOptions
from glotfit.config.train import TrainSettings
from glotfit.data import Split
from glotfit.data.findings import counted
from glotfit.data.rows.cache import Chunks, TokenCache, stored_arrays
from glotfit.engine.checkpoints import disk_space_warning
from glotfit.engine.distributed.backends import make_learner
from glotfit.engine.distributed.group import Group, join_group
from glotfit.engine.learner import Diverged, Tensors, trainable
from glotfit.engine.loop import Loop
from glotfit.engine.memory import holding_weights
from glotfit.engine.precision import training_runtime
from glotfit.engine.process import Stop, private_random_state, release_freed_memory
from glotfit.engine.runtime import Runtime
from glotfit.engine.self_check import fallback_notice, prove_fast_path
from glotfit.engine.task import TaskInputs
from glotfit.engine.threads import usable_cores, using_threads
from glotfit.errors import GlotfitError, Interrupted, PeerLost, RunError, first_line
from glotfit.events import Notice, Saved
from glotfit.metrics.groups import has_languages, has_teacher, with_baseline
from glotfit.models.loading.pretrained import reusing_tokenizers
from glotfit.predictor import Evaluation, LabelPredictor, LanguageModel, Predictor
from glotfit.progress import phase
from glotfit.report.log import Log, TrackedRun, Trackers
from glotfit.report.results import SPLITS
from glotfit.report.terminal.screen import Screen
from glotfit.runs import ownership, publishing, rows
from glotfit.runs.folder import RunFolder
from glotfit.runs.predictions import Record, predictions_path, write_records
from glotfit.runs.remote import TakenOver
from glotfit.storage import disk
from glotfit.tasks import run_settings, run_spec
from glotfit.tokens.memo import TokenMemo

# By the name of a split.
Evaluators = dict[str, Callable[[], Evaluation]]
Baselines = dict[str, dict[str, Any]]


def run_job(run: RunFolder, request: Request | ResumeOptions) -> None:
    """Take the run to its end."""
    with _advice_on_interrupt(run), join_group() as group, reusing_tokenizers(), ExitStack() as stack:
        screen = Screen(quiet=not group.is_main_process)
        stack.enter_context(screen.watching())

        # The main process locks the folder, and puts in it all that training needs.
        own_job = None
        with group.sharing_errors(), model_session():
            if group.is_main_process:
                stack.enter_context(run.lock())
                run.pull()
                own_job = _set_up(run, request, group, screen)
                stack.enter_context(_rollback_on_refusal(run, own_job))
                run.push()
        job = group.broadcast(own_job)
        assert job is not None
        job.folder = run.inner(job.folder.path.name) if job.folder.is_successor else run
        if run.remote and not group.is_main_process and not group.local_rank:
            stack.callback(run.remote.release_copy)
        _sync(run, job.folder, group)

        # All processes train from that folder alone, so a new run and a resumed one take the same path.
        if group.broadcast(job.has_steps):
            with model_session():
                _train(run, job, group, screen)
        elif not job.folder.is_successor:
            with group.sharing_errors():
                if group.is_main_process and not run.report.exists():
                    _rewrite_report(run, screen)
            screen.say(f"{run} is finished. To train it further: {run.resume_command} --epochs N")

        with group.sharing_errors():  # also, the others return only once the files are there
            if group.is_main_process:
                setup.discard_unwanted_texts(job.folder)
                if job.folder.is_successor:
                    publishing.replace_run(run.path, job.folder.path)
                run.push()


def _set_up(run: RunFolder, request: Request | ResumeOptions, group: Group, screen: Screen) -> Job:
    with scratch_folders() as scratch:
        if isinstance(request, Request):
            return setup.train_job(request, group, scratch.work, screen)
        return setup.resume_job(run, request, group, scratch.work)


def _sync(run: RunFolder, folder: RunFolder, group: Group) -> None:
    """Make sure that every process sees the folder."""
    with group.sharing_errors():
        if not group.is_main_process and not group.local_rank:
            run.pull()  # on another node
    with group.sharing_errors():
        if not folder.exists:
            raise RunError(
                f"Process {group.rank} cannot see {run}.\n"
                "On several nodes, give --out a folder that they share, or a remote path."
            )


def _train(run: RunFolder, job: Job, group: Group, screen: Screen) -> None:
    with group.sharing_errors():
        setup.require_start(job.folder)
        settings = job.settings()
    with using_threads(settings.threads):
        trainer = Trainer(job.folder, settings, training_runtime(settings, group), screen)
        if trainer.settings.plain != settings.plain:
            job.changes["plain"] = True  # the run is to resume on the path that it fell back to
        with group.sharing_errors():
            if group.is_main_process:
                predicted = ["test"] if trainer.corpus.to_predict else []
                setup.commit(run, job, [*trainer.evaluators, *predicted])
        if job.folder.is_successor:
            name = job.folder.path.name
            screen.say(f"The earlier run in {run} stays as it is until this one, in {name}, is finished.")
        trainer.train()
    if job.folder.is_successor or not settings.keep_texts:
        # Its tokens are about to be moved or removed, which Windows refuses while they are mapped.
        del trainer
        gc.collect()


class Trainer:
    """Trains the model in a run's `checkpoints/start` on the run's rows."""

    def __init__(self, run: RunFolder, settings: TrainSettings, runtime: Runtime, screen: Screen) -> None:
        spec = run_spec(run).for_settings(dict(settings))
        self.run = run
        self.settings = spec.resolved_settings.parse(settings.model_dump(), f"{run.config}: ")
        self.runtime = runtime
        self.screen = screen
        self.is_main_process = runtime.group.is_main_process
        # A finished run that is trained further keeps its model until the new one has its scores.
        self.extends = run.finished

        # The model
        self._open_model()
        self._announce()

        # The task, which tokenizes the rows and plans the batches
        self.corpus = corpus = rows.open_corpus(run, spec.data_spec().label_class)
        cache = TokenCache(run.start, run.tokens)
        task_inputs = TaskInputs(corpus, cache, self._keep, runtime, screen.show)
        self.task = spec.task_class()(self.predictor, self.settings, task_inputs)
        if cache.reused:
            screen.say("Reusing the run's tokens.")

        # What scores it
        splits = {"valid": corpus.valid, "test": corpus.test}
        self._scored_rows = {name: self.task.rows_to_score(name, own) for name, own in splits.items() if own}
        self.evaluators: Evaluators = {
            name: partial(self._evaluate, name, self.predictor) for name in self._scored_rows
        }
        validate = None
        if "valid" in self.evaluators:  # they are scored after each epoch, and tokenized once
            validate = self.evaluators["valid"] = TokenMemo().serving(self.evaluators["valid"])

        # The learner, which holds the optimizer, and the loop
        network = self.predictor.torch_backend.network
        weights = sum(parameter.numel() for parameter in trainable(network).values())
        if warning := disk_space_warning(run.checkpoints, run.start, weights, settings, validate is not None):
            screen.show(warning)
        earlier_trainings = self.task.folds.count if self.task.folds else int(bool(self.task.self_training))
        if earlier_trainings and self.settings.max_minutes:  # they and the final model share the time
            minutes = self.settings.max_minutes / (earlier_trainings + 1)
            self.settings = self.settings.model_copy(update={"max_minutes": minutes})
        with holding_weights():
            self.learner = make_learner(self.task, self.settings, runtime, screen.show)
        self.loop = Loop(
            self.task, self.learner, run.checkpoints, validate, spec.score(self.settings.best_by)
        )
        self._stage = self._earlier_stage()

    def train(self) -> None:
        """Train to the end, and publish the results. A signal saves the run and raises Interrupted."""
        start_weights = self.learner.snapshot() if self.task.baselines_need_start else None
        try:
            with self.runtime.signals.deferred():
                baselines = self._baselines()
                if self._stage:
                    self._stage.complete()
                self._run_loop()
                if not self.extends:
                    self._publish_model()  # it can be used while a large test set is scored
                evaluations = self._final_evaluations(start_weights)
                self._publish_results(evaluations, baselines)
        except Stop as stop:
            message = f"Stopped and saved at {self._place()}. Go on with: {self.run.resume_command}"
            raise Interrupted(message, stop.signal_number) from None
        except Diverged:
            self._diverged()

    # Before the first step

    def _open_model(self) -> None:
        """Open the starting model. If the fast path fails on this device, the run becomes a plain one."""
        with private_random_state():
            self.predictor, self.info = open_model(self.run.start, self.settings.plain)
            if self.predictor.torch_backend.fast_path and self.run.read_record().plain:
                self.predictor, self.info = open_model(self.run.start, plain=True)
        self.runtime.adapt(self.predictor, self.screen.show)
        with holding_weights():
            fault = prove_fast_path(self.predictor, self.runtime, self.screen.show, learns=True)
        if fault is None:
            return
        if self.runtime.group.broadcast(self.run.has_work):  # a checkpoint fits only the path that wrote it
            raise RunError(
                f"{self.run} began on the fast path, which fails its check on {self.runtime.device}: "
                f"{fault}.\nGo on with another device, such as: {self.run.resume_command} --device cpu\n"
                "Or train a new run here, which will take the plain path."
            )
        self.screen.show(fallback_notice(fault, self.runtime))
        self.settings = self.settings.model_copy(update={"plain": True})
        self._open_model()

    def _announce(self) -> None:
        in_int8 = ", with int8 products in training" if self.settings.precision == "int8" else ""
        self.screen.say(f"Model: {self.settings.model}. Device: {self.runtime.describe()}{in_int8}.")
        threads = self.settings.threads
        if threads and threads > (cores := usable_cores()):
            message = f"--threads {threads} will be slow: this process may use {counted(cores, 'core')}."
            self.screen.show(Notice(message, warning=True))
        if reason := self.predictor.torch_backend.fallback:
            self.screen.say(f"Using the plain padded forward pass, not the fast path: {reason}.")

    def _keep(self, name: str, build: Callable[[], Chunks]) -> dict[str, Any]:
        """See `TaskInputs.keep`."""
        folder = self.run.checkpoints / name
        with disk.writing(self.run.checkpoints):
            arrays = stored_arrays(folder, build)
        if self.is_main_process:
            publishing.adopt(self.run.path, folder)
        return arrays

    def _earlier_stage(self) -> EarlierStage | None:
        """The trainings that come before the run's own, if there are any."""
        if self.task.folds:
            folds = CrossValidation(self.run, self.loop, self.screen, self._upload, self.task.folds)
            out_of_fold: Evaluators = {"valid": lambda: with_by_column(self.settings.by, folds.evaluation())}
            self.evaluators = out_of_fold | self.evaluators
            self.task.facts["folds"] = self.task.folds.count
            return folds
        if self.task.self_training:
            return Teaching(self.run, self.loop, self.screen, self._upload, self.task.self_training)
        return None

    def _baselines(self) -> Baselines:
        """The starting model's scores, found once, before any checkpoint is loaded."""
        if not self.task.scores_start or not self.evaluators:
            return {}
        if self.runtime.group.broadcast(self.run.baseline.exists()):
            return dict(disk.read_json(self.run.baseline))

        def scores(split: str, predictor: Predictor) -> dict[str, Any]:
            whose = "starting model" if predictor is self.predictor else "teacher"
            self.screen.say(f"Scoring the {whose} on the {SPLITS[split]} rows.")
            return self._evaluate(split, predictor).scores

        with self.learner.using_weights():
            baselines = {
                name: self.task.baseline_scores(name, partial(scores, name)) for name in self.evaluators
            }
        if self.is_main_process:
            disk.write_json(self.run.baseline, baselines)
        return baselines

    def _evaluate(self, split: str, predictor: Predictor) -> Evaluation:
        scored = self._scored_rows[split]
        return evaluate_by(self.settings.by, predictor, scored, self.runtime, EvaluateOptions.parse({}))

    # The steps

    def _run_loop(self) -> None:
        record = self.run.read_record()
        log = Log(self.run.log, self.settings.log_every)
        tracked = TrackedRun(
            folder=self.run.home,
            name=Path(self.run.name).name,
            identity=record.id,
            file_suffix=ownership.events_suffix(record),
            settings=self.settings.model_dump(),
        )
        trackers = Trackers(self.settings.track, tracked, self.settings.log_every, self.screen.show)
        with self.screen.training(), closing(trackers):
            for event in self.loop.run():
                if self.is_main_process:
                    for consumer in (log, self.screen, trackers):
                        consumer.show(event)
                    if isinstance(event, Saved):
                        self._upload()

    def _upload(self) -> None:
        """An outage must not end the run: the next checkpoint tries again."""
        try:
            self.run.push()
        except TakenOver:
            raise
        except RunError as error:
            message = f"{first_line(error)} {self._place().capitalize()} is saved only in {self.run.path}."
            self.screen.show(Notice(message, warning=True))

    def _place(self, further_steps: int = 0) -> str:
        """Such as "step 12", or "step 12 of fold 2"."""
        if self._stage and self._stage.loop:
            return f"step {self._stage.loop.progress.step + further_steps} of {self._stage.name}"
        return f"step {self.loop.progress.step + further_steps}"

    def _diverged(self) -> NoReturn:
        if self.extends:
            outcome = f"The finished model and its scores in {self.run} are unchanged."
        elif self._stage and self._stage.loop:
            outcome = f"There is no model, as {self._stage.name} comes first."
        else:
            self._publish_model()
            place = self.run.model.relative_to(self.run.home).as_posix()
            outcome = f"The last good weights, of step {self.loop.kept_step}, are in {self.run}/{place}."
        if self.is_main_process:
            self._upload()
        self.runtime.group.gather(None)
        raise RunError(
            f"The loss or its gradient is not finite at {self._place(further_steps=1)}.\n{outcome}\n"
            "Train again with a lower --lr, or with --precision fp32."
        ) from None

    # The results. Every process takes part, as the weights may be spread over them.

    def _final_evaluations(self, start_weights: Tensors | None) -> dict[str, Evaluation]:
        evaluations = {}
        for split, evaluate in self.evaluators.items():
            if split == "valid" and self.loop.best_evaluation:
                evaluations[split] = self.loop.best_evaluation
                continue
            self.screen.say(f"Scoring the {split} rows.")
            # After a refit, the validation rows can judge only the weights from before it.
            with self.learner.using_weights(self.loop.best if split == "valid" else self.loop.kept):
                evaluations[split] = evaluate()
        if not evaluations:
            return {}
        with self.learner.using_weights(start_weights):
            return self.task.with_baselines(evaluations, self.loop.refitted)

    def _publish_model(self) -> None:
        with self._publishing() as staged:
            self._save_model(staged)

    def _publish_results(self, evaluations: dict[str, Evaluation], baselines: Baselines) -> None:
        samples: list[Record] = []
        with self.learner.using_weights(self.loop.kept):
            self.task.facts |= self.task.closing_facts()
            if (
                isinstance(self.predictor, LanguageModel)
                and self.settings.keep_texts
                and self.is_main_process
            ):
                samples = self.predictor.samples(self.screen.show)
        with self._publishing() as staged:
            if self.extends:
                self._save_model(staged)
            if staged:
                with phase("Writing the results"):
                    self._write_results(staged, evaluations, baselines, samples)

    @contextmanager
    def _publishing(self) -> Iterator[RunFolder | None]:
        """For the main process, a copy of the results to change. The changes reach the run together."""
        if self.is_main_process:
            with self.run.publishing() as staged:
                yield staged
        else:
            yield None

    def _save_model(self, staged: RunFolder | None) -> None:
        release_freed_memory()  # the activations', as saving reads weights that training never touched
        with self.learner.using_weights(self.loop.kept, to_save=True):
            if staged:
                with edited_card_staying(staged.model):
                    save_model(self.predictor, staged.model, self.info)
                data.store_learned(staged, data.rows_learned_in(self.run, self.corpus, self.loop.refitted))

    def _write_results(
        self,
        staged: RunFolder,
        evaluations: dict[str, Evaluation],
        baselines: Baselines,
        samples: list[Record],
    ) -> None:
        record = staged.read_record()
        if record.extension:  # its settings become the run's own
            settings = run_settings(staged).model_copy(update=record.extension)
            setup.write_config(staged, record.task, settings)
            disk.write_json(staged.record, record.model_dump(mode="json", exclude={"extension"}))

        disk.remove(staged.predictions)
        metrics: dict[str, Any] = {"task": record.task, "train": self._facts(), "valid": None, "test": None}
        metrics |= setup.tuned_record(record).get("results", {})
        warnings = []
        for split, evaluation in evaluations.items():
            metrics[split] = evaluation.scores
            setbacks = []
            if baselines:
                metrics[split] = with_baseline(evaluation.scores, baselines[split])
                setbacks = self._setbacks(metrics[split])
            metrics[split] = metrics[split] | {"learned_rows": self.corpus.division.learned_rows(split)}
            warnings += [f"{split}: {text}" for text in evaluation.warnings + setbacks]
            write_predictions(staged, split, evaluation.records(), self.settings.keep_texts)
        if samples:
            write_records(staged.samples, samples)
        self.task.postprocess(staged, metrics, self.settings)
        disk.write_json(staged.metrics, metrics | {"warnings": warnings})
        if self.extends:
            calibrate_again(self.run, staged, self.screen.show)
        if self.corpus.to_predict:
            self._predict_test_rows(staged, self.corpus.to_predict)
        write_report_and_card(staged, self.screen.show)

    def _predict_test_rows(self, staged: RunFolder, test: Split) -> None:
        """For a test file without answers. The saved model answers, as only that one is calibrated."""
        placement = self.settings.model_dump(include={"device", "plain", "threads"})
        model = load(staged.model, LoadOptions.parse(placement | {"precision": self.runtime.precision}))
        if not self.settings.keep_texts and not isinstance(model.predictor, LabelPredictor):
            self.screen.say("The test rows get no predictions, as those would hold your text.")
            return
        self.screen.say("Predicting for the test rows.")
        with model.running(model.options, self.screen) as executor:
            answers = model.predictor.predict(test, executor, PredictOptions.parse({}), self.screen.show)
            records = ({"id": row.id, "line": row.line} | columns for row, columns in answers)
            write_records(predictions_path(staged, "test"), records)

    def _facts(self) -> dict[str, Any]:
        progress = self.loop.progress
        return {
            "seconds": progress.seconds,
            "examples": progress.examples,
            "tokens": progress.tokens,
            "steps": progress.step,
            "best_step": self.loop.kept_step,
            "refit_step": self.task.plan.refit_step if self.loop.refitted else None,
            "precision": "int8" if self.learner.products == "int8" else self.runtime.precision,
            "fast_path": self.predictor.torch_backend.fast_path,
            **self.task.facts,
        }

    def _setbacks(self, scores: dict[str, Any]) -> list[str]:
        """A line naming the languages that score worse than they did with the starting model."""
        if has_teacher(scores):
            return []  # a student is expected to lose something, and its tables say how much
        score = self.loop.best_by
        worse = {}
        for lang, after in scores["by_lang"].items():
            before = scores["baseline_by_lang"][lang]
            if after.get(score.name) is not None and score.signed(after) < score.signed(before):
                worse[lang] = f"({score.format(before[score.name])} to {score.format(after[score.name])})"
        if not worse:
            return []
        if not has_languages(scores["by_lang"]):
            return [f"Training made {score.name} worse {' '.join(worse.values())}. Try a lower --lr."]
        languages = ", ".join(f"{lang} {change}" for lang, change in worse.items())
        advice = "Try a lower --lr, or add data in these languages."
        return [f"Training made {score.name} worse for {languages}. {advice}"]


def _rewrite_report(run: RunFolder, screen: Screen) -> None:
    """For a finished run that has none."""
    try:
        with run.publishing() as staged:
            write_report_and_card(staged, screen.show)
    except RunError as error:  # such as predictions that were deleted on purpose
        screen.show(Notice(f"There is no report: {first_line(error)}", warning=True))


@contextmanager
def _rollback_on_refusal(run: RunFolder, job: Job) -> Iterator[None]:
    """Some settings can be judged only by the task or the device, once the new run has its folder."""
    try:
        yield
    except (Interrupted, PeerLost):
        raise
    except GlotfitError:
        with suppress(GlotfitError):  # the first error is the one to tell
            setup.rollback(job)
            if job.is_new:
                run.push()
        raise


@contextmanager
def _advice_on_interrupt(run: RunFolder) -> Iterator[None]:
    """Outside the loop a signal does not wait, as there is nothing unsaved."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        folder = run.current()
        if folder.start.is_dir() and not folder.finished:
            advice = f"Go on with: {run.resume_command}"
        else:
            advice = "Repeat the command to go on."
        raise Interrupted(f"Stopped. {advice}", getattr(interrupt, "signal_number", signal.SIGINT)) from None
