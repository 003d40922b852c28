"""report.html: one page with no script and no request, built from the run folder alone."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import jinja2

from glotfit.config.students import StudentSettings
from glotfit.data.findings import counted
from glotfit.data.languages import canonical
from glotfit.metrics.groups import has_languages, has_teacher
from glotfit.metrics.score import LOSS, Score, defined_scores
from glotfit.report.blends import is_blend, members_section
from glotfit.report.classes import class_section
from glotfit.report.html import charts
from glotfit.report.html.terms import Glossary
from glotfit.report.html.verdict import Estimate, Estimates, estimate, unscored_verdict, verdict
from glotfit.report.parts import EXAMPLES, Remark, Section, Table, language_name
from glotfit.report.results import SPLITS, Results
from glotfit.report.score_tables import (
    FEW_ROWS,
    charted_languages,
    group_table,
    largest_groups,
    table_with_baseline_rows,
)
from glotfit.report.students import student_section
from glotfit.report.trials import trials_section
from glotfit.runs.predictions import Record
from glotfit.terminal import printable

_SHOWN_CHARACTERS = 700
_MOST_GROUPS = 100
# Right-to-left text often comes wrapped in these marks. The page gives each text its direction without them.
_ESCAPED_EMBEDDING = re.compile(r"\\u(202[abc]|206[6-9])")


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
    reporter = results.reporter
    sections = list(_by_column(results))
    intervals = None
    score = None
    if results.splits:
        split = results.splits[0]
        records = results.rows(split)
        estimates = estimate(results, split, records)
        score = estimates.score
        said = verdict(results, split, records, estimates)
        intervals = _interval_chart(estimates, split, reporter.name_baseline(results.metrics[split]))
        sections += reporter.sections(results, split, records)
    else:
        said = unscored_verdict(results)
    sections += reporter.model_sections(results)
    sections.sort(key=lambda section: section.filters is None)  # the mistakes are what a reader can act on
    if "trials" in results.metrics:
        sections.insert(0, trials_section(results))
    if is_blend(results.metrics):
        sections.insert(0, members_section(results))
    else:
        sections.append(_learning_curves(results))
    if (survey := results.metrics["train"].get("classes")) and survey["rows"]:
        place = len(sections) if results.splits else 0
        sections.insert(place, class_section(survey, results.settings.keep_texts))
    if isinstance(results.settings, StudentSettings):
        sections.insert(0, student_section(results, score))

    score_tables = []
    for split in results.splits:
        table = table_with_baseline_rows(results.spec, results.metrics[split])
        score_tables.append(replace(table, caption=SPLITS[split].capitalize()))
    findings = [
        Remark("bad" if finding["level"] == "warning" else "plain", finding["message"])
        for finding in results.record.check["findings"]
    ]
    return _template().render(
        name=Path(results.run.name).resolve().name,
        about=_about(results),
        verdict=said._replace(notes=[_without_folders(note) for note in said.notes]),
        glossary=Glossary(),
        folded_glossary=Glossary(),  # what a reader may never unfold cannot count as explained
        intervals=intervals,
        score_tables=score_tables,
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
    if estimates.overall.interval and estimates.overall.groups < estimates.overall.rows:
        note += " Related rows, such as translations, are resampled together."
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
    groups, left_out = largest_groups(scores, _MOST_GROUPS)
    notes = [f"On the {SPLITS[split]} rows."]
    if "baseline_by_column" in scores:
        notes.append(f"In brackets is {results.reporter.name_baseline(scores)}.")
    if any(group["rows"] < FEW_ROWS for group in groups.values()):
        notes.append(f"A score on fewer than {FEW_ROWS} rows is unsure.")
    table = group_table(scores["by"], shown, groups, scores.get("baseline_by_column", {}), headings=True)
    yield Section(f"Scores by {scores['by']}", " ".join([*notes, left_out]).strip(), tables=[table])


def _learning_curves(results: Results) -> Section:
    """The losses, and the validation score if it was found more than once."""
    reporter = results.reporter
    evaluations = results.log("evaluation")
    final = results.metrics["valid"] or {}
    if reporter.baseline_is_starting_model and "baseline" in final and not has_teacher(final):
        start = {"overall": final["baseline"], "by_lang": final["baseline_by_lang"]}
        evaluations.insert(0, {"step": 0, "valid": start})

    steps = results.log("step")
    losses = [
        charts.averaged("training", [line["step"] for line in steps], [line["loss"] for line in steps]),
        _validation_series("validation", evaluations, LOSS),
    ]
    caption = reporter.loss_caption if evaluations else ""
    if evaluations and isinstance(results.settings, StudentSettings):
        caption = "Training measures the distance from the teacher, and validation that from the answers."
    drawn = [charts.chart("Loss", "step", losses, caption, steps=True)]

    name = reporter.curve_score or results.settings.best_by or LOSS.name
    if name != LOSS.name and len(evaluations) > 1:
        drawn.append(_score_chart(results, evaluations, results.spec.score(name)))
    return Section("Learning curves", charts=drawn)


def _score_chart(results: Results, evaluations: list[Record], score: Score) -> charts.Chart | None:
    langs = charted_languages(evaluations[-1]["valid"]["by_lang"], score)
    if results.splits:  # the verdict's weakest language comes first
        scored = charted_languages(results.metrics[results.splits[0]]["by_lang"], score)
        langs.sort(key=lambda lang: lang != scored[0])
    series = []
    if len(langs) > 1:
        drawn = sorted(langs[: charts.MOST_LINES - 1])
        series = [_validation_series(language_name(lang), evaluations, score, lang) for lang in drawn]
    series.append(_validation_series("overall", evaluations, score))
    return charts.chart(f"Validation {score.title}", "step", series, steps=True)


def _validation_series(
    name: str, evaluations: list[Record], score: Score, lang: str | None = None
) -> charts.Series:
    values = []
    for line in evaluations:
        scores = line["valid"]["by_lang"].get(lang, {}) if lang else line["valid"]["overall"]
        values.append(scores.get(score.name))
    return charts.Series(name, [line["step"] for line in evaluations], values)


def _about(results: Results) -> str:
    train = results.metrics["train"]
    model = results.settings.model or ""
    if is_blend(results.metrics):
        model = f"a blend of {len(train['members'])} models"
    if Path(model).is_absolute():
        model = Path(model).name
    rows = counted(results.record.data["train"].rows, "training row")
    seconds = train["seconds"]
    duration = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
    parts = [results.spec.name, model, rows, f"{counted(train['steps'], 'step')} in {duration}"]
    return " · ".join(part for part in parts if part)


def _settings_table(results: Results) -> Table:
    facts = {
        "started": results.record.created,
        "hardware": results.record.hardware["name"],
        **results.record.versions,
        **results.settings.model_dump(exclude_defaults=True),
    }
    rows = [[name, _setting_text(value)] for name, value in facts.items()]
    return Table(["Setting", "Value"], rows, word_columns=2)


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
    environment.filters["shortened_parts"] = _shortened_parts
    environment.filters["language_tag"] = _language_tag
    environment.globals["frame"] = charts
    environment.globals["first_examples"] = EXAMPLES
    return environment.get_template("page.html")


def _visible(value: Any) -> Any:
    """Control characters show as escapes, so that a text cannot reorder what stands around it."""
    if type(value) is not str:  # a macro's markup is a subclass of str
        return value
    text = printable(value.replace("\r\n", "\n").replace("\t", " "), keep_newlines=True)
    return _ESCAPED_EMBEDDING.sub("", text)


def _shortened(text: str) -> str:
    more = len(text) - _SHOWN_CHARACTERS
    if more <= 50:
        return text
    return f"{text[:_SHOWN_CHARACTERS]}… (+{more:,} characters)"


def _shortened_parts(text: str, words: Sequence[tuple[int, int]]) -> list[str]:
    """The shortened text, cut so that every second part is one of the words."""
    shown = _shortened(text)
    length = len(text) if shown == text else _SHOWN_CHARACTERS
    cuts = [0, *(cut for word in words if word[1] <= length for cut in word), len(shown)]
    return [shown[start:end] for start, end in pairwise(cuts)]


def _language_tag(lang: str) -> str:
    """For the `lang` attribute, in which an empty value means an unknown language."""
    return canonical(lang) if lang and has_languages([lang]) else ""
