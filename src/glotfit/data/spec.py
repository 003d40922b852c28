"""What a task tells the data layer: its columns' roles, how records become rows, and what to check.

`DataSpec` is for plain texts, `LabelledDataSpec` for texts with labels, and `PairDataSpec` for pairs.
A task uses one of them as it is, or overrides what differs in a subclass in its own folder.
"""

from collections.abc import Iterator, Mapping, Sequence

from glotfit.config.data import LABEL_OPTIONS, DataOptions, LabelKind
from glotfit.data.checks import labels as label_checks
from glotfit.data.checks import pairs as pair_checks
from glotfit.data.checks import regression as regression_checks
from glotfit.data.columns import label_columns, names, pairing, single_texts
from glotfit.data.columns.opening import RoleTable
from glotfit.data.columns.roles import Roles
from glotfit.data.findings import Finding
from glotfit.data.formats import Expect
from glotfit.data.rows import holdout
from glotfit.data.rows.builders import LabelledBuilder, RegressionBuilder, RowBuilder
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.label_files import label_findings
from glotfit.data.rows.labels import LabelSpace
from glotfit.data.rows.numbers import is_regression
from glotfit.data.rows.pair_builders import PairBuilder
from glotfit.data.rows.passages import Passages
from glotfit.data.rows.row import Row
from glotfit.data.rows.tally import normalised
from glotfit.data.sources.files import Shape

Spelling = Mapping[str, str]  # each language code's usual spelling


class DataSpec:
    """One text in each row."""

    # How the files of a folder, or of `a+b`, belong together.
    shape: Shape = "running"
    # The roles of the columns that a model reads, and of those that hold the answers. Every task also has
    # `lang`, `id` and `group`. A setting with a role's name overrides what is inferred for it.
    input_roles: tuple[str, ...] = ("text",)
    answer_roles: tuple[str, ...] = ()
    # Beyond the roles, the settings that this task reads and others do not.
    own_settings: tuple[str, ...] = ()
    # What `check` calls a row.
    row_name = "row"
    # Whether rows are compared with each other, to find duplicates and leaks. It costs memory for each row.
    compares_rows = True
    # Gives texts that count as copies of each other in one form.
    normalise = staticmethod(normalised)
    # What the two texts of a pair are to each other. None for single texts.
    sides: pairing.Sides | None = None
    # Whether the model writes the targets, so that the tokenizer has to keep every character of them.
    generates_targets = False
    # Whether `--text` may name several columns, which a model reads as one input.
    reads_text_pairs = False
    # Whether a label's cell holds spans, or a tag for each token. Other tasks refuse those.
    labels_are_structures = False
    # Whether the training split lacks rows that the model also learns from, such as unlabelled ones.
    sets_rows_aside = False
    # Training rows that come from no file of the data, and stand before those that do.
    given_rows: Sequence[Row] = ()
    # The class of what `label_space` gives, as which a run's stored labels are read back.
    label_class: type[LabelSpace] = LabelSpace

    def __init__(self, task: str) -> None:
        self.task = task

    @property
    def keeps_scored_rows_apart(self) -> bool:
        """Whether a row that is both learned and scored is left out. A running text repeats its lines."""
        return self.compares_rows

    def with_answers(self, options: DataOptions) -> "DataSpec":
        """The spec for one command's labelled data. A task may take answers from further files in it."""
        return self

    @property
    def corpora(self) -> Sequence[Passages]:
        """The passages that such a spec has met, for the rows to be searched among."""
        return ()

    def expects(self, labelled: bool) -> Expect:
        """What a doubtful file is taken for. `labelled` is False when the rows are read to predict."""
        if not labelled or not self.answer_roles:
            return "texts"
        return "pairs" if self.shape == "pairs" else "table"

    def infer_roles(self, roles: Roles) -> None:
        """Settle the roles that neither the user nor the file's format has named."""
        single_texts.infer_id(roles)
        single_texts.infer_text(roles)
        single_texts.infer_lang(roles)

    def row_builder(self, opened: RoleTable, labels: LabelSpace | None) -> RowBuilder:
        """What turns this table's records into rows. `labels` are those that are known so far."""
        return RowBuilder(opened)

    def label_space(self, train: Collection, kind: LabelKind | None) -> LabelSpace | None:
        """The labels to learn, if the task has any. `kind` overrides the inferred one."""
        return None

    def findings(self, data: Collection, labels: LabelSpace | None, spelling: Spelling) -> Iterator[Finding]:
        """The task's own checks of one split."""
        return iter(())

    def holds_out(self, train: Collection) -> bool:
        """Whether some of these rows are to be validated on, when no validation data was given."""
        return True

    def held_out(
        self, train: Collection, labels: LabelSpace | None, spelling: Spelling, seed: int
    ) -> list[int]:
        """The indexes of the rows to validate on, when no validation data was given."""
        return holdout.held_rows(
            train.tally,
            train.row_labels(labels),
            train.row_languages(spelling),
            seed,
            grouped=train.options.group is not None,
        )


