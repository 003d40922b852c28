"""From texts to verified translations, in as few batches of the model as possible.

Each step takes what the one before could not translate soundly:

1. the memory's translation of the whole text, and later of each sentence;
2. the whole text as it is written, where that is how the model learned it;
3. each sentence, with markers in the place of its placeholders;
4. a second search, without what damaged the first output, and with markers for any literals that it changed;
5. the words between a sentence's placeholders, piece by piece;
6. the sentence stays as it is.

A sentence whose translation lacks a term of the glossary is then tried with the term's translation in it.
A very long text takes these steps one passage at a time, from the third on.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import regex

from glotfit.data import Row
from glotfit.data.edits import Edit, edited
from glotfit.data.formats.document import MessageRules
from glotfit.data.placeholders import Placeholder, find_placeholders, fused
from glotfit.errors import DataError
from glotfit.predictor import Direction
from glotfit.tasks.passages import Bounds, is_long, passage_bounds
from glotfit.tasks.seq2seq.languages import base_language
from glotfit.tasks.seq2seq.outputs import DAMAGE, Output, looping_signs
from glotfit.tasks.seq2seq.translation import literals, markers, spans
from glotfit.tasks.seq2seq.translation.glossary import Occurrence
from glotfit.tasks.seq2seq.translation.resources import Resources
from glotfit.tasks.seq2seq.translation.spans import Span


@dataclass(frozen=True)
class Retry:
    """What a second search does without, beside the unknown token."""

    characters: frozenset[str] = frozenset()
    repeats: bool = False  # of a few tokens in a row


Generate = Callable[[list[Row], Retry | None], list[Output]]
# Each row's ids, and whether it was cut.
Encode = Callable[[list[Row]], tuple[list[list[int]], list[bool]]]

# In characters. If the output of a shorter text reaches its limit, the model has lost its way.
_SHORTEST_DIVIDED_AGAIN = 80
_WORD = regex.compile(r"\w+")


@dataclass
class _Text:
    """A row on its way, with what has been noted of the outputs that went into it."""

    row: Row
    rules: MessageRules | None  # for a text from a file that is written back
    outputs: list[Output] = field(default_factory=list)
    translation: str | None = None

    @property
    def direction(self) -> Direction:
        return self.row.lang, self.row.target_lang

    def result(self) -> Output:
        return _combined(self.row.text if self.translation is None else self.translation, self.outputs)


@dataclass(eq=False)
class _Sentence:
    owner: _Text
    span: Span
    reserved: str  # characters that its translation must not add
    # The latest attempt. Where that was sound, its text is the sentence's translation.
    output: Output | None = None
    is_translated: bool = False

    @property
    def row(self) -> Row:
        return replace(self.owner.row, text=markers.marked(self.span))

    @property
    def faults(self) -> frozenset[str]:
        return self.output.faults if self.output else frozenset()

    @property
    def translation(self) -> str | None:
        return self.output.text if self.output and self.is_translated else None

    def part(self, span: Span) -> "_Sentence":
        return _Sentence(self.owner, span, self.reserved)

    def accept(self, output: Output, *faults: str) -> None:
        self.output = replace(output, faults=output.faults | set(faults))
        self.is_translated = True

    def with_literals_marked(self) -> "_Sentence":
        span = self.span.protecting(literals.find_literals(self.span.masked, self.owner.row.lang))
        return self.part(replace(span, placeholders=fused(span.placeholders)))

    @property
    def has_words(self) -> bool:
        return bool(spans.to_translate([self.span]))

    def result(self) -> Output:
        if self.output and self.is_translated:
            return self.output
        return Output(self.span.text, 0, unfinished=False, faults=self.faults - {"copies"} | {"untranslated"})


@dataclass(frozen=True)
class Pipeline:
    """The steps above, under one model's rules and one command's options."""

    generate: Generate
    would_be_cut: Callable[[list[Row]], list[bool]]
    splits: bool  # every text into sentences, and not only one that would be cut
    marks: bool  # whether the model learned with markers
    verifies: bool  # what is not words, in a text that is not from a file
    tolerated: frozenset[str] | None  # as in `TextRules`
    limit_is_chosen: bool  # by the user, who so wants outputs to be cut there
    divides_unfinished: bool  # whether a sentence whose output reaches the length limit is tried in parts
    deepest_choice: int  # how deep choices may lie in each other
    resources: Resources = field(default_factory=Resources)

    def translate(self, rows: Sequence[Row], depth: int = 0) -> list[Output]:
        """One output for each row. A row whose `extra` is `MessageRules` is a message of a file."""
        texts = [_Text(row, row.extra if isinstance(row.extra, MessageRules) else None) for row in rows]
        for text in texts:
            if approved := self._recall(text, text.row.text):
                text.outputs.append(approved)
                text.translation = approved.text
        # A choice cannot be divided into passages, but its branches can.
        short = [text for text in _untranslated(texts) if not is_long(text.row.text) or self._branches(text)]
        self._translate_as_written([text for text in short if self._is_read_as_written(text)])
        self._translate_sentences(_untranslated(short), depth)
        for text in _untranslated(texts):
            self._translate_passages(text, depth)
        return [text.result() for text in texts]

    def token_count(self, row: Row, encode: Encode) -> tuple[int, bool]:
        """About how many tokens the model will read of the row, and whether any part of it is cut."""
        self._refuse_deep_choices(_Text(row, None))
        tokens = 0
        is_cut = False
        for _, passage in _passages(_Text(row, None)):
            (sentences,) = self._divide_to_fit([self._sentences(self._whole(passage))])
            ids, cut = encode([sentence.row for sentence in sentences])
            tokens += sum(map(len, ids))
            is_cut |= any(cut)
        return max(1, tokens), is_cut

    def _recall(self, text: _Text, source: str) -> Output | None:
        """Step 1."""
        approved = self.resources.memory(text.direction).approved(source)
        return None if approved is None else Output(approved, 0, unfinished=False, approved=True)

    def _translate_passages(self, text: _Text, depth: int) -> None:
        translated = []
        for span, passage in _passages(text):
            self._translate_sentences([passage], depth)
            output = passage.result()
            text.outputs.append(output)
            translated.append((span, output.text))
        text.translation = spans.joined(Span.of(text.row.text, []), translated)

    def _translate_sentences(self, texts: list[_Text], depth: int) -> None:
        """Steps 3 to 6."""
        self._translate_branches(texts, depth)
        wholes = [self._whole(text) for text in texts]
        by_text = self._divide_to_fit([self._sentences(whole) for whole in wholes])
        for_model = [sentence for sentence in chain.from_iterable(by_text) if not self._settle(sentence)]
        self._translate_with_markers(for_model)
        self._enforce_terms([sentence for sentence in for_model if sentence.is_translated])
        for whole, sentences in zip(wholes, by_text, strict=True):
            whole.owner.outputs += [sentence.result() for sentence in sentences]
            whole.owner.translation = _joined(whole, sentences)

    def _settle(self, sentence: _Sentence) -> bool:
        """Whether it needs no model: the memory has it, it is code, or it is only literals and terms."""
        span = sentence.span
        if approved := self._recall(sentence.owner, span.text):
            sentence.accept(approved)
            return True
        checks_literals = "changed" in self._damage(sentence.owner)
        if checks_literals and literals.is_code(span.text):
            sentence.output = Output(span.text, 0, unfinished=False, faults=frozenset({"code"}))
            return True
        with_terms = _with_terms(sentence, self._terms(sentence), as_markers=True)
        if (with_terms.with_literals_marked() if checks_literals else with_terms).has_words:
            return False
        sentence.accept(Output(with_terms.span.text, 0, unfinished=False))
        return True

    def _damage(self, text: _Text) -> frozenset[str]:
        """The faults with which an output for this text is not written."""
        if self.tolerated is None and not text.rules:
            return frozenset()
        damage = DAMAGE - (self.tolerated or frozenset())
        return damage if self.verifies or text.rules else damage - {"changed"}

    def _placeholders(self, text: _Text) -> list[Placeholder]:
        return find_placeholders(text.row.text) if self.verifies or text.rules else []

    def _whole(self, text: _Text) -> _Sentence:
        placeholders = self._placeholders(text)
        reserved = markers.reserved_characters(placeholders) + (text.rules.reserved if text.rules else "")
        return _Sentence(text, Span.of(text.row.text, fused(placeholders)), reserved)

    def _is_read_as_written(self, text: _Text) -> bool:
        placeholders = self._placeholders(text)
        has_choice = any(placeholder.branches for placeholder in placeholders)
        if text.rules or has_choice or (placeholders and self.marks):
            return False
        sentences = self._sentences(self._whole(text))
        if not sentences:
            return "changed" not in self._damage(text)
        if [sentence.row.text for sentence in sentences] == [text.row.text]:
            return False  # step 3 reads just the same
        if self.splits and self.marks and self.tolerated is not None:
            return False
        return not self.splits or ("\n" not in text.row.text.strip() and len(sentences) < 2)

    def _translate_as_written(self, texts: list[_Text]) -> None:
        """Step 2. A text that does not fit, or whose output is not sound, stays open."""
        is_cut = self.would_be_cut([text.row for text in texts])
        fitting = [text for text, cut in zip(texts, is_cut, strict=True) if not cut]
        for text, output in zip(fitting, self.generate([text.row for text in fitting], None), strict=True):
            whole = self._whole(text)
            faults = self._faults(text, text.row.text, output)
            if self._hit_length_limit(text.row.text, output) or faults & self._damage(text):
                continue
            if markers.keeps_placeholders(whole.span, output.text) and not self._missed(whole, output.text):
                text.outputs.append(output)
                text.translation = output.text

    def _faults(self, text: _Text, source: str, output: Output) -> frozenset[str]:
        """The output's own, and those that count only as damage. `source` is what the model read."""
        faults = set()
        if output.unfinished and not self.limit_is_chosen:
            faults.add("cut_off")
        sides = markers.without_markers(source), markers.without_markers(output.text)
        if not output.unfinished and not literals.are_kept(*sides, text.row.lang):
            faults.add("changed")
        return output.faults | (faults & self._damage(text))

    def _translate_branches(self, texts: list[_Text], depth: int) -> None:
        """Translate the messages inside choices. Each choice is then a placeholder like any other."""
        places = {id(text): self._branches(text) for text in texts}
        rows = []
        for text in texts:
            if places[id(text)] and depth == 0:
                self._refuse_deep_choices(text)
            outer = text.rules or MessageRules()
            rules = replace(outer, reserved=outer.reserved + "{}#'")
            for start, end in places[id(text)]:
                branch = markers.branch_text(text.row.text, start, end)
                rows.append(replace(text.row, text=branch, extra=rules))
        if not rows:
            return
        outputs = iter(self.translate(rows, depth + 1))
        for text in texts:
            edits = []
            for (start, end), output in zip(places[id(text)], outputs, strict=False):
                text.outputs.append(output)
                edits.append(Edit(start, end, markers.as_branch(output.text)))
            text.row = replace(text.row, text=edited(text.row.text, edits))

    def _branches(self, text: _Text) -> list[Bounds]:
        if "{" not in text.row.text:
            return []
        return [branch for placeholder in self._placeholders(text) for branch in placeholder.branches]

    def _refuse_deep_choices(self, text: _Text) -> None:
        level = [text]
        for _ in range(min(self.deepest_choice, text.row.text.count("{")) + 1):
            level = [
                _Text(replace(text.row, text=outer.row.text[start:end]), text.rules)
                for outer in level
                for start, end in self._branches(outer)
            ]
        if level:
            place = f"{text.row.file}, line {text.row.line}: " if text.row.file else ""
            raise DataError(
                f"{place}a message has choices nested more than {self.deepest_choice} deep.\n"
                "Divide it into several messages."
            )

    def _sentences(self, whole: _Sentence) -> list[_Sentence]:
        rules = whole.owner.rules or MessageRules()
        blocks = [whole.part(block) for block in spans.to_translate(spans.blocks(whole.span, rules.wrapped))]
        if not self.splits:
            return blocks
        return [
            part
            for block in blocks
            for part in ([block] if literals.is_code(block.span.text) else _split(block))
        ]

    def _divide_to_fit(self, texts: list[list[_Sentence]]) -> list[list[_Sentence]]:
        """The sentences of each text, with those that would be cut divided until they fit."""
        divided: dict[_Sentence, list[_Sentence]] = {}
        unchecked = [sentence for sentences in texts for sentence in sentences]
        while unchecked:
            is_cut = self.would_be_cut([sentence.row for sentence in unchecked])
            too_long = [sentence for sentence, cut in zip(unchecked, is_cut, strict=True) if cut]
            unchecked = []
            for sentence in too_long:
                if (parts := _divided(sentence)) is not None:
                    divided[sentence] = parts
                    unchecked += parts

        def leaves(sentences: list[_Sentence]) -> Iterator[_Sentence]:
            for sentence in sentences:
                yield from leaves(divided[sentence]) if sentence in divided else [sentence]

        return [list(leaves(sentences)) for sentences in texts]

    def _translate_with_markers(self, sentences: list[_Sentence]) -> None:
        """Steps 3 to 5. A sentence whose output reaches the length limit is tried again in parts."""
        divided: dict[_Sentence, list[_Sentence]] = {}
        outputs = self.generate([sentence.row for sentence in sentences], None)
        for sentence, output in zip(sentences, outputs, strict=True):
            if self._hit_length_limit(sentence.span.text, output) and (parts := _divided(sentence)):
                divided[sentence] = parts
            else:
                self._take(sentence, output)
        undivided = [sentence for sentence in sentences if sentence not in divided]
        self._search_again(_open(undivided))
        self._translate_in_pieces(_open(undivided))

        if divided:
            self._translate_with_markers([part for parts in divided.values() for part in parts])
        for sentence, parts in divided.items():
            sentence.accept(_combined(_joined(sentence, parts), [part.result() for part in parts]))

    def _search(self, sentences: list[_Sentence]) -> None:
        """Steps 3 and 4 alone."""
        outputs = self.generate([sentence.row for sentence in sentences], None)
        for sentence, output in zip(sentences, outputs, strict=True):
            self._take(sentence, output)
        self._search_again(_open(sentences))

    def _take(self, sentence: _Sentence, output: Output) -> None:
        """As its translation, if the output is sound."""
        faults = self._faults(sentence.owner, sentence.row.text, output)
        text = markers.restored(sentence.span, output.text, sentence.reserved)
        if text is None and output.text:
            faults |= {"changed"}
        sentence.output = replace(output, faults=faults)
        if text is None and not (
            output.text or sentence.owner.rules or sentence.span.text != sentence.owner.row.text
        ):
            text = ""  # for a whole text, if that is no damage
        if text is not None and not faults & self._damage(sentence.owner):
            sentence.accept(replace(output, text=spans.rewrapped(sentence.span, text)))

    def _search_again(self, sentences: list[_Sentence]) -> None:
        """Step 4."""
        attempts: dict[Retry, list[tuple[_Sentence, _Sentence]]] = defaultdict(list)
        for sentence in sentences:
            # To avoid several words at once, a search goes so far that it says something else.
            if sentence.output and self._damage(sentence.owner) and len(sentence.output.broken_words) < 2:
                attempt = self._without_changed_literals(sentence)
                attempts[_retry(attempt.row.text, sentence.output)].append((sentence, attempt))
        for retry, pairs in attempts.items():
            outputs = self.generate([attempt.row for _, attempt in pairs], retry)
            for (sentence, attempt), output in zip(pairs, outputs, strict=True):
                self._take(attempt, output)
                assert sentence.output is not None
                assert attempt.output is not None
                if attempt.is_translated and sentence.output.broken_words.isdisjoint(
                    _WORD.findall(output.text)
                ):
                    sentence.accept(attempt.output, "searched_again")

    def _without_changed_literals(self, sentence: _Sentence) -> _Sentence:
        """A copy, which has markers for its literals if the model changed one."""
        if "changed" in sentence.faults & self._damage(sentence.owner):
            return sentence.with_literals_marked()
        return sentence.part(sentence.span)

    def _translate_in_pieces(self, sentences: list[_Sentence]) -> None:
        """Step 5. The placeholders keep their order, so only the model's words can break the text."""
        pieces = {}
        for sentence in sentences:
            span = self._without_changed_literals(sentence).span
            if span.placeholders:
                pieces[sentence] = [sentence.part(piece) for piece in spans.pieces(span)]
        self._search(list(chain.from_iterable(pieces.values())))
        for sentence, own in pieces.items():
            # A model ends even a few words as it would a sentence.
            translated = [(piece.span, (piece.translation or "").rstrip(".。 ")) for piece in own]
            if translated and all(text for _, text in translated):
                text = spans.joined(sentence.span, translated)
                sentence.accept(_combined(text, [piece.result() for piece in own]), "repaired")

    def _enforce_terms(self, sentences: list[_Sentence]) -> None:
        """A model tends to copy a translated term, and to fit the sentence to it. Else it gets a marker."""
        missed = {sentence: self._missed(sentence, sentence.result().text) for sentence in sentences}
        enforced = {sentence: list(terms) for sentence, terms in missed.items()}
        for as_markers in (False, True):
            attempts = {
                sentence: _with_terms(sentence, list(dict.fromkeys(enforced[sentence])), as_markers)
                for sentence in sentences
                if missed[sentence]
            }
            self._search(list(attempts.values()))
            for sentence, attempt in attempts.items():
                if attempt.translation is None:
                    continue
                still_missed = self._missed(sentence, attempt.translation)
                enforced[sentence] += still_missed  # a term that was there may have gone
                if len(still_missed) < len(missed[sentence]):
                    sentence.accept(attempt.result())
                    missed[sentence] = still_missed
        for sentence, occurrences in missed.items():
            if occurrences:
                terms = tuple((found.term.source, found.term.targets[0]) for found in occurrences)
                sentence.accept(replace(sentence.result(), missed_terms=terms), "missed_terms")

    def _terms(self, sentence: _Sentence) -> list[Occurrence]:
        """Those in its words, and not in a placeholder or inside a token of code."""
        found = self.resources.glossary(sentence.owner.direction).find(sentence.span.masked)
        tokens = literals.find_literals(sentence.span.masked, sentence.owner.row.lang) if found else []
        return [term for term in found if not any(_is_inside(term, token) for token in tokens)]

    def _missed(self, sentence: _Sentence, translation: str) -> list[Occurrence]:
        return [found for found in self._terms(sentence) if not found.term.is_in(translation)]

    def _hit_length_limit(self, source: str, output: Output) -> bool:
        """A model that has learned from short texts may write fewer tokens than it reads."""
        is_long = len(source) >= _SHORTEST_DIVIDED_AGAIN
        return self.divides_unfinished and is_long and output.unfinished and "loops" not in output.faults


