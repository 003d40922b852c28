"""Numbered markers in the place of placeholders, and putting the placeholders back where they are sound."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import regex

from glotfit.data.placeholders import (
    MARKER,
    Kind,
    Placeholder,
    counterparts,
    find_placeholders,
    fused,
    tag_pairs,
)
from glotfit.tasks.seq2seq.translation.spans import UNSPACED, Span

# A text with such a placeholder is read by a program, which one more of these characters would mislead.
_SYNTAX = ("%", "{}", "<>", "`")
_WORD_CHARACTER = regex.compile(r"\w")
_SPACES = regex.compile(r"[ \t\r\n]+")
_APOSTROPHE = regex.compile(r"(?<=\p{L})''?(?=[\p{L}\[])")
_ICU_ARGUMENT = regex.compile(r"(?<![{%$])\{[\w#]")
_WRAP_WITHOUT_SPACE = regex.compile(rf"(?<={UNSPACED.pattern})\r?\n\s*(?={UNSPACED.pattern})")


def marker(number: int) -> str:
    return f"[{number}]"


# With every piece that a trimmed vocabulary needs for them.
SAMPLE_OF_MARKERS = " ".join(f"{marker(number)} a{marker(number)}." for number in range(1, 21))


def marked(span: Span, numbers: Sequence[int] | None = None) -> str:
    """What the model reads or learns to write, on one line. By default the markers count from 1."""
    numbers = numbers or range(1, len(span.placeholders) + 1)
    first, *others = (span.whole[start:end] for start, end in span.gaps)
    pieces = [first]
    for number, placeholder, after in zip(numbers, span.placeholders, others, strict=True):
        # A word that follows a marker directly would be tokenized as the end of another word.
        template = {Kind.OPENING: "{} ", Kind.CLOSING: " {}", Kind.BREAK: " {} "}.get(placeholder.kind, "{}")
        pieces += [template.format(marker(number)), after]
    return _on_one_line("".join(pieces))


def marked_text(text: str) -> str:
    """The same for a whole text."""
    return marked(_with_placeholders(text))


def _with_placeholders(text: str) -> Span:
    return Span.of(text, fused(find_placeholders(text)))


def _on_one_line(text: str) -> str:
    return _SPACES.sub(" ", _WRAP_WITHOUT_SPACE.sub("", text)).strip()


def marked_pair(source: str, target: str) -> tuple[str, str]:
    """A training pair as the model will meet it in use. It stays as it is unless its placeholders agree."""
    if not find_placeholders(source):
        return source, target
    spans = [_with_placeholders(text) for text in (source, target)]
    trimmed = [span.trimmed() for span in spans]
    if all(_is_one_choice(span) for span in trimmed):  # its last branch is the general case
        branches = [branch_text(span.whole, *span.placeholders[0].branches[-1]) for span in trimmed]
        if all(map(str.strip, branches)):
            return marked_pair(*branches)
    for source_span, target_span in (trimmed, spans):
        order = counterparts(source_span.placeholders, target_span.placeholders)
        if order is not None and source_span.text and target_span.text:
            numbers = {placeholder: number for number, placeholder in enumerate(source_span.placeholders, 1)}
            return marked(source_span), marked(target_span, [numbers[placeholder] for placeholder in order])
    return source, target


def _is_one_choice(span: Span) -> bool:
    return len(span.placeholders) == 1 and not span.words and bool(span.placeholders[0].branches)


def branch_text(text: str, start: int, end: int) -> str:
    """A branch of an ICU choice as a text of its own, where the number # is the placeholder {#}."""
    return regex.sub(r"""(?<![&\w"'/])#""", "{#}", text[start:end])


def as_branch(translation: str) -> str:
    """The inverse of `branch_text`."""
    return translation.replace("{#}", "#")


def reserved_characters(placeholders: Sequence[Placeholder]) -> str:
    """Those of which a translation may have no more than its source has."""
    texts = "".join(placeholder.text for placeholder in placeholders)
    reserved = "".join(characters for characters in _SYNTAX if characters[0] in texts)
    # ICU and Java take an apostrophe as the start of a quotation, in which an argument is plain text.
    return reserved + "'" if _ICU_ARGUMENT.search(texts) else reserved


