"""The command: its streams, its exit statuses and its messages."""

import gzip
import json
import os
import pty
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from glotfit.api.commands import COMMANDS
from glotfit.cli import main
from tests.support import GLOTFIT


def test_help_version_and_a_wrong_task_load_no_heavy_library():
    code = (
        "import contextlib, sys, glotfit\n"
        "assert 'pydantic' not in sys.modules\n"
        "from glotfit.cli import main\n"
        f"for arguments in [['--help'], ['--version'], *([name, '--help'] for name in {list(COMMANDS)})]:\n"
        "    with contextlib.suppress(SystemExit):\n"
        "        main(arguments)\n"
        "assert main(['train', 'clasify', 'a.csv', '--out', 'a']) == main(['check', 'sort', 'a.csv']) == 2\n"
        "with contextlib.suppress(glotfit.SettingsError):\n"
        "    glotfit.train('clasify', 'a.csv', out='a')\n"
        "assert not {'torch', 'transformers', 'numpy', 'pyarrow', 'rich'} & set(sys.modules)\n"
    )
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert all(f"usage: glotfit {name}" in shown for name in COMMANDS)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "Did you mean train?"),
        ("train classify DATA", "--out"),
        ("train classify --out OUT", "Name the training data"),
        ("train sort DATA --out OUT", "'sort' is not a task"),
        ("train classify DATA --out OUT --epoch 2", "did you mean --epochs"),
        ("train classify DATA --out OUT --epochs two", "--epochs cannot be 'two'"),
        ("train classify DATA --out OUT --lr nan", "--lr cannot be"),
        ("train classify DATA --out OUT --beams 2", "--beams is not an option"),
        ("train classify DATA --out OUT --best-by bleu", "Choose from accuracy"),
        ("train classify DATA --out OUT --device cuda:99", "--device cpu"),
        ("train classify DATA --out OUT --model ./nowhere", "does not exist"),
        ("train classify DATA --out OUT --text body --model ./nowhere", "body"),
        ("train classify missing.csv --out OUT", "missing.csv"),
        ("train classify DATA --out DATA", "is a file"),
        ("train classify DATA --out LOOP", "loop"),
        (f"train classify DATA --out {'a' * 300}", "too long"),
        (f"predict {'a' * 300} DATA", "aaaa"),
        (f"train --config {'a' * 300}", "too long"),
        ("resume OUT", "does not exist"),
        ("predict OUT DATA", "does not exist"),
        ("export OUT --out OUT", "--format is needed"),
    ],
)
def test_what_the_user_can_fix_exits_2_and_leaves_nothing(command, message, reviews, tmp_path, capsys):
    places = {"DATA": str(reviews), "OUT": str(tmp_path / "run"), "LOOP": str(tmp_path / "loop")}
    (tmp_path / "loop").symlink_to("loop")
    assert main([places.get(word, word) for word in command.split()]) == 2
    said = capsys.readouterr()
    assert message in said.err
    assert not said.out
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("name", "line"), [("a.toml", "{} = {}\n"), ("a.yaml", "{}: {}\n")])
def test_flags_win_over_the_config_file_and_an_unknown_key_gets_a_suggestion(
    encoder, reviews, tmp_path, capsys, name, line
):
    config = tmp_path / name
    config.write_text(line.format("max-steps", 3) + line.format("batch_size", 4))
    arguments = f"train classify {reviews} --model {encoder()} --config {config} --out {tmp_path}/run".split()
    assert main([*arguments, "--max-steps", "2"]) == 0
    assert json.loads((tmp_path / "run/metrics.json").read_text())["train"]["examples"] == 8
    config.write_text(line.format("bach_size", 4))
    assert main(arguments) == 2
    assert "Did you mean 'batch_size'?" in capsys.readouterr().err


