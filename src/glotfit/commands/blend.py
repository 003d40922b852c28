"""`blend`: from finished runs to one run that answers with all their models."""

import os
import shutil
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, reduce
from operator import or_
from pathlib import Path
from typing import Any

import numpy as np

from glotfit._version import __version__
from glotfit.commands.blend_rows import JudgingRows, MemberRun, blend_corpus, joined, judging_rows
from glotfit.commands.evaluate import with_by_column
from glotfit.commands.guard import refuse_replacing_inputs
from glotfit.commands.model import LoadedModel, running_members
from glotfit.commands.request import Scratch, scratch_folders
from glotfit.commands.results import read_results, write_predictions, write_report_and_card
from glotfit.commands.training.data import MEMORY, anchored_specs, store_learned
from glotfit.config.blend import BlendOptions
from glotfit.config.commands import EvaluateOptions, LoadOptions
from glotfit.config.data import DataOptions
from glotfit.config.files import config_text
from glotfit.config.train import DeviceOptions, TrainSettings
from glotfit.data import Corpus, Split, load_split, stage
from glotfit.data.findings import counted
from glotfit.data.rows.division import LearnedRows
from glotfit.errors import RunError, SettingsError
from glotfit.events import Notice
from glotfit.metrics.score import LOSS
from glotfit.models.backends import Executor
from glotfit.models.loading.checksums import CHECKSUMS, checksums_of, refuse_damaged
from glotfit.predictor import Evaluation
from glotfit.progress import phase
from glotfit.report.card import model_card
from glotfit.report.results import SPLITS, Results
from glotfit.report.terminal.check import print_findings
from glotfit.report.terminal.screen import Screen
from glotfit.runs import rows
from glotfit.runs.calibration import CALIBRATED_ROWS
from glotfit.runs.folder import RunFolder
from glotfit.runs.records import (
    BLEND_MODEL_FORMAT,
    BLEND_RUN_FORMAT,
    MODEL_INFO,
    BlendMember,
    ModelInfo,
    RunRecord,
)
from glotfit.storage import disk
from glotfit.tasks import TASKS, task_spec

_CARD = "README.md"
# Beside the settings for reading, those of a member that decide the rows and how they are judged.
_INHERITED = {*DataOptions.model_fields, "data", "valid", "test", "by", "weight", "seed", "best_by", "folds"}


def blend(runs: Sequence[str | os.PathLike[str]], options: BlendOptions) -> RunFolder:
    """Make the blend, unless it is there already."""
    if len(runs) < 2:
        raise SettingsError("Name at least two runs, as in: glotfit blend runs/a runs/b --out runs/blend")
    if not options.out:
        raise SettingsError("Name the folder for the blend with --out, as in: --out runs/blend")
    if len(options.weights) not in (0, 1, len(runs)):
        raise SettingsError(
            f"--weights has {len(options.weights)} numbers for {len(runs)} runs. Give one for each, or equal."
        )
    results = [read_results(RunFolder(run).readable()) for run in runs]
    _validate_members(results)
    out = RunFolder(options.out)
    out.check_free()

    screen = Screen()
    with scratch_folders() as scratch, screen.watching():
        named: list[str] = [split for split in ("valid", "test") if split in options.model_fields_set]
        specs = {split: stage(getattr(options, split), scratch.inputs) for split in named}
        members = {f"The member {own.run}": own.run.name for own in results}
        refuse_replacing_inputs(out, [spec for own in specs.values() for spec in own], members)
        with out.lock():
            out.pull()
            out.check_free()  # a remote folder can be seen only now
            blending = _Blending(results, specs, options, scratch, screen)
            if _is_there(out, blending.record, options.overwrite):
                screen.say(f"{out} is this blend already.")
            else:
                with out.replacing() as staged:
                    blending.write(staged)
                for successor in out.successors():  # an unfinished run that was to replace the earlier one
                    disk.remove(successor.path)
            out.push()
    return out.readable()


def _validate_members(runs: list[Results]) -> None:
    first = runs[0]
    seen = set()
    for results in runs:
        if task_spec(results.spec.name).blend is None:
            possible = " and ".join(name for name in TASKS if task_spec(name).blend)
            raise SettingsError(
                f"`blend` is for {possible} runs, and {results.run} is for {results.spec.name}."
            )
        if results.spec.name != first.spec.name:
            raise RunError(
                f"{first.run} is for {first.spec.name} and {results.run} for {results.spec.name}. "
                "Blend runs of one task."
            )
        if (place := results.run.path.resolve()) in seen:
            raise SettingsError(f"{results.run} is named twice. To weigh it more, give --weights.")
        seen.add(place)
        refuse_damaged(results.run.model, results.info)


