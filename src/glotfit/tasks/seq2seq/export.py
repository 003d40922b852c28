"""How a model for translation or summarization is exported."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from glotfit.config.commands import EvaluateOptions
from glotfit.data import Row
from glotfit.exporters import ctranslate2
from glotfit.exporters.exporting import Exporting, Writer
from glotfit.exporters.format import Exported, ExportJob, Format, StandIn, run_snippet
from glotfit.exporters.trim import Trimmable
from glotfit.runs.predictions import Record
from glotfit.tasks.seq2seq.outputs import Output
from glotfit.tasks.seq2seq.predictor import Seq2SeqPredictor
from glotfit.tasks.seq2seq.translation.markers import SAMPLE_OF_MARKERS

_CTRANSLATE2_SNIPPET = '''\
import json
import ctranslate2
from transformers import AutoTokenizer  # this part of transformers needs no torch

with open(f"{folder}/export.json", encoding="utf-8") as file:
    notes = json.load(file)
with open(f"{folder}/shared_vocabulary.json", encoding="utf-8") as file:
    pieces = json.load(file)
piece_ids = {piece: position for position, piece in enumerate(pieces)}
tokenizer = AutoTokenizer.from_pretrained(f"{folder}/tokenizer")
translator = ctranslate2.Translator(folder)
first_frame = next(iter(notes["frames"].values()))


def generate(texts, frame=first_frame, **options):
    """`notes["frames"]` has the prefix and the language tokens of each language pair."""
    most_tokens = notes["max_length"] - len(frame["before"]) - len(frame["after"])
    sources = []
    for text in texts:
        ids = tokenizer.encode(frame["prefix"] + text, add_special_tokens=False)
        sources.append([pieces[i] for i in frame["before"] + ids[:most_tokens] + frame["after"]])
    start = [pieces[i] for i in (frame["start"], frame["forced"]) if i is not None]
    results = translator.translate_batch(sources, [start] * len(texts), **(notes["generation"] | options))

    outputs = []
    for result in results:
        generated = result.hypotheses[0][len(start) - 1 :]  # leave out a forced token
        ids = [piece_ids[piece] for piece in generated]
        outputs.append(tokenizer.decode(ids, skip_special_tokens=True).strip())
    return outputs


outputs = generate(texts)
'''


def _write_ctranslate2(job: ExportJob[Seq2SeqPredictor]) -> Exported:
    predictor = job.predictor
    generation = ctranslate2.write(predictor.torch_backend.model, predictor.tokenizer, job.folder, job.int8)
    generation |= _length_rules(predictor.torch_backend.model.generation_config)

    def load() -> StandIn:
        generate = run_snippet(_CTRANSLATE2_SNIPPET, job.folder)["generate"]

        def outputs(
            rows: Sequence[Row], sources: Any, executor: Any, options: EvaluateOptions
        ) -> list[Output]:
            """The card's code tokenizes for itself, and gives nothing but the texts."""
            beams = options.beams or generation["beam_size"]
            texts: dict[int, str] = {}
            for frame, positions in predictor.positions_by_frame(rows).items():
                stored_frame = vars(frame) | {"before": list(frame.before), "after": list(frame.after)}
                generated = generate([rows[p].text for p in positions], stored_frame, beam_size=beams)
                texts.update(zip(positions, generated, strict=True))
            return [Output(texts[position], tokens=0, unfinished=False) for position in range(len(rows))]

        return outputs

    packages = "ctranslate2 transformers sentencepiece"
    return Exported(_CTRANSLATE2_SNIPPET, packages, "ctranslate2", load, {"generation": generation})


def _length_rules(stored: Any) -> dict[str, Any]:
    """In CTranslate2's words, the settings that a model from elsewhere may have, and a run's has not."""
    rules: dict[str, Any] = {}
    if stored.min_length:
        rules["min_decoding_length"] = stored.min_length - 1  # the library counts the start token too
    if stored.length_penalty is not None:
        rules["length_penalty"] = stored.length_penalty
    if stored.forced_eos_token_id is not None:
        rules["max_decoding_length"] = stored.max_new_tokens - 1  # the library ends with the end token
    return rules


class Seq2SeqExporting(Exporting[Seq2SeqPredictor]):
    answering_method = "outputs"
    packages = "torch transformers"
    # Each library ends a beam search by its own rule.
    exact_options: ClassVar = {"beams": 1}

    def writers(self) -> dict[Format, Writer]:
        return {ctranslate2.CTRANSLATE2: _write_ctranslate2, **super().writers()}

    def trimmable(self, predictor: Seq2SeqPredictor) -> Trimmable:
        prompts = [predictor.frames.frame(*direction).prefix for direction in predictor.directions]
        if predictor.translates:
            prompts.append(SAMPLE_OF_MARKERS)
        return Trimmable(
            predictor.tokenizer,
            predictor.torch_backend.model.config,
            prompts=prompts,
            language_tokens=set(predictor.framer.tokens.values()),
            target_side=predictor.target_side,
        )

    def comparable(self, result: list[Output]) -> Iterable[str]:
        return [output.text for output in result]

    def made_up_row(self, text: str, predictor: Seq2SeqPredictor) -> Row:
        source, target = predictor.directions[0]
        return Row(text, source, target_lang=target)


class TranslatorExporting(Seq2SeqExporting):
    models = "translation"
    # The outputs are compared one for one, so none may be made again because it broke a placeholder.
    check_options: ClassVar = {"protect_placeholders": False, "split_sentences": False}

    def stored_row(self, record: Record, predictor: Seq2SeqPredictor) -> Row | None:
        """A record has only the key of its pair, such as en-pt-BR, where either code may hold a dash."""
        for source, target in predictor.directions:
            row = Row(record["text"], source, tuple(record["reference"]), target)
            if row.key == record["lang"]:
                return row
        if record["lang"].count("-") > 1:
            return None  # an untrained pair, whose languages only the data can tell
        source, _, target = record["lang"].partition("-")
        return Row(record["text"], source, tuple(record["reference"]), target)


class SummarizerExporting(Seq2SeqExporting):
    models = "summarization"
    check_rows = 200  # summaries are slow to generate

    def stored_row(self, record: Record, predictor: Seq2SeqPredictor) -> Row:
        """A record has only its source's language. The summary's is the one that training paired with it."""
        lang = record["lang"]
        target_lang = next((target for source, target in predictor.directions if source == lang), "")
        return Row(record["text"], lang, tuple(record["reference"]), target_lang, by_source_lang=True)


TRANSLATE_EXPORTING = TranslatorExporting()
SUMMARIZE_EXPORTING = SummarizerExporting()
