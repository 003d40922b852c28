"""What the rows work with: texts, trained runs, and the peers' conversions of the same weights."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

import glotfit
from benchmarks import jobs
from benchmarks.contenders import engines

MODELS = {
    "default": jobs.MINILM,
    "xlm-r": jobs.XLM_R,
    "granite": "ibm-granite/granite-embedding-97m-multilingual-r2",
    "t5": "google-t5/t5-small",
}
MAX_LENGTH = 128
SHORT_CHARACTERS = 160
CALIBRATION_TEXTS = 16


def _sentences_with_names(data: Path, scratch: Path, rows: int) -> Path:
    """Short ones, from which a head soon learns to find some spans."""
    sentences = [row for row in jobs.uner_rows(data, "da", "train") if set(row["tags"]) != {"O"}]
    return jobs.write_records(scratch / "uner.jsonl", [s for s in sentences if len(s["tags"]) < 12][:rows])


# Only heads learn, so one conversion of an encoder serves every task. An embedder has no head to train.
_TRAINING = {
    "embed": (jobs.multi30k, 8, {"max_steps": 1, "lr": 1e-12}),
    "classify": (jobs.sib200, 42, {"epochs": 1, "freeze": "body"}),
    "tag": (_sentences_with_names, 64, {"epochs": 3, "batch_size": 8, "freeze": "body", "head_lr": 0.02}),
}


@dataclass
class Workbench:
    data: Path
    cache: Path
    threads: int
    size: float = 1.0  # multiplies the size of every input
    models: dict[str, str] = field(default_factory=MODELS.copy)
    cleanup: ExitStack = field(default_factory=ExitStack)  # closed after each row
    kept_open: ExitStack = field(default_factory=ExitStack)  # closed with what `loaded` keeps
    _loaded: dict[tuple, Any] = field(default_factory=dict)

    def scaled(self, count: float) -> int:
        return max(2, round(count * self.size))

    def texts(self, kind: str, count: int) -> list[str]:
        """Distinct Jigsaw comments: "short" ones, of about 30 tokens, or "long" ones, as they come."""
        texts = dict.fromkeys(row["text"] for row in jobs.jigsaw_rows(self.data))
        return [text for text in texts if kind == "long" or len(text) <= SHORT_CHARACTERS][:count]

    def scratch(self) -> Path:
        """An empty folder that lasts as long as the row."""
        self.cache.mkdir(parents=True, exist_ok=True)
        return Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(dir=self.cache, prefix="row-")))

    def cached(self, name: str, make: Callable[[Path], object]) -> Path:
        """A folder that `make` has filled, now or in an earlier run of the benchmark."""
        folder, aside = self.cache / name, self.cache / f"{name}.partial"
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.cache / f"{name}.lock"):
            if not folder.exists():
                shutil.rmtree(aside, ignore_errors=True)
                aside.mkdir()
                make(aside)
                aside.rename(folder)
        return folder

    def converted(self, model: str, kind: str, make: Callable[[Path], object]) -> Path:
        return self.cached(f"{Path(self.models[model]).name}/{kind}", make)

    def loaded(self, model: str, kind: str, load: Callable[[], Any]) -> Any:
        """What `load` gives, kept for further rows until one needs another model."""
        if any(other != model for other, _ in self._loaded):
            self._loaded.clear()
            self.kept_open.close()
        if (model, kind) not in self._loaded:
            self._loaded[model, kind] = load()
        return self._loaded[model, kind]

    def run(self, task: str, model: str = "default") -> Path:
        prepare, rows, settings = _TRAINING[task]
        settings = settings | {"max_length": MAX_LENGTH * (2 if task == "tag" else 1)}  # a tagger never cuts

        def train(folder: Path) -> None:
            data = prepare(self.data, folder, rows)
            glotfit.train(task, data, model=self.models[model], out=folder / "run", valid="none", **settings)
            shutil.rmtree(folder / "run/checkpoints", ignore_errors=True)

        return self.converted(model, task, train) / "run"

    def head(self, task: str, model: str) -> engines.Head:
        return self.loaded(model, task, lambda: engines.HEADS[task](self.run(task, model) / "model"))

    def engines(self, model: str, precision: str) -> dict[str, engines.Engine]:
        """The encoder on each peer's engine, in "floats" or in "int8"."""
        name = self.models[model]
        openvino = self.converted(model, "openvino", partial(engines.convert_openvino, name))
        onnx = self.converted(model, "onnx", partial(engines.convert_onnx, name))
        if precision == "int8":
            openvino = self.converted(model, "openvino-int8", partial(self._calibrate, model, openvino))
            onnx = self.converted(model, "onnx-int8", partial(engines.quantize_onnx, onnx))

        def load() -> dict[str, engines.Engine]:
            return {
                "OpenVINO": engines.openvino_engine(openvino, self.threads),
                "ONNX Runtime": engines.onnx_engine(onnx, self.threads),
            }

        return self.loaded(model, precision, load)

    def _calibrate(self, model: str, floats: Path, folder: Path) -> None:
        """On other texts than those that are timed."""
        texts = [row["text"] for row in jobs.jigsaw_rows(self.data, test=True)[:CALIBRATION_TEXTS]]
        encodings = self.head("embed", model).tokenizer.encode_batch(texts)
        engines.quantize_openvino(floats, [engines.padded([encoding]) for encoding in encodings], folder)
