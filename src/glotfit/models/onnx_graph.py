"""An ONNX export in use: its graph and its tokenizer, without torch or transformers."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from glotfit.errors import missing_extra, unreadable_export
from glotfit.tokens.pairs import segments_of
from glotfit.tokens.standalone import StandaloneTokenizer

MODEL_FILE = "model.onnx"
# The graph computes its padding too, so batches are small, and their texts of like length.
BATCH_TOKENS = 512
_ERRORS_ONLY = 3


class OnnxSession:
    """The graph alone."""

    def __init__(self, folder: Path, threads: int) -> None:
        missing_extra("onnxruntime", "An ONNX export", "onnx")
        import onnxruntime

        self._arguments = folder, threads
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _ERRORS_ONLY
        options.enable_mem_pattern = False  # it keeps a plan for each shape of batch, and they all differ
        # The library frees Python's lock while it loads, so another core can read the other files.
        with unreadable_export(folder), ThreadPoolExecutor(1) as pool:
            loading = pool.submit(
                onnxruntime.InferenceSession, folder / MODEL_FILE, options, providers=["CPUExecutionProvider"]
            )
            self._read_other_files(folder)
            self._session = loading.result()

    def _read_other_files(self, folder: Path) -> None:
        """For a subclass."""

    def __reduce__(self) -> tuple[type, tuple[Path, int]]:
        """A session cannot be pickled, so a copy opens the files again."""
        return type(self), self._arguments

    def outputs(self, names: list[str], inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        return list(self._session.run(names, inputs))


class OnnxGraph(OnnxSession):
    """A graph that reads token ids, with its tokenizer."""

    def __init__(self, folder: Path, threads: int) -> None:
        super().__init__(folder, threads)
        self.takes_segments = any(node.name == "token_type_ids" for node in self._session.get_inputs())

    def _read_other_files(self, folder: Path) -> None:
        self.tokenizer = StandaloneTokenizer(folder / "tokenizer.json")

    def run(self, output: str, batch: list[list[int]], **more_inputs: list[int]) -> np.ndarray:
        """[sequences, ...]: the graph's output of this name for each sequence of ids."""
        return self.run_all([output], batch, **more_inputs)[0]

    def run_all(
        self, outputs: list[str], batch: list[list[int]], **more_inputs: list[int]
    ) -> list[np.ndarray]:
        """Several outputs from one pass."""
        lengths = np.array([len(ids) for ids in batch])
        mask = np.arange(lengths.max()) < lengths[:, None]  # [sequences, tokens]
        padded = np.full(mask.shape, self.tokenizer.pad_token_id, np.int64)
        padded[mask] = np.concatenate(batch)
        inputs = {"input_ids": padded, "attention_mask": mask.astype(np.int64)}
        if self.takes_segments:
            inputs["token_type_ids"] = np.zeros_like(padded)
            for row, segments in zip(inputs["token_type_ids"], map(segments_of, batch), strict=True):
                row[: len(segments)] = segments
        inputs |= {name: np.array(values, np.int64) for name, values in more_inputs.items()}
        return self.outputs(outputs, inputs)
