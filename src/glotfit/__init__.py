"""Train multilingual text models from the files you already have."""

from glotfit._version import __version__
from glotfit.api import (
    Model,
    Run,
    audit,
    calibrate,
    check,
    compare,
    dedupe,
    demo,
    distill,
    evaluate,
    export,
    generate,
    load,
    mine,
    predict,
    resume,
    search,
    serve,
    suggest,
    train,
)
from glotfit.engine import spinning as _spinning
from glotfit.errors import DataError, GlotfitError, Interrupted, ModelError, RunError, SettingsError

_spinning.spin_briefly()  # before anything imports torch

__all__ = [
    "DataError",
    "GlotfitError",
    "Interrupted",
    "Model",
    "ModelError",
    "Run",
    "RunError",
    "SettingsError",
    "__version__",
    "audit",
    "calibrate",
    "check",
    "compare",
    "dedupe",
    "demo",
    "distill",
    "evaluate",
    "export",
    "generate",
    "load",
    "mine",
    "predict",
    "resume",
    "search",
    "serve",
    "suggest",
    "train",
]