def test_a_config_file_whose_name_begins_with_a_tilde_is_read(reviews, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~draft.toml").write_text("bach_size = 4")
    assert main(["train", "classify", str(reviews), "--config", "~draft.toml", "--out", "run"]) == 2
    assert "Did you mean 'batch_size'?" in capsys.readouterr().err


@pytest.mark.slow
def test_results_go_to_standard_output_and_the_libraries_stay_quiet(encoder, reviews, tmp_path, capsys):
    def command(*arguments, stdin=""):
        return subprocess.run([*GLOTFIT, *arguments], input=stdin, capture_output=True, text=True, check=True)

    run = str(tmp_path / "run")
    trained = command("train", "classify", "-", "--model", encoder(), "--out", run, stdin=reviews.read_text())
    assert all(word in trained.stdout for word in ("de", "en", "overall", "majority baseline"))
    assert "tokens/s" in trained.stderr
    assert not any(
        noise in trained.stderr for noise in ("\x1b", "\r", "UserWarning", "Loading weights", "it/s")
    )
    predicted = command("predict", run, "-", stdin="red cat\n\nblau hund\n").stdout.splitlines()
    assert [json.loads(line)["prediction"] is None for line in predicted] == [False, True, False]
    assert main(["evaluate", run, str(reviews), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["overall"]["rows"] == 80


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(encoder, reviews, tmp_path):
    ours, theirs = pty.openpty()
    arguments = ["train", "classify", reviews, "--model", encoder(), "--epochs", "2", "--out", tmp_path]
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen([*GLOTFIT, *arguments], stdout=theirs, stderr=theirs, env=env) as process:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):  # noqa: PTH123
            while True:  # Linux ends a terminal's output with an error
                shown += terminal.read(4096)
    assert process.returncode == 0
    assert all(part in shown.decode() for part in ("━", "loss", "tokens/s", "left"))


@pytest.mark.pretrained
def test_the_demo(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    scores = json.loads((tmp_path / "metrics.json").read_text())["test"]
    assert len(scores["by_lang"]) == 6
    # 0.892 was measured on these 120 different messages, and its 95% interval begins at 0.82. Chance is 0.25.
    assert scores["overall"]["accuracy"] > 0.82
    assert "glotfit train classify your-file.csv" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "refusal"),
    [
        ("a --test b c d", "--test takes one value, so 'c', 'd' would be read as DATA."),
        ("a --valid b c --test d", "--valid takes one value, so 'c' would"),
        ("--test test_a test_b a", "--test takes one value, so 'test_b' would"),
        ("--test test_a a c", None),
        ("a --test b --test c", None),
        ("--test b a c", None),
        ("a --valid none c", None),
    ],
)
def test_files_that_spill_from_a_flag_into_training_are_refused(
    words, refusal, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    for name in [*"abcd", "test_a", "test_b"]:
        rows = [f"Text {number} of {name},{number % 2}\n" for number in range(8)]
        (tmp_path / name).write_text("text,label\n" + "".join(rows))
    assert main(["check", "classify", *words.split(), "--json"]) == (2 if refusal else 0)
    said = capsys.readouterr().err
    assert refusal in said if refusal else not said


LSTM = ["--model", "lstm", "--hidden-size", "8", "--embedding-size", "8", "--max-steps", "4"]


def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    return os.fdopen(writer, "w")


def full_disk():
    return Path("/dev/full").open("w")


@pytest.mark.parametrize(("stream", "status"), [(closed_pipe, 0), (full_disk, 2)])
def test_standard_output_that_cannot_be_written(stream, status, reviews, tmp_path, capsys):
    run = tmp_path / "run"
    for command in [
        ["train", "classify", reviews, *LSTM, "--out", run],
        ["predict", run, reviews],
        ["evaluate", run, reviews],
        ["check", "classify", reviews, "--json"],
        ["--version"],
    ]:
        with stream() as stdout, redirect_stdout(stdout):
            assert main(list(map(str, command))) == status, command
        assert ("Cannot write to standard output" in capsys.readouterr().err) == bool(status)
    assert (run / "report.html").exists()


@pytest.mark.parametrize("stream", [closed_pipe, full_disk])
def test_an_error_keeps_its_status_when_it_cannot_be_shown(stream):
    with stream() as both:
        assert subprocess.run([*GLOTFIT, "trian"], stdout=both, stderr=both).returncode == 2


def test_results_are_not_lost_in_silence_when_standard_output_is_closed():
    done = subprocess.run(["sh", "-c", '"$@" >&-', "sh", *GLOTFIT, "--version"], stderr=subprocess.PIPE)
    assert done.returncode == 2
    assert done.stderr.startswith(b"Cannot write to standard output")


@pytest.mark.slow
def test_a_run_is_finished_although_nobody_reads_its_messages(reviews, tmp_path):
    with closed_pipe() as both:
        command = [*GLOTFIT, "train", "classify", reviews, *LSTM, "--out", tmp_path]
        assert subprocess.run(command, stdout=both, stderr=both).returncode == 0
    assert (tmp_path / "report.html").exists()


def test_file_names_that_are_not_utf_8(reviews, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data, run, out = map(os.fsdecode, (b"caf\xe9.jsonl", b"run\xe9", b"out\xe9.csv.gz"))
    Path(data).write_bytes(reviews.read_bytes())
    assert main(["check", "classify", data]) == 0
    assert main(["train", "classify", data, *LSTM, "--out", "run"]) == 0
    assert main(["resume", "run", "--max-steps", "5"]) == 0
    assert main(["predict", "run", data, "--out", out]) == 0
    assert len(gzip.decompress(Path(out).read_bytes()).splitlines()) == 81
    Path("run").rename(run)
    assert main(["predict", run, data]) == 2  # safetensors cannot open such a path
    assert "not UTF-8" in capsys.readouterr().err.splitlines()[-1]
