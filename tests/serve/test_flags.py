"""Each flag in the --help of `predict` and `dedupe` changes what the command does."""

import gzip
import json
import shutil
from contextlib import chdir
from unittest import mock

import pytest
import torch
import xlsxwriter

import glotfit
from glotfit.commands.torch_model import TorchModel
from glotfit.config.base import ConfigOnly
from glotfit.config.commands import PredictOptions
from glotfit.config.matching import DedupeOptions
from glotfit.config.train import DeviceOptions
from glotfit.tasks.seq2seq.outputs import Output
from glotfit.tasks.seq2seq.predictor import Seq2SeqPredictor

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("serve")]
COMMANDS = {"predict": PredictOptions, "dedupe": DedupeOptions}
START = "red cat runs " * 8
FILES = {
    "rows.csv": "text,other,code\nred cat runs,blau hund,de\nblue dog sleeps,rot vogel,fr\n",
    "long.txt": f"{START} {'dog ' * 60}\n{START} {'nie ' * 60}\n",
    "lines.txt": "red cat. blue dog. green bird.\nred %s cat\n",
    "wrapped.txt": "red cat\nruns today\n",
    "short.txt": "red cat\n",
    "parallel.csv": "en,de\nred cat,rot katze\nblue dog,blau hund\n",
    "part.en.txt": "red cat\n",
    "part.de.txt": "rot katze\n",
    "speech.csv": "said,variety\nrot katze rennt nie,Swiss High German\nblue dog runs,Early Modern English\n",
    "accents.txt": "grün\n",
    "bars.csv": "text,other\nred cat|blue dog,a\n",
    "quoted.csv": "text\n'red cat'\n",
    "ragged.csv": "id,text\n1,red cat\n2,blue,dog\n3,green bird\n",
    "nested.jsonl": '{"text": "red cat", "about": {"a": {"b": 1}}}\n',
    "pairs.tsv": "en\tde\nred cat\trote Mieze\n",
    "mixed.csv": "text,other\nred cat runs,blue dog sleeps\nblue dog sleeps,red cat runs\n",
}
# For each flag: its value, the file, and any other options. `run` is that of `predict`; by default an LSTM.
CASES = {
    "text": ("other", "rows.csv"),
    "id": ("code", "rows.csv"),
    "keep": ("other", "rows.csv"),
    "lang": ("variety", "speech.csv"),
    "source_lang": ("de", "part.{lang}.txt"),
    "detect_lang": (False, "parallel.csv", {"run": "by_language", "text": "de"}),
    "input_format": ("text", "rows.csv"),
    "encoding": ("cp1252", "accents.txt", {"run": "language_model"}),
    "delimiter": ("|", "bars.csv", {"text": 1}),
    "quote": ("'", "quoted.csv"),
    "header": (False, "quoted.csv"),
    "extra_fields": ("join", "ragged.csv"),
    "sheet": ("2", "book.xlsx"),
    "max_field_mb": (1e-5, "long.txt"),
    "max_nesting": (1, "nested.jsonl"),
    "max_expansion": (1, "blank.txt.gz"),
    "long_texts": ("cut", "long.txt"),
    "dimensions": (1, "rows.csv", {"run": "embedder"}),
    "threshold": (0.01, "rows.csv"),
    "task": ("embed", "short.txt", {"run": "bare"}),
    "label_names": ("yes,no", "short.txt", {"run": "foreign"}),
    "top_k": (1, "short.txt"),
    "min_probability": (1, "short.txt"),
    "explain": (True, "short.txt"),
    "submission": (True, "rows.csv", {"id": "code"}),
    "positive": ("0", "rows.csv", {"run": "zero_or_one", "submission": True, "id": "code"}),
    "redact": (True, "short.txt", {"run": "tagger"}),
    "prompt_name": ("document", "short.txt", {"run": "embedder"}),
    "normalize": (True, "short.txt", {"run": "embedder"}),
    "source": ("other", "mixed.csv", {"run": "translator"}),
    "target_lang": ("fr", "short.txt", {"run": "translator"}),
    "beams": (4, "lines.txt", {"run": "translator"}),
    "max_output_length": (2, "lines.txt", {"run": "translator"}),
    "split_sentences": (False, "lines.txt", {"run": "translator"}),
    "protect_placeholders": (False, "lines.txt", {"run": "translator"}),
    "paragraphs": (True, "wrapped.txt", {"run": "translator"}),
    "memory": ("pairs.tsv", "short.txt", {"run": "translator"}),
    "glossary": ("pairs.tsv", "short.txt", {"run": "translator"}),
}
LIMITS = {"max_field_mb", "max_nesting", "max_expansion"}  # their effect is a refusal
DEVICE_FLAGS = {"device": "cpu", "precision": "bf16", "plain": True, "micro_batch_tokens": 7, "threads": 1}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flags")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    (folder / "blank.txt.gz").write_bytes(gzip.compress(b"red cat" + b"\n" * 20 + b" " * 600_000))
    with xlsxwriter.Workbook(folder / "book.xlsx") as book:
        for text in ("red cat", "blue dog"):
            book.add_worksheet().write_column(0, 0, ["text", text])
    return folder


