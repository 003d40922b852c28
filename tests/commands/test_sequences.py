"""Random sequences of commands, good and mistyped, between which the user adds files and edits outputs."""

import os
import random
from pathlib import Path

import pytest

import glotfit
from glotfit.cli import main
from tests.support import TINY_LSTM, contents, flags, write_jsonl
from tests.tiny import labelled_rows

TEXTS = ["red cat runs", "grün hund"]
POSITIVE = ["--positive", "loud"]
COMMANDS_IN_A_SEQUENCE = 25
IN_THE_RUN = ["notes.txt", "predictions/mine.csv", "model/LICENSE", "checkpoints/old.bin", "tensorboard/mine"]
# Where a slip may send an output: all are inputs, a run's files, or no place for one.
WRONG_FILES = ["new.jsonl", "link.jsonl", "run/model/model.safetensors", "run/metrics.json", "run/", "out.po"]
WRONG_FILES += ["train.jsonl"]
WRONG_FOLDERS = ["theirs", "run", "run/model", ".", "new.jsonl", "link.jsonl"]
# What the user edits. Where glotfit reads the file again, the edit leaves it valid.
OUTPUTS = ["out.csv", "run/predictions/out.xlsx", "sheet.csv", "run/report.html", "run/model/README.md"]
OUTPUTS += ["run/model/README.new.md", "export/README.md", "export/README.new.md", "run/config.toml"]
JSON_OUTPUTS = ["run/metrics.json", "run/model/glotfit.json", "export/export.json", "export/glotfit.json"]
SLIPS = [
    ["--class-weights", "clam=2"],
    ["--freeze", "99"],
    ["--label", "lable"],
    ["--model", "./missing"],
    ["--model", "run"],
    ["--hidden-size", "1000000"],
    ["--test", "missing.csv"],
    ["--epoch-count", "2"],
    ["--out", "theirs"],
    ["--out", "train.jsonl"],
]


def good_command(rng):
    train = ["train", "classify", "train.jsonl", *flags(TINY_LSTM), "--out", "run"]
    return rng.choice(
        [
            train,
            [*train, "--overwrite", "--seed", str(rng.randrange(9))],
            [*train, "--overwrite", "--test", "new.jsonl", "--save-every", "1"],
            ["resume", "run"],
            ["resume", "run", "--max-steps", str(rng.randrange(2, 9))],
            ["calibrate", "run", *rng.choice([POSITIVE, ["new.jsonl", *POSITIVE], ["--reset"]])],
            ["predict", "run", "new.jsonl", "--out", rng.choice(["out.csv", "run/predictions/out.xlsx"])],
            ["suggest", "run", "new.jsonl", "--count", str(rng.randrange(2, 9)), "--out", "sheet.csv"],
            ["export", "run", "--format", "hf", "--out", "export"],
        ]
    )


def mistyped_command(rng):
    train = ["train", "classify", "train.jsonl", *flags(TINY_LSTM), "--out", "run", "--overwrite"]
    return rng.choice(
        [
            [*train, *rng.choice(SLIPS)],
            [*train, *rng.choice(SLIPS)],
            ["resume", "run", "--max-steps", "9", *rng.choice([["--plain"], ["--device", "cuda:99"]])],
            ["calibrate", "run", *rng.choice([["missing.csv"], ["new.jsonl", "--label", "id"]])],
            ["predict", "run", "new.jsonl", "--out", rng.choice(WRONG_FILES)],
            ["export", "run", "--format", "hf", "--out", rng.choice(WRONG_FOLDERS)],
        ]
    )


def add_file(name, users):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(f'{{"mine": "{name}"}}')
    users[name] = Path(name).read_bytes()


def edit_outputs(rng, edits):
    """`edits` has every version that the user has saved, and not edited further."""
    for name in filter(os.path.exists, rng.sample(OUTPUTS + JSON_OUTPUTS, 5)):
        before = Path(name).read_bytes()
        note = f"note {rng.random()}"
        if name in JSON_OUTPUTS:
            after = before.rstrip().removesuffix(b"}") + f', "{note}": null}}'.encode()
        else:
            after = before + f"\n# {note}\n".encode()
        Path(name).write_bytes(after)
        edits.discard(before)
        edits.add(after)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 8))]
)
def test_no_sequence_loses_a_file_an_edit_or_a_model(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = random.Random(seed)
    write_jsonl(Path("train.jsonl"), labelled_rows(60))
    write_jsonl(Path("new.jsonl"), labelled_rows(30, seed=1))
    Path("link.jsonl").symlink_to("new.jsonl")
    users = contents(tmp_path)
    for name in ("theirs/run.json", "theirs/model/weights.bin", "run/notes.txt"):
        add_file(name, users)

    answers = None
    edits = set()
    for _ in range(COMMANDS_IN_A_SEQUENCE):
        if answers and rng.random() < 0.3:
            add_file(f"run/{rng.choice(IN_THE_RUN)}", users)
        edit_outputs(rng, edits)
        is_mistyped = rng.random() < 0.5
        command = mistyped_command(rng) if is_mistyped else good_command(rng)
        before = contents(tmp_path)
        status = main(command)
        after = contents(tmp_path)

        assert status in ([2] if is_mistyped else [0, 2]), " ".join(command)
        assert {name: after.get(name) for name in users} == users, command
        assert edits <= set(after.values()), command
        assert {content for name, content in after.items() if ".bak" in name} <= edits, command
        if status == 2:
            assert after == before, command
        if status == 0 and command[0] in ("train", "resume", "calibrate"):
            answers = glotfit.load("run")(TEXTS)
        elif answers:
            assert glotfit.load("run")(TEXTS) == answers, command
    assert answers
    assert any(".bak" in name for name in after)
