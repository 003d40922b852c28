"""What the terminal, the report and the card say of a student, beyond its teacher's scores."""

from typing import TYPE_CHECKING, Any

from glotfit.config.students import STATIC
from glotfit.data.findings import counted
from glotfit.metrics.groups import has_languages
from glotfit.metrics.score import Score
from glotfit.report.parts import Remark, Section, Table
from glotfit.report.score_tables import first_few

if TYPE_CHECKING:
    from glotfit.report.results import Results

_AGREEMENT_TITLES = {"same_answer": "Same answer", "cosine": "Mean cosine", "correlation": "Correlation"}
_HELD_OUT_CAPTION = "Agreement with the teacher, on unlabelled texts that were held out"
_WORDS_CAPTION = "Agreement with the teacher, on single words that no training text has"


def describe_student(student: str) -> str:
    """`student` is the setting."""
    if student == STATIC:
        return (
            "It is a static student: a vector for each token and a small head, distilled from a transformer."
        )
    return (
        f"It is a student, distilled from a larger model, of which it keeps {counted(int(student), 'layer')}."
    )


def agreement_tables(train: dict[str, Any]) -> list[Table]:
    """From `train` in metrics.json. There are none for a model that is no student."""
    tables = []
    for key, first_title, caption in (
        ("agreement", "Language", _HELD_OUT_CAPTION),
        ("agreement_on_unseen_words", "Script", _WORDS_CAPTION),
    ):
        groups = train.get(key)
        if not groups:
            continue
        shown = [name for name in _AGREEMENT_TITLES if name in next(iter(groups.values()))]
        rows = [
            [group, f"{values['rows']:,}", *(Score(name, name).format(values[name]) for name in shown)]
            for group, values in groups.items()
        ]
        titles = [first_title, "Texts", *(_AGREEMENT_TITLES[name] for name in shown)]
        tables.append(Table(titles, rows, caption=caption))
    return tables


def student_section(results: "Results", score: Score | None) -> Section:
    """`score` is the report's main one, if the run was scored."""
    tables = agreement_tables(results.metrics["train"])
    if score and has_languages(results.metrics[results.splits[0]]["by_lang"]):
        rows = []
        for lang, own, teachers in _by_language(results, score):
            change = None if own is None or teachers is None else own - teachers
            trained = "yes" if lang in results.record.check["langs"] else "no"
            rows.append([lang, trained, score.format(own), score.format(teachers), score.format(change, "+")])
        titles = ["Language", "In the training data", "Student", "Teacher", "Difference"]
        tables.insert(0, Table(titles, rows, word_columns=2, caption=score.heading))
    note = (
        "A student keeps a language that it was not trained on only in part. Single words are a rough guide "
        "to how far. To measure it, give labelled rows in that language as --test. To keep more, give "
        "unlabelled texts in it as DATA."
    )
    return Section("The student and its teacher", note, tables=tables)


def other_languages(results: "Results", score: Score) -> Remark:
    """How far the student keeps the languages that it was not trained on."""
    trained = results.record.check["langs"]
    others = [
        f"{lang} ({score.format(own)} against the teacher's {score.format(teachers)})"
        for lang, own, teachers in _by_language(results, score)
        if has_languages([lang]) and has_languages(trained) and lang not in trained
    ]
    if not others:
        return Remark("plain", "No other language was scored, and a student may lose much of its teacher's.")
    return Remark("plain", f"In languages that it was not trained on, it scores: {first_few(others)}.")


def _by_language(results: "Results", score: Score) -> list[tuple[str, float | None, float | None]]:
    """Each language with the student's score and the teacher's, on the best split."""
    scores = results.metrics[results.splits[0]]
    return [
        (lang, own.get(score.name), scores["baseline_by_lang"].get(lang, {}).get(score.name))
        for lang, own in scores["by_lang"].items()
    ]
