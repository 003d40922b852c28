"""The model folder as it is, for transformers and sentence-transformers."""

import shutil
from typing import Any

from glotfit.exporters.exporter import (
    HF,  # noqa: F401
    ExportJob,
)
from glotfit.exporters.format import Exported, StandIn
from glotfit.tasks import task_spec


def write(job: ExportJob[Any], packages: str, answering_method: str) -> Exported:
    """Copy the folder. The check opens the copy with the library's own forward pass."""
    # glotfit's hidden files are no part of a model. One may be this very export, if --out is inside it.
    hidden = shutil.ignore_patterns(".glotfit-*", ".*.partial")
    shutil.copytree(job.source, job.folder, ignore=hidden, copy_function=shutil.copyfile, dirs_exist_ok=True)

    def load() -> StandIn:
        predictor = task_spec(job.info.task).task_class().open(job.folder, job.info, True)
        predictor.network.eval()
        stand_in: StandIn = getattr(predictor, answering_method)
        return stand_in

    return Exported(job.predictor.snippet(), packages, library="", load=load)
