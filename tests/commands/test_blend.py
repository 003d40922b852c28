"""`blend`: its answers, its weights, the rows that judge it, and what other commands make of it."""

import json
import pickle
import shutil
from unittest import mock

import numpy as np
import pytest
from scipy.special import log_softmax

import glotfit
from glotfit.cli import main
from glotfit.data import LabelSpace
from glotfit.runs import records
from glotfit.runs.folder import RunFolder
from glotfit.runs.rows import open_corpus
from glotfit.tasks.blend import MemberOutputs
from glotfit.tasks.classify.blend import BlendedClassifier
from glotfit.tasks.classify.student import DistillClassifier
from tests.serving import server_thread
from tests.support import TINY_LSTM, contents, read_jsonl, roughly
from tests.tiny import labelled_rows, tagged_rows

ROWS = labelled_rows(120)
TEST = labelled_rows(30, seed=1)
FRESH = labelled_rows(60, seed=2)
TEXTS = [row["text"] for row in TEST[:4]] + [" ".join(row["text"] for row in TEST)]  # and a long one
LSTM = TINY_LSTM | {"max_steps": 10, "lr": 0.03}


def load(run):
    return glotfit.load(run, precision="fp32")


def weights_of(run):
    return [member["weight"] for member in run.metrics["train"]["members"]]


def stored(run, split="valid"):
    return read_jsonl(run.path / f"predictions/{split}.jsonl")


def log_odds(run, texts=TEXTS):
    return np.array([np.log(answer["p_loud"] / answer["p_calm"]) for answer in load(run)(texts)])


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    def train(rows=ROWS, task="classify", name="run", **options):
        out = tmp_path_factory.mktemp("members") / name
        return glotfit.train(task, rows, out=out, **LSTM | options)

    return train


@pytest.fixture(scope="module")
def transformer(encoder):
    sizes = {"hidden_size": None, "embedding_size": None}
    return sizes | {"model": encoder(), "max_steps": 20, "lr": 3e-3, "batch_size": 8, "max_length": 32}


@pytest.fixture(scope="module")
def members(train, transformer):
    """With different tokenizers and limits, and with their labels in different orders."""
    return [
        train(name="encoder", test=TEST, positive="loud", refit=False, **transformer),
        train(name="lstm", test=TEST, positive="calm", balance="label"),
    ]


@pytest.fixture(scope="module")
def blend(members, tmp_path_factory):
    return glotfit.blend(*members, out=tmp_path_factory.mktemp("blend") / "blend")


@pytest.fixture
def copy(blend, tmp_path):
    return shutil.copytree(blend.path, tmp_path / "copy")


def test_its_logits_are_the_weighted_mean_of_the_members(members, tmp_path):
    assert load(members[0]).labels == load(members[1]).labels[::-1]
    run = glotfit.blend(members, weights="3,1", valid="none", out=tmp_path / "blend")
    expected = 0.75 * log_odds(members[0]) + 0.25 * log_odds(members[1])
    assert log_odds(run) == pytest.approx(expected, abs=1e-4)


def test_its_stored_scores_are_those_of_its_model(blend, members):
    assert glotfit.evaluate(blend, TEST, precision="fp32")["overall"] == pytest.approx(
        blend.metrics["test"]["overall"], abs=1e-4
    )
    for listed, member in zip(blend.metrics["train"]["members"], members, strict=True):
        assert listed["test"]["roc_auc"] == pytest.approx(member.metrics["test"]["overall"]["roc_auc"])
    assert glotfit.compare(members[0], blend)["comparisons"][0]["overall"]["rows"] == len(
        stored(blend, "test")
    )
    assert glotfit.evaluate(blend, ROWS)["learned_rows"] == len(ROWS) - len(stored(blend))


def test_test_rows_play_no_part_in_the_weights(blend, members, tmp_path):
    flipped = [row | {"label": "calm" if row["label"] == "loud" else "loud"} for row in TEST]
    other = glotfit.blend(members, test=flipped, out=tmp_path / "blend", precision="fp32")
    assert weights_of(other) == weights_of(blend) != [0.5, 0.5]
    auc = blend.metrics["test"]["overall"]["roc_auc"]
    assert other.metrics["test"]["overall"]["roc_auc"] == pytest.approx(1 - auc, abs=1e-3)


class Scripted(MemberOutputs):
    """A member that knows something, and one that gives noise."""

    def __init__(self, rows):
        self.logits = np.random.default_rng(0).normal(size=(2, rows, 2)) * 2
        self.logits[0, :, 0] += 4

    def loss(self, weights):
        return -log_softmax(np.tensordot(weights, self.logits, 1), 1)[:, 0].sum()

    def evaluation(self, weights):
        raise NotImplementedError


