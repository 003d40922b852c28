"""The backend of an ONNX export. It needs neither torch nor transformers."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.errors import missing_extra, unreadable_export
from glotfit.models.backends import Backend, Executor
from glotfit.tokens import segments_of
from glotfit.tokens.standalone import StandaloneTokenizer

MODEL_FILE = "model.onnx"
_ERRORS_ONLY = 3


class OnnxSession(Backend):
    """A graph with any inputs. A task whose graph does not read token ids builds its backend on this."""

    engine = "onnx"

    def __init__(self, folder: Path, threads: int) -> None:
        missing_extra("onnxruntime", "An ONNX export", "onnx")
        import onnxruntime

        self._arguments = folder, threads
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _ERRORS_ONLY
        options.enable_mem_pattern = False  # it keeps a plan for each shape of batch, and they all differ
        # ONNX Runtime releases the GIL while it loads, so another core can read the other files.
        with unreadable_export(folder), ThreadPoolExecutor(1) as pool:
            loading = pool.submit(
                onnxruntime.InferenceSession, folder / MODEL_FILE, options, providers=["CPUExecutionProvider"]
            )
            self.read_other_files(folder)
            self._session = loading.result()
        self.input_names = {node.name for node in self._session.get_inputs()}

    def read_other_files(self, folder: Path) -> None:
        """Read what lies beside the graph, while the graph loads."""

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """A session cannot be pickled, so a copy opens the files again."""
        return type(self), self._arguments

    def run_graph(self, outputs: Sequence[str], inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        return list(self._session.run(outputs, inputs))


class OnnxBackend(OnnxSession):
    """A graph that reads token ids, with its tokenizer."""

    # The graph computes its padding too, so batches are small, and their texts of like length.
    batch_tokens = 512

    @property
    def takes_segments(self) -> bool:
        """Whether the graph can tell the two texts of a pair apart."""
        return "token_type_ids" in self.input_names

    def read_other_files(self, folder: Path) -> None:
        self.tokenizer = StandaloneTokenizer(folder / "tokenizer.json")

    def run(
        self, batch: list[list[int]], outputs: Sequence[str], executor: Executor, **inputs: Any
    ) -> list[np.ndarray]:
        """See `Encodes.run`. `inputs` are the graph's further inputs, each a list of integers."""
        lengths = np.array([len(ids) for ids in batch])
        mask = np.arange(lengths.max()) < lengths[:, None]  # [sequences, tokens]
        padded = np.full(mask.shape, self.tokenizer.pad_token_id, np.int64)
        padded[mask] = np.concatenate(batch)
        arrays = {"input_ids": padded, "attention_mask": mask.astype(np.int64)}
        if self.takes_segments:
            arrays["token_type_ids"] = np.zeros_like(padded)
            for row, segments in zip(arrays["token_type_ids"], map(segments_of, batch), strict=True):
                row[: len(segments)] = segments
        arrays |= {name: np.array(values, np.int64) for name, values in inputs.items()}
        return self.run_graph(outputs, arrays)
