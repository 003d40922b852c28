"""Whether translating a file takes linear time: ten times the entries, and ten times one text's length.

The network is replaced by writing in capitals, so this times all else: parsing, the record, tokenizing and
the checks of each output. It fails if a ratio is over twelve.
"""

import argparse
import contextlib
import gc
import io
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import glotfit
from glotfit.tasks.seq2seq.outputs import Output
from glotfit.tasks.seq2seq.predictor import Seq2SeqPredictor

MOST_RATIO = 12
# By file name: what surrounds the entries, and an entry with its number, its text and its minute.
FORMATS = {
    "a.po": ("*", 'msgid "{1}"\nmsgstr ""\n\n'),
    "a.xlf": (
        '<xliff version="1.2"><file><body>*</body></file></xliff>',
        '<trans-unit id="{0}"><source>{1}</source></trans-unit>\n',
    ),
    "a.xml": ("<resources>*</resources>", '<string name="s{0}">{1}</string>\n'),
    "en.json": ('{*"end": "End"}', '"k{0}": "{1}",\n'),
    "list.en.json": ('{"end": "End", "tips": [*"End"]}', '"{1}",\n'),
    "a.md": ("*", "- {1}\n"),
    "a.srt": ("*", "{0}\n{2}:00,000 --> {2}:02,000\n{1}\n\n"),
}
# By title: the file's name, and a text of about so many characters.
LONG_TEXTS: dict[str, tuple[str, Callable[[int], str]]] = {
    "% and zeros": ("a.po", lambda n: f'#, c-format\nmsgid "Open %{"0" * n}"\nmsgstr ""\n'),
    "directives": ("a.po", lambda n: f'#, c-format\nmsgid "{"Open %s now. " * (n // 13)}"\nmsgstr ""\n'),
    "spaces": ("a.md", lambda n: f"Open{' ' * n}it\n"),
    "a paragraph": ("a.md", lambda n: "Open *the* [door](#a).\n" * (n // 23)),
    "a string": ("en.json", lambda n: json.dumps({"a": "Open the door. " * (n // 15)})),
}


def with_entries(name: str, count: int, changed: bool) -> str:
    """A changed file has another text in every tenth entry."""
    around, entry = FORMATS[name]
    entries = []
    for number in range(count):
        state = "shut" if changed and number % 10 == 0 else "open"
        entries.append(entry.format(number, f"Door {number} is {state}.", f"{number // 60}:{number % 60:02}"))
    return around.replace("*", "".join(entries))


def seconds(model: glotfit.Model, name: str, contents: list[str]) -> list[float]:
    """CPU seconds to translate each of the contents in turn, into one file."""
    times = []
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        source = Path(folder, name)
        for content in contents:
            source.write_text(content)
            gc.collect()
            start = time.process_time()
            model.predict(source, out=source.with_stem("out"), source_lang="en", target_lang="de")
            times.append(time.process_time() - start)
    return times


def in_capitals(predictor: Seq2SeqPredictor, rows: list, *others: object) -> list[Output]:
    return [Output(row.text.upper(), tokens=1, unfinished=False) for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--entries", type=int, default=1500)
    parser.add_argument("--characters", type=int, default=10_000)
    parser.add_argument("--only", nargs="*", default=[*FORMATS, *LONG_TEXTS])
    arguments = parser.parse_args()
    model = glotfit.load(arguments.model, task="translate", threads=1)
    gc.freeze()  # as the command does, so that no collection walks through torch
    ratios = []

    def show(title: str, small: float, large: float) -> None:
        ratios.append(large / small)
        print(f"{title:28} {small:7.3f} s {large:7.3f} s {large / small:5.1f} times", flush=True)

    with mock.patch.object(Seq2SeqPredictor, "outputs", in_capitals):
        for name in (name for name in FORMATS if name in arguments.only):
            sizes = 10, arguments.entries, 10 * arguments.entries  # The first warms up.
            files = ([with_entries(name, size, changed) for changed in (False, True)] for size in sizes)
            _, small, large = (seconds(model, name, contents) for contents in files)
            for title, *times in zip(("first run", "rerun"), small, large, strict=True):
                show(f"{name}, {title}", *times)
        for title, (name, text) in LONG_TEXTS.items():
            if title in arguments.only:
                lengths = 100, arguments.characters, 10 * arguments.characters
                _, (short,), (long,) = (seconds(model, name, [text(length)]) for length in lengths)
                show(f"{name}, {title}", short, long)
    if max(ratios) > MOST_RATIO:
        raise SystemExit(f"A ratio is over {MOST_RATIO}.")


if __name__ == "__main__":
    main()
