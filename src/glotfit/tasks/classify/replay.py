"""How a classifier keeps its parent's labels."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from glotfit.data import LabelSpace, Row
from glotfit.data.columns.names import folded
from glotfit.data.findings import listed
from glotfit.data.formats.table import as_number
from glotfit.data.replay import Replay
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.division import LearnedRows
from glotfit.data.rows.positive import by_names
from glotfit.data.rows.spellings import are_answers
from glotfit.errors import DataError
from glotfit.runs.records import ModelInfo
from glotfit.tasks.classify.info import ClassifierInfo

# The parent labels this many texts for each that is wanted, and those that it is surest of are kept.
_TEXTS_FOR_A_GUESS = 2


class ClassifierReplay(Replay):
    @staticmethod
    def labels_of(info: ModelInfo) -> LabelSpace:
        return ClassifierInfo.of(info).label_space

    @property
    def is_multilabel(self) -> bool:
        return self.parent.labels.kind == "multilabel"

    @property
    def known_labels(self) -> LabelSpace | None:
        """A few rows may not show how a list of labels is written."""
        return self.parent.labels if self.is_multilabel and self.parent.labels.separator else None

    def written_labels(self, train: Collection) -> list[str]:
        own = _own_space(train)
        return list(own.names) if len(own.columns) > 1 else super().written_labels(train)

    def is_same_kind(self, train: Collection) -> bool:
        old = self.parent.labels
        own = _own_space(train)
        if "regression" in (old.kind, own.kind) or old.is_unnamed:
            return False
        old_text = self.parent.columns.get("text")
        if old_text and isinstance(old_text, list) != isinstance(train.files[0].columns["text"], list):
            return False
        if self.is_multilabel:
            # One column of yes and no makes a binary model, which starts from the label of that name.
            is_one_question = own.kind == "binary" and are_answers(own.names)
            return not is_one_question and train.options.label_kind in (None, "multilabel")
        return own.kind != "multilabel" and not (old.soft or own.soft)

    def continues(self, train: Collection, known: list[str], new: list[str]) -> bool:
        old = self.parent.labels
        column = train.files[0].columns["label"][0]
        labels = [*known, *new]
        is_same_column = folded(column) in map(folded, self.parent.columns.get("label", [column]))
        if len(labels) == 1:
            return True  # nothing could be learned from it alone
        if len(labels) == 2 and not self.is_multilabel and new and by_names(labels, column):
            return False  # such as spam and ham, which answer a question of their own
        # Every task has a class 0, so numbers are the same classes only under the same heading.
        are_numbers = all(as_number(label) is not None for label in labels)
        if are_numbers and (not is_same_column or self.parent.is_pretrained or set(labels) == {"0", "1"}):
            return False
        if len(known) >= min(len(new), len(old.names)):
            return True
        return is_same_column and 2 * len(new) < len(old.names)

    def joint_labels(self, train: Collection, new: list[str]) -> LabelSpace:
        old = replace(self.parent.labels, pretrained=False)
        own = _own_space(train)
        if self.is_multilabel:
            old = replace(old, soft=old.soft or own.soft, keeps_empty=old.keeps_empty or own.keeps_empty)
        old = replace(old, columns=old.columns or own.columns)
        if not new:
            return old.with_positive(train.options.positive)
        spelt = (own.name_of(label) or label if own.kind != "binary" else label for label in new)
        names = (*old.names, *dict.fromkeys(spelt))
        # The new labels have no codes, so the old ones keep theirs as other spellings.
        spellings = [*map(str, old.codes), *train.tally.label_names]
        aliases = {label: name for label in spellings if (name := old.name_of(label)) not in (None, label)}
        joint = replace(
            old,
            kind="multilabel" if self.is_multilabel else "multiclass",
            names=names,
            columns=names if len(old.columns) > 1 else old.columns,
            codes=(),
            aliases=tuple((dict(old.aliases) | aliases).items()),
            positive=None,
        )
        return joint.with_positive(train.options.positive)

    def add_rows(self, train: Collection, labels: LabelSpace, absent: list[str], new: list[str]) -> None:
        if self.is_multilabel:
            self._add_to_several_labels(train, labels, absent, new)
            return
        size = self.replay_size(train)
        self.add_stored_rows(train, self._respelt)
        if self.replayed < size:
            self.add_guessed_rows(train, self._guesses(size - self.replayed, LearnedRows(train.tally.keys())))
        self.can_validate = self.has_validation_rows or not absent
        if absent and not self.replayed:
            raise DataError(
                f"The data has no row of {listed(absent)}, which {self.parent.name} knows, and that model "
                f"has none to replay: {self.parent_rows.why_none}.\n"
                "To keep these labels, add rows of them, or give texts like those it answers as "
                "--unlabelled, which it then labels itself. To lose them, give --forget."
            )

    def _add_to_several_labels(
        self, train: Collection, labels: LabelSpace, absent: list[str], new: list[str]
    ) -> None:
        """A row says nothing of a label that its file never asked about, so it must not count as a no."""
        has_columns = len(train.files[0].columns["label"]) > 1
        # Lists that name some of the old labels were written with all of them in mind.
        is_partial = bool(absent) and (has_columns or len(absent) == len(self.parent.labels.names))
        if is_partial:
            train.replace_rows(self._with_predicted_labels(train.spool, absent))
        # Columns give a new label its own negative rows. Lists may have none, so the old rows serve.
        if not (has_columns and new):
            self.add_stored_rows(train, self._respelt)
        self.can_validate = not is_partial
        if len(labels.columns) > 1:  # so that files to score are read with all of them
            first = train.files[0]
            train.files[0] = replace(first, columns=first.columns | {"label": list(labels.columns)})

    def _with_predicted_labels(self, rows: Iterable[Row], absent: list[str]) -> Iterator[Row]:
        for row, answer in self.parent.predict(rows):
            found = tuple(name for name in answer["prediction"] or () if name in absent)
            shares = row.soft_labels and (*row.soft_labels, *[1.0] * len(found))
            yield replace(row, labels=row.labels + found, soft_labels=shares)

    def _respelt(self, row: Row) -> Row:
        name_of = self.parent.labels.name_of
        return replace(row, labels=tuple(name_of(label) or label for label in row.labels))

    def _guesses(self, size: int, own: LearnedRows) -> Iterator[Row]:
        """Texts without labels may be of a new class, so of each old one only the surer half is kept."""
        texts = list(islice(self.parent_rows.unlabelled, _TEXTS_FOR_A_GUESS * size))
        texts = [row for row, is_own in zip(texts, own.among(texts), strict=True) if not is_own]
        answers = list(self.parent.predict(texts)) if texts else []
        answers.sort(key=lambda pair: -pair[1]["probability_1"])
        wanted = Counter(answer["label_1"] for _, answer in answers)
        for row, answer in answers:
            label = answer["label_1"]
            if wanted[label] > 0:
                wanted[label] -= _TEXTS_FOR_A_GUESS
                yield Row(
                    row.text, row.lang, labels=(label,), second=row.second, file=row.file, line=row.line
                )


def _own_space(train: Collection) -> LabelSpace:
    """What the new data's labels would come to alone."""
    return train.label_space(train.options.label_kind)
