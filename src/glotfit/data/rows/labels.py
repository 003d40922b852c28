"""Labels as people write them, and the space of labels that a classifier learns."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

from glotfit.config.data import LabelKind
from glotfit.data.columns.names import folded
from glotfit.data.findings import listed
from glotfit.data.formats.table import as_number, as_text
from glotfit.data.rows.positive import Positive, by_names, in_training
from glotfit.data.rows.row import Row
from glotfit.data.rows.spellings import are_answers, loosely, truth
from glotfit.errors import SettingsError
from glotfit.terminal import excerpt

_ZERO_AND_ONE = ("0", "1")
_TRUTH = {"true": "1", "false": "0"}
_WHOLE_NUMBER = re.compile(r"[-+]?(0|[1-9]\d*)[.,]0+|\d(\.\d+)?[eE][-+]\d+")


def clean_label(cell: Any) -> str:
    """A label without padding, with `1.0` as `1`. `007` and `NA` stay as they are."""
    label = as_text(cell).strip()
    if not label.isascii():
        label = unicodedata.normalize("NFC" if as_number(label) is None else "NFKC", label)
    if _WHOLE_NUMBER.fullmatch(label):
        number = as_number(label)
        if number is not None and number.is_integer():
            return str(int(number))
    return label


def share(cell: Any) -> float | None:
    """The cell as a number from 0 to 1, if it is one."""
    label = clean_label(cell)
    number = as_number(_TRUTH.get(label.lower(), label))
    return number if number is not None and 0 <= number <= 1 else None


@dataclass(frozen=True)
class LabelSpace:
    """The labels of a run. Training puts the positive one of two last, and a regression has one name."""

    kind: LabelKind
    names: tuple[str, ...]
    soft: bool = False
    columns: tuple[str, ...] = ()
    # How the training data wrote its labels, so that other data is read in the same way:
    codes: tuple[int, ...] = ()  # each name's number, if they came from a ClassLabel column
    separator: str | None = None  # as `--label-separator` takes it
    keeps_empty: bool = False  # `--empty-labels none`
    missing: str | None = None  # `--missing-labels`
    # Of a model that glotfit did not train, whose names no data has spelled: their numbers match too.
    pretrained: bool = False
    # Of a regression's labels: their mean and standard deviation.
    mean: float = 0.0
    spread: float = 1.0
    # Other spellings that data has for the names, each with its name.
    aliases: tuple[tuple[str, str], ...] = ()
    # Of two classes. Read it through `positive_class`, as not every model records it.
    positive: Positive | None = None

    @classmethod
    def infer(
        cls,
        seen: Collection[str],
        *,
        several: bool,
        soft: bool,
        columns: Sequence[str],
        kind: LabelKind | None = None,
    ) -> Self:
        """The space for the labels `seen`. With `several`, a row may have any number of them."""
        columns = tuple(columns)
        if len(columns) > 1:
            return cls(kind or "multilabel", columns, soft, columns)
        names = _in_order(seen)
        if kind in ("multiclass", "multilabel"):
            return cls(kind, names, soft, columns)
        if several:
            return cls("multilabel", names, soft, columns)
        shares = {share(label) for label in seen}
        if None not in shares and not any(re.match(r"0\d", label) for label in seen):
            return cls("binary", _ZERO_AND_ONE, not shares <= {0, 1}, columns)
        if len(names) == 2:
            return cls("binary", names, False, columns)
        return cls("multiclass", names, False, columns)

    def with_codes(self, codes: Mapping[str, int]) -> Self:
        """This space with each name's number, and in their order, so that class 1 is the data's class 1."""
        if not all(name in codes for name in self.names):
            return self
        names = tuple(sorted(self.names, key=codes.__getitem__))
        return replace(self, names=names, codes=tuple(codes[name] for name in names))

    def with_positive_last(self, given: str | None, counts: Mapping[str, int]) -> Self:
        """For training: this space with its positive class chosen, and in the last place."""
        if self.kind != "binary" or given:
            space = self.with_positive(given)
        else:
            space = replace(self, positive=in_training(self.names, self.columns[0], counts, bool(self.codes)))
        if space.positive and space.positive.label != space.names[1]:
            return replace(space, names=space.names[::-1], codes=space.codes[::-1])
        return space

    def with_positive(self, given: str | None) -> Self:
        """This space with the class that `--positive` names, if it is given. The names keep their order."""
        if given is None:
            return self
        if self.kind != "binary":
            raise SettingsError(f"--positive is for two classes, and these labels are {self.kind}.")
        position = self.position(clean_label(given))
        if position is None:
            raise SettingsError(f"--positive is {excerpt(given)}, but the labels are {listed(self.names)}.")
        return replace(self, positive=Positive(self.names[position], "as --positive says"))

    @property
    def positive_class(self) -> Positive:
        """Of two classes: the recorded one, or else what the names tell."""
        guess = Positive(self.names[1], "as the model's second output", in_doubt=True)
        return self.positive or by_names(self.names, "".join(self.columns)) or guess

    def positive_position(self, given: str | None) -> int:
        """The positive class's index, for an answer that a wrong guess would turn upside down.

        `given` is `--positive`, which is asked for where the class is in doubt.
        """
        positive = self.with_positive(given).positive_class
        if positive.in_doubt:
            flags = " or ".join(f"--positive={shlex.quote(name)}" for name in self.names)
            raise SettingsError(
                f"Nothing tells which of the labels {listed(self.names)} is the positive class, "
                f"whose probability is wanted.\nGive {flags}."
            )
        return self.names.index(positive.label)

    @cached_property
    def _positions(self) -> dict[str, int]:
        by_code = {str(code): position for position, code in enumerate(self.codes)}
        by_name = {name: position for position, name in enumerate(self.names)}
        return by_code | {alias: by_name[name] for alias, name in self.aliases} | by_name

    @cached_property
    def _column_positions(self) -> dict[str, int]:
        if len(self.columns) < 2:
            return {}
        return {folded(name): position for position, name in enumerate(self.names)}

    @cached_property
    def _loose_positions(self) -> dict[str, int]:
        spellings = [loosely(name) for name in self.names]
        counts = Counter(spellings)
        return {name: position for position, name in enumerate(spellings) if counts[name] == 1}

    @cached_property
    def _answer_positions(self) -> dict[bool | None, int]:
        """Where yes and no are, if the labels are those."""
        if len(self.names) != 2 or not are_answers(self.names):
            return {}
        return {truth(name): position for position, name in enumerate(self.names)}

    @cached_property
    def _output_numbers(self) -> dict[str, int]:
        """Not for names that are numbers themselves, nor where 0 and 1 may say whether one label applies."""
        has_numbers = any(as_number(name) is not None for name in self.names)
        if has_numbers or (self.kind == "multilabel" and not self.is_unnamed):
            return {}
        return {str(position): position for position in range(len(self.names))}

    @property
    def reported_kind(self) -> str:
        """The `label_kind` of `check --json`."""
        return self.kind

    @property
    def description(self) -> str:
        """What `check` calls these labels."""
        return f"{self.kind}, soft" if self.soft else self.kind

    @property
    def is_unnamed(self) -> bool:
        """Whether the names are those that transformers makes up."""
        return all(name == f"LABEL_{position}" for position, name in enumerate(self.names))

    def has_name(self, label: str) -> bool:
        """Whether a pretrained model's label is matched by its name, and not merely by its number."""
        return self._named_position(label) is not None

    def position(self, label: str) -> int | None:
        """The label's index. Its code will do, as will another case, and `TRUE` for 1 or for yes."""
        position = self._named_position(label)
        if position is None and self.pretrained:
            return self._output_numbers.get(label)
        return position

    def _named_position(self, label: str) -> int | None:
        position = self._positions.get(label)
        if position is not None or not self.columns:  # A tagger's types have no column, and match exactly.
            return position
        if (
            self.kind == "binary"
            and {*self.names} == {*_ZERO_AND_ONE}
            and (value := share(label)) is not None
        ):
            return self._positions["1" if value >= 0.5 else "0"]  # A share counts for the majority's side.
        if self._answer_positions:
            return self._answer_positions.get(truth(clean_label(label)))
        return self._loose_positions.get(
            loosely(clean_label(label)), self._column_positions.get(folded(label))
        )

    def as_in_data(self, name: str) -> str:
        """A label as the training data stores it and a competition expects it: its code, if it has one."""
        if not self.codes:
            return name
        return str(self.codes[self._positions[name]])

    def encode(self, row: Row) -> int | list[float] | None:
        """A class index, or a number for each name; None if the row has a label that this space lacks."""
        if self.kind == "regression":
            return None if row.score is None else [row.score]
        if self.kind == "multilabel":
            return self._encode_several(row)
        if len(row.labels) != 1:
            return None
        if not self.soft:
            return self.position(row.labels[0])
        value = share(row.labels[0])
        return None if value is None else [value if name == "1" else 1 - value for name in self.names]

    def _encode_several(self, row: Row) -> list[float] | None:
        vector = [0.0] * len(self.names)
        for label, value in zip(row.labels, row.soft_labels or [1.0] * len(row.labels), strict=True):
            position = self.position(label)
            if position is None:
                return None
            vector[position] = value
        return vector

    def name_of(self, label: str) -> str | None:
        """The name that a row's label counts under."""
        position = self.position(label)
        return None if position is None else self.names[position]

    def to_dict(self) -> dict[str, Any]:
        values: dict[str, Any] = {
            "kind": self.kind,
            "names": list(self.names),
            "soft": self.soft,
            "columns": list(self.columns),
        }
        if self.kind == "regression":
            values |= {"mean": self.mean, "spread": self.spread}
        optional = {
            "codes": list(self.codes),
            "separator": self.separator,
            "keeps_empty": self.keeps_empty,
            "missing": self.missing,
            "pretrained": self.pretrained,
            "aliases": dict(self.aliases),
            "positive": self.positive and asdict(self.positive),
        }
        return values | {key: value for key, value in optional.items() if value}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        return cls(
            values["kind"],
            tuple(values["names"]),
            values["soft"],
            tuple(values["columns"]),
            tuple(values.get("codes", ())),
            values.get("separator"),
            values.get("keeps_empty", False),
            values.get("missing"),
            values.get("pretrained", False),
            mean=values.get("mean", 0.0),
            spread=values.get("spread", 1.0),
            aliases=tuple(values.get("aliases", {}).items()),
            positive=Positive(**values["positive"]) if "positive" in values else None,
        )


def _in_order(labels: Iterable[str]) -> tuple[str, ...]:
    """Numbers by value, then words."""
    numbers = {label: as_number(label) for label in labels}
    return tuple(sorted(numbers, key=lambda label: (numbers[label] is None, numbers[label] or 0, label)))