def test_weights_leave_equal_as_far_as_the_rows_show_cause():
    few, many = (Scripted(rows).fitted_weights(2)[0] for rows in (3, 3000))
    assert 0.4 < few < 0.75 and many > 0.93


def test_it_needs_no_member_and_pickles(train, tmp_path):
    members = [train(), train(hidden_size=4)]
    run = glotfit.blend(members, out=tmp_path / "blend")
    before = load(run)(TEXTS)
    for member in members:
        shutil.rmtree(member.path)
    model = load(shutil.copytree(run.path / "model", tmp_path / "model"))
    assert pickle.loads(pickle.dumps(model))(TEXTS) == model(TEXTS) == before
    assert [member["name"] for member in run.metrics["train"]["members"]] == ["run (1)", "run (2)"]


def test_only_rows_that_no_member_learned_judge_it(members, train, tmp_path):
    first, other = members[0], train(ROWS[:60], valid=TEST[:20], seed=3)
    run = glotfit.blend(first, other, out=tmp_path / "blend")
    learned = {row["text"] for row in ROWS[:60]}
    held = {record["text"] for record in stored(first)}
    assert held & learned and held - learned
    assert {record["text"] for record in stored(run)} == held - learned | {row["text"] for row in TEST[:20]}
    assert run.metrics["valid"]["learned_rows"] == len(held & learned)
    # Rows that chose the weights are no test rows.
    assert {record["text"] for record in stored(run, "test")} == {row["text"] for row in TEST[20:]}


def test_without_such_rows_the_weights_are_equal(members, train, tmp_path):
    run = glotfit.blend(members[0], train(valid="none"), out=tmp_path / "blend")
    assert weights_of(run) == [0.5, 0.5] and run.metrics["valid"] is None


def test_runs_with_folds_are_blended_out_of_fold(members, train, tmp_path, capsys):
    folded = [train(folds=2), train(folds=3, hidden_size=4)]
    run = glotfit.blend(folded, weights="equal", out=tmp_path / "blend")
    assert [record["id"] for record in stored(folded[0])] == [row["id"] for row in ROWS]
    assert [record["id"] for record in stored(run)] == [row["id"] for row in ROWS]

    def calibrated(member):
        rule = json.loads((member.path / "model/glotfit.json").read_text())["calibration"]
        return np.array([record["output"] for record in stored(member)]) * rule["scale"] + rule["bias"]

    outputs = np.array([record["output"] for record in stored(run)])
    assert outputs == pytest.approx((calibrated(folded[0]) + calibrated(folded[1])) / 2)
    assert glotfit.calibrate(run, max_error=0.6)["abstention"]
    assert glotfit.audit(run, count=3) is not None and "out-of-fold" in capsys.readouterr().err

    # Beside a member that held rows out, only those can judge. The blend still has all rows to teach with.
    mixed = glotfit.blend(members[1], folded[0], out=tmp_path / "mixed")
    assert [record["hash"] for record in stored(mixed)] == [record["hash"] for record in stored(members[1])]
    assert {row.text for row in open_corpus(RunFolder(mixed), LabelSpace).train} == {
        row["text"] for row in ROWS
    }
    doubts = glotfit.audit(mixed, count=50)
    assert {row["text"] for row in doubts} <= {record["text"] for record in stored(mixed)}


def test_after_a_refit_the_earlier_outputs_judge(members, train, tmp_path):
    refitted = train(refit=True, epochs=2, max_steps=None)
    run = glotfit.blend(refitted, members[1], out=tmp_path / "blend")
    own = run.metrics["train"]["members"][0]["valid"]
    assert own["roc_auc"] == refitted.metrics["valid"]["overall"]["roc_auc"]
    with pytest.raises(glotfit.SettingsError, match="cannot bound its errors"):
        glotfit.calibrate(run, max_error=0.6)


@pytest.mark.parametrize(
    "label_of",
    [lambda row: len(row["text"]) / 7, lambda row: [row["label"], row["lang"]]],
    ids=["regression", "multilabel"],
)
def test_other_kinds_of_classifier(label_of, train, members, tmp_path):
    rows, test = ([row | {"label": label_of(row)} for row in own] for own in (ROWS, TEST))
    runs = [train(rows, test=test), train(rows, hidden_size=4)]
    run = glotfit.blend(runs, out=tmp_path / "blend", precision="fp32")
    scores = glotfit.evaluate(run, test, precision="fp32")["overall"]
    assert scores == pytest.approx(run.metrics["test"]["overall"], abs=1e-4)
    assert scores["loss"] <= max(member["test"]["loss"] for member in run.metrics["train"]["members"])
    with pytest.raises(glotfit.RunError, match="Blend runs of one kind"):
        glotfit.blend(members[0], runs[0], out=tmp_path / "mixed")


