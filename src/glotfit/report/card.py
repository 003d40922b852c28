"""The card in a model folder or an export. Of the user's data it holds counts and labels, and no text."""

import re
import zlib
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from glotfit.config.students import StudentSettings
from glotfit.data.findings import counted
from glotfit.data.languages import canonical, english_name
from glotfit.metrics.groups import has_languages
from glotfit.metrics.score import defined_scores
from glotfit.models.loading.hub import UNCHANGED, origin
from glotfit.report.parts import Table
from glotfit.report.reporter import Reporter
from glotfit.report.results import SPLITS, Results
from glotfit.report.score_tables import FEW_ROWS, first_few, folds_note, refit_note, table_with_baseline_rows
from glotfit.report.students import agreement_tables, describe_student
from glotfit.runs.records import ModelInfo
from glotfit.terminal import printable

# Markdown's and HTML's marks, the colon that would make a link, and an underscore at the edge of a word.
_MARKUP = re.compile(r"[\\`*\[\]<>|#&!~$@]|:(?=//)|(?<!\w)_|_(?!\w)")
# How the code on every card begins.
_FROM_THE_HUB = """\
import os

if not os.path.isdir(folder):  # it is the model's name on the Hub
    from huggingface_hub import snapshot_download

    folder = snapshot_download(folder)

"""
_WITH_GLOTFIT = "With glotfit, `model = glotfit.load(folder)` opens it, and `model(texts)` gives its answers."


def escaped(text: str) -> str:
    """Markdown that shows `text` as it is."""
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def model_card(
    info: ModelInfo,
    snippet: str,
    results: Results | None = None,
    export: str = "",
    library: str = "",
    *,
    reporter: Reporter,
) -> str:
    """`results` are those of the model's run. `export` is a section on an export, which `library` loads."""
    base = info.base or {}
    if results and not base:  # a record need not name the starting model
        base = origin(results.settings.model or "", None)

    sections = [
        f"# {reporter.model_title(info)}\n\n{_lineage(base)}",
        "## Use\n\nWith `folder` as this folder's path or its name on the Hub, `texts` a list of strings, "
        "and no glotfit:\n\n"
        f"```python\n{_FROM_THE_HUB}{snippet}```",
        export or _WITH_GLOTFIT,
        *reporter.card_sections(info),
    ]
    if results:
        sections.append(_data_section(results))
        sections += [_scores_section(results, split) for split in results.splits]
    if results and isinstance(results.settings, StudentSettings):
        sections[0] += f" {describe_student(results.settings.student)}"
        for table in agreement_tables(results.metrics["train"]):
            sections.append(f"## {table.caption}\n\n{_markdown_table(table)}")
    sections.append("## Limits\n\n" + "\n".join(f"- {limit}" for limit in _limits(reporter, info, results)))

    metadata = _metadata(reporter, info, base, library, results)
    return _with_checksum(f"---\n{metadata.to_yaml()}\n---\n\n" + "\n\n".join(sections) + "\n")


def unedited_snippet(card: str) -> str | None:
    """The card's code, if the card is still as glotfit wrote it."""
    body = card.rpartition("\n<!-- ")[0]
    code = re.search(r"(?ms)^```python\n(.*?)^```", card)
    return code[1].removeprefix(_FROM_THE_HUB) if code and card == _with_checksum(body) else None


def _with_checksum(body: str) -> str:
    """The checksum tells whether the user has edited the card."""
    checksum = zlib.crc32(body.encode())
    return f"{body}\n<!-- glotfit rewrites this card until it is edited: {checksum:08x} -->\n"


def _lineage(base: dict[str, Any]) -> str:
    if not base:
        return "Trained with glotfit."
    if not base.get("name"):
        return "Trained from scratch with glotfit."
    licence = escaped(base.get("license") or "not known here")
    if base.get(UNCHANGED):
        return f"An export of {escaped(base['name'])}, whose licence is {licence}. glotfit did not train it."
    return (
        f"Trained with glotfit from {escaped(base['name'])}, whose licence is {licence}. "
        "The training data's terms may apply too."
    )


