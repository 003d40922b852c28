"""A student's corpus: the rows of its teacher's run, if it has one, and any unlabelled texts."""

from pathlib import Path
from typing import Any

from glotfit.config.data import DataOptions
from glotfit.config.students import StudentSettings
from glotfit.data import Corpus, LabelSpace, Split, load_corpus, load_split
from glotfit.data.reading import Reading
from glotfit.data.rows.split import Spool
from glotfit.data.unlabelled import with_unlabelled
from glotfit.runs.records import ModelInfo


def reading_for(teacher: ModelInfo, labels: LabelSpace | None) -> dict[str, Any]:
    """What a run records of a teacher that has no data, to read its own as `evaluate` would."""
    return {"columns": teacher.columns, "labels": labels.to_dict() if labels else None}


def student_corpus(
    reading: Reading, settings: StudentSettings, recorded: dict[str, Any] | None, workdir: Path
) -> Corpus:
    """`recorded` is the `reading` of the teacher's run or of the student's, or else from `reading_for`."""
    if settings.data:
        corpus = load_corpus(
            reading,
            settings.data,
            settings,
            valid=settings.valid,
            test=settings.test,
            seed=settings.split_seed,
            recorded=recorded,
            workdir=workdir,
        )
    else:
        corpus = _scored_splits_alone(reading, settings, recorded or {}, workdir)
    if not settings.unlabelled:
        return corpus
    options = DataOptions.parse(settings.unlabelled_reading)
    return with_unlabelled(corpus, reading, settings.unlabelled, options, corpus.columns, workdir)


def _scored_splits_alone(
    reading: Reading, settings: StudentSettings, recorded: dict[str, Any], workdir: Path
) -> Corpus:
    labels = LabelSpace.from_dict(recorded["labels"]) if recorded.get("labels") else None
    columns = recorded.get("columns", {})
    findings = []
    splits = {}
    for name, specs in {"valid": settings.valid, "test": settings.test}.items():
        if specs and specs != ["none"]:
            splits[name], found = load_split(
                reading, specs, settings, labels=labels, trained_columns=columns, workdir=workdir
            )
            findings += found
    no_rows = Split(Spool(workdir), {})
    return Corpus(
        reading.task,
        no_rows,
        splits.get("valid"),
        splits.get("test"),
        None,
        findings,
        columns,
        recorded=recorded,
    )
