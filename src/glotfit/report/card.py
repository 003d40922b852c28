"""The card in a model folder or an export. Of the user's data it holds counts and labels, and no text."""

import re
import zlib
from typing import Any

import yaml

from glotfit.data.findings import counted
from glotfit.data.languages import canonical, english_name
from glotfit.models.loading.origin import origin
from glotfit.report.terminal.scores import baseline_name, format_score, shown_scores, title_of
from glotfit.runs.records import ModelInfo
from glotfit.runs.results import SPLITS, Results
from glotfit.terminal import printable

_KINDS = {
    "classify": ("A text classifier", "text-classification", "transformers"),
    "embed": ("A sentence embedder", "sentence-similarity", "sentence-transformers"),
    "translate": ("A translation model", "translation", "transformers"),
    "summarize": ("A summarization model", "summarization", "transformers"),
    "lm": ("A recurrent language model", "text-generation", "pytorch"),
}
_MOST_LABELS = 100
_FEW_ROWS = 100


def _text(value: str) -> str:
    """Markdown that shows `value` as it is."""
    return re.sub(r"[\\`*\[\]<>|#&!~$@]|:(?=//)|(?<!\w)_|_(?!\w)", r"\\\g<0>", printable(value))


def _sealed(body: str) -> str:
    return (
        f"{body}\n<!-- glotfit rewrites this card until it is edited: {zlib.crc32(body.encode()):08x} -->\n"
    )


def own_snippet(card: str) -> str | None:
    """The card's code, if the card is still as glotfit wrote it."""
    found = re.search(r"(?ms)^```python\n(.*?)^```", card)
    return found[1] if found and card == _sealed(card.rpartition("\n<!-- ")[0]) else None


def model_card(
    notes: ModelInfo, snippet: str, results: Results | None = None, export: str = "", library: str = ""
) -> str:
    """`results` are those of the model's run. `export` is a section on an export, which `library` loads."""
    title, pipeline, usual = _KINDS[notes["task"]]
    base = notes.get("base") or (origin(results.settings.model or "", None) if results else {})
    library = library or ("pytorch" if notes.get("head") in ("mean", "lstm") else usual)
    metadata = {"library_name": library, "pipeline_tag": pipeline, "tags": ["glotfit"]}
    metadata |= {key: base[key] for key in ("base_model", "license") if base.get(key)}
    sections = [
        f"# {title}\n\n{_lineage(base)}",
        "## Use\n\nWith `folder` as this folder's path and `texts` a list of strings, and no glotfit:\n\n"
        f"```python\n{snippet}```",
        export,
        _labels(notes),
    ]
    if results:
        metadata |= _hub_results(results, pipeline)
        sections += [_data(results), *(_scores(results, split) for split in results.splits)]
    sections.append("## Limits\n\n" + "\n".join(f"- {limit}" for limit in _limits(notes, results)))
    front = yaml.safe_dump(metadata, sort_keys=False)
    return _sealed(f"---\n{front}---\n\n" + "\n\n".join(filter(None, sections)) + "\n")


def _lineage(base: dict[str, Any]) -> str:
    if not base:
        return "Trained with glotfit."
    if not base.get("name"):
        return "Trained from scratch with glotfit."
    terms = (
        f"whose licence is {_text(base['license'])}"
        if base.get("license")
        else "whose licence is not known here"
    )
    return (
        f"Trained with glotfit from {_text(base['name'])}, {terms}. The training data's terms may apply too."
    )


def _hub_results(results: Results, pipeline: str) -> dict[str, Any]:
    keys = results.record["check"]["langs"]
    parts = [
        part for key in keys for part in (key.split("-") if results.task in ("embed", "translate") else [key])
    ]
    codes = {canonical(part).partition("-")[0] for part in parts if not part.isupper() and english_name(part)}
    found: dict[str, Any] = {"language": sorted(codes - {"und"})} if codes - {"und"} else {}
    for split in results.splits[:1]:
        overall = results.metrics[split]["overall"]
        result = {
            "task": {"type": pipeline},
            "dataset": {"name": "the trainer's own data", "type": "unknown", "split": SPLITS[split]},
            "metrics": [{"type": name, "value": round(overall[name], 4)} for name in shown_scores(overall)],
        }
        found["model-index"] = [{"name": f"glotfit-{results.task}", "results": [result]}]
    return found


def _labels(notes: ModelInfo) -> str:
    if "labels" not in notes:
        return ""
    names, calibration = notes["labels"]["names"], notes.get("calibration", {})
    more = f" and {len(names) - _MOST_LABELS:,} more" if len(names) > _MOST_LABELS else ""
    several = (
        "A text may have any number of them."
        if notes["labels"]["kind"] == "multilabel"
        else "A text has one."
    )
    state = "calibrated on held-out rows" if calibration else "not calibrated"
    state += ", and thresholds were chosen" if calibration.get("thresholds") else ""
    listed = ", ".join(map(_text, names[:_MOST_LABELS]))
    return f"## Labels\n\nIn order: {listed}{more}. {several} The probabilities are {state}."


def _table(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def _data(results: Results) -> str:
    words, check = {"train": "training"} | SPLITS, results.record["check"]
    sizes = ", ".join(f"{own['rows']:,} {words[split]}" for split, own in results.record["data"].items())
    langs = [
        ["Language", "Rows before any were held out"],
        *([_text(k), f"{n:,}"] for k, n in check["langs"].items()),
    ]
    steps = counted(results.metrics["train"]["steps"], "step")
    return f"## Data\n\nRows: {sizes}. Training took {steps}.\n\n{_table(langs)}"


def _scores(results: Results, split: str) -> str:
    scores = results.metrics[split]
    names = shown_scores(scores["overall"])
    lines = [
        *scores["by_lang"].items(),
        *([("overall", scores["overall"])] if len(scores["by_lang"]) > 1 else []),
    ]
    lines += [(baseline_name(results.task), scores["baseline"])] if "baseline" in scores else []
    rows = [
        [_text(key), f"{own['rows']:,}", *(format_score(n, own.get(n)) for n in names)] for key, own in lines
    ]
    return f"## Scores on the {SPLITS[split]} rows\n\n" + _table(
        [["Language", "Rows", *map(title_of, names)], *rows]
    )


def _limits(notes: ModelInfo, results: Results | None) -> list[str]:
    limits = [f"It reads the first {notes['max_length']} tokens of a text."] if "max_length" in notes else []
    if results and not results.splits:
        limits.append("It was never scored on held-out rows.")
    elif results:
        scored = results.metrics[results.splits[0]]["by_lang"]
        if few := [_text(lang) for lang, own in scored.items() if own["rows"] < _FEW_ROWS]:
            limits.append(f"Scores rest on fewer than {_FEW_ROWS} rows for {', '.join(few)}.")
        if "test" not in results.splits:
            limits.append("The validation rows chose the weights, so their scores lean high.")
        limits += [_text(warning) for warning in results.metrics["warnings"]]
    limits.append(
        "Other languages and other kinds of text were not tested. It shares the biases of its data."
    )
    if notes["task"] in ("translate", "summarize", "lm"):
        limits.append("It can leave things out, make things up, and repeat its training text.")
    return limits
