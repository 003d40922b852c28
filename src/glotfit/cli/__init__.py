"""The `glotfit` command: choosing a subcommand, and turning errors into exit statuses."""

import difflib
import io
import os
import signal
import sys

from glotfit._version import __version__
from glotfit.cli.commands import COMMANDS
from glotfit.cli.flags import Parser
from glotfit.errors import GlotfitError, Interrupted, OutOfMemory, SettingsError, terminate
from glotfit.terminal import printable


def _overview() -> str:
    commands = "\n".join(f"  {name:<10}{command.__doc__}" for name, command in COMMANDS.items())
    return (
        "usage: glotfit COMMAND ...\n\nTrain multilingual text models from the files you already have.\n\n"
        f"{commands}\n\n`glotfit COMMAND --help` lists a command's options. To begin: glotfit demo"
    )


def _dispatch(arguments: list[str]) -> None:
    name = arguments[0] if arguments else "--help"
    if name in ("-h", "--help"):
        print(_overview())
    elif name == "--version":
        print(f"glotfit {__version__}")
    elif name in COMMANDS:
        COMMANDS[name](Parser(f"glotfit {name}", COMMANDS[name].__doc__ or ""), arguments[1:])
    else:
        near = difflib.get_close_matches(name, COMMANDS, n=1)
        raise SettingsError(
            f"{name!r} is not a command. " + (f"Did you mean {near[0]}?" if near else "See --help.")
        )


def main(arguments: list[str] | None = None) -> int:
    """0: done. 2: the user can fix it. 130 or 143: stopped by a signal. An exception is our bug."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a narrow locale must not end a command
    before = signal.signal(signal.SIGTERM, terminate)
    try:
        _dispatch(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except GlotfitError as error:
        if os.environ.get("LOCAL_RANK", "0") == "0" or isinstance(error, OutOfMemory):
            print(printable(str(error), keep_newlines=True), file=sys.stderr)
        return 128 + error.signal_number if isinstance(error, Interrupted) else 2
    except KeyboardInterrupt as interrupt:
        print("Stopped.", file=sys.stderr)
        return 128 + getattr(interrupt, "signal_number", signal.SIGINT)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        signal.signal(signal.SIGTERM, before)
    return 0
