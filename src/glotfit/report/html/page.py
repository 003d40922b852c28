"""report.html: one page with no script and no request, built from the run folder alone."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from glotfit.data.findings import counted
from glotfit.data.languages import canonical
from glotfit.metrics.bootstrap import OVERALL, interval, resampled
from glotfit.metrics.groups import defined
from glotfit.report.html import charts, text_parts, verdict
from glotfit.report.html.parts import Section, Table
from glotfit.report.html.verdict import Estimate, Remark
from glotfit.report.measures import measures
from glotfit.report.terminal.scores import baseline_name, format_score, shown_scores, title_of
from glotfit.runs.predictions import Record
from glotfit.runs.results import SPLITS, Results
from glotfit.tasks.classify import report as classifier_parts
from glotfit.terminal import printable

SHOWN_CHARACTERS = 700
_SECTIONS = {
    "classify": classifier_parts.sections,
    "embed": text_parts.embedding,
    "translate": text_parts.generated,
    "summarize": text_parts.generated,
}


def _shortened(text: str) -> str:
    more = len(text) - SHOWN_CHARACTERS
    return text if more <= 50 else f"{text[:SHOWN_CHARACTERS]}… (+{more:,} characters)"


def _visible(value: Any) -> Any:
    """Control characters show as escapes, so that a text cannot reorder what stands around it."""
    if type(value) is not str:
        return value
    return printable(value.replace("\r\n", "\n").replace("\t", " "), keep_newlines=True)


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
    environment.filters |= {"shortened": _shortened, "tag": lambda lang: canonical(lang) if lang else "und"}
    environment.globals |= {"box": charts, "figure": format_score, "title_of": title_of}
    return environment.get_template("page.html")


def page(results: Results) -> str:
    logged = np.array([[line["step"], line["loss"]] for line in results.log("step")], float).reshape(-1, 2)
    remarks = [
        Remark("bad", "This run was never scored on held-out rows. Train with --valid or --test to judge it.")
    ]
    scores, sections = None, [_curves(results, logged)]
    for split in results.splits[:1]:
        records = results.rows(split)
        name, estimates = _estimates(results, split, records)
        remarks = [
            verdict.headline(results, split, name, estimates[OVERALL]),
            *verdict.languages(name, estimates),
        ]
        scores = _bars(name, estimates) | {"split": SPLITS[split], "baseline": baseline_name(results.task)}
        if results.task in _SECTIONS:
            sections += _SECTIONS[results.task](records, results.notes, results.metrics[split])
    if results.task == "lm":
        sections.append(text_parts.samples(results))
    remarks += [*verdict.training(results, *logged.T), *verdict.cautions(results)]
    findings = results.record["check"]["findings"]
    return _template().render(
        name=Path(results.run.name).resolve().name,
        about=_about(results),
        remarks=[Remark(remark.tone, _without_folders(remark.text)) for remark in remarks],
        scores=scores,
        all_scores=list(_score_tables(results)),
        sections=sections,
        findings=[
            Remark("bad" if f["level"] == "warning" else "plain", _without_folders(f["message"]))
            for f in findings
        ],
        facts=_facts(results),
    )


def _without_folders(message: str) -> str:
    """A finding begins with its file. The last two parts of the path say enough."""
    return re.sub(r"^/(?:[^/,:]+/)+(?=[^/,:]+/[^/,:]+[,:])", "…/", message)


def _estimates(results: Results, split: str, records: list[Record]) -> tuple[str, dict[str, Estimate]]:
    offered, scores = measures(records, results.notes), results.metrics[split]
    name = results.settings.best_by or ""
    name = name if name in offered and scores["overall"].get(name) is not None else next(iter(offered))
    stored = {OVERALL: scores["overall"], **scores["by_lang"]}
    baselines = {OVERALL: scores.get("baseline", {}), **scores.get("baseline_by_lang", {})}
    return name, {
        lang: Estimate(
            lang, stored[lang]["rows"], defined(own[0]), interval(own), baselines.get(lang, {}).get(name)
        )
        for lang, own in resampled(offered[name], [record["lang"] for record in records]).items()
    }


def _bars(name: str, estimates: dict[str, Estimate]) -> dict[str, Any]:
    """The lines of the chart of intervals, and a function from a score to its place there, in percent."""
    lines = [own for lang, own in estimates.items() if lang != OVERALL]
    lines += [estimates[OVERALL]] if len(lines) > 1 else []
    values = [v for own in lines for v in (own.score, own.baseline, *(own.interval or ())) if v is not None]
    marks = charts.ticks(min(values, default=0), max(values, default=1))
    ends = marks[0], marks[-1]
    return {
        "name": name,
        "lines": lines,
        "ends": ends,
        "place": lambda v: round(float(np.interp(v, ends, [0, 100])), 1),
    }


def _curves(results: Results, logged: np.ndarray) -> Section:
    evaluations, name = results.log("evaluation"), results.settings.best_by or "loss"
    name = "bits_per_char" if results.task == "lm" else name
    if results.task != "classify" and "baseline" in (final := results.metrics["valid"] or {}):
        start = {"overall": final["baseline"], "by_lang": final["baseline_by_lang"]}
        evaluations.insert(0, {"step": 0, "valid": start})

    def valid(title: str, score: str, lang: str | None = None) -> charts.Series:
        own = [
            line["valid"]["by_lang"].get(lang, {}) if lang else line["valid"]["overall"]
            for line in evaluations
        ]
        return title, [line["step"] for line in evaluations], [scores.get(score) for scores in own]

    langs = sorted(evaluations[-1]["valid"]["by_lang"]) if evaluations else []
    by_lang = [valid(lang, name, lang) for lang in langs] if 1 < len(langs) < classifier_parts.CURVES else []
    losses = [charts.averaged("training", *logged.T), valid("validation", "loss")]
    caption = "Validation searches the whole set and training one batch, so their levels differ." * (
        results.task == "embed" and bool(evaluations)
    )
    score = charts.chart(
        f"Validation {title_of(name)}", "step", [*by_lang, valid("overall", name)], steps=True
    )
    return Section(
        "Learning curves",
        charts=[
            charts.chart("Loss", "step", losses, caption, steps=True),
            None if name == "loss" or len(evaluations) < 2 else score,
        ],
    )


def _score_tables(results: Results) -> Iterator[Table]:
    for split in results.splits:
        scores = results.metrics[split]
        names, lines = shown_scores(scores["overall"]), dict(scores["by_lang"])
        lines |= {"overall": scores["overall"]} if len(lines) > 1 else {}
        lines |= {baseline_name(results.task): scores["baseline"]} if "baseline" in scores else {}
        rows = [
            [lang, f"{own['rows']:,}", *(format_score(n, own.get(n)) for n in names)]
            for lang, own in lines.items()
        ]
        yield Table(
            ["Language", "Rows", *(title_of(n, True) for n in names)],
            rows,
            caption=SPLITS[split].capitalize(),
        )


def _about(results: Results) -> str:
    train, model = results.metrics["train"], results.settings.model or ""
    model = Path(model).name if Path(model).is_absolute() else model
    rows, seconds = results.record["data"]["train"]["rows"], train["seconds"]
    took = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
    return f"{results.task} · {model} · {rows:,} training rows · {counted(train['steps'], 'step')} in {took}"


def _facts(results: Results) -> Table:
    record, settings = results.record, results.settings.model_dump(exclude_defaults=True)
    facts = {
        "started": record["created"],
        "hardware": record["hardware"]["name"],
        **record["versions"],
        **settings,
    }

    def shown(value: Any) -> str:
        if isinstance(value, list):
            return ", ".join(map(shown, value))
        return "…/" + "/".join(Path(value).parts[-2:]) if str(value).startswith("/") else str(value)

    return Table(["Setting", "Value"], [[name, shown(value)] for name, value in facts.items()], 2)
