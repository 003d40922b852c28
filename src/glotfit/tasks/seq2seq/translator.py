"""The predictor that translates: it runs the pipeline on a backend, and says what became of each row."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress, permutations
from typing import Any

import regex

from glotfit.config.commands import EvaluateOptions, PredictOptions
from glotfit.data import Row
from glotfit.data.formats.document import not_translated
from glotfit.data.languages import fits_direction
from glotfit.data.rows.row import UNDETERMINED
from glotfit.engine.serial import SerialExecutor
from glotfit.events import Notice, Notify
from glotfit.models.backends import Executor
from glotfit.predictor import Direction, TranslationPredictor
from glotfit.tasks.seq2seq.outputs import DAMAGE, FAULTS, Output, faults_of_rows, reason_of
from glotfit.tasks.seq2seq.predictor import Search, Seq2SeqPredictor
from glotfit.tasks.seq2seq.scores import score_translations
from glotfit.tasks.seq2seq.translation.markers import marked_pair
from glotfit.tasks.seq2seq.translation.pipeline import Pipeline, Retry
from glotfit.tasks.seq2seq.translation.resources import Resources
from glotfit.terminal import excerpt

# A second search has at least so many beams, and after a loop repeats no run of so many tokens.
_BEAMS_OF_RETRY = 4
_NGRAM_OF_RETRY = 3
# Whatever `--max-nesting` allows, as each level of choices takes a few of Python's frames.
_DEEPEST_CHOICE = 100


class Translator(Seq2SeqPredictor, TranslationPredictor):
    """It splits sentences, keeps what is not words, and writes no damaged output, by its `text_rules`."""

    translates = True
    own_options = Seq2SeqPredictor.own_options | {
        "split_sentences",
        "protect_placeholders",
        "paragraphs",
        "memory",
        "glossary",
    }
    counted_faults = tuple(FAULTS)
    score_texts = staticmethod(score_translations)

    @property
    def known_directions(self) -> list[Direction]:
        return self.directions or list(permutations(self.framer.tokens, 2))

    def check_direction(self, source: str | None, target: str | None) -> Direction:
        direction = self.checked_direction(Row("", source or UNDETERMINED, target_lang=target or ""))
        self.frames.frame(*direction)  # raises for a language that the model cannot be told
        return direction

    def prepare(self, options: EvaluateOptions, notify: Notify) -> None:
        self._resources(options, notify)

    def prepare_scoring(self, options: EvaluateOptions, notify: Notify) -> None:
        self._resources(options, notify, recalls=False)

    def _resources(
        self, options: EvaluateOptions, notify: Notify = lambda notice: None, recalls: bool = True
    ) -> Resources:
        directions = self._asked_directions(options) if options.memory or options.glossary else []
        return self.resource_cache.resources(options, directions, notify, recalls)

    def _asked_directions(self, options: EvaluateOptions) -> list[Direction]:
        """Those that the flags name, or else all that a row may ask for."""
        if not options.target_lang:
            return [own for own in self.known_directions if fits_direction((options.source_lang, None), own)]
        source = options.source_lang if options.source_lang and "," not in options.source_lang else None
        return [(source or UNDETERMINED, target.strip()) for target in options.target_lang.split(",")]

    def training_pairs(self, rows: Sequence[Row]) -> Sequence[Row]:
        if not self.text_rules.marks:
            return rows
        pairs = (marked_pair(row.text, row.targets[0]) for row in rows)
        return [
            replace(row, text=source, targets=(target,))
            for row, (source, target) in zip(rows, pairs, strict=True)
        ]

    def answers(self, rows: Sequence[Row], executor: Executor, options: EvaluateOptions) -> list[Output]:
        return self._pipeline(executor, options, self._resources(options)).translate(
            self._with_languages(rows)
        )

    def own_answers(self, rows: Sequence[Row], executor: Executor, options: EvaluateOptions) -> list[Output]:
        pipeline = replace(self._pipeline(executor, options, Resources()), tolerated=DAMAGE)
        return pipeline.translate(self._with_languages(rows))

    def scored_answers(
        self, rows: Sequence[Row], executor: Executor, options: EvaluateOptions
    ) -> list[Output]:
        """Without the stored memory, which may hold the references."""
        pipeline = self._pipeline(executor, options, self._resources(options, recalls=False))
        rows = self._with_languages(rows)
        overridden = options.changed(["split_sentences", "protect_placeholders", "memory", "glossary"])
        if overridden or not self.text_rules.score_first_output:
            return pipeline.translate(rows)
        # A text beyond the limit has no first output that covers it.
        is_long = self.would_be_cut(rows)
        fitting = [row for row, long in zip(rows, is_long, strict=True) if not long]
        first_outputs = iter(pipeline.generate(fitting, None))
        divided = iter(pipeline.translate(list(compress(rows, is_long))))
        return [next(divided if long else first_outputs) for long in is_long]

    def columns(
        self, rows: Sequence[Row], outputs: Sequence[Output], options: PredictOptions, notify: Notify
    ) -> list[dict[str, Any]]:
        resources = self._resources(options)
        results = []
        for row, output in zip(rows, outputs, strict=True):
            columns: dict[str, Any] = {"prediction": output.text}
            if "untranslated" in output.faults:
                columns["untranslated"] = True
                notify(Notice(f"{not_translated(row.file, row.line, row.text)}: {reason_of(output)}."))
            if reason := reason_of(output):
                columns["fault"] = reason
            if resources.has("memory"):
                memory = resources.memory(self.checked_direction(row))
                columns["approved"] = output.approved
                columns["suggestions"] = [] if output.approved else memory.suggestions(row.text)
            if resources.has("glossary"):
                columns["missed_terms"] = [
                    {"source": source, "target": target} for source, target in output.missed_terms
                ]
            place = f" ({row.file}, line {row.line})" if row.file else ""
            for source, target in output.missed_terms:
                notify(Notice(f"Term missed{place}: {excerpt(source)} should be {excerpt(target)}."))
            results.append(columns)
        return results

    def token_counts(self, rows: list[Row], options: PredictOptions) -> tuple[list[int], list[bool]]:
        pipeline = self._pipeline(SerialExecutor(self.backend.batch_tokens), options, Resources())
        counts = [pipeline.token_count(row, self.source_ids) for row in self._with_languages(rows)]
        return [tokens for tokens, _ in counts], [is_cut for _, is_cut in counts]

    def _pipeline(self, executor: Executor, options: EvaluateOptions, resources: Resources) -> Pipeline:
        rules = self.text_rules
        splits = rules.split_sentences if options.split_sentences is None else options.split_sentences
        marks = rules.marks
        verifies = rules.placeholders != "as-written"
        tolerated = None if rules.tolerated is None else frozenset(rules.tolerated)
        if options.protect_placeholders is not None:
            marks = verifies = options.protect_placeholders
        if options.protect_placeholders:
            tolerated = frozenset(tolerated or ()) - {"changed"}
        limit_is_chosen = options.max_output_length is not None
        return Pipeline(
            generate=partial(self._checked_outputs, executor=executor, options=options),
            would_be_cut=self.would_be_cut,
            splits=splits,
            marks=marks,
            verifies=verifies,
            tolerated=tolerated,
            limit_is_chosen=limit_is_chosen,
            divides_unfinished=not limit_is_chosen and options.split_sentences is not False,
            deepest_choice=min(options.max_nesting, _DEEPEST_CHOICE),
            resources=resources,
        )

    def _with_languages(self, rows: Sequence[Row]) -> list[Row]:
        directions = map(self.checked_direction, rows)
        return [
            replace(row, lang=source, target_lang=target)
            for row, (source, target) in zip(rows, directions, strict=True)
        ]

    def _checked_outputs(
        self, rows: list[Row], retry: Retry | None, executor: Executor, options: EvaluateOptions
    ) -> list[Output]:
        """What the model makes of each row as it stands, with the faults that show in that."""
        search = Search(options.beams, options.max_output_length)
        if retry:
            search = replace(
                search,
                beams=max(search.beams or self.backend.beams, _BEAMS_OF_RETRY),
                banned=self._ids_with(retry.characters),
                no_repeat_ngram_size=_NGRAM_OF_RETRY if retry.repeats else None,
            )
        outputs = self.outputs(rows, executor, search)
        faults = faults_of_rows(rows, [output.text for output in outputs])
        return [
            replace(output, faults=output.faults | own) for output, own in zip(outputs, faults, strict=True)
        ]

    def _ids_with(self, characters: frozenset[str]) -> list[int]:
        """The unknown token, and each ordinary one that has one of the characters."""
        ids = [] if self.tokenizer.unk_token_id is None else [self.tokenizer.unk_token_id]
        if characters:
            ids += [token_id for token_id, piece in self._pieces.items() if not characters.isdisjoint(piece)]
        return ids

    @cached_property
    def _pieces(self) -> dict[int, str]:
        special = set(self.tokenizer.all_special_ids)
        vocabulary = self.tokenizer.get_vocab()
        return {own: piece for piece, own in vocabulary.items() if own not in special and piece[:3] != "<0x"}

    def _decode(self, ids: list[int]) -> Output:
        output = super()._decode(ids)
        if self.tokenizer.unk_token_id not in ids[: output.tokens]:
            return output
        # Decoding leaves the token out, and so makes ndern of Ändern.
        unknown = self.tokenizer.unk_token
        text = self.tokenizer.decode(ids[: output.tokens])
        broken = regex.findall(rf"\w*+(?:{regex.escape(unknown)}\w*+)++", text)
        remains = frozenset(word.replace(unknown, "") for word in broken) - {""}
        return replace(output, faults=frozenset({"unknown_token"}), broken_words=remains)

    def data_options(self, options: EvaluateOptions, labelled: bool) -> EvaluateOptions:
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