def _metadata(
    reporter: Reporter, info: ModelInfo, base: dict[str, Any], library: str, results: Results | None
) -> ModelCardData:
    """The card's header, which the Hub reads."""
    metadata = ModelCardData(
        library_name=library or reporter.library(info),
        pipeline_tag=reporter.hub_task(info),
        tags=["glotfit"],
        base_model=base.get("base_model"),
        license=base.get("license"),
    )
    if results:
        metadata.language = _language_codes(results) or None
    if results and results.splits:
        metadata.model_name = f"glotfit-{info.task}"
        metadata.eval_results = _hub_results(results, results.splits[0])
    return metadata


def _language_codes(results: Results) -> list[str]:
    """The bare codes of the data's languages, as the Hub lists them."""
    names = list(results.record.check["langs"])
    if results.reporter.has_language_pairs:
        names = [part for key in names for part in key.split("-")]
    codes = set()
    for name in names:
        is_region = name.isupper()  # the BR of en-pt-BR
        if not is_region and english_name(name):
            codes.add(canonical(name).partition("-")[0])
    return sorted(codes - {"und"})


def _hub_results(results: Results, split: str) -> list[EvalResult]:
    overall = results.metrics[split]["overall"]
    return [
        EvalResult(
            task_type=results.reporter.pipeline_tag or results.spec.name,
            dataset_type="unknown",
            dataset_name="the trainer's own data",
            dataset_split=SPLITS[split],
            metric_type=score.name,
            metric_value=round(overall[score.name], 4),
        )
        for score in defined_scores(results.spec.scores, overall)
    ]


def _markdown_table(table: Table) -> str:
    """The first cell of each row may be the user's words."""
    lines = [table.titles, ["---"] * len(table.titles)]
    lines += [[escaped(name), *cells] for name, *cells in table.rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _data_section(results: Results) -> str:
    words = {"train": "training"} | SPLITS
    sizes = ", ".join(f"{data.rows:,} {words[split]}" for split, data in results.record.data.items())
    steps = counted(results.metrics["train"]["steps"], "step")
    section = f"## Data\n\nRows: {sizes}. Training took {steps}."
    langs = results.record.check["langs"]
    if has_languages(langs):
        rows = [[lang, f"{count:,}"] for lang, count in langs.items()]
        section += "\n\n" + _markdown_table(Table(["Language", "Rows before any were held out"], rows))
    return section


def _scores_section(results: Results, split: str) -> str:
    table = _markdown_table(table_with_baseline_rows(results.spec, results.metrics[split]))
    return f"## Scores on the {SPLITS[split]} rows\n\n{table}"


def _limits(reporter: Reporter, info: ModelInfo, results: Results | None) -> list[str]:
    limits = []
    if info.max_length and info.to_json().get("long_texts") != "windows":
        limits.append(f"It reads the first {info.max_length} tokens of a text.")
    if results:
        limits += _limits_of_scores(results)
    limits.append(
        "Other languages and other kinds of text were not tested. It shares the biases of its data."
    )
    if reporter.writes_text:
        limits.append("It can leave things out, make things up, and repeat its training text.")
    return limits


def _limits_of_scores(results: Results) -> list[str]:
    if not results.splits:
        return ["It was never scored on held-out rows."]
    limits = []
    by_lang = results.metrics[results.splits[0]]["by_lang"]
    few = [escaped(lang) for lang, scores in by_lang.items() if scores["rows"] < FEW_ROWS]
    if few:
        where = f" for {first_few(few, most=30)}" if has_languages(by_lang) else ""
        limits.append(f"Scores rest on fewer than {FEW_ROWS} rows{where}.")
    if results.refit_step:
        limits.append(refit_note(results.refit_step))
    elif results.folds:
        limits.append(folds_note(results.folds))
    elif "test" not in results.splits:
        limits.append("The validation rows chose the weights, so their scores lean high.")
    return limits + [escaped(warning) for warning in results.metrics["warnings"]]


def windows_note(max_length: int) -> str:
    """For a model that was trained with `--long-texts windows`."""
    return (
        "glotfit gives this model a long text in overlapping windows. "
        f"The code above reads only the first {max_length} tokens."
    )
