"""How to read the user's files. Whatever is left unset is detected, and the choice is printed."""

import codecs
from typing import Annotated, Literal, Self

from pydantic import Field, PlainSerializer, field_validator, model_validator

from glotfit.config.base import ConfigOnly, Options, Strings

LabelKind = Literal["binary", "multiclass", "multilabel", "regression"]

# The settings that name data.
DATA_KEYS = ("data", "valid", "test", "unlabelled", "classes", "corpus", "qrels")
# The options that hold for a file of any kind, unlike its format and its columns.
FILE_LIMITS = {"max_field_mb", "max_nesting", "max_expansion"}
# Those that only some kinds of data have. A command or a task names them as `unused`.
LABEL_OPTIONS = frozenset(
    {"label", "label_kind", "label_separator", "empty_labels", "max_labels"}
    | {"positive", "missing_labels", "merge_labels"}
)
PAIR_OPTIONS = frozenset({"source", "target", "score", "negative", "target_lang", "check_alignment"})
DOCUMENT_OPTIONS = frozenset({"document_delimiter"})

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "bar": "|", "space": " "}


def _one_or_several(columns: list[str]) -> str | list[str]:
    return columns[0] if len(columns) == 1 else columns


# A repeatable flag that is stored as a plain name where it is given once.
_TextColumns = Annotated[Strings, PlainSerializer(_one_or_several)]


class DataOptions(Options):
    """Column roles, file dialect and safety limits. A column is a name, or a position counted from 1."""

    text: _TextColumns = Field([], description="Column with the text; repeat to classify pairs of texts.")
    label: Strings = Field([], description="Column with the label; repeat for multi-label.")
    lang: str | None = Field(None, description="Column with each row's language.")
    detect_lang: bool = Field(True, description="Detect the language of rows that name none.")
    id: str | None = Field(None, description="Column with each row's id.")
    group: str | None = Field(None, description="Column whose equal values stay on one side of the split.")
    split_column: str | None = Field(
        None, description="Column that marks each row as train, valid or test; or none."
    )
    source: str | None = Field(None, description="Column with the first text of a pair.")
    target: Strings = Field([], description="Column with the second text; repeat for several references.")
    score: str | None = Field(None, description="Column with a pair's similarity score.")
    negative: Strings = Field([], description="Column with hard negatives; repeat for several.")
    source_lang: str | None = Field(None, description="Source language: a code, codes with commas, or all.")
    target_lang: str | None = Field(None, description="Target language: a code, codes with commas, or all.")

    label_kind: LabelKind | None = Field(None, description="The kind of label, in place of the inferred one.")
    label_separator: str | None = Field(
        None,
        min_length=1,
        description="What joins several labels in one cell, such as '#' or space; or none.",
    )
    empty_labels: Literal["skip", "none"] = Field(
        "skip",
        description="Skip a row that has no label, or keep it as a multi-label row that has none. "
        "Where both are plausible, it has to be given.",
    )
    missing_labels: str | None = Field(
        None, description="Values that stand for no label, with commas, in place of N/A and its kin; or none."
    )
    merge_labels: bool = Field(True, description="Take spellings such as Spam and spam for one label.")
    positive: str | None = Field(
        None, description="The positive one of two classes, in place of the inferred one."
    )
    check_alignment: bool = Field(True, description="Stop where the two sides of pairs are out of step.")
    pending_records: Annotated[bool, ConfigOnly] = Field(
        False, description="Argilla: use responses with no status, though their record is pending."
    )

    input_format: str | None = Field(None, description="File format, in place of the detected one.")
    encoding: str | None = Field(None, description="Text encoding, such as utf-8 or cp1252.")
    delimiter: str | None = Field(None, description="Field separator, such as ';' or tab.")
    quote: str | None = Field(None, description="Quote character, or none.")
    header: bool | None = Field(None, description="Whether the table has a row of column names.")
    extra_fields: Literal["join", "drop"] | None = Field(
        None, description="Join the fields beyond a row's last named column to that column, or drop them."
    )
    sheet: str | None = Field(None, description="Spreadsheet tab: a name, or a position counted from 1.")
    document_delimiter: str = Field(
        "\n", min_length=1, description="What separates a language model's documents; \\n is a line break."
    )

    max_field_mb: float = Field(32, gt=0, description="Limit on one field, line or record, in megabytes.")
    max_nesting: int = Field(64, ge=1, le=500, description="Limit on the depth of JSON and XML.")
    max_expansion: int = Field(200, ge=1, description="Limit on how many times an archive may grow.")
    max_labels: int = Field(20_000, ge=2, description="Limit on the number of different labels.")

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        if name is not None:
            try:
                "a".encode(name)  # Unlike a look-up, this refuses codecs such as zip and hex.
                codecs.getincrementaldecoder(name)
            except (LookupError, ValueError):
                raise ValueError("No such encoding; try utf-8, utf-16, cp1252 or shift_jis") from None
        return name

    @field_validator("delimiter")
    @classmethod
    def _usable_delimiter(cls, value: str | None) -> str | None:
        if value is None:
            return None
        if not value or "\n" in value or "\r" in value:
            raise ValueError("Give the character between the fields, or tab")
        return _DELIMITER_NAMES.get(value.lower(), value)

    @field_validator("label_separator")
    @classmethod
    def _named_separator(cls, value: str | None) -> str | None:
        if value is None:
            return None
        if value.lower() == "none":
            return "none"
        if value.lower() in ("newline", "\\n"):
            return "\n"
        return _DELIMITER_NAMES.get(value.lower(), value)

    @field_validator("quote")
    @classmethod
    def _usable_quote(cls, value: str | None) -> str | None:
        if value is None:
            return None
        if value.lower() == "none":
            return "none"
        if len(value) != 1 or value.isspace():
            raise ValueError("Give one character, or none")
        return value

    @field_validator("document_delimiter")
    @classmethod
    def _typed_line_breaks(cls, value: str) -> str:
        return value.replace("\\n", "\n")

    @model_validator(mode="after")
    def _one_label_or_several(self) -> Self:
        if self.label_kind in ("binary", "multiclass", "regression"):
            if self.label_separator not in (None, "none"):
                raise ValueError(
                    f"--label-separator gives a row several labels, but {self.label_kind} has one."
                )
            if self.empty_labels == "none":
                raise ValueError(
                    f"--empty-labels none gives a row no label, but {self.label_kind} needs one."
                )
        return self


class ClassesOptions(Options):
    """What a classifier's classes are, where its rows do not say."""

    classes: Strings = Field(
        [],
        description="classify: the classes, as in a,b,c, or a file that gives each a description or "
        "examples; rows then need no labels",
    )


class RetrievalOptions(Options):
    """Further data, with which an embedder's queries are scored among distractors."""

    corpus: Strings = Field([], description="embed: passages to search, for scores such as nDCG@10")
    qrels: Strings = Field([], description="embed: which passages of --corpus answer each query of the data")
