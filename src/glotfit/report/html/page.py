"""report.html: one page with no script and no request, built from the run folder alone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from glotfit.config.students import StudentSettings
from glotfit.data.findings import counted
from glotfit.data.languages import canonical
from glotfit.metrics.groups import has_languages
from glotfit.metrics.score import Score, defined_scores
from glotfit.report.html import charts
from glotfit.report.html.curves import learning_curves
from glotfit.report.html.estimates import Estimate, Estimates, estimate
from glotfit.report.html.parts import HtmlTable, Remark, Section
from glotfit.report.html.verdict import unscored_verdict, verdict
from glotfit.report.score_tables import FEW_ROWS, column_lines, score_table, shown_values
from glotfit.report.students import student_section
from glotfit.runs.results import SPLITS, Results
from glotfit.terminal import printable

SHOWN_CHARACTERS = 700
SHOWN_VALUES = 100


@dataclass(frozen=True)
class IntervalChart:
    """The main score of each language, as a dot within its interval."""

    title: str
    note: str
    score: Score
    lines: list[Estimate]
    ticks: list[float]

    def percent(self, value: float) -> float:
        """Where a value lies across the chart."""
        return charts.place(value, self.ticks, 0, 100)


def page(results: Results) -> str:
    """The report's HTML. It shows the test rows, or the validation rows if there are none."""
    reporting = results.spec.reporting()
    sections = [*_by_column(results), learning_curves(results)]
    intervals = None
    score = None
    if results.splits:
        split = results.splits[0]
        records = results.rows(split)
        estimates = estimate(results, split, records)
        score = estimates.score
        remarks = verdict(results, split, records, estimates)
        intervals = _interval_chart(estimates, split, reporting.name_baseline(results.metrics[split]))
        sections += reporting.sections(results, split, records)
    else:
        remarks = unscored_verdict(results)
    sections += reporting.model_sections(results)
    if isinstance(results.settings, StudentSettings):
        sections.insert(0, student_section(results, score))

    findings = [
        Remark("bad" if finding["level"] == "warning" else "plain", finding["message"])
        for finding in results.record.check["findings"]
    ]
    return _template().render(
        name=Path(results.run.name).resolve().name,
        about=_about(results),
        remarks=[_without_folders(remark) for remark in remarks],
        intervals=intervals,
        score_tables=[
            HtmlTable(*score_table(results.spec, results.metrics[split]), caption=SPLITS[split].capitalize())
            for split in results.splits
        ],
        sections=sections,
        findings=[_without_folders(finding) for finding in findings],
        settings=_settings_table(results),
    )


def _interval_chart(estimates: Estimates, split: str, baseline_name: str) -> IntervalChart:
    title = estimates.score.heading
    lines = estimates.by_lang
    if len(lines) > 1:
        title += " per language"
        lines = [*lines, estimates.overall]
    elif not has_languages(line.lang for line in lines):
        lines = [estimates.overall]

    note = f"On the {SPLITS[split]} rows"
    note += ", with 95% bootstrap intervals." if estimates.overall.interval else "."
    if estimates.overall.baseline is not None:
        note += f" The upright line is {baseline_name}."

    drawn = []
    for line in lines:
        drawn += [line.value, line.baseline, *(line.interval or ())]
    values = [value for value in drawn if value is not None]
    ticks = charts.ticks(min(values, default=0), max(values, default=1))
    return IntervalChart(title, note, estimates.score, lines, ticks)


def _by_column(results: Results) -> Iterator[Section]:
    """The scores for each value of the column that `--by` named, on the best split that has it."""
    split = next((split for split in results.splits if "by_column" in results.metrics[split]), None)
    if split is None:
        return
    scores = results.metrics[split]
    shown = defined_scores(results.spec.scores, scores["overall"])
    values, left_out = shown_values(scores, SHOWN_VALUES)
    notes = [f"On the {SPLITS[split]} rows."]
    if "baseline_by_column" in scores:
        notes.append(f"In brackets is {results.spec.reporting().name_baseline(scores)}.")
    if any(scores["by_column"][value]["rows"] < FEW_ROWS for value in values):
        notes.append(f"A score on fewer than {FEW_ROWS} rows is unsure.")
    titles = [scores["by"], "Rows", *(score.heading for score in shown)]
    table = HtmlTable(titles, column_lines(shown, scores, values))
    yield Section(f"Scores by {scores['by']}", " ".join([*notes, left_out]).strip(), tables=[table])


def _about(results: Results) -> str:
    train = results.metrics["train"]
    model = results.settings.model or ""
    if Path(model).is_absolute():
        model = Path(model).name
    rows = counted(results.record.data["train"].rows, "training row")
    seconds = train["seconds"]
    duration = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
    parts = [results.spec.name, model, rows, f"{counted(train['steps'], 'step')} in {duration}"]
    return " · ".join(part for part in parts if part)


def _settings_table(results: Results) -> HtmlTable:
    facts = {
        "started": results.record.created,
        "hardware": results.record.hardware["name"],
        **results.record.versions,
        **results.settings.model_dump(exclude_defaults=True),
    }
    rows = [[name, _setting_text(value)] for name, value in facts.items()]
    return HtmlTable(["Setting", "Value"], rows, word_columns=2)


def _setting_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(_setting_text(item) for item in value)
    if str(value).startswith("/"):
        return "…/" + "/".join(Path(value).parts[-2:])
    return str(value)


def _without_folders(remark: Remark) -> Remark:
    """A finding begins with its file. The last two parts of the path say enough."""
    return replace(remark, text=re.sub(r"^/(?:[^/,:]+/)+(?=[^/,:]+/[^/,:]+[,:])", "…/", remark.text))


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["shortened"] = _shortened
    environment.filters["language_tag"] = _language_tag
    environment.globals["frame"] = charts
    return environment.get_template("page.html")


def _visible(value: Any) -> Any:
    """Control characters show as escapes, so that a text cannot reorder what stands around it."""
    if type(value) is not str:  # a macro's markup is a subclass of str
        return value
    return printable(value.replace("\r\n", "\n").replace("\t", " "), keep_newlines=True)


def _shortened(text: str) -> str:
    more = len(text) - SHOWN_CHARACTERS
    if more <= 50:
        return text
    return f"{text[:SHOWN_CHARACTERS]}… (+{more:,} characters)"


def _language_tag(lang: str) -> str:
    """For the `lang` attribute, in which an empty value means an unknown language."""
    return canonical(lang) if lang and has_languages([lang]) else ""
