"""Where rows go, and the format that the ending of that name asks for."""

import bz2
import gzip
import lzma
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from pathlib import PurePath
from typing import IO, Any

import numpy as np

from glotfit.data.output import text
from glotfit.data.output.values import MAIN_COLUMN, OutputRow, as_json
from glotfit.errors import DataError, SettingsError
from glotfit.storage.outputs import output_file
from glotfit.terminal import printable

STANDARD_OUTPUT = "-"


class Format(Enum):
    CSV = auto()
    TSV = auto()
    JSON = auto()
    JSON_LINES = auto()
    PARQUET = auto()
    EXCEL = auto()
    NPY = auto()
    PLAIN_LINES = auto()
    CONLL = auto()
    CONLL_U = auto()


_FORMATS = {
    ".csv": Format.CSV,
    ".tsv": Format.TSV,
    ".json": Format.JSON,
    ".jsonl": Format.JSON_LINES,
    ".ndjson": Format.JSON_LINES,
    ".parquet": Format.PARQUET,
    ".xlsx": Format.EXCEL,
    ".npy": Format.NPY,
}
# For a tagger's rows. Any other model's are plain lines under these endings, as under an unknown one.
_CONLL_FORMATS = dict.fromkeys((".conll", ".iob", ".iob2", ".bio"), Format.CONLL) | {
    ".conllu": Format.CONLL_U
}
_COMPRESSIONS = (".gz", ".gzip", ".bz2", ".xz", ".zip")
# Only a translator writes these, and only from a file of the same format.
DOCUMENT_ENDINGS = (".po", ".pot", ".xlf", ".xliff", ".xml", ".srt", ".vtt")
# Plain lines under one of these endings would pass for a damaged file. The list is closed because the
# ending of a translation is most often a language code, such as .pt or .ts.
REFUSED_ENDINGS = (
    *(".xls", ".xlsm", ".xlsb", ".ods", ".docx", ".pdf", ".html", ".yaml", ".yml", ".tmx"),
    *(".arrow", ".feather", ".npz", ".pkl", ".zst", ".lz4", ".7z", ".tar", ".tgz"),
)
_FIX = (
    "End --out in .csv, .tsv, .json, .jsonl, .parquet, .xlsx or .npy, or in .txt for plain lines. "
    "Add .gz, .bz2, .xz or .zip to compress it."
)