def test_it_calibrates_and_abstains(copy):
    glotfit.calibrate(copy, FRESH, max_error=0.7, precision="fp32")
    answers = load(copy)([row["text"] for row in TEST])
    expected = [record["confidence"] for record in read_jsonl(copy / "predictions/test.jsonl")]
    assert [answer["confidence"] for answer in answers] == pytest.approx(expected, abs=1e-4)
    assert json.loads((copy / "model/glotfit.json").read_text())["format_version"] > records.MODEL_FORMAT


def test_test_rows_that_calibrated_a_member_are_marked(members, tmp_path):
    member = shutil.copytree(members[1].path, tmp_path / "member")
    glotfit.calibrate(member, TEST[:20])
    run = glotfit.blend(members[0], member, out=tmp_path / "blend")
    assert run.metrics["test"]["calibrated_rows"] == 20


def test_a_words_weight_is_the_weighted_mean_of_the_members(members, tmp_path):
    run = glotfit.blend(members, weights=[3, 1], valid="none", out=tmp_path / "blend")

    def for_loud(run):
        (answer,) = load(run)(["red cat runs today"], explain=True)
        sign = 1 if answer["prediction"] == "loud" else -1
        assert len(answer["similar"]) == 3
        return sign * np.array([word["weight"] for word in sorted(answer["words"], key=lambda w: w["start"])])

    assert for_loud(run) == pytest.approx(0.75 * for_loud(members[0]) + 0.25 * for_loud(members[1]), abs=1e-4)


def test_a_blend_can_be_a_member(blend, members, tmp_path):
    run = glotfit.blend(blend, members[1], weights="equal", valid="none", out=tmp_path / "nested")
    assert log_odds(run) == pytest.approx((log_odds(blend) + log_odds(members[1])) / 2, abs=1e-4)


def test_it_serves_and_suggests(blend):
    with server_thread(blend.path, engine="auto") as server:
        served = server.post("/v1/predict", texts=TEXTS)["results"]
    assert served == [roughly(answer) for answer in load(blend)(TEXTS)]
    assert len(glotfit.suggest(blend, [{"text": row["text"]} for row in FRESH], count=5)) == 5


