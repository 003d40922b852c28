"""The default classifier, which takes a step for each line of its input and prints the tokens and seconds."""

import sys
from unittest import mock

import glotfit
from glotfit.events import Event, Stepped
from glotfit.report.log import Log


def pause_after_steps(_: Log, event: Event) -> None:
    if isinstance(event, Stepped):
        print(event.tokens, event.seconds, flush=True)
        if not sys.stdin.readline():
            raise SystemExit


if __name__ == "__main__":
    data, out = sys.argv[1:]
    with mock.patch.object(Log, "show", pause_after_steps):
        glotfit.train("classify", data, out=out, head="stock", valid="none", batch_size=32, device="cpu")
