"""The formats that a translator writes back, and which of them a file or `--out` has."""

from glotfit.data.formats.android import AndroidStrings
from glotfit.data.formats.document import Document
from glotfit.data.formats.locales import JsonLocale
from glotfit.data.formats.markdown import Markdown
from glotfit.data.formats.po import Catalogue
from glotfit.data.formats.subtitles import Srt, WebVtt
from glotfit.data.formats.xliff import Xliff
from glotfit.data.sources.decoding import Text

_TYPES: tuple[type[Document], ...] = (Catalogue, Xliff, AndroidStrings, Srt, WebVtt, JsonLocale, Markdown)
TYPE_OF_ENDING = {ending: kind for kind in _TYPES for ending in kind.endings}


def type_of(text: Text) -> type[Document] | None:
    """The format that the file can come back in, if there is one. Any text would pass for Markdown."""
    ending = f".{text.content.source.ending}"
    kinds = (kind for kind in _TYPES if kind is not Markdown or ending in kind.endings)
    return next((kind for kind in kinds if kind.recognises(text)), None)