def _is_there(out: RunFolder, record: RunRecord, overwrite: bool) -> bool:
    """Whether the command is a repetition. Any other run in the folder is refused."""
    if not out.exists:
        return False
    earlier = out.read_record()  # a run of a newer format is not ours to replace
    if overwrite or not out.has_work:
        return False
    compared = {"sources", "requested", "data"}
    if earlier.model_dump(include=compared) != record.model_dump(include=compared):
        raise RunError(
            f"{out} holds a different run.\nChoose another --out, or add --overwrite to replace it."
        )
    return True


@dataclass(frozen=True)
class _Scores:
    """Of one split."""

    evaluation: Evaluation
    by_member: list[dict[str, Any]]  # each one's overall scores on the same rows


class _Blending:
    """One call of `blend`. It finds the rows at once, and runs a model only where no stored output serves."""

    def __init__(
        self,
        results: list[Results],
        specs: dict[str, list[str]],
        options: BlendOptions,
        scratch: Scratch,
        screen: Screen,
    ) -> None:
        """`specs` name the data of those splits that are not the members' own."""
        self.options = options
        self.specs = specs
        self.scratch = scratch
        self.screen = screen
        self.spec = task_spec(results[0].spec.name)
        assert self.spec.blend is not None
        blend_class = self.spec.blend()
        infos = [own.info for own in results]
        self.task_keys = blend_class.describe([own.run.name for own in results], infos)
        self.members = [MemberRun(own, scratch.work) for own in results]
        self.blend = blend_class(self._info(np.full(len(results), 1 / len(results))), infos)
        # The member whose settings say how data is read.
        self.lead = next((member for member in self.members if member.corpus), self.members[0]).results

        self.judging: dict[str, JudgingRows] = {}
        for split in ("valid", "test"):
            candidates = self._candidates(split)
            if candidates and "valid" in self.judging:  # rows that choose the weights cannot test them
                is_new = ~LearnedRows.of(self.judging["valid"].split).among(candidates)
                candidates = candidates if is_new.all() else candidates.part(is_new)
            if candidates:
                judging = judging_rows(split, candidates, self.members, self.blend)
                if judging.left_out:
                    left_out = counted(judging.left_out, f"{SPLITS[split]} row")
                    screen.say(f"Leaving out {left_out} of {len(candidates):,}, which a member has learned.")
                if judging.left_out and split == "valid":
                    screen.say("Members that have the same --valid, or --folds, can be judged on more rows.")
                if judging.split:
                    self.judging[split] = judging
        valid, test = (
            self.judging[name].split if name in self.judging else None for name in ("valid", "test")
        )
        self.corpus = blend_corpus(self.members, valid, test, scratch.work)
        self.keep_texts = all(own.settings.keep_texts for own in results)

    def _candidates(self, split: str) -> Split | None:
        if split not in self.specs:
            return joined((member.scored(split) for member in self.members), self.scratch.work)
        if self.specs[split] == ["none"]:
            return None
        reading = self.lead.settings.model_dump(include=set(DataOptions.model_fields), exclude_defaults=True)
        options = self.blend.data_options(EvaluateOptions.parse(reading), labelled=True)
        named, findings = load_split(
            self.spec.data_spec(),
            self.specs[split],
            self.lead.settings.model_copy(update={"label_kind": options.label_kind}),
            labels=self.blend.labels,
            trained_columns=self.lead.info.columns,
            trained_languages=self.lead.info.languages,
            workdir=self.scratch.work,
        )
        print_findings(findings, self.screen.console)
        return named

    # The weights and the scores

    @cached_property
    def _models(self) -> list[LoadedModel]:
        return [LoadedModel.open(member.run.model, self._placement) for member in self.members]

    @property
    def _placement(self) -> LoadOptions:
        given = self.options.model_dump(include=set(DeviceOptions.model_fields), exclude_unset=True)
        return LoadOptions.parse(given)

    def _running(self) -> AbstractContextManager[Executor]:
        return running_members(self.blend, self._models, self._placement, self.screen)

    def _weights_and_scores(self) -> tuple[np.ndarray, dict[str, _Scores]]:
        count = len(self.members)
        outputs = {
            split: self.blend.member_outputs(list(own.split), own.stored, self._running)
            for split, own in self.judging.items()
        }
        weights = np.broadcast_to(self.options.weights or 1.0, count)
        if not self.options.weights and "valid" in outputs:
            with phase("Fitting the weights"):
                weights = outputs["valid"].fitted_weights(count)
        elif not self.options.weights:
            self.screen.say("The weights are equal, as no validation row is new to all members.")
        weights = weights / weights.sum()

        scores = {}
        for split, own in outputs.items():
            by_member = [own.evaluation(alone).scores["overall"] for alone in np.eye(count)]
            scores[split] = _Scores(with_by_column(self.lead.settings.by, own.evaluation(weights)), by_member)
        return weights, scores

    def _warnings(self, metrics: dict[str, Any], scores: dict[str, _Scores]) -> Iterator[str]:
        score = self.spec.score(self.lead.settings.best_by or LOSS.name)
        for split, own in scores.items():
            yield from (f"{split}: {text}" for text in own.evaluation.warnings)
        # Test rows are no ground for a choice, so only the validation rows give advice.
        if "valid" not in scores or metrics["valid"]["overall"].get(score.name) is None:
            return
        overall = metrics["valid"]["overall"]
        name, best = max(
            zip(self._names, scores["valid"].by_member, strict=True), key=lambda own: score.signed(own[1])
        )
        if score.signed(best) > score.signed(overall):
            yield (
                f"valid: The blend does not beat its member {name}: {score.title} is "
                f"{score.format(overall[score.name])} against {score.format(best[score.name])}."
            )

    # The run

    @cached_property
    def _names(self) -> list[str]:
        """A card must not show where the user keeps a run. Equal names get the member's number."""
        names = [Path(os.path.abspath(member.run.name)).name for member in self.members]  # noqa: PTH100
        counts = Counter(names)
        return [name if counts[name] == 1 else f"{name} ({at})" for at, name in enumerate(names, 1)]

    def _info(self, weights: np.ndarray) -> ModelInfo:
        infos = [member.results.info for member in self.members]
        return ModelInfo(
            format_version=BLEND_MODEL_FORMAT,
            task=self.spec.name,
            columns=infos[0].columns,
            languages=dict(reduce(or_, (Counter(info.languages) for info in infos))),
            base=_common_base([info.base or {} for info in infos]),
            members=[
                BlendMember(name=name, weight=weight, base=info.base or {})
                for name, weight, info in zip(self._names, weights.tolist(), infos, strict=True)
            ],
            **self.task_keys,
        )

    @cached_property
    def record(self) -> RunRecord:
        lead = self.lead.record
        splits = (
            self.corpus.splits() if self.corpus else {name: own.split for name, own in self.judging.items()}
        )
        data = {name: {"rows": len(own), "fingerprint": own.fingerprint} for name, own in splits.items()}
        check = (
            self.corpus.to_json(keep_texts=self.keep_texts) if self.corpus else lead.check | {"findings": []}
        )
        values = lead.model_dump(include={"task", "hardware", "git_commit"}) | {
            "format_version": BLEND_RUN_FORMAT,
            "id": uuid.uuid4().hex[:16],
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "versions": lead.versions | {"glotfit": __version__},
            "requested": {"weights": self.options.weights},
            "data": {"train": lead.data["train"]} | data,
            "check": check,
            "members": self._names,
            # A model's record has the checksums of its weights, and its calibration.
            "sources": {
                f"member-{at}": disk.checksum(member.run.model / MODEL_INFO)
                for at, member in enumerate(self.members, 1)
            },
        }
        return RunRecord.parse(values)

    def _settings(self) -> TrainSettings:
        """Those that gave the rows. A blend has none for training."""
        settings = self.lead.settings
        values = settings.model_dump(include=_INHERITED, exclude_defaults=True)
        values["seed"] = getattr(settings, "split_seed", settings.seed)
        values |= anchored_specs(values, self.lead.run.home.absolute())
        for split, specs in anchored_specs(self.specs, Path.cwd()).items():
            values[split] = [spec.replace(str(self.scratch.inputs), MEMORY) for spec in specs]
        if not _has_folds(self.corpus):
            values.pop("folds", None)
        return self.spec.settings.parse(values | {"keep_texts": self.keep_texts})

    def _facts(self, weights: np.ndarray, scores: dict[str, _Scores]) -> dict[str, Any]:
        """`train` in metrics.json: what the members' trainings add up to."""
        trainings = [member.results.metrics["train"] for member in self.members]
        facts = {
            key: sum(own[key] for own in trainings) for key in ("seconds", "examples", "tokens", "steps")
        }
        facts |= {"best_step": facts["steps"], "refit_step": None}
        if _has_folds(self.corpus):
            facts["folds"] = next(own["folds"] for own in trainings if own.get("folds"))
        elif "valid" in self.judging and self.judging["valid"].is_outdated:
            facts["refit_step"] = sum(own.get("refit_step") or own["steps"] for own in trainings)
        facts["members"] = [
            {"name": name, "weight": float(weights[at])}
            | {split: own.by_member[at] for split, own in scores.items()}
            for at, name in enumerate(self._names)
        ]
        return facts

    def _calibrated_test_rows(self) -> int:
        """How many `calibrate` used for a member, whose calibration is a part of the blend."""
        tests = (member.results.metrics["test"] or {} for member in self.members)
        return int(min(max(test.get(CALIBRATED_ROWS, 0) for test in tests), len(self.judging["test"].split)))

    def write(self, staged: RunFolder) -> None:
        weights, scores = self._weights_and_scores()
        disk.write_json(staged.record, self.record.to_json())
        with disk.new_file(staged.config) as file:
            file.write(config_text(self.spec.name, self._settings()))
        if self.corpus:
            rows.store_corpus(staged, self.corpus, self.scratch.work)
            if not self.keep_texts:
                rows.discard_texts(staged)
        store_learned(staged, reduce(or_, (member.learned for member in self.members)))
        with phase("Copying the members"):
            self._write_model(staged.model, self._info(weights))

        metrics: dict[str, Any] = {"task": self.spec.name, "train": self._facts(weights, scores)}
        metrics |= {"valid": None, "test": None}
        for split, own in scores.items():
            metrics[split] = own.evaluation.scores | {"learned_rows": self.judging[split].left_out}
            write_predictions(staged, split, own.evaluation.records(), self.keep_texts)
        self.blend.finish(staged, metrics)
        if "test" in scores and "test" not in self.specs and (calibrated := self._calibrated_test_rows()):
            metrics["test"][CALIBRATED_ROWS] = calibrated
        disk.write_json(staged.metrics, metrics | {"warnings": list(self._warnings(metrics, scores))})
        write_report_and_card(staged, self.screen.show)
        if any(_has_rules(member.results.info) for member in self.members):
            message = (
                "A member's thresholds and abstention do not pass to the blend. `calibrate` gives it its own."
            )
            self.screen.show(Notice(message))

    def _write_model(self, folder: Path, info: ModelInfo) -> None:
        with disk.new_folder(folder) as partial:
            for member, target in zip(self.members, info.member_folders(partial), strict=True):
                _copy_model(member.run, target)
            disk.write_json(partial / MODEL_INFO, info.to_json() | {CHECKSUMS: checksums_of(partial)})
            with disk.new_file(partial / _CARD) as file:
                file.write(model_card(info, snippet="", reporter=self.spec.reporter()))


