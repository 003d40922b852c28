"""The card in a model folder or an export. Of the user's data it holds counts and labels, and no text."""

import re
from dataclasses import dataclass
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from glotfit.config.students import StudentSettings
from glotfit.data.findings import counted
from glotfit.data.languages import canonical, english_name
from glotfit.metrics.groups import has_languages
from glotfit.metrics.score import defined_scores
from glotfit.models.loading.hub import UNCHANGED, origin
from glotfit.models.trimmed import kept_scripts, script_title
from glotfit.report.blends import REFIT_NOTE, is_blend, lineage_table
from glotfit.report.parts import Table
from glotfit.report.reporter import Reporter
from glotfit.report.results import SPLITS, Results
from glotfit.report.score_tables import FEW_ROWS, first_few, folds_note, refit_note, table_with_baseline_rows
from glotfit.report.students import agreement_tables, describe_student
from glotfit.runs.records import ModelInfo
from glotfit.storage.backups import is_unedited_card, sealed_card
from glotfit.terminal import printable

# Markdown's and HTML's marks, the colon that would make a link, and an underscore at the edge of a word.
_MARKUP = re.compile(r"[\\`*\[\]<>|#&!~$@]|:(?=//)|(?<!\w)_|_(?!\w)")
# The file and the lines that a warning is about, after its split.
_PLACE = re.compile(r"(?<=: ).*, lines? [\d, …]+: ")

_WITH_GLOTFIT = """\
import glotfit

model = glotfit.load(folder)
answers = model(texts)
"""
_PLAIN_HEADING = "## Without glotfit"
# How the plain code on every card begins.
_PLAIN_START = """\
import os

if not os.path.isdir(folder):  # it is the model's name on the Hub
    from huggingface_hub import snapshot_download

    folder = snapshot_download(folder)
if not all("".join(text).strip() for text in texts):
    raise ValueError("An empty text has no answer.")

"""
# What follows for a trimmed model. It refuses even a lone letter, and so needs none of glotfit's rules.
_ONLY_SCRIPTS = """\
import unicodedata

for letter in set(unicodedata.normalize("NFKC", "".join(map("".join, texts)))):
    is_letter = unicodedata.category(letter) in ("Ll", "Lu", "Lo")
    if is_letter and not unicodedata.name(letter, "").startswith({scripts!r}):
        raise ValueError("This trimmed model cannot read a text's script.")

"""


@dataclass(frozen=True)
class ExportNotes:
    """What an export's card has in the place of its run's scores."""

    library: str  # the Hub's name for what loads the files; empty for the model's usual one
    packages: str  # that the plain code needs
    remarks: list[str]  # of the check, with the scores in words
    scores: dict[str, float | None]  # the export's own
    scored_on: str  # such as "test rows"
    opens_in_glotfit: bool  # as Flair's file does not


def escaped(text: str) -> str:
    """Markdown that shows `text` as it is."""
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def model_card(
    info: ModelInfo,
    snippet: str,
    results: Results | None = None,
    export: ExportNotes | None = None,
    *,
    reporter: Reporter,
) -> str:
    """`snippet` is the plain code, and `results` are those of the model's run."""
    base = info.base or {}
    if results and not base:  # a record need not name the starting model
        base = origin(results.settings.model or "", None)

    sections = [
        f"# {reporter.model_title(info)}\n\n{_lineage(base)}",
        *_code_sections(info, snippet, export),
        *reporter.card_sections(info),
    ]
    if info.members:
        sections.append(
            f"## Members\n\nIt is a blend of these models.\n\n{_markdown_table(lineage_table(info))}"
        )
    if results:
        sections.append(_data_section(results))
    if results and isinstance(results.settings, StudentSettings):
        sections[0] += f" {describe_student(results.settings.student)}"
    if export:
        sections.append(f"## This export\n\n{_bullets(export.remarks)}")
    elif results:
        sections += _score_sections(results)
    limits = _limits(reporter, info, base)
    if results and not export:
        limits = _limits_of_scores(results) + limits
    sections.append(f"## Limits\n\n{_bullets(limits)}")

    metadata = _metadata(reporter, info, base, export, results)
    return sealed_card(f"---\n{metadata.to_yaml()}\n---\n\n" + "\n\n".join(sections) + "\n")


def unedited_snippet(card: str) -> str | None:
    """What `model_card` needs as its `snippet` to write this card anew. None if the user has edited it."""
    if not is_unedited_card(card.encode()):
        return None
    code = re.search(rf"(?ms)^{_PLAIN_HEADING}$.*?^```python\n(.*?)^```", card)
    return code[1].removeprefix(_PLAIN_START) if code else _WITH_GLOTFIT


