"""Android string resources. Strings, the items of arrays and the forms of plurals are translated."""

import re

from glotfit.data.documents import xml_spans
from glotfit.data.documents.document import Document
from glotfit.data.documents.message import Markup
from glotfit.data.documents.rules import Rules
from glotfit.data.documents.xml_spans import Content, Node
from glotfit.data.edits import Edit, edited
from glotfit.data.formats import android
from glotfit.data.placeholders import Kind, find_placeholders
from glotfit.data.sources.decoding import Text

_ESCAPES = str.maketrans({"\\": r"\\", "'": r"\'", '"': r"\"", "\n": r"\n", "\t": r"\t"})
# Spaces that the resource compiler would drop, and characters that XML cannot hold.
_NEEDS_CODE = re.compile("^ | $|(?<= ) |[\0-\x1f]")


class AndroidStrings(Document):
    title = "Android strings"
    endings = (".xml",)
    has_keys = True
    resources: list[Node]

    @classmethod
    def recognises(cls, text: Text) -> bool:
        return android.is_android(text)

    def read(self) -> None:
        self.root = xml_spans.parse(self.text, self.source)
        translated = {_key(resource) for resource in self.earlier.resources} if self.earlier else set()
        self.resources = list(self.root.find_all("string", "string-array", "plurals"))
        self._missing = []
        for resource in self.resources:
            if _key(resource) in translated:
                self.kept += 1
            elif resource.attributes.get("translatable") != "false":
                self._missing.append(resource)
                for node in [resource] if resource.tag == "string" else resource.find_all("item"):
                    self._add_string(node)

    def _add_string(self, node: Node) -> None:
        content = Content(node, _kind_of)
        if android.REFERENCE.fullmatch(content.text):
            return

        # A tag that is written as text keeps its own quotes, whether they are escaped or not.
        markup = Markup(content.text)
        tags = (each for each in find_placeholders(content.text) if each.text.startswith("<"))
        text = markup.set_aside(content.text, ((tag.start, tag.end, tag.kind) for tag in tags))

        def encode(translation: str) -> str | None:
            return content.encoded(markup.restored(_escaped(translation)))

        self.add(android.unescaped(text), node.inner_start, node.inner_end, encode, Rules())

    def translation(self, source_lang: str | None, target_lang: str | None) -> str:
        if self.earlier is None:
            return edited(self.source, self.message_edits() + xml_spans.declaring_utf8(self.source))
        # The earlier file stays as it is, and gains the resources that it lacks.
        source, root = self.earlier.source, self.earlier.root
        edits = self.message_edits()
        added = "".join(self._translated_line(resource, edits) for resource in self._missing)
        prefixes = {name: value for name, value in self.root.attributes.items() if name.startswith("xmlns:")}
        element = (
            f"{root.opening(prefixes)}{root.inner.rstrip()}{added}\n</{root.name}>" if added else root.raw
        )
        return edited(source, [Edit(root.start, root.end, element), *xml_spans.declaring_utf8(source)])

    def _translated_line(self, resource: Node, edits: list[Edit]) -> str:
        own = [
            Edit(edit.start - resource.start, edit.end - resource.start, edit.text)
            for edit in edits
            if resource.start <= edit.start < resource.end
        ]
        return f"\n{self.indent_at(resource.start) or ''}{edited(resource.raw, own)}"


def _key(resource: Node) -> tuple[str, ...]:
    return resource.tag, resource.attributes.get("name", ""), resource.attributes.get("product", "default")


def _kind_of(node: Node) -> Kind | None:
    """What `xliff:g` encloses is not to be translated."""
    if node.tag == "br":
        return Kind.BREAK
    return Kind.VALUE if node.tag == "g" else None


def _escaped(text: str) -> str:
    text = _NEEDS_CODE.sub(lambda character: f"\\u{ord(character[0]):04x}", text.translate(_ESCAPES))
    return f"\\{text}" if text.startswith(("@", "?")) else text
