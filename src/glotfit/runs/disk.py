"""Writes that a crash cannot leave half done: write aside, sync, rename."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from safetensors import SafetensorError

from glotfit.errors import RunError


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "glotfit"
    return Path(os.environ.get("GLOTFIT_CACHE") or default)


def aside(path: Path, purpose: str = "partial") -> Path:
    return path.with_name(f".{path.name}.{purpose}")


def sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return  # Windows cannot open a folder
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


@contextmanager
def writing(path: Path, fix: str = "Free some space or allow writing there") -> Iterator[None]:
    """Turn a full disk or a read-only folder into an error that the user can act on."""
    try:
        yield
    except Exception as error:
        # safetensors and tokenizers report a failed write in exceptions of their own.
        if not isinstance(error, OSError | SafetensorError) and "os error" not in str(error):
            raise
        raise RunError(
            f"Cannot write {path}: {getattr(error, 'strerror', None) or error}.\n"
            f"What was saved before is unharmed. {fix}, then repeat the command."
        ) from None


@contextmanager
def new_file(path: Path, binary: bool = False) -> Iterator[IO[Any]]:
    partial = aside(path)
    text: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace", "newline": "\n"}
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") if binary else partial.open("w", **text) as file:
                yield file
            sync(partial)
            partial.replace(path)
            sync(path.parent)
        finally:
            remove(partial)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` once it is whole."""
    partial, old = aside(path), aside(path, "old")
    with writing(path):
        try:
            remove(partial)
            partial.mkdir(parents=True)
            yield partial
            for item in [*partial.rglob("*"), partial]:
                if item.is_file():  # safetensors makes files that only their owner can read
                    with suppress(OSError):
                        item.chmod(partial.stat().st_mode & 0o666)
                sync(item)
            remove(old)
            if path.exists():
                path.rename(old)
            partial.rename(path)
            sync(path.parent)
            remove(old)
        finally:
            remove(partial)


def write_json(path: Path, value: Any) -> None:
    with new_file(path) as file:
        file.write(json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or f"it is damaged ({error})"
        raise RunError(f"Cannot read {path}: {reason}. Restore it from a copy.") from None
