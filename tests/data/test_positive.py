"""The positive one of two classes. The rows are model-written and model-labelled."""

import pytest

from glotfit.cli import main
from glotfit.data import LabelSpace, Row
from glotfit.errors import SettingsError


@pytest.fixture
def two_classes(write, as_csv):
    def two_classes(first, second, column="label", counts=(10, 10)):
        labels = [first] * counts[0] + [second] * counts[1]
        rows = [(f"This is message number {number}.", label) for number, label in enumerate(labels)]
        return write("data.csv", as_csv(rows, ("text", column)))

    return two_classes


@pytest.mark.parametrize(
    ("positive", "negative", "column", "reason"),
    [
        ("fraud", "legit", "is_fraud", "words"),
        ("1", "0", "label", "words"),
        ("1", "-1", "label", "words"),
        ("LABEL_1", "LABEL_0", "label", "words"),
        ("Ja", "Nein", "label", "words"),
        ("complaint", "no complaint", "label", "words"),
        ("related", "unrelated", "label", "words"),
        ("abnormal", "normal", "label", "words"),
        ("not ok", "ok", "label", "words"),
        ("bug", "other", "label", "words"),
        ("churned", "stayed", "churn", "column"),
        ("escalate", "routine", "shouldEscalate", "column"),
        ("negative", "positive", "is_negative", "column"),
        ("not_spam", "spam", "is_not_spam", "column"),
        ("ham", "spam", "not_spam", "column"),
    ],
)
def test_the_names_tell_it(load, two_classes, positive, negative, column, reason):
    labels = load(two_classes(positive, negative, column, (16, 4)), label=column).labels
    assert labels.names == (negative, positive)
    assert reason in labels.positive.reason
    assert LabelSpace.from_dict(labels.to_dict()).positive_position(None) == 1


def test_a_clearly_rarer_class_is_the_positive_one(load, two_classes):
    labels = load(two_classes("escalate", "routine", counts=(4, 16))).labels
    assert labels.names == ("routine", "escalate")
    assert labels.positive_position(None) == 1


@pytest.mark.parametrize(
    ("first", "second", "column", "counts"),
    [("cat", "dog", "label", (9, 11)), ("cat", "dog", "cat_or_dog", (10, 10)), ("1", "2", "label", (4, 16))],
)
def test_a_guess_is_stored_as_one_and_asked_about(load, two_classes, first, second, column, counts):
    labels = LabelSpace.from_dict(load(two_classes(first, second, column, counts)).labels.to_dict())
    with pytest.raises(SettingsError, match=f"--positive={first}"):
        labels.positive_position(None)
    assert [labels.names[labels.positive_position(name)] for name in (first, second)] == [first, second]


def test_the_flag_settles_it(load, two_classes):
    labels = load(two_classes("fraud", "legit"), positive="Legit").labels
    assert labels.names == ("fraud", "legit")
    assert labels.positive_position(None) == 1
    with pytest.raises(SettingsError, match="but the labels are 'fraud', 'legit'"):
        load("data.csv", positive="spam")
    with pytest.raises(SettingsError, match="is for two classes"):
        load("data.csv", positive="fraud", label_kind="multiclass")


def test_zero_may_be_the_positive_class(load, two_classes):
    hard = load(two_classes("TRUE", "FALSE"), positive="0").labels
    assert hard.encode(Row("a", labels=("FALSE",))) == 1
    soft = load(two_classes("0.75", "0.1"), positive="0").labels
    assert soft.encode(Row("a", labels=("0.75",))) == [0.75, 0.25]
    assert soft.name_of("0.75") == "1"


def test_a_model_that_records_none_keeps_its_order():
    stored = {"kind": "binary", "names": ["fraud", "legit"], "soft": False, "columns": ["is_fraud"]}
    labels = LabelSpace.from_dict(stored)
    assert labels.positive_position(None) == 0
    assert labels.with_positive("legit").names == ("fraud", "legit")
    with pytest.raises(SettingsError, match="--positive=cat or --positive=dog"):
        LabelSpace.from_dict(stored | {"names": ["cat", "dog"]}).positive_position(None)


def test_check_prints_it_with_its_reason(two_classes, capsys):
    main(["check", "classify", two_classes("churned", "stayed", "churn")])
    assert "Positive   churned, by the column's name" in capsys.readouterr().out
