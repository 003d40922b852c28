"""The formats that a translator writes back, and which of them a file or `--out` has."""

from contextlib import ExitStack

from glotfit.config.data import FILE_LIMITS, DataOptions
from glotfit.data.formats import open_text
from glotfit.data.formats.android import AndroidStrings
from glotfit.data.formats.document import Document
from glotfit.data.formats.locales import JsonLocale
from glotfit.data.formats.markdown import Markdown
from glotfit.data.formats.po import Catalogue
from glotfit.data.formats.subtitles import Srt, WebVtt
from glotfit.data.formats.xliff import Xliff
from glotfit.data.sources.decoding import Text
from glotfit.data.sources.files import Source, is_pipe
from glotfit.data.sources.listing import exists
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError
from glotfit.storage.outputs import local_path

_TYPES: tuple[type[Document], ...] = (Catalogue, Xliff, AndroidStrings, Srt, WebVtt, JsonLocale, Markdown)
TYPE_OF_ENDING = {ending: kind for kind in _TYPES for ending in kind.endings}


def type_of(text: Text) -> type[Document] | None:
    """The format that the file can come back in, if there is one. Any text would pass for Markdown."""
    ending = f".{text.content.source.ending}"
    kinds = (kind for kind in _TYPES if kind is not Markdown or ending in kind.endings)
    return next((kind for kind in kinds if kind.recognises(text)), None)


def earlier_translation(kind: type[Document], out: str, options: DataOptions) -> Document | None:
    """The file that `out` would replace, if it has translations that are to be kept."""
    path = local_path(out)
    name = out if path is None else str(path)
    if not kind.has_keys or is_pipe(name) or not exists(name):
        return None
    limits = options.model_dump(include=FILE_LIMITS)
    if kind is JsonLocale:
        limits["input_format"] = "locale"
    try:
        with ExitStack() as stack:
            text = open_text(Content(Source(name), DataOptions.parse(limits), stack))
            return kind(text) if kind.recognises(text) else None
    except DataError as error:
        raise DataError(
            f"{error}\nThe translations in this file are to be kept. To replace it instead, remove it."
        ) from None
