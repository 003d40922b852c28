"""The `glotfit` command: choosing a subcommand, and turning errors into exit statuses."""

import difflib
import json
import os
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from glotfit._version import __version__
from glotfit.api.commands import COMMANDS
from glotfit.api.declaration import Caller, Command, is_main_process
from glotfit.cli.flags import Parser
from glotfit.cli.streams import ForgivingStream, forgiving_streams
from glotfit.config.data import DATA_KEYS
from glotfit.engine.tuning import collect_garbage_rarely
from glotfit.errors import DataError, GlotfitError, Interrupted, OutOfMemory, SettingsError, terminate
from glotfit.terminal import printable


def _overview() -> str:
    commands = "\n".join(f"  {name:<10}{command.summary}" for name, command in COMMANDS.items())
    return (
        "usage: glotfit COMMAND ...\n\nTrain multilingual text models from the files you already have.\n\n"
        f"{commands}\n\n`glotfit COMMAND --help` lists a command's options. To begin: glotfit demo"
    )


def _dispatch(arguments: list[str], caller: Caller) -> None:
    name = arguments[0] if arguments else "--help"
    if name in ("-h", "--help"):
        print(_overview())
    elif name == "--version":
        print(f"glotfit {__version__}")
    elif name in COMMANDS:
        _run_command(COMMANDS[name], arguments[1:], caller)
    elif near := difflib.get_close_matches(name, COMMANDS, n=1):
        raise SettingsError(f"{name!r} is not a command. Did you mean {near[0]}?")
    else:
        raise SettingsError(f"{name!r} is not a command. See --help.")


def _run_command(command: Command, arguments: list[str], caller: Caller) -> None:
    values = Parser(command, task=next(iter(arguments), None)).read(arguments)
    caller = replace(caller, wants_json=values.pop("json", False))
    if isinstance(values.get("data"), list):
        _refuse_spilled_files(arguments, values["data"])
    result = command.run(values, caller)
    if caller.wants_json and is_main_process():
        print(json.dumps(result))


def _refuse_spilled_files(arguments: list[str], data: list[str]) -> None:
    """A shell expands `--test */test.csv` to several words, and all but the first would pass for DATA."""
    for place, flag in enumerate(arguments[:-1]):
        value = arguments[place + 1]
        if flag.removeprefix("--") not in DATA_KEYS or not flag.startswith("--") or value == "none":
            continue
        spilled = list(takewhile(lambda word: word in data, arguments[place + 2 :]))
        if not spilled:
            continue
        # Imported late, so that --help loads no numpy.
        from glotfit.data.findings import listed
        from glotfit.data.sources.files import split_of

        if not any(word in data for word in arguments[:place]):
            # DATA may come last. Then only names tell which files belong to the flag.
            spilled = [word for word in spilled[:-1] if split_of(word) in ("valid", "test")]
        if spilled:
            raise SettingsError(
                f"{flag} takes one value, so {listed(spilled, 3, 200)} would be read as DATA.\n"
                f"Repeat {flag} for each file, or name a folder or data/{{lang}}/file.csv. "
                f"If it is DATA, put it before {flag}."
            )


def _run(arguments: list[str], caller: Caller, stdout: ForgivingStream) -> None:
    # A closed pipe is no error: as after `| head`, the reader has all that it wants.
    with suppress(BrokenPipeError):
        _dispatch(arguments, caller)
    stdout.flush()
    if stdout.failure and not isinstance(stdout.failure, BrokenPipeError):
        raise DataError(
            f"Cannot write to standard output: {stdout.failure.strerror}.\n"
            "The command has done its work, but what it printed is incomplete."
        )


def _report(error: GlotfitError) -> None:
    # The processes of a job all meet the same error, unless it is a lack of memory.
    if os.environ.get("LOCAL_RANK", "0") == "0" or isinstance(error, OutOfMemory):
        print(printable(str(error), keep_newlines=True), file=sys.stderr)


def main(arguments: list[str] | None = None) -> int:
    """0: done. 2: the user can fix it. 130 or 143: stopped by a signal. An exception is our bug."""
    caller = Caller(is_shell=True, owns_process=arguments is None)
    if arguments is None:
        arguments = sys.argv[1:]
        collect_garbage_rarely()
    handler = signal.signal(signal.SIGTERM, terminate)
    with forgiving_streams() as stdout:
        try:
            _run(arguments, caller, stdout)
        except Interrupted as error:
            _report(error)
            return 128 + error.signal_number
        except GlotfitError as error:
            _report(error)
            return 2
        except KeyboardInterrupt as interrupt:
            print("Stopped.", file=sys.stderr)
            return 128 + getattr(interrupt, "signal_number", signal.SIGINT)
        finally:
            signal.signal(signal.SIGTERM, handler)
    return 0