def restored(span: Span, output: str, reserved: str) -> str | None:
    """The output with the placeholders in the place of its markers, or None if that would be broken."""
    output = _on_one_line(output)
    if output == marked(span):
        return span.text
    if "'" in reserved:
        output = _APOSTROPHE.sub("’", output)
    texts, numbers = [output], []
    if span.placeholders:
        split = MARKER.split(output)
        texts, numbers = split[::2], [int(number) for number in split[1::2]]
    if sorted(numbers) != list(range(1, len(span.placeholders) + 1)):
        return None
    order = [span.placeholders[number - 1] for number in numbers]
    if not _is_sound(span, order, texts, reserved):
        return None

    for position, placeholder in enumerate(order):
        texts[position : position + 2] = _spaced(span, placeholder, *texts[position : position + 2])
    # A word that touches a URL or a $name would become part of it.
    for attempt in (texts, _set_apart(order, texts)):
        rest = (placeholder.text + text for placeholder, text in zip(order, attempt[1:], strict=True))
        result = attempt[0] + "".join(rest)
        if not order or _counted_placeholders(span.text) <= _counted_placeholders(result):
            return result
    return None


def _set_apart(order: Sequence[Placeholder], texts: Sequence[str]) -> list[str]:
    """With a space between each value and a word that touches it."""
    texts = list(texts)
    for position, placeholder in enumerate(order):
        if placeholder.kind is Kind.VALUE:
            texts[position] = regex.sub(r"(?<=\w)$", " ", texts[position])
            texts[position + 1] = regex.sub(r"^(?=[\w-])", " ", texts[position + 1])
    return texts


def _counted_placeholders(text: str) -> Counter[str]:
    return Counter(placeholder.text for placeholder in find_placeholders(text))


def without_markers(text: str) -> str:
    return MARKER.sub(" ", text)


def keeps_placeholders(source: Span, output: str) -> bool:
    """For the output of a model that read the placeholders as they are written."""
    if not source.placeholders:
        return True
    found = _with_placeholders(output)
    order = counterparts(source.placeholders, found.placeholders)
    texts = [output[start:end] for start, end in found.gaps]
    return order is not None and _is_sound(source, order, texts, reserved_characters(source.placeholders))


def _is_sound(span: Span, order: Sequence[Placeholder], texts: Sequence[str], reserved: str) -> bool:
    """`order` has each of the span's placeholders once, and `texts` lie before, between and after them."""
    words, source_words = "".join(texts), span.words
    if any(words.count(character) > source_words.count(character) for character in reserved):
        return False
    if source_words.strip() and not words.strip():
        return False
    pairs = set(tag_pairs(span.placeholders))
    if set(tag_pairs(order)) != pairs:
        return False
    for (before, after), text in zip(pairwise(order), texts[1:], strict=False):
        if (before, after) in pairs and not text.strip() and span.whole[before.end : after.start].strip():
            return False  # a link or an emphasis has lost its words
    paired = {tag for pair in pairs for tag in pair}
    lone_tags = [tag.start for tag in order if tag.kind is not Kind.VALUE and tag not in paired]
    positional = [placeholder.start for placeholder in order if placeholder.is_positional]
    return lone_tags == sorted(lone_tags) and positional == sorted(positional)


def _spaced(span: Span, placeholder: Placeholder, before: str, after: str) -> tuple[str, str]:
    """The texts around a tag, spaced as in the source: `** a**` and `a_b_` would be no emphasis."""
    had_space_before = span.whole[placeholder.start - 1 : placeholder.start].isspace()
    had_space_after = span.whole[placeholder.end : placeholder.end + 1].isspace()
    if placeholder.kind is Kind.OPENING:
        if not had_space_after:
            after = after.lstrip()
        if had_space_before and _WORD_CHARACTER.match(before[-1:]):
            before += " "
    elif placeholder.kind is Kind.CLOSING:
        if not had_space_before:
            before = before.rstrip()
        if had_space_after and _WORD_CHARACTER.match(after):
            after = f" {after}"
    return before, after