class Destination:
    """A local path, a URL, or "-" for JSON Lines on standard output.

    Make it before the work starts: an ending that cannot be written is refused here.
    """

    def __init__(self, out: str | os.PathLike[str], *, may_be_document: bool = False) -> None:
        self.name = os.fspath(out)
        self._file_name = PurePath(self.name).name  # without the compression's ending
        self._compression = None
        if _ending(self._file_name) in _COMPRESSIONS:
            self._compression = _ending(self._file_name)
            self._file_name = PurePath(self._file_name).stem
        self.ending = _ending(self._file_name)
        if self.ending in REFUSED_ENDINGS or self.ending in _COMPRESSIONS:
            raise SettingsError(f"{printable(self.name)}: glotfit cannot write {self.ending} files.\n{_FIX}")
        self.is_standard_output = self.name == STANDARD_OUTPUT
        self.format = _FORMATS.get(self.ending, Format.PLAIN_LINES)
        if self.is_standard_output:
            self.format = Format.JSON_LINES
        self.is_document = self.ending in DOCUMENT_ENDINGS
        if not may_be_document:
            self.refuse_document()

    def refuse_document(self) -> None:
        """For a command or a model that gives rows."""
        if self.is_document:
            raise SettingsError(
                f"{printable(self.name)}: glotfit cannot write {self.ending} files, "
                f"except by translating one.\n{_FIX}"
            )

    def allow_conll(self) -> bool:
        """Write CoNLL, if the name's ending asks for that. The rows must then have tokens and tags."""
        self.format = _CONLL_FORMATS.get(self.ending, self.format)
        return self.format in _CONLL_FORMATS.values()

    @property
    def has_columns(self) -> bool:
        """False for a format that holds only the main column."""
        return self.format not in (Format.NPY, Format.PLAIN_LINES)

    def write(
        self,
        rows: Iterable[OutputRow],
        *,
        exact: bool = False,
        vector_width: int = 0,
        empty_header: Sequence[str] = (),
        choices: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """Write all the rows. A file appears only once it is complete.

        `exact` turns off the escaping of formulas in CSV and TSV. A .npy file needs `vector_width`.
        A table with no rows gets `empty_header` as its columns.
        In Excel, each column of `choices` offers its values in a drop-down list.
        """
        if self.is_standard_output:
            _print_rows(rows)
            return
        with output_file(self.name) as stored, self._compressed(stored) as file:
            match self.format:
                case Format.CSV:
                    text.write_delimited(rows, file, ",", exact, empty_header)
                case Format.TSV:
                    text.write_delimited(rows, file, "\t", exact, empty_header)
                case Format.JSON:
                    text.write_json(rows, file)
                case Format.JSON_LINES:
                    text.write_json_lines(rows, file)
                case Format.PLAIN_LINES:
                    text.write_plain_lines(rows, file)
                case Format.CONLL | Format.CONLL_U:
                    text.write_conll(rows, file, ten_columns=self.format is Format.CONLL_U)
                case Format.NPY:
                    _write_npy(rows, file, vector_width)
                case Format.PARQUET:
                    from glotfit.data.output.parquet import write_parquet

                    write_parquet(rows, file, empty_header)
                case Format.EXCEL:
                    from glotfit.data.output.excel import write_excel

                    write_excel(rows, file, empty_header, choices)

    def write_bytes(self, content: bytes, back_up: bool) -> None:
        """Write a whole file that is no rows."""
        with output_file(self.name, back_up) as stored, self._compressed(stored) as file:
            file.write(content)

    @contextmanager
    def _compressed(self, stored: Any) -> Iterator[Any]:
        # Archives record the name, which must be valid text.
        name = self._file_name.encode(errors="replace").decode()
        match self._compression:
            case None:
                yield stored
            case ".gz" | ".gzip":
                # Without a time in the header, the same rows give the same bytes.
                with gzip.GzipFile(name, "wb", compresslevel=6, fileobj=stored, mtime=0) as file:
                    yield file
            case ".bz2":
                with bz2.open(stored, "wb") as file:
                    yield file
            case ".xz":
                with lzma.open(stored, "wb") as file:
                    yield file
            case ".zip":
                with (
                    zipfile.ZipFile(stored, "w", zipfile.ZIP_DEFLATED) as archive,
                    archive.open(name, "w", force_zip64=True) as file,
                ):
                    yield file


def _ending(name: str) -> str:
    return PurePath(name).suffix.lower()


def _write_npy(rows: Iterable[OutputRow], file: IO[bytes], width: int) -> None:
    """The main column as one float32 array of [rows, width]. A row with no vector is all NaN."""
    missing = np.full(width, np.nan)
    count = 0
    # The header holds the number of rows, and a compressed stream cannot go back to it.
    with tempfile.TemporaryFile() as vectors:
        for row in rows:
            vector = row[MAIN_COLUMN]
            vectors.write(np.asarray(missing if vector is None else vector, "<f4").tobytes())
            count += 1
        header = {"descr": "<f4", "fortran_order": False, "shape": (count, width)}
        np.lib.format.write_array_header_1_0(file, header)
        vectors.seek(0)
        shutil.copyfileobj(vectors, file)


def _print_rows(rows: Iterable[OutputRow]) -> None:
    try:
        sys.stdout.flush()
        if hasattr(sys.stdout, "buffer"):
            text.write_json_lines(rows, sys.stdout.buffer)  # UTF-8 in any locale
        else:  # as in a notebook
            for row in rows:
                print(as_json(row))
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise DataError(
            f"Cannot write to standard output: {error.strerror}.\nFree some space, or give --out a file."
        ) from None