class LabelledDataSpec(DataSpec):
    """A text or a pair of texts, with its label, several labels or a number."""

    shape: Shape = "labelled"
    answer_roles: tuple[str, ...] = ("label",)
    own_settings: tuple[str, ...] = (*LABEL_OPTIONS, "weight")
    reads_text_pairs = True

    def infer_roles(self, roles: Roles) -> None:
        label_columns.infer_text_and_label(roles)

    def row_builder(self, opened: RoleTable, labels: LabelSpace | None) -> RowBuilder:
        if not opened.roles.labelled:
            return RowBuilder(opened)
        if is_regression(opened, labels):
            return RegressionBuilder(opened, labels)
        return LabelledBuilder(opened, labels)

    def label_space(self, train: Collection, kind: LabelKind | None) -> LabelSpace:
        space = train.label_space(kind)
        if space.kind == "regression":
            regression_checks.require_variation(train, space)
        else:
            label_checks.require_something_to_learn(train, space)
            label_checks.require_one_reading(train, space)
        return space.with_positive_last(train.options.positive, train.label_counts(space))

    def findings(self, data: Collection, labels: LabelSpace | None, spelling: Spelling) -> Iterator[Finding]:
        if labels is None:
            return
        if labels.kind == "regression":
            if data.split == "train":
                yield from regression_checks.findings(data, labels)
            return
        yield from label_checks.merged_spellings(data, labels)
        if not labels.soft:
            yield from label_checks.conflicts(data, data.row_labels(labels))
        if data.split != "train":
            yield from label_checks.missing_labels(data, labels)
            return
        yield from label_findings(data.file_labels, data.options)
        yield from label_checks.maybe_joined(data, labels)
        yield from regression_checks.classes_that_look_like_numbers(data, labels)
        yield from label_checks.balance(data, labels)
        yield from label_checks.language_shortcut(data, data.row_labels(labels), data.languages.numbers)


class PairDataSpec(DataSpec):
    """A source text with its target."""

    shape: Shape = "pairs"
    input_roles: tuple[str, ...] = ("source",)
    answer_roles: tuple[str, ...] = ("target",)
    own_settings: tuple[str, ...] = ("text", "target_lang", "check_alignment")
    sides: pairing.Sides = pairing.Sides(
        source_names=(names.SOURCE, names.FIRST_OF_PAIR), target_names=(names.TARGET, names.SECOND_OF_PAIR)
    )

    def infer_roles(self, roles: Roles) -> None:
        if roles.labelled:
            pairing.infer_pairs(roles, self.sides)
        else:
            pairing.infer_sources(roles, self.sides)

    def row_builder(self, opened: RoleTable, labels: LabelSpace | None) -> RowBuilder:
        return PairBuilder(opened, self.sides)

    def findings(self, data: Collection, labels: LabelSpace | None, spelling: Spelling) -> Iterator[Finding]:
        yield from pair_checks.copies(data)
