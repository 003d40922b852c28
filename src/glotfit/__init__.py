"""Train multilingual text models from the files you already have.

Every command is a function of the same name, and takes its flags as keywords.
"""

from glotfit._version import __version__
from glotfit.errors import DataError, GlotfitError, Interrupted, ModelError, RunError, SettingsError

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
    "blend",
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
    "tune",
]


def __getattr__(name: str) -> object:
    """Import a public name when it is first used, so that `import glotfit` is quick."""
    if name not in __all__:
        raise AttributeError(f"module 'glotfit' has no attribute {name!r}")
    if name == "Run":
        from glotfit.api.results import Run as member
    elif name in ("Model", "load"):
        from glotfit.api import model

        member = getattr(model, name)
    else:
        from glotfit.api.commands import COMMANDS
        from glotfit.api.functions import python_function

        member = python_function(COMMANDS[name])
    return globals().setdefault(name, member)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
