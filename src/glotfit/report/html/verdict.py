"""The report's opening: the main score with its intervals, and what the scores mean in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from glotfit.data.findings import counted
from glotfit.metrics.bootstrap import OVERALL, group_counts, interval, resampled
from glotfit.metrics.groups import defined, has_teacher
from glotfit.metrics.score import Score
from glotfit.report import classes
from glotfit.report.blends import REFIT_NOTE, is_blend
from glotfit.report.parts import Remark, language_name
from glotfit.report.reporter import Rival
from glotfit.report.results import SPLITS, Results
from glotfit.report.score_tables import FEW_ROWS, TINY_SET, first_few, folds_note, refit_note, used_rows_notes
from glotfit.report.students import other_languages
from glotfit.runs.predictions import Record, record_groups

# The validation loss must have risen by this share over its lowest to be called overfitting.
_RISE = 0.05
_MOST_DATA_WARNINGS = 3


@dataclass(frozen=True)
class Estimate:
    lang: str  # or OVERALL
    rows: int
    groups: int  # how many of them are independent: translations of one text count once
    value: float | None
    interval: tuple[float, float] | None
    baseline: float | None

    @property
    def name(self) -> str:
        return "overall" if self.lang == OVERALL else language_name(self.lang)


@dataclass(frozen=True)
class Estimates:
    score: Score
    overall: Estimate
    by_lang: list[Estimate]


def estimate(results: Results, split: str, records: list[Record]) -> Estimates:
    """The main score, overall and for each language."""
    stored = results.metrics[split]
    measures = results.reporter.measures(results, records)
    score = results.main_score(split, measures)
    name = score.name

    langs = [record["lang"] for record in records]
    groups = record_groups(records)
    counts = group_counts(langs, groups)
    resamples = resampled(measures[name], langs, groups) if name in measures else {}
    baselines = {OVERALL: stored.get("baseline", {}), **stored.get("baseline_by_lang", {})}

    estimates = []
    for lang, scores in {OVERALL: stored["overall"], **stored["by_lang"]}.items():
        value = scores.get(name)
        bounds = None
        if resamples:
            value = defined(resamples[lang][0])
            bounds = interval(resamples[lang])
        baseline = baselines.get(lang, {}).get(name)
        estimates.append(Estimate(lang, scores["rows"], counts[lang], value, bounds, baseline))
    return Estimates(score, estimates[0], estimates[1:])


class Verdict(NamedTuple):
    findings: list[Remark]  # of the model, the plainest first
    next_step: str
    notes: list[Remark]  # of the training and the data


def verdict(results: Results, split: str, records: list[Record], estimates: Estimates) -> Verdict:
    """The verdict on a run that was scored."""
    reporter = results.reporter
    findings = [
        *reporter.outcome(results, split, records),
        *_against_baselines(results, split, records, estimates),
        *_languages(estimates),
        *reporter.remarks(results, split, records),
    ]
    if has_teacher(results.metrics[split]):
        findings.append(other_languages(results, estimates.score))
    notes = [
        *_used_rows(results),
        *_few_rows(results, estimates),
        *_refit(results),
        *_small_validation_set(results, split),
        _overfitting(results),
        *_warnings(results, split),
        *_data_warnings(results),
    ]
    next_step = _remedy(results, split, records) if _has_weakness(findings) else reporter.use
    if _has_weakness([*findings, *notes]):
        return Verdict(_without_ticks(findings), next_step, _without_ticks(notes))
    return Verdict(findings, next_step, notes)


def unscored_verdict(results: Results) -> Verdict:
    """The verdict on a run that has neither validation nor test rows."""
    if "classes" in results.metrics["train"]:
        findings = [Remark("plain", classes.UNSCORED_NOTE)]
        return Verdict(findings, classes.next_step("RUN"), list(_data_warnings(results)))
    return Verdict(
        [Remark("bad", "This run was never scored on held-out rows.")],
        "Judge it on labelled rows that it has not learned: `glotfit evaluate RUN DATA`",
        [_overfitting(results), *_data_warnings(results)],
    )


def _has_weakness(remarks: list[Remark]) -> bool:
    return any(remark.tone == "bad" for remark in remarks)


def _without_ticks(remarks: list[Remark]) -> list[Remark]:
    return [replace(remark, tone="plain") if remark.tone == "good" else remark for remark in remarks]


def _remedy(results: Results, split: str, records: list[Record]) -> str:
    if has_teacher(results.metrics[split]):
        return "Give the student more texts, which need no labels: `glotfit distill TEACHER TEXTS --out NEW`"
    if remedy := results.reporter.remedy(results, split, records):
        return remedy
    task = results.spec.name
    if "trials" in results.metrics or results.spec.tuner is None:
        return f"Add rows like those that it gets wrong: `glotfit train {task} DATA MORE --out NEW`"
    return f"Look for a better starting model: `glotfit tune {task} DATA --max-minutes 30 --out NEW`"


def _against_baselines(
    results: Results, split: str, records: list[Record], estimates: Estimates
) -> list[Remark]:
    headline = _headline(results, split, estimates)
    rival = results.reporter.rival(results, split, records, estimates.score)
    against_rival = _against_rival(rival, estimates) if rival else None
    if against_rival is None:
        return [headline]
    return (
        [headline, against_rival]
        if against_rival.tone == "good"
        else [*_without_ticks([headline]), against_rival]
    )


def _headline(results: Results, split: str, estimates: Estimates) -> Remark:
    reporter = results.reporter
    score = estimates.score
    overall = estimates.overall
    rows = counted(overall.rows, f"{SPLITS[split]} {reporter.row_name}")
    if overall.groups < overall.rows:
        rows += f" in {counted(overall.groups, 'group')}"
    fact = f"{score.heading} is {_with_interval(score, overall)} on {rows}."
    baseline = reporter.baseline(results, split, score)
    if baseline is None or overall.value is None or overall.interval is None:
        return Remark("plain", fact)

    other = f"{baseline.name}, at {score.format(baseline.value)}"
    gains = [score.gain(bound - baseline.value) for bound in overall.interval]
    if has_teacher(results.metrics[split]) and min(gains) <= 0:
        if max(gains) < 0:
            return Remark("plain", f"{fact} That is behind {other}.")
        return Remark(
            "plain" if overall.groups < FEW_ROWS else "good", f"{fact} That is within noise of {other}."
        )
    if min(gains) > 0 and overall.groups < TINY_SET:
        unit = "group" if overall.groups < overall.rows else reporter.row_name
        too_few = f"so few {unit}s cannot show it clearly"
        return Remark("plain", f"{fact} That is better than {other}, but {too_few}.")
    if min(gains) > 0:
        return Remark("good", f"{fact} That is clearly better than {other}.")
    if max(gains) < 0:
        worse = "worse" if overall.groups < TINY_SET else "clearly worse"
        return Remark("bad", f"{fact} That is {worse} than {other}.")
    # The interval is of this score alone. It cannot show a small gain over a model scored on the same rows.
    if reporter.baseline_is_starting_model and score.gain(overall.value - baseline.value) > 0:
        return Remark("plain", f"{fact} That is better than {other}, but by less than the interval.")
    return Remark("bad", f"{fact} That is not clearly different from {other}.")


def _against_rival(rival: Rival, estimates: Estimates) -> Remark | None:
    """Both get the same resamples, so the interval is of their difference. None if a score is undefined."""
    score = estimates.score
    langs = [record["lang"] for record in rival.records]
    groups = record_groups(rival.records)
    own = resampled(rival.own, langs, groups)[OVERALL]
    its = resampled(rival.its, langs, groups)[OVERALL]
    gains = score.gain(1) * (own - its)  # the gain itself, and then each resample's
    bounds = interval(gains)
    if bounds is None:
        return None

    rows = len(langs)
    where = "the same rows" if rows == estimates.overall.rows else f"a sample of {rows:,} of the rows"
    low, high = (score.format(bound, "+") for bound in bounds)
    facts = (
        f"{score.format(own[0])} against {score.format(its[0])} on {where}, "
        f"a gain of {score.format(gains[0], '+')} (likely {low} to {high})"
    )
    if gains[0] <= 0:
        return Remark("bad" if gains[0] < 0 else "plain", f"Training did not beat {rival.name}: {facts}.")
    if bounds[0] > 0 and len(set(groups)) >= TINY_SET:
        return Remark("good", f"Training clearly beat {rival.name}: {facts}.")
    return Remark("plain", f"Training did not clearly beat {rival.name}: {facts}.")


def _used_rows(results: Results) -> Iterator[Remark]:
    for split in results.splits:
        scores = results.metrics[split]
        # Validation rows are there to choose with, so only test scores are spoilt by `calibrate`.
        is_spoilt = split == "test" and scores.get("calibrated_rows")
        if notes := used_rows_notes(scores):
            tone: Any = "bad" if is_spoilt else "plain"
            yield Remark(tone, " ".join([f"{SPLITS[split].capitalize()} rows:", *notes]))


def _refit(results: Results) -> Iterator[Remark]:
    if results.refit_step:
        yield Remark("plain", REFIT_NOTE if is_blend(results.metrics) else refit_note(results.refit_step))
    if results.folds:
        yield Remark("plain", folds_note(results.folds))


def _with_interval(score: Score, estimate: Estimate) -> str:
    if estimate.value is None:
        return "undefined"
    if estimate.interval is None:
        return score.format(estimate.value)
    low, high = estimate.interval
    return f"{score.format(estimate.value)} (likely {score.format(low)} to {score.format(high)})"


def _languages(estimates: Estimates) -> Iterator[Remark]:
    scored = [estimate for estimate in estimates.by_lang if estimate.value is not None]
    if len(scored) > 1:
        yield _weakest_language(estimates.score, scored)
    undefined = [estimate.name for estimate in estimates.by_lang if estimate.value is None]
    if undefined and len(estimates.by_lang) == 1:
        yield Remark("bad", "The score is undefined, as the rows are all of one kind.")
    elif undefined:
        yield Remark(
            "bad", f"The score is undefined for {first_few(undefined)}, whose rows are all of one kind."
        )


def _weakest_language(score: Score, scored: list[Estimate]) -> Remark:
    weakest, *_, best = sorted(scored, key=lambda estimate: score.signed({score.name: estimate.value}))
    if weakest.value == best.value:
        return Remark("plain", "No language is the weakest: they all score the same.")
    fact = f"The weakest language is {weakest.name}, at {_with_interval(score, weakest)}"
    if weakest.interval is None or best.interval is None:
        return Remark("plain", f"{fact}. The best is {best.name}.")
    lower, higher = sorted([weakest.interval, best.interval])
    if lower[1] >= higher[0]:
        return Remark("plain", f"{fact}, but within noise of the best, {best.name}.")
    if min(weakest.groups, best.groups) < TINY_SET:
        return Remark("plain", f"{fact}, behind the best, {best.name}, on too few rows to be sure.")
    return Remark("bad", f"{fact}, clearly behind the best, {best.name}.")


def _few_rows(results: Results, estimates: Estimates) -> Iterator[Remark]:
    row_name = results.reporter.row_name
    few = [estimate.name for estimate in estimates.by_lang if estimate.rows < FEW_ROWS]
    if few:
        where = f" in {first_few(few)}" if len(estimates.by_lang) > 1 else ""
        yield Remark(
            "plain",
            f"There are fewer than {FEW_ROWS} {row_name}s to score{where}, too few to be sure of much.",
        )


def _small_validation_set(results: Results, split: str) -> Iterator[Remark]:
    said_by_the_check = any("validation set is small" in remark.text for remark in _data_warnings(results))
    if "valid" not in results.splits or said_by_the_check:
        return
    if results.refit_step or results.folds:
        return  # the validation rows did not choose the weights
    rows = results.metrics["valid"]["overall"]["rows"]
    # Where the validation rows are the ones shown, `_few_rows` covers all but a tiny set.
    if rows < (TINY_SET if split == "valid" else FEW_ROWS):
        size = counted(rows, results.reporter.row_name)
        yield Remark(
            "plain",
            f"The validation set is small: only {size}. What it chose, such as the weights to keep, is "
            "partly chance. Give a larger one with --valid.",
        )


def _overfitting(results: Results) -> Remark:
    losses = {line["step"]: line["valid"]["overall"].get("loss") for line in results.log("evaluation")}
    losses = {step: loss for step, loss in losses.items() if loss is not None}
    if is_blend(results.metrics):
        return Remark("plain", "The members' own reports say whether they overfit.")
    if "valid" not in results.splits:
        return Remark("plain", "Overfitting cannot be judged: there were no validation rows.")
    if results.folds:
        return Remark("plain", "Overfitting cannot be judged: each fold was scored only at its end.")
    if len(losses) < 2:
        return Remark("plain", "Overfitting cannot be judged: there was only one evaluation (--eval-every).")

    lowest_step = min(losses, key=lambda step: losses[step])
    last_step = max(losses)
    kept_step = results.metrics["train"]["best_step"]
    kept = f"The weights kept are the {'last' if results.refit_step else 'best'}, of step {kept_step:,}."
    if losses[last_step] > losses[lowest_step] * (1 + _RISE):
        rise = (
            f"the validation loss rose from {losses[lowest_step]:.3f} to {losses[last_step]:.3f} "
            f"after step {lowest_step:,}"
        )
        if _training_loss_fell(results, lowest_step, last_step):
            advice = "More data or fewer epochs would help."
            return Remark("bad", f"The model overfits: {rise}, while the training loss fell. {kept} {advice}")
        return Remark("bad", f"Training was unstable: {rise}. {kept} Try a lower --lr.")

    if kept_step == last_step:
        kept = "The last evaluation was the best, so longer training may help."
    is_tiny = results.metrics["valid"]["overall"]["rows"] < TINY_SET
    return Remark("plain" if is_tiny else "good", f"No sign of overfitting. {kept}")


def _training_loss_fell(results: Results, from_step: int, to_step: int) -> bool:
    """Single steps are noisy, so this compares the later half of the steps before each of the two."""
    lines = results.log("step")
    before = [line["loss"] for line in lines if from_step / 2 < line["step"] <= from_step]
    after = [line["loss"] for line in lines if line["step"] > (from_step + to_step) / 2]
    return bool(before and after and np.mean(after) < np.mean(before))


def _warnings(results: Results, split: str) -> Iterator[Remark]:
    for warning in results.metrics["warnings"]:
        warned_split, _, text = warning.partition(": ")
        if warned_split == split:
            is_a_count = text[0].isdigit()  # of texts that were cut, which is no alarm
            yield Remark("plain" if is_a_count else "bad", text)


def _data_warnings(results: Results) -> Iterator[Remark]:
    findings = results.record.check["findings"]
    messages = [finding["message"] for finding in findings if finding["level"] == "warning"]
    for message in messages[:_MOST_DATA_WARNINGS]:
        yield Remark("bad", message)
    if len(messages) > _MOST_DATA_WARNINGS:
        more = counted(len(messages) - _MOST_DATA_WARNINGS, "more warning")
        yield Remark("bad", f"The data has {more}, listed below.")
