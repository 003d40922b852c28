"""Every library that glotfit imports is one that it declares."""

import ast
import re
import sys
import tomllib
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).parent.parent
# It must match the installed torch, so users install it themselves.
UNDECLARED = {"torch_xla"}


def normalized(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported_packages():
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_every_imported_library_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        own for name, extra in project["optional-dependencies"].items() if name != "dev" for own in extra
    ]
    declared = {normalized(requirement) for requirement in project["dependencies"] + extras}
    providers = metadata.packages_distributions()
    libraries = set(imported_packages()) - sys.stdlib_module_names - {"glotfit"} - UNDECLARED
    missing = [name for name in libraries if not declared & set(map(normalized, providers.get(name, [name])))]
    assert missing == []
