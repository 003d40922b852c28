"""How a model for translation or summarization is exported."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from glotfit.config.commands import PredictOptions
from glotfit.data import Row
from glotfit.exporters import ctranslate2
from glotfit.exporters.exporter import Exported, Exporter, ExportJob, Format, Writer
from glotfit.exporters.trim import Trimmable
from glotfit.metrics.groups import Scores
from glotfit.models.backends import Executor
from glotfit.tasks.seq2seq.data import SelectedRows
from glotfit.tasks.seq2seq.model import ONLY_PLAIN_SENTENCES, TRANSFORMERS
from glotfit.tasks.seq2seq.predictor import Seq2SeqPredictor
from glotfit.tasks.seq2seq.scores import overall_scores
from glotfit.tasks.seq2seq.translation.entries import save_entries
from glotfit.tasks.seq2seq.translation.markers import SAMPLE_OF_MARKERS

_LOADING = """\
import json
import re
import ctranslate2
from transformers import AutoTokenizer  # this part of transformers needs no torch

with open(f"{folder}/export.json", encoding="utf-8") as file:
    notes = json.load(file)
"""

_GENERATING = '''\
with open(f"{folder}/shared_vocabulary.json", encoding="utf-8") as file:
    pieces = json.load(file)
piece_ids = {piece: position for position, piece in enumerate(pieces)}
tokenizer = AutoTokenizer.from_pretrained(f"{folder}/tokenizer")
translator = ctranslate2.Translator(folder)
first_frame = next(iter(notes["frames"].values()))


def generate(texts, frame=first_frame, **options):
    """`notes["frames"]` has the prefix and the language tokens of each language pair."""
    sources = []
    for text in texts:
        ids = tokenizer.encode(frame["prefix"] + text, add_special_tokens=False)
        sources.append([pieces[i] for i in frame["before"] + ids + frame["after"]])
    if any(len(source) > notes["max_length"] for source in sources):
        raise ValueError("A text is too long for this code. glotfit.load reads all of it.")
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
    model = job.predictor.torch_backend.model
    generation = ctranslate2.write(model, job.predictor.tokenizer, job.folder, job.int8)
    generation |= _length_rules(model.generation_config)
    save_entries(job.predictor.resource_cache.stored, job.folder)

    packages = f"ctranslate2 {TRANSFORMERS} sentencepiece"
    snippet = _LOADING + ONLY_PLAIN_SENTENCES + _GENERATING
    return Exported(snippet, packages, "ctranslate2", {"generation": generation})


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


class Seq2SeqExporter(Exporter[Seq2SeqPredictor]):
    packages = f"torch {TRANSFORMERS}"
    # Each library ends a beam search by its own rule.
    exact_options: ClassVar = {"beams": 1}

    def writers(self) -> dict[Format, Writer]:
        return {ctranslate2.CTRANSLATE2: _write_ctranslate2, **super().writers()}

    def trimmable(self, predictor: Seq2SeqPredictor) -> Trimmable:
        prompts = [predictor.frames.frame(*direction).prefix for direction in predictor.directions]
        if predictor.translates:
            prompts.append(SAMPLE_OF_MARKERS)
            prompts += [entry.target for entry in predictor.resource_cache.stored.get("glossary", [])]
        return Trimmable(
            predictor.tokenizer,
            predictor.torch_backend.model.config,
            prompts=prompts,
            language_tokens=set(predictor.framer.tokens.values()),
            target_side=predictor.target_side,
        )

    def outputs(
        self, predictor: Seq2SeqPredictor, rows: list[Row], executor: Executor, options: PredictOptions
    ) -> list[str]:
        return [output.text for output in predictor.own_answers(rows, executor, options)]

    def scores(
        self,
        predictor: Seq2SeqPredictor,
        rows: list[Row],
        outputs: Sequence[str],
        executor: Executor,
        options: PredictOptions,
    ) -> Scores:
        """Of the texts at hand, as generating them again would double the time of an export."""
        return overall_scores(outputs, rows, predictor.score_texts)

    def made_up_row(self, text: str, predictor: Seq2SeqPredictor) -> Row:
        source, target = predictor.directions[0]
        return Row(text, source, target_lang=target)


class TranslatorExporter(Seq2SeqExporter):
    models = "translation"

    def rows_to_check(self, predictor: Seq2SeqPredictor, rows: Iterable[Row]) -> Iterable[Row]:
        """Also in reverse, where only that checks a trained direction, as after `--both-directions`."""
        at_hand = set(map(predictor.direction_of, rows))
        in_reverse = {(target, source) for source, target in at_hand}
        both_directions = in_reverse != at_hand and in_reverse <= set(predictor.directions)
        return SelectedRows(rows, both_directions)


class SummarizerExporter(Seq2SeqExporter):
    models = "summarization"
    check_rows = 200  # summaries are slow to generate


TRANSLATE_EXPORTER = TranslatorExporter()
SUMMARIZE_EXPORTER = SummarizerExporter()