@pytest.fixture(scope="module")
def runs(trained, encoder, folder):
    by_language = shutil.copytree(trained("lstm").path / "model", folder / "by_language")
    record = json.loads((by_language / "glotfit.json").read_text())
    record["calibration"]["thresholds"] = {"*": [0, 0, 0], "de": [2, 2, 2]}
    (by_language / "glotfit.json").write_text(json.dumps(record))
    foreign = shutil.copytree(trained("classifier").path / "model", folder / "foreign")
    (foreign / "glotfit.json").unlink()
    others = {"by_language": by_language, "foreign": foreign, "bare": encoder()}
    return lambda name: others.get(name) or trained(name)


def outcome(command, run, data, **options):
    """The error, or else the rows and all that a translator's network was asked."""
    asked = []

    def outputs(predictor, rows, executor, search):
        asked.append(([(row.text, row.target_lang) for row in rows], search))
        return [Output(row.text.replace("cat", "katze"), 1, False) for row in rows]

    try:
        with mock.patch.object(Seq2SeqPredictor, "outputs", outputs):
            return repr([getattr(glotfit, command)(run, data, precision="fp32", **options), asked])
    except glotfit.GlotfitError as error:
        return error


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        (command, flag)
        for command, options in COMMANDS.items()
        for flag, field in options.offered().items()
        if flag not in DeviceOptions.model_fields and ConfigOnly not in field.metadata
    ],
)
def test_a_flag_changes_the_result(runs, folder, command, flag):
    value, data, *more = CASES[flag]
    options = dict(*more)
    name = options.pop("run", "lstm")
    if command == "dedupe":
        name = name if name == "bare" else "embedder"
        options["threshold"] = 0.99999
        if data == "rows.csv":
            options["text"] = "text"  # it refuses to choose between two columns of text
    if name == "translator":
        options["target_lang"] = "de"
    with chdir(folder):
        without = outcome(command, runs(name), data, **options)
        given = outcome(command, runs(name), data, **options | {flag: value})
    assert isinstance(given, Exception) == (flag in LIMITS), given
    assert str(given) != str(without)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_device_flags_reach_the_model(trained, folder, monkeypatch, command):
    """`--processes` has tests of its own, with real workers."""
    assert COMMANDS[command].offered().keys() & DeviceOptions.model_fields.keys() <= {
        *DEVICE_FLAGS,
        "processes",
    }
    move, seen = TorchModel._move, []

    def noting_move(model, options, screen):
        seen.append({name: getattr(options, name) for name in DEVICE_FLAGS})
        assert not model.predictor.backend.fast_path
        assert torch.get_num_threads() == 1
        return move(model, options, screen)

    monkeypatch.setattr(TorchModel, "_move", noting_move)
    getattr(glotfit, command)(trained("embedder"), folder / "short.txt", **DEVICE_FLAGS)
    assert seen[-1] == DEVICE_FLAGS