def _code_sections(info: ModelInfo, snippet: str, export: ExportNotes | None) -> list[str]:
    given = "With `folder` as this folder's path or its name on the Hub, and `texts` a list of strings:"
    needs = f" It needs `pip install {export.packages}`." if export else ""
    if export and not export.opens_in_glotfit:
        return [f"## Use\n\n{given}\n\n```python\n{_PLAIN_START}{snippet}```\n\n{needs.strip()}"]
    use = f"## Use\n\n{given}\n\n```python\n{_WITH_GLOTFIT}```"
    if info.members or snippet == _WITH_GLOTFIT:  # a blend, or the card that this replaces, has no plain code
        return [use]
    if scripts := kept_scripts(info):
        snippet = _ONLY_SCRIPTS.format(scripts=tuple(scripts)) + snippet
    plain = (
        f"{_PLAIN_HEADING}\n\nThis code only runs the network. Its comments say what glotfit adds, and it "
        f"raises an error for a text that needs more, such as a long one.{needs}\n\n"
        f"```python\n{_PLAIN_START}{snippet}```"
    )
    return [use, plain]


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _lineage(base: dict[str, Any]) -> str:
    if not base:
        return "Trained with glotfit."
    if not base.get("name"):
        return "Trained from scratch with glotfit."
    licence = escaped(base.get("license") or "not known here")
    name = escaped(base["name"])
    if base.get("revision"):
        name += f" at revision {escaped(base['revision'])}"
    if base.get(UNCHANGED):
        return f"An export of {name}, whose licence is {licence}. glotfit did not train it."
    return (
        f"Trained with glotfit from {name}, whose licence is {licence}. "
        "The training data's terms may apply too."
    )


def _metadata(
    reporter: Reporter,
    info: ModelInfo,
    base: dict[str, Any],
    export: ExportNotes | None,
    results: Results | None,
) -> ModelCardData:
    """The card's header, which the Hub reads."""
    metadata = ModelCardData(
        library_name=(export and export.library) or reporter.library(info),
        pipeline_tag=reporter.hub_task(info),
        tags=["glotfit"],
        base_model=base.get("base_model"),
        license=base.get("license"),
    )
    if info.members:  # no other library loads it
        metadata.library_name, metadata.pipeline_tag = "glotfit", None
    if results:
        metadata.language = _language_codes(results) or None
    scores: dict[str, float | None] = {}
    split = ""
    if export:
        scores = export.scores
        split = export.scored_on.removesuffix(" rows") if export.scored_on.endswith(" rows") else "other"
    elif results and results.splits:
        overall = results.metrics[results.splits[0]]["overall"]
        scores = {score.name: overall[score.name] for score in defined_scores(results.spec.scores, overall)}
        split = SPLITS[results.splits[0]]
    if hub_results := _hub_results(reporter.pipeline_tag or info.task, split, scores):
        metadata.model_name = f"glotfit-{info.task}"
        metadata.eval_results = hub_results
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


def _hub_results(task: str, split: str, scores: dict[str, float | None]) -> list[EvalResult]:
    return [
        EvalResult(
            task_type=task,
            dataset_type="unknown",
            dataset_name="the trainer's own data",
            dataset_split=split,
            metric_type=name,
            metric_value=round(float(value), 4),
        )
        for name, value in scores.items()
        if value is not None
    ]


def _markdown_table(table: Table) -> str:
    """The first cells of each row may be the user's words."""
    lines = [table.titles, ["---"] * len(table.titles)]
    words = max(1, table.word_columns)
    lines += [[*map(escaped, row[:words]), *row[words:]] for row in table.rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _data_section(results: Results) -> str:
    words = {"train": "training"} | SPLITS
    sizes = ", ".join(f"{data.rows:,} {words[split]}" for split, data in results.record.data.items())
    steps = counted(results.metrics["train"]["steps"], "step")
    section = f"## Data\n\nRows: {sizes}. Training took {steps}."
    if "classes" in results.metrics["train"]:
        labelled = sum(results.record.check["labels"].values())
        section += (
            f" Its classes were given by name, with {counted(labelled, 'labelled row')}. "
            "It chose the labels of any other texts itself."
        )
    langs = results.record.check["langs"]
    if has_languages(langs):
        rows = [[lang, f"{count:,}"] for lang, count in langs.items()]
        section += "\n\n" + _markdown_table(Table(["Language", "Rows before any were held out"], rows))
    if detected := results.record.check.get("detected_rows"):
        section += f"\n\nThe data names no language for {counted(detected, 'row')}, so it was detected."
    return section


def _score_sections(results: Results) -> list[str]:
    sections = []
    for split in results.splits:
        table = table_with_baseline_rows(results.spec, results.metrics[split])
        sections.append(f"## Scores on the {SPLITS[split]} rows\n\n{_markdown_table(table)}")
    if isinstance(results.settings, StudentSettings):
        for table in agreement_tables(results.metrics["train"]):
            sections.append(f"## {table.caption}\n\n{_markdown_table(table)}")
    return sections


def _limits(reporter: Reporter, info: ModelInfo, base: dict[str, Any]) -> list[str]:
    limits = ["Other languages and other kinds of text were not tested. It shares the biases of its data."]
    if scripts := kept_scripts(info):
        limits.append(
            f"It reads only these scripts: {', '.join(map(script_title, scripts))}. It splits words that its "
            "data lacks into smaller pieces than its run does, which can change its answer."
        )
        limits.append("Its vocabulary shows which of its base model's subwords its data needs.")
    if base and not base.get("name"):
        limits.append(
            "Its vocabulary was learned from the training texts, so it shows which characters, parts of "
            "words or words recur in them."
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
        limits.append(REFIT_NOTE if is_blend(results.metrics) else refit_note(results.refit_step))
    elif results.folds:
        limits.append(folds_note(results.folds))
    elif "test" not in results.splits:
        limits.append("The validation rows chose the weights, so their scores lean high.")
    return limits + [escaped(_PLACE.sub("", warning)) for warning in results.metrics["warnings"]]