def _has_folds(corpus: Corpus | None) -> bool:
    return corpus is not None and corpus.folds is not None


def _has_rules(info: ModelInfo) -> bool:
    """Whether `calibrate` has chosen what this model answers."""
    values = info.to_json()
    calibration = values.get("calibration", {})
    return bool(calibration.get("thresholds") or calibration.get("abstention") or values.get("recall_target"))


def _common_base(bases: list[dict[str, Any]]) -> dict[str, Any]:
    """For the card of the blend, and of what is trained from it."""
    pretrained = [base for base in bases if base.get("name")]
    licences = {base.get("license") for base in pretrained}
    return {
        "name": " and ".join(dict.fromkeys(base["name"] for base in pretrained)) or None,
        "license": licences.pop() if len(licences) == 1 else None,
    }


def _copy_model(run: RunFolder, target: Path) -> None:
    """The model's own files, without its card and whatever the user has put beside them.

    Weights are linked where the disk allows. glotfit replaces a file and never writes into it.
    """
    for name in run.own_files():
        source = run.path / name
        if not source.is_relative_to(run.model) or source.name.startswith("README."):
            continue
        copy = target / source.relative_to(run.model)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if source.suffix == ".safetensors":
            disk.link_or_copy(source, copy)
        else:
            shutil.copyfile(source, copy)
