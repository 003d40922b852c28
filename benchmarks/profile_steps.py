"""Where the time of a job's training steps goes, by torch's profiler."""

import argparse
import re
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

from torch.profiler import profile, schedule

from benchmarks.contenders import ours
from benchmarks.jobs import BATCH_SIZE, JOBS
from glotfit.events import Event, Stepped
from glotfit.report.log import Log

WARM_UP_STEPS = 3
# An operation belongs to the first kind whose pattern is found in its name.
KINDS = {
    "matrix multiplies": r"::(add|b|_int_)?mm$|linear_pointwise",
    "finding the scales for int8": "::(amax|amin|abs)$",
    "attention": "Attend",
    "activations": "gelu|relu|threshold",
    "norms": "layer_norm|rms_norm",
    "the optimizer and clipping": "adam|vector_norm|foreach",
    "the loss": "softmax|logsumexp|Loss",
    "casts and copies": "copy|fill_|zero_|::cat",
    "dropout, skip connections, scaling and other sums": "::(mul|add|addcmul|sum|div|sub)_?$",
    "the rest": "",
}


def print_shares(profiler: profile) -> None:
    microseconds: Counter[str] = Counter()
    for operation in profiler.key_averages():
        kind = next(kind for kind, pattern in KINDS.items() if re.search(pattern, operation.key))
        microseconds[kind] += operation.self_cpu_time_total
    for kind, own in microseconds.most_common():
        print(f"{own / microseconds.total():6.1%}  {kind}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--job", choices=JOBS, default="jigsaw")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--int8", action="store_true", help="train in int8, and not in floats")
    args = parser.parse_args()
    job = JOBS[args.job]
    plan = schedule(wait=WARM_UP_STEPS - 1, warmup=1, active=args.steps, repeat=1)

    def note_step(_: Log, event: Event) -> None:
        if isinstance(event, Stepped):
            profiler.step()
            if event.step == WARM_UP_STEPS + args.steps:
                raise SystemExit  # there is no need to save the model

    with (
        tempfile.TemporaryDirectory() as scratch,
        profile(schedule=plan, on_trace_ready=print_shares) as profiler,
        mock.patch.object(Log, "show", note_step),
    ):
        data = job.prepare(args.data, Path(scratch), (WARM_UP_STEPS + args.steps) * BATCH_SIZE)
        ours.train(job, data, Path(scratch, "run"), "int8" if args.int8 else "glotfit")


if __name__ == "__main__":
    main()
