"""Runs the calls in a JSON file, so that many cases share one start-up, as under torchrun."""

import json
import shutil
import sys
from pathlib import Path

import glotfit
from glotfit.engine.distributed.group import join_group


def rewind(run, to):
    """Copy a finished run as it was when its older checkpoint was the newest."""
    with join_group() as group:
        if group.is_main_process:
            shutil.copytree(run, to)
            Path(to, "metrics.json").unlink()
            shutil.rmtree(max(Path(to).glob("checkpoints/step-*")))
        group.gather(None)


for name, arguments in json.loads(Path(sys.argv[1]).read_text()):
    (rewind if name == "rewind" else getattr(glotfit, name))(**arguments)