@pytest.mark.parametrize("student", [None, 1, "static"])
def test_its_student_learns_from_all_members(student, blend, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOTFIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("glotfit.tasks.students.examples.WANTED_ROWS", 0)
    tasks = []
    prepare = DistillClassifier.prepare_student
    monkeypatch.setattr(
        DistillClassifier, "prepare_student", lambda *own: tasks.append(own[0]) or prepare(*own)
    )
    run = glotfit.distill(blend, student=student, max_steps=2, precision="fp32", out=tmp_path / "student")

    (task,) = tasks
    targets = task.targets[task.training]
    expected = log_odds(blend, [row.text for row in task.corpus.train])
    assert targets[:, 1] - targets[:, 0] == pytest.approx(expected, abs=1e-4)
    assert run.metrics["test"]["baseline"]["roc_auc"] == blend.metrics["test"]["overall"]["roc_auc"]
    assert (glotfit.export(run, format="hf", out=tmp_path / "export") / "model.safetensors").exists()


def test_the_windows_of_long_texts_reach_the_members_as_text(blend, tmp_path, monkeypatch):
    monkeypatch.setattr("glotfit.tasks.students.examples.WANTED_ROWS", 0)
    long = [{"text": " ".join(row["text"] for row in FRESH[at : at + 8])} for at in range(40)]
    with mock.patch.object(
        BlendedClassifier, "raw_outputs", autospec=True, side_effect=BlendedClassifier.raw_outputs
    ) as asked:
        run = glotfit.distill(blend, long, valid=FRESH[50:], max_steps=1, out=tmp_path / "student")
    windows = {row.text for call in asked.call_args_list for row in call.args[1]} - {
        row["text"] for row in ROWS
    }
    assert len(windows) > len(long)
    assert all(any(window in row["text"] != window for row in long) for window in windows)
    assert run.metrics["valid"]["baseline_is"] == "teacher"


def test_what_needs_one_model_says_what_to_do(blend, copy, tmp_path):
    for command in (
        lambda: glotfit.export(blend, format="onnx", out=tmp_path / "export"),
        lambda: glotfit.train("classify", FRESH, model=blend, out=tmp_path / "further"),
        lambda: glotfit.train("classify", FRESH, model=blend, forget=True, out=tmp_path / "further"),
        lambda: glotfit.train("tag", tagged_rows(20), model=blend, out=tmp_path / "further"),
    ):
        with pytest.raises(glotfit.GlotfitError, match=r"(?s)is a blend.*member-1.*distill"):
            command()
    with pytest.raises(glotfit.RunError, match=r"(?s)is a blend.*Resume the runs"):
        glotfit.resume(copy, epochs=3)
    with pytest.raises(glotfit.RunError, match="it is a blend"):
        glotfit.train("classify", ROWS, test=TEST, out=copy)


def test_an_older_glotfit_refuses_it_and_opens_its_members(blend, members, monkeypatch):
    monkeypatch.setattr(records.RunRecord, "newest_format", 3)
    monkeypatch.setattr(records.ModelInfo, "newest_format", 2)
    for path in (blend.path, blend.path / "model"):
        with pytest.raises(glotfit.RunError, match="Upgrade glotfit"):
            glotfit.load(path)
    assert load(members[1]).labels


def test_wrong_requests_are_refused_and_change_nothing(members, train, tmp_path):
    other_labels = train(labelled_rows(30, labels=("calm", "odd")))
    before = contents(members[0].path)
    out = tmp_path / "blend"
    for runs, options, message in (
        (members[:1], {}, "at least two"),
        ([members[0], members[0]], {}, "named twice"),
        ([members[0], tmp_path / "none"], {}, "does not exist"),
        ([members[0], other_labels], {}, "only .*encoder has 'loud', and only .* has 'odd'"),
        (members, {"weights": "1,2,3"}, "3 numbers for 2 runs"),
        (members, {"weights": "1,-1"}, "--weights cannot be"),
        (members, {"out": members[0].path, "overwrite": True}, "same run"),
        (members, {"out": other_labels.path}, "holds a different run"),
    ):
        with pytest.raises(glotfit.GlotfitError, match=message):
            glotfit.blend(runs, **{"out": out} | options)
    assert not out.exists() and contents(members[0].path) == before


def test_the_command_repeats_and_overwrites(members, copy, capsys):
    command = ["blend", *(str(member.path) for member in members), "--out", str(copy)]
    before = contents(copy)
    assert main(command) == 0 and contents(copy) == before
    assert "The members, on the test rows" in capsys.readouterr().out
    assert main([*command, "--weights", "1,3"]) == 2
    assert main([*command, "--weights", "1,3", "--overwrite"]) == 0
    assert "| member-2 | lstm | 0.750 | scratch |" in (copy / "model/README.md").read_text()
    assert "The blend and its members" in (copy / "report.html").read_text()
    assert contents(copy).keys() == before.keys()


def test_a_damaged_member_is_found(copy):
    (copy / "model/member-2/model.safetensors").write_bytes(b"")
    with pytest.raises(glotfit.ModelError, match="missing or damaged"):
        glotfit.load(copy)


def test_a_member_that_keeps_no_texts_keeps_them_out_of_the_blend(members, train, tmp_path):
    private = train(keep_texts=False)
    run = glotfit.blend(private, members[1], out=tmp_path / "blend")
    assert run.metrics["valid"]["overall"]["rows"] == len(stored(private))
    files = b"".join(contents(run.path).values())
    assert not any(row["text"].encode() in files for row in ROWS + TEST if len(row["text"]) > 30)
    without_rows = glotfit.blend(private, train(keep_texts=False, seed=1), out=tmp_path / "unscored")
    assert weights_of(without_rows) == [0.5, 0.5]


@pytest.mark.full
def test_a_remote_blend_answers(blend, members, s3):
    run = glotfit.blend(members, out=f"{s3}/blend")
    assert load(run.url)(TEXTS) == load(blend)(TEXTS)
    nested = glotfit.blend(run, blend, valid="none", out=f"{s3}/nested")
    assert log_odds(nested.url) == pytest.approx(log_odds(blend), abs=1e-4)


def test_taggers(train, transformer, members, tmp_path):
    rows, test = tagged_rows(60), tagged_rows(20, seed=1)
    texts = [" ".join(row["tokens"]) for row in test]
    valid = tagged_rows(20, seed=2)
    taggers = [
        train(rows, "tag", valid=valid, head_lr=0.1, **transformer),
        train(rows, "tag", valid=valid, test=test, lr=0.05),
    ]
    run = glotfit.blend(taggers, out=tmp_path / "blend", precision="fp32")
    scores = glotfit.evaluate(run, test, precision="fp32")["overall"]
    assert scores == pytest.approx(run.metrics["test"]["overall"], abs=1e-4) and scores["f1"] > 0.5
    for listed, member in zip(run.metrics["train"]["members"], taggers, strict=True):
        assert listed["valid"] == pytest.approx(member.metrics["valid"]["overall"], abs=1e-4)
    assert "[COLOUR]" in "".join(answer["redacted"] for answer in load(run).predict(texts, redact=True))
    recall = glotfit.calibrate(run, target_recall=0.6) and glotfit.evaluate(run, valid)["overall"]["recall"]
    assert recall >= 0.6 and "recall_target" in (run.path / "model/glotfit.json").read_text()
    with pytest.raises(glotfit.RunError, match="Blend runs of one task"):
        glotfit.blend(taggers[0], members[0], out=tmp_path / "mixed")
