"""How a tagger keeps its parent's types. Neither the old rows nor the new need have all of them tagged."""

from collections.abc import Iterable, Iterator
from functools import partial

from glotfit.data import LabelSpace, Row
from glotfit.data.replay import Replay
from glotfit.data.rows.collection import Collection
from glotfit.runs.records import ModelInfo
from glotfit.tasks.tag.data import DATA_SPEC
from glotfit.tasks.tag.info import TaggerInfo
from glotfit.tasks.tag.spans import Span, SpanTypes, has_plain_tags, partly_annotated, spans_of


class TaggerReplay(Replay):
    @staticmethod
    def labels_of(info: ModelInfo) -> LabelSpace:
        return TaggerInfo.of(info).tag_set.types

    @property
    def is_plain(self) -> bool:
        assert isinstance(self.parent.labels, SpanTypes)
        return self.parent.labels.plain

    def is_same_kind(self, train: Collection) -> bool:
        return bool(train.tally.label_names) and has_plain_tags(next(iter(train.spool))) == self.is_plain

    def continues(self, train: Collection, known: list[str], new: list[str]) -> bool:
        old = len(self.parent.labels.names)
        if len(known) >= min(len(new), old):
            return True
        # Every word has a plain tag, so mostly other tags are another tag set. Spans may stand side by side.
        return not self.is_plain and (len(new) == 1 or len(new) < old)

    def joint_labels(self, train: Collection, new: list[str]) -> LabelSpace:
        own = DATA_SPEC.label_space(train, None)
        names = dict.fromkeys(own.name_of(label) or label for label in new)
        return SpanTypes("multilabel", (*self.parent.labels.names, *names), plain=self.is_plain)

    def add_rows(self, train: Collection, labels: LabelSpace, absent: list[str], new: list[str]) -> None:
        if self.is_plain:
            self.add_stored_rows(train, lambda row: row)
            return
        if absent:
            train.replace_rows(self._with_predicted_spans(train.spool, absent))
        self.add_stored_rows(train, partial(partly_annotated, unknown=new))

    def _with_predicted_spans(self, rows: Iterable[Row], absent: list[str]) -> Iterator[Row]:
        """Left untagged, a name of an old type would teach the model that it is none."""
        for row, answer in self.parent.predict(rows):
            own = spans_of(row)
            found = [Span(span["start"], span["end"], span["label"]) for span in answer["prediction"]]
            free = [span for span in found if span.label in absent and not _overlaps(span, own)]
            yield partly_annotated(row, predicted=absent, spans=free)


def _overlaps(span: Span, others: list[Span]) -> bool:
    return any(span.start < other.end and other.start < span.end for other in others)