def _combined(text: str, outputs: Sequence[Output]) -> Output:
    """For a text that was made of these outputs."""
    return Output(
        text,
        tokens=sum(output.tokens for output in outputs),
        unfinished=any(output.unfinished for output in outputs),
        cut=any(output.cut for output in outputs),
        faults=frozenset().union(*(output.faults for output in outputs)),
        approved=bool(outputs) and all(output.approved for output in outputs),
        missed_terms=tuple(dict.fromkeys(term for output in outputs for term in output.missed_terms)),
    )


def _untranslated(texts: list[_Text]) -> list[_Text]:
    return [text for text in texts if text.translation is None]


def _open(sentences: list[_Sentence]) -> list[_Sentence]:
    return [sentence for sentence in sentences if not sentence.is_translated]


def _retry(source: str, damaged: Output) -> Retry:
    added = literals.added_characters(source, markers.without_markers(damaged.text))
    signs = looping_signs(source, damaged.text) - set(source)
    return Retry(frozenset(added | signs), repeats=bool(damaged.faults & {"loops", "cut_off"}))


def _with_terms(sentence: _Sentence, terms: Sequence[Occurrence], as_markers: bool) -> _Sentence:
    """A copy with the translations of these terms in their places."""
    span, translations = sentence.span.with_edits([found.edit(sentence.span.text) for found in terms])
    return sentence.part(span.protecting(translations) if as_markers else span)


