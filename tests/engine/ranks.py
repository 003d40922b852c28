"""Runs under torchrun: trains each job of a JSON file, so that many cases share one start-up."""

import json
import sys
from pathlib import Path

import torch.distributed as dist

import glotfit

dist.init_process_group("gloo")
for job in json.loads(Path(sys.argv[1]).read_text()):
    glotfit.train(**job)
dist.destroy_process_group()
