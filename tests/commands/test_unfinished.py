"""Embedding and translation go on where they were stopped, and end as an unbroken command does."""

import os
import shutil
import signal
import stat
import subprocess
import time
from pathlib import Path

import pytest

from glotfit.cli import main
from glotfit.commands import unfinished
from glotfit.storage import disk
from tests.support import GLOTFIT, contents, write_jsonl
from tests.tiny import labelled_rows

GOING_ON = "Going on where"
SMALL_BATCHES = ["--micro-batch-tokens", "64", "--precision", "fp32"]
TRANSLATE = ["--task", "translate", "--source-lang", "en", "--target-lang", "de", "--max-output-length", "4"]
COMMANDS = {
    "vectors": ["predict", "embedder", "a.txt", "--task", "embed", "--out", "out/a.npy"],
    "printed": ["predict", "embedder", "a.txt", "--task", "embed"],
    "translations": ["predict", "translator", "a.txt", *TRANSLATE, "--out", "out/a.jsonl"],
    "subtitles": ["predict", "translator", "a.srt", *TRANSLATE, "--out", "out/a.srt"],
    "search": ["search", "embedder", "a.txt", "--task", "embed", "--query", "red cat", "--out", "out/a.csv"],
    "mine": ["mine", "embedder", "few.txt", "a.txt", "--task", "embed", "--out", "out/a.csv"],
    "dedupe": ["dedupe", "embedder", "a.txt", "--task", "embed", "--out", "out/a.csv"],
}


class Commands:
    """Runs commands, counts the batches that the model is run on, and presses Ctrl-C."""

    def __init__(self, monkeypatch, capsys):
        self.capsys = capsys
        encoded = unfinished._encoded

        def after_a_batch(results):
            if self.batches == self.stop_after:
                raise KeyboardInterrupt
            self.batches += 1
            return encoded(results)

        monkeypatch.setattr(unfinished, "_encoded", after_a_batch)

    def run(self, arguments, stop_after=None):
        """What it printed and wrote."""
        self.batches = 0
        self.stop_after = stop_after
        status = main([*arguments, *SMALL_BATCHES])
        printed, self.said = self.capsys.readouterr()
        assert status == (0 if stop_after is None else 130), self.said
        return printed, contents(Path("out"))

    def afresh(self, arguments):
        """The same in a folder and with a cache that no command has used, which are then left so."""
        clear()
        output = self.run(arguments)
        clear()
        return output


def clear():
    for name in ("out", "cache"):
        shutil.rmtree(name, ignore_errors=True)


def saved_files():
    return [Path(name) for name in disk.files_in(Path()) if "unfinished" in name]


@pytest.fixture
def commands(tmp_path, monkeypatch, capsys, encoder, encoder_decoder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOTFIT_CACHE", str(tmp_path / "cache"))
    shutil.copytree(encoder(), "embedder")
    shutil.copytree(encoder_decoder("t5"), "translator")
    texts = [row["text"] for row in labelled_rows(60)]
    Path("a.txt").write_text("\n".join(texts))
    Path("few.txt").write_text("red cat\ngreen dog")
    cues = (f"{n + 1}\n00:00:{n:02},000 --> 00:00:{n:02},500\n{text}.\n\n" for n, text in enumerate(texts))
    Path("a.srt").write_text("".join(cues))
    return Commands(monkeypatch, capsys)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_same_command_goes_on_and_ends_as_an_unbroken_one(name, commands):
    whole = commands.afresh(COMMANDS[name])
    batches = commands.batches
    commands.run(COMMANDS[name], stop_after=2)
    assert "Repeat the command to go on" in commands.said
    (saved,) = saved_files()
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    commands.run(COMMANDS[name], stop_after=1)

    assert commands.run(COMMANDS[name]) == whole
    assert commands.batches == batches - 3
    assert commands.said.count(GOING_ON) == 1
    assert not saved_files()


@pytest.mark.parametrize("damage", [lambda old: old[:-9], lambda old: old[:-9] + b"\xff" + old[-8:]])
def test_a_torn_or_damaged_batch_is_run_again(damage, commands):
    whole = commands.afresh(COMMANDS["vectors"])
    batches = commands.batches
    commands.run(COMMANDS["vectors"], stop_after=3)
    (saved,) = saved_files()
    saved.write_bytes(damage(saved.read_bytes()))
    assert commands.run(COMMANDS["vectors"]) == whole
    assert commands.batches == batches - 2


@pytest.mark.parametrize("change", ["model", "text", "language", "option"])
def test_other_work_takes_nothing(change, commands):
    rows = [{"text": row["text"], "target_lang": "de"} for row in labelled_rows(60)]
    arguments = ["predict", "translator", "a.jsonl", "--task", "translate", "--source-lang", "en"]
    arguments += ["--max-output-length", "4", "--out", "out/a.jsonl"]
    write_jsonl(Path("a.jsonl"), rows)
    commands.run(arguments, stop_after=3)
    if change == "model":
        os.utime("translator/model.safetensors")
    elif change == "option":
        arguments += ["--beams", "2"]
    else:
        changed = {"text": "red cat"} if change == "text" else {"target_lang": "fr"}
        write_jsonl(Path("a.jsonl"), [*rows[:-1], rows[-1] | changed])
    output = commands.run(arguments)
    assert GOING_ON not in commands.said
    assert output == commands.afresh(arguments)


def test_an_error_leaves_nothing(commands):
    Path("out/a.xlsx").parent.mkdir()
    write_jsonl(Path("a.jsonl"), [{"text": "red cat", "note": "x" * 40_000}])
    commands.batches, commands.stop_after = 0, None
    assert (
        main(["predict", "embedder", "a.jsonl", "--task", "embed", "--keep", "note", "--out", "out/a.xlsx"])
        == 2
    )
    assert commands.batches == 1
    assert not contents(Path("out"))


def test_a_link_under_the_saved_files_name_is_not_written_through(commands):
    commands.run(COMMANDS["vectors"], stop_after=1)
    (saved,) = saved_files()
    saved.unlink()
    saved.symlink_to("../few.txt")
    commands.run(COMMANDS["vectors"])
    assert Path("few.txt").read_text() == "red cat\ngreen dog"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stop", "processes"), [(signal.SIGKILL, 1), pytest.param(signal.SIGINT, 2, marks=pytest.mark.full)]
)
def test_a_real_signal(stop, processes, commands):
    Path("a.txt").write_text("\n".join(row["text"] for row in labelled_rows(800)))
    whole = commands.afresh(COMMANDS["translations"])
    command = [*GLOTFIT, *COMMANDS["translations"], *SMALL_BATCHES, "--processes", str(processes)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    with subprocess.Popen(command, env=environment) as process:
        while sum(path.stat().st_size > 200 for path in saved_files()) < processes:
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(stop)
    assert len(saved_files()) == processes
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert GOING_ON in done.stderr
    assert contents(Path("out")) == whole[1]