def _is_inside(term: Occurrence, token: Placeholder) -> bool:
    is_part = token.start <= term.start and term.end <= token.end and term.end - term.start < len(token.text)
    return is_part and token.text.isascii() and token.text[0].isalnum() and token.text[-1].isalnum()


def _passages(text: _Text) -> Iterator[tuple[Span, _Text]]:
    """Each one's place without the space around it, and the passage as a text of its own."""
    whole = Span.of(text.row.text, [])
    for start, end in passage_bounds(text.row.text, unbroken=_placeholder_bounds):
        span = whole.part(start, end).stripped()
        if span.text:
            yield span, _Text(replace(text.row, text=span.text), text.rules)


def _placeholder_bounds(text: str) -> list[Bounds]:
    return [(placeholder.start, placeholder.end) for placeholder in find_placeholders(text)]


def _joined(whole: _Sentence, parts: list[_Sentence]) -> str:
    translated = [(part.span, part.translation) for part in parts if part.translation is not None]
    return spans.joined(whole.span, translated)


def _split(block: _Sentence) -> list[_Sentence]:
    lang = base_language(block.owner.row.lang)
    return [block.part(span) for span in spans.to_translate(spans.sentences(block.span, lang))]


def _divided(sentence: _Sentence) -> list[_Sentence] | None:
    if len(several := _split(sentence)) > 1:
        return several
    halves = spans.halves(sentence.span)
    return None if halves is None else [sentence.part(half) for half in halves]
