"""From texts to verified translations, in as few batches of the model as possible.

Each step takes what the one before could not translate soundly:

1. the whole text as it is written, where that is how the model learned it;
2. each sentence, with markers in the place of its placeholders;
3. the words between a sentence's placeholders, piece by piece;
4. the sentence stays as it is.

A very long text takes these steps one passage at a time, from the second on.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from glotfit.data import Row
from glotfit.data.edits import Edit, edited
from glotfit.data.formats.document import MessageRules
from glotfit.data.placeholders import Placeholder, find_placeholders, fused
from glotfit.tasks.passages import Bounds, is_long, passage_bounds
from glotfit.tasks.seq2seq.languages import base_language
from glotfit.tasks.seq2seq.outputs import Output
from glotfit.tasks.seq2seq.translation import markers, spans
from glotfit.tasks.seq2seq.translation.spans import Span

Generate = Callable[[list[Row]], list[Output]]
# Each row's ids, and whether it was cut.
Encode = Callable[[list[Row]], tuple[list[list[int]], list[bool]]]

# How deep ICU choices may lie in each other. Those below are kept as they are.
_DEEPEST_CHOICE = 4
# In characters. If the output of a shorter text reaches its limit, the model has lost its way.
_SHORTEST_DIVIDED_AGAIN = 80


@dataclass
class _Text:
    """A row on its way, with what has been noted of the outputs that went into it."""

    row: Row
    rules: MessageRules | None  # for a text from a file that is written back
    outputs: list[Output] = field(default_factory=list)
    faults: set[str] = field(default_factory=set)
    translation: str | None = None

    def result(self) -> Output:
        return Output(
            self.row.text if self.translation is None else self.translation,
            tokens=sum(output.tokens for output in self.outputs),
            unfinished=any(output.unfinished for output in self.outputs),
            cut=any(output.cut for output in self.outputs),
            faults=frozenset(self.faults.union(*(output.faults for output in self.outputs))),
        )


@dataclass(eq=False)
class _Sentence:
    owner: _Text
    span: Span
    reserved: str  # characters that its translation must not add
    translation: str | None = None

    @property
    def row(self) -> Row:
        return replace(self.owner.row, text=markers.marked(self.span))

    def part(self, span: Span) -> "_Sentence":
        return _Sentence(self.owner, span, self.reserved)

    def take(self, output: Output) -> None:
        """As its translation, if the output is sound."""
        text = markers.restored(self.span, output.text, self.reserved)
        if text is not None:
            self.translation = spans.rewrapped(self.span, text)
        if text is not None or not self.span.placeholders:  # else the outputs of its pieces count
            self.owner.outputs.append(output)


@dataclass(frozen=True)
class Pipeline:
    """The steps above, under one model's rules and one command's options."""

    would_be_cut: Callable[[list[Row]], list[bool]]
    splits: bool  # every text into sentences, and not only one that would be cut
    marks: bool  # whether the model learned with markers
    verifies: bool  # the placeholders of a text that is not from a file
    divides_unfinished: bool  # whether a sentence whose output reaches the length limit is tried in parts

    def translate(self, rows: Sequence[Row], generate: Generate, depth: int = 0) -> list[Output]:
        """One output for each row. A row whose `extra` is `Rules` is a message of a file."""
        texts = [_Text(row, row.extra if isinstance(row.extra, MessageRules) else None) for row in rows]
        short = [text for text in texts if not is_long(text.row.text)]
        self._translate_as_written([text for text in short if self._is_read_as_written(text)], generate)
        self._translate_sentences([text for text in short if text.translation is None], generate, depth)
        for text in texts:
            if text.translation is None:
                self._translate_passages(text, generate, depth)
        return [text.result() for text in texts]

    def token_count(self, row: Row, encode: Encode) -> tuple[int, bool]:
        """About how many tokens the model will read of the row, and whether any part of it is cut."""
        tokens = 0
        is_cut = False
        for _, passage in _passages(_Text(row, None)):
            (sentences,) = self._divide_to_fit([self._sentences(self._whole(passage))])
            ids, cut = encode([sentence.row for sentence in sentences])
            tokens += sum(map(len, ids))
            is_cut |= any(cut)
        return max(1, tokens), is_cut

    def _translate_passages(self, text: _Text, generate: Generate, depth: int) -> None:
        translated = []
        for span, passage in _passages(text):
            self._translate_sentences([passage], generate, depth)
            output = passage.result()
            text.outputs.append(output)
            translated.append((span, output.text))
        text.translation = spans.joined(Span.of(text.row.text, []), translated)

    def _translate_sentences(self, texts: list[_Text], generate: Generate, depth: int) -> None:
        """Steps 2 to 4."""
        if depth < _DEEPEST_CHOICE:
            self._translate_branches(texts, generate, depth)
        wholes = [self._whole(text) for text in texts]
        by_text = self._divide_to_fit([self._sentences(whole) for whole in wholes])
        self._translate_with_markers([sentence for sentences in by_text for sentence in sentences], generate)
        for whole, sentences in zip(wholes, by_text, strict=True):
            whole.owner.translation = _joined(whole, sentences)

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
        if not self.splits:
            return True
        return "\n" not in text.row.text.strip() and len(self._sentences(self._whole(text))) < 2

    def _translate_as_written(self, texts: list[_Text], generate: Generate) -> None:
        """Step 1. A text that does not fit, or whose output is not sound, stays open."""
        is_cut = self.would_be_cut([text.row for text in texts])
        fitting = [text for text, cut in zip(texts, is_cut, strict=True) if not cut]
        for text, output in zip(fitting, generate([text.row for text in fitting]), strict=True):
            if self._hit_length_limit(text.row.text, output):
                continue
            if markers.keeps_placeholders(self._whole(text).span, output.text):
                text.outputs.append(output)
                text.translation = output.text

    def _translate_branches(self, texts: list[_Text], generate: Generate, depth: int) -> None:
        """Translate the messages inside ICU choices. Each choice is then a placeholder like any other."""
        places = [
            (text, start, end)
            for text in texts
            for placeholder in self._placeholders(text)
            for start, end in placeholder.branches
        ]
        if not places:
            return
        rows = []
        for text, start, end in places:
            outer = text.rules or MessageRules()
            rules = replace(outer, reserved=outer.reserved + "{}#'")
            rows.append(replace(text.row, text=markers.branch_text(text.row.text, start, end), extra=rules))
        outputs = self.translate(rows, generate, depth + 1)
        # From the end, so that the positions before stay right.
        for (text, start, end), output in reversed(list(zip(places, outputs, strict=True))):
            text.outputs.append(output)
            branch = Edit(start, end, markers.as_branch(output.text))
            text.row = replace(text.row, text=edited(text.row.text, [branch]))

    def _sentences(self, whole: _Sentence) -> list[_Sentence]:
        rules = whole.owner.rules or MessageRules()
        blocks = [whole.part(block) for block in spans.to_translate(spans.blocks(whole.span, rules.wrapped))]
        return [sentence for block in blocks for sentence in _split(block)] if self.splits else blocks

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

    def _translate_with_markers(self, sentences: list[_Sentence], generate: Generate) -> None:
        """Step 2. A sentence whose output reaches the length limit is tried again in parts."""
        divided: dict[_Sentence, list[_Sentence]] = {}
        outputs = generate([sentence.row for sentence in sentences])
        for sentence, output in zip(sentences, outputs, strict=True):
            if self._hit_length_limit(sentence.span.text, output) and (parts := _divided(sentence)):
                divided[sentence] = parts
            else:
                sentence.take(output)
        failed = [sentence for sentence in sentences if sentence.translation is None]
        _translate_in_pieces([sentence for sentence in failed if sentence not in divided], generate)

        if divided:
            self._translate_with_markers([part for parts in divided.values() for part in parts], generate)
        for sentence, parts in divided.items():
            sentence.translation = _joined(sentence, parts)

    def _hit_length_limit(self, source: str, output: Output) -> bool:
        """A model that has learned from short texts may write fewer tokens than it reads."""
        is_long = len(source) >= _SHORTEST_DIVIDED_AGAIN
        return self.divides_unfinished and is_long and output.unfinished and "loops" not in output.faults


def _passages(text: _Text) -> Iterator[tuple[Span, _Text]]:
    """Each one's place without the space around it, and the passage as a text of its own."""
    whole = Span.of(text.row.text, [])
    for start, end in passage_bounds(text.row.text, unbroken=_placeholder_bounds):
        span = whole.part(start, end).stripped()
        if span.text:
            yield span, _Text(replace(text.row, text=span.text), text.rules)


def _placeholder_bounds(text: str) -> list[Bounds]:
    return [(placeholder.start, placeholder.end) for placeholder in find_placeholders(text)]


def _translate_in_pieces(sentences: list[_Sentence], generate: Generate) -> None:
    """Steps 3 and 4. The placeholders keep their order, so only the model's words can break the text."""
    pieces = {
        sentence: [sentence.part(piece) for piece in spans.pieces(sentence.span)]
        for sentence in sentences
        if sentence.span.placeholders
    }
    every_piece = list(chain.from_iterable(pieces.values()))
    for piece, output in zip(every_piece, generate([piece.row for piece in every_piece]), strict=True):
        piece.take(output)
    for sentence in sentences:
        # A model ends even a few words as it would a sentence.
        translated = [
            (piece.span, (piece.translation or "").rstrip(".。 ")) for piece in pieces.get(sentence, [])
        ]
        if translated and all(text for _, text in translated):
            sentence.translation = spans.joined(sentence.span, translated)
            sentence.owner.faults.add("repaired")
        else:
            sentence.owner.faults.add("untranslated")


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
