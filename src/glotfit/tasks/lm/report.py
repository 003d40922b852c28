"""What the report, the card and `compare` say of a language model."""

import math
from collections.abc import Iterator

import numpy as np

from glotfit.data.findings import counted
from glotfit.metrics import bootstrap
from glotfit.metrics.bootstrap import Measure
from glotfit.metrics.score import Score
from glotfit.report.parts import NO_TEXTS, Example, Quote, Remark, Section
from glotfit.report.reporter import Baseline, Reporter
from glotfit.report.results import SPLITS, Results
from glotfit.runs.predictions import Record
from glotfit.tasks.lm.info import LanguageModelInfo


class LanguageModelReporter(Reporter):
    fields_without_text = frozenset({"output", "tokens", "characters"})
    row_name = "document"
    curve_score = "bits_per_char"
    use = "Have it write: `glotfit generate RUN`"
    card_title = "A recurrent language model"
    pipeline_tag = "text-generation"
    writes_text = True

    def measures(self, results: Results, records: list[Record]) -> dict[str, Measure]:
        info = LanguageModelInfo.of(results.info)
        tokens, characters = np.array([_sizes(record, info) for record in records]).T
        nats_per_token = np.array([record["output"] for record in records])
        return {"bits_per_char": bootstrap.of_ratio(nats_per_token * tokens / math.log(2), characters)}

    def outcome(self, results: Results, split: str, records: list[Record]) -> Iterator[Remark]:
        if bits := results.metrics[split]["overall"].get("bits_per_char"):
            text = (
                f"On {counted(len(records), f'{SPLITS[split]} document')}, it is as unsure of each next "
                f"character as if it chose among {2**bits:.1f}."
            )
            yield Remark("plain", text)

    def baseline(self, results: Results, split: str, score: Score) -> Baseline | None:
        info = LanguageModelInfo.of(results.info)
        if info.level != "char":
            return None
        return Baseline("guessing evenly among its characters", math.log2(len(info.dictionary)))

    def model_sections(self, results: Results) -> Iterator[Section]:
        if not results.settings.keep_texts:
            yield Section("Samples", f"{NO_TEXTS} Samples are too, as they can repeat the training text.")
            return
        examples = [
            Example({"temperature": f"{sample['temperature']:g}"}, [Quote("", sample["text"])])
            for sample in results.samples()
        ]
        note = "The generate command writes more." if examples else "The generate command writes them."
        yield Section("Samples", note, examples=examples)


REPORTER = LanguageModelReporter()


def _sizes(record: Record, info: LanguageModelInfo) -> tuple[int, int]:
    """A document's tokens and characters. They are counted in its text if the record lacks them."""
    if "tokens" in record:
        return record["tokens"], record["characters"]
    characters = len(record["text"]) + len(info.delimiter)
    if info.level == "char":
        return characters, characters
    return len(record["text"].split()) + 1, characters
