"""Flair's file of a character language model, which `FlairEmbeddings` loads."""

import io
import zipfile
from pathlib import Path

from glotfit.exporters.exporter import Format, SingleFile
from glotfit.models.recurrent import flair


def _is_own(content: bytes) -> bool:
    """Only our writer names a class in the old way, by two lines, within a pickle of protocol 4."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            pickled = archive.read("archive/data.pkl")
    except (zipfile.BadZipFile, KeyError):
        return False
    return pickled.startswith(b"\x80\x04") and b"flair.data\nDictionary\n" in pickled


SUFFIX = ".pt"
FLAIR = Format("flair", single_file=SingleFile(SUFFIX, _is_own))


def write(model: flair.FlairModel, path: Path) -> None:
    """Through an open file, so that torch names its inner folder `archive`, where `_is_own` looks."""
    with path.open("wb") as file:
        flair.write_model(file, model)
