"""What a translator adds to generating. Exports use it without torch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from glotfit.config.commands import EvaluateOptions, PredictOptions
from glotfit.data import Row
from glotfit.data.languages import same_language
from glotfit.data.rows.row import UNDETERMINED
from glotfit.metrics import generation
from glotfit.models.backends import Executor
from glotfit.tasks.seq2seq.base import BaseSeq2Seq, TextScores
from glotfit.tasks.seq2seq.codes import base_language
from glotfit.tasks.seq2seq.output import Output
from glotfit.tasks.seq2seq.rows import complete_direction
from glotfit.tasks.seq2seq.translation.faults import FAULTS, faults_of
from glotfit.tasks.seq2seq.translation.markers import marked_pair
from glotfit.tasks.seq2seq.translation.pipeline import Pipeline


class Translating(BaseSeq2Seq):
    translates = True
    own_options = BaseSeq2Seq.own_options | {"split_sentences", "protect_placeholders", "paragraphs"}
    counted_faults = tuple(FAULTS)

    def as_learned(self, rows: Sequence[Row]) -> Sequence[Row]:
        if not self.text_rules.marks:
            return rows
        pairs = (marked_pair(row.text, row.targets[0]) for row in rows)
        return [
            replace(row, text=source, targets=(target,))
            for row, (source, target) in zip(rows, pairs, strict=True)
        ]

    def answers(self, rows: Sequence[Row], executor: Executor, options: EvaluateOptions) -> list[Output]:
        generate = partial(self._checked_outputs, executor=executor, options=options)
        return self._pipeline(options).translate([self._with_languages(row) for row in rows], generate)

    def scored_answers(
        self, rows: Sequence[Row], executor: Executor, options: EvaluateOptions
    ) -> list[Output]:
        """A model that records no rules is scored as its run scored it, so that it resumes alike."""
        chosen = options.changed(["split_sentences", "protect_placeholders"])
        if self.text_rules.placeholders is None and not chosen:
            return self._checked_outputs([self._with_languages(row) for row in rows], executor, options)
        return self.answers(rows, executor, options)

    def token_counts(self, rows: list[Row], options: PredictOptions) -> tuple[list[int], list[bool]]:
        parts = self._pipeline(options).parts([self._with_languages(row) for row in rows])
        encoded = [self.source_ids(own) for own in parts]
        return [max(1, sum(map(len, ids))) for ids, _ in encoded], [any(cut) for _, cut in encoded]

    def _pipeline(self, options: EvaluateOptions) -> Pipeline:
        splits = self.text_rules.split_sentences
        if options.split_sentences is not None:
            splits = options.split_sentences
        marks, verifies = self.text_rules.marks, self.text_rules.placeholders != "as-written"
        if options.protect_placeholders is not None:
            marks = verifies = options.protect_placeholders
        divides_unfinished = options.max_output_length is None and options.split_sentences is not False
        return Pipeline(lambda rows: self.source_ids(rows)[1], splits, marks, verifies, divides_unfinished)

    def _with_languages(self, row: Row) -> Row:
        source, target = complete_direction(self.direction_of(row), tuple(self.directions))
        return replace(row, lang=source, target_lang=target)

    def _checked_outputs(self, rows: list[Row], executor: Executor, options: EvaluateOptions) -> list[Output]:
        """What the model makes of each row as it stands, with the faults that show in that."""
        checked = []
        for row, output in zip(rows, super().answers(rows, executor, options), strict=True):
            may_copy = row.lang != UNDETERMINED and same_language(row.lang, row.target_lang)
            faults = faults_of(row.text, output.text, row.target_lang, may_copy)
            checked.append(replace(output, faults=output.faults | faults))
        return checked

    def _decode(self, ids: list[int]) -> Output:
        output = super()._decode(ids)
        if self.tokenizer.unk_token_id in ids[: output.tokens]:  # decoding leaves it out
            return replace(output, faults=frozenset({"unknown_token"}))
        return output

    def score_texts(self, texts: list[str], rows: list[Row]) -> TextScores:
        references = [row.targets for row in rows]
        lang = base_language(rows[0].target_lang or UNDETERMINED)  # chooses BLEU's tokenizer
        scores, signatures = generation.translation(texts, references, lang)
        return TextScores(scores, generation.translation_rows(texts, references, lang), signatures)

    def reading(self, options: EvaluateOptions, labelled: bool) -> EvaluateOptions:
        """Where the run knows only one source language, or one target, it need not be given again."""
        trained = {
            "source_lang": {source for source, _ in self.directions},
            "target_lang": {target for _, target in self.directions},
        }
        known = {}
        for option, langs in trained.items():
            named = langs - {UNDETERMINED}
            if getattr(options, option) is None and len(named) == 1:
                known[option] = named.pop()
        return options.model_copy(update=known)
