"""Links to a translated heading. It keeps its address by an anchor, which outlasts a reviewer's edits too."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from urllib.parse import unquote

from glotfit.data.formats.prose import Written

_FRAGMENT = re.compile(r"""(?:\]\( *+<?|\]: *+<?|href=["'])[\w./-]*+#([^\s)>"'<&]+)""")
_ID = re.compile(r"""(?:\b(?:id|name)=["']|\{ *#)([^\s"'}]+)""")
_BEFORE_WORDS = re.compile(r"[>\s]*+(?:(?:[-*+]|\d+[.)])\s++)*+(?:#+\s+)?")


def with_anchors(blocks: list[Written], heading_words: Callable[[str], str]) -> list[Written]:
    """`heading_words` gives the words of a heading without its markup."""
    whole = "\n".join(block.text for block in blocks)
    # Renderers differ in what they make of punctuation, so a link is matched by its letters and digits.
    links = defaultdict(list)
    for fragment in sorted({unquote(each) for each in _FRAGMENT.findall(whole)} - set(_ID.findall(whole))):
        if re.fullmatch(r"[\w.:-]+", fragment):
            links[_letters(fragment)].append(fragment)
    if not links:
        return blocks

    source_slugs, slugs = Counter[str](), Counter[str]()
    result = []
    for block in blocks:
        if block.unit and block.unit.frame.startswith("heading"):
            source_slug = _slug(heading_words(block.unit.source), source_slugs)
            slug = _slug(heading_words(block.text), slugs)
            fragments = links.pop(_letters(source_slug), []) if slug != source_slug else []
            anchors = "".join(f'<a id="{fragment}"></a>' for fragment in fragments if fragment != slug)
            start = _BEFORE_WORDS.match(block.text).end()  # type: ignore[union-attr]
            block.unit.text = block.text[:start] + anchors + block.text[start:]
            block = block._replace(text=block.unit.text)
        result.append(block)
    return result


def _slug(words: str, seen: Counter[str]) -> str:
    """As GitHub makes them, with a number for each repeat."""
    slug = re.sub(r"[^\w -]", "", words.strip().lower()).replace(" ", "-")
    seen[slug] += 1
    return slug if seen[slug] == 1 else f"{slug}-{seen[slug] - 1}"


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))
