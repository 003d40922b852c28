"""What a task tells the report, the model card, the terminal's tables and `compare`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol

from glotfit.metrics import bootstrap
from glotfit.metrics.bootstrap import Measure
from glotfit.metrics.groups import Scores, has_teacher
from glotfit.metrics.score import LOSS, Score
from glotfit.report.parts import Remark, Section, Table
from glotfit.runs.predictions import Record
from glotfit.runs.records import ModelInfo

if TYPE_CHECKING:
    from glotfit.report.results import Results


@dataclass(frozen=True)
class Baseline:
    """What the verdict holds the main score against."""

    name: str  # in the middle of a sentence
    value: float


@dataclass(frozen=True)
class Rival:
    """A simpler model that was scored on the same rows, or on a sample of them."""

    name: str  # in the middle of a sentence
    records: list[Record]  # of the rows that both were scored on
    own: Measure  # the run's score on those rows
    its: Measure


class Reporter:
    """Everything has a default, so a task overrides only what is particular to it.

    A score gets intervals and `compare` if each record holds its own value under the score's name.
    `records` below are the lines of a split's file in `predictions/`.
    """

    # The fields of a record that `--no-keep-texts` keeps, beside `hash`, `lang`, `by` and the scores' names.
    fields_without_text: ClassVar[frozenset[str]] = frozenset()
    # Scores that `measures` gives and the spec does not list, as metrics.json has no value for them.
    other_scores: ClassVar[tuple[Score, ...]] = ()

    # What `baseline` in metrics.json is. The starting model's scores also begin the learning curves.
    baseline_name: ClassVar[str] = "the starting model"
    baseline_is_starting_model: ClassVar[bool] = True
    # What the verdict calls a scored row.
    row_name: ClassVar[str] = "row"
    # The score of the learning curve, if not the one that chose the best weights; and a note on the losses.
    curve_score: ClassVar[str | None] = None
    loss_caption: ClassVar[str] = ""
    # What to do with a model that has no weakness.
    use: ClassVar[str] = (
        "Try it on new texts: `glotfit predict RUN TEXTS` Or in a browser: `glotfit serve RUN`"
    )

    # The card's title, and the task's name on the Hugging Face Hub.
    card_title: ClassVar[str] = "A text model"
    pipeline_tag: ClassVar[str | None] = None
    # Whether the keys of `by_lang` are pairs of languages, such as `en-de`.
    has_language_pairs: ClassVar[bool] = False
    # Whether the model writes text, which the card warns of.
    writes_text: ClassVar[bool] = False

    def measures(self, results: "Results", records: list[Record]) -> dict[str, Measure]:
        """Scores as functions of the records, by name. The first is the one that `compare` decides by."""
        return {
            score.name: bootstrap.of_mean([record[score.name] for record in records])
            for score in results.spec.scores
            if all(isinstance(record.get(score.name), int | float) for record in records)
        }

    def name_baseline(self, scores: Scores) -> str:
        """What the `baseline` among a split's scores is."""
        return "the teacher" if has_teacher(scores) else self.baseline_name

    def baseline(self, results: "Results", split: str, score: Score) -> Baseline | None:
        """The overall baseline for `score`, if there is one."""
        value = results.metrics[split].get("baseline", {}).get(score.name)
        return None if value is None else Baseline(self.name_baseline(results.metrics[split]), value)

    def rival(self, results: "Results", split: str, records: list[Record], score: Score) -> Rival | None:
        """A model that the verdict compares `score` with, row by row. Without beating it, no run is good."""
        return None

    def score_tables(self, scores: Scores) -> Iterable[Table]:
        """More tables of a split's scores, for the terminal."""
        return ()

    def closing_notes(self, split: str, scores: Scores) -> Iterable[Table | Remark]:
        """What `train` prints after its tables. `scores` are of the test split, or else the validation."""
        return ()

    def outcome(self, results: "Results", split: str, records: list[Record]) -> Iterable[Remark]:
        """What the verdict opens with: what the model gets right and wrong, in counts and with no score."""
        return ()

    def remarks(self, results: "Results", split: str, records: list[Record]) -> Iterable[Remark]:
        """What the verdict says after the baselines and the weakest language, such as the weakest label."""
        return ()

    def remedy(self, results: "Results", split: str, records: list[Record]) -> str | None:
        """What to do about a weak model, with a command in backticks, if the task knows better than tune."""
        return None

    def sections(self, results: "Results", split: str, records: list[Record]) -> Iterable[Section]:
        """The report's sections on the scored rows. The records lack texts after `--no-keep-texts`."""
        return ()

    def model_sections(self, results: "Results") -> Iterable[Section]:
        """The report's sections that need no scored rows."""
        return ()

    def model_title(self, info: ModelInfo) -> str:
        """The title of this model's card."""
        return self.card_title

    def library(self, info: ModelInfo) -> str:
        """The library that loads the saved model, by its name on the Hub."""
        return "pytorch"

    def hub_task(self, info: ModelInfo) -> str | None:
        """The `pipeline_tag` of this model's card, which invites people to load it in a pipeline."""
        return self.pipeline_tag

    def card_sections(self, info: ModelInfo) -> Iterable[str]:
        """More sections of the card, in Markdown. Pass the user's words through `card.escaped`."""
        return ()


class ReportedTask(Protocol):
    """What a report needs of a task. Every `TaskSpec` is one."""

    @property
    def name(self) -> str: ...

    @property
    def scores(self) -> tuple[Score, ...]: ...

    @property
    def reporter(self) -> Callable[[], Reporter]: ...

    @property
    def tuner(self) -> object | None: ...

    def score(self, name: str) -> Score: ...


def find_score(spec: ReportedTask, name: str) -> Score:
    """The score that one of the task's measures is named for."""
    scores = {score.name: score for score in (LOSS, *spec.scores, *spec.reporter().other_scores)}
    return scores[name]
