"""The engines that prediction is timed against, each set up as someone who knows it would.

An encoder is converted once, without a head. Pooling and the task's head follow in numpy, where they take
next to no time. So no peer has to run the layer that a saved glotfit classifier adds for its pooling.
"""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache
from importlib import metadata
from pathlib import Path

import numpy as np
from tokenizers import Encoding, Tokenizer

BATCH_TEXTS = 16
BATCH_TOKENS = 1024
TRANSLATION_BATCH = 32
_INPUTS = ["input_ids", "attention_mask"]
_WORD = re.compile(r"\w+|[^\w\s]")

Inputs = dict[str, np.ndarray]
Engine = Callable[[Inputs], np.ndarray]  # gives [texts, length, width]


def import_openvino():
    """OpenVINO and NNCF report their use through a package that they can do without."""
    if any(metadata.distributions(name="openvino-telemetry")):
        raise SystemExit("OpenVINO would report its use. First run: pip uninstall openvino-telemetry")
    import openvino

    return openvino


# Conversions. Each writes into an empty folder.


def _traceable(model: str):
    """The encoder as a function of two tensors, and an example of them with some padding."""
    import torch
    from transformers import AutoModel

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModel.from_pretrained(model, dtype=torch.float32)

        def forward(self, input_ids, attention_mask):
            return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state

    mask = torch.ones(2, 72, dtype=torch.long)
    mask[1, 9:] = 0
    return Encoder().eval(), (mask * 5, mask)


def convert_openvino(model: str, folder: Path) -> None:
    openvino = import_openvino()
    encoder, example = _traceable(model)
    shapes = [(name, [-1, -1]) for name in _INPUTS]
    graph = openvino.convert_model(encoder, example_input=example, input=shapes)
    openvino.save_model(graph, folder / "model.xml", compress_to_fp16=False)


def quantize_openvino(floats: Path, samples: list[Inputs], folder: Path) -> None:
    """NNCF's static quantization, with its preset for transformers."""
    openvino = import_openvino()
    import nncf

    graph = openvino.Core().read_model(floats / "model.xml")
    graph = nncf.quantize(
        graph, nncf.Dataset(samples), model_type=nncf.ModelType.TRANSFORMER, subset_size=len(samples)
    )
    openvino.save_model(graph, folder / "model.xml", compress_to_fp16=False)


def convert_onnx(model: str, folder: Path) -> None:
    """With ONNX Runtime's fusions for transformers."""
    import torch
    from onnxruntime.transformers.optimizer import optimize_model

    encoder, example = _traceable(model)
    path = str(folder / "model.onnx")
    axes = {name: {0: "texts", 1: "length"} for name in _INPUTS}
    torch.onnx.export(encoder, example, path, input_names=_INPUTS, dynamic_axes=axes, dynamo=False)
    config = encoder.model.config
    fused = optimize_model(path, "bert", config.num_attention_heads, config.hidden_size, opt_level=0)
    fused.save_model_to_file(path)


def quantize_onnx(floats: Path, folder: Path) -> None:
    """Dynamic quantization. Weights of 7 bits cannot overflow on a processor without VNNI."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(
        floats / "model.onnx",
        folder / "model.onnx",
        ["MatMul", "Attention"],
        per_channel=True,
        reduce_range=True,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )


def convert_ctranslate2(model: str, folder: Path) -> None:
    from ctranslate2.converters import TransformersConverter
    from transformers import AutoTokenizer

    TransformersConverter(model).convert(str(folder), force=True)
    AutoTokenizer.from_pretrained(model).backend_tokenizer.save(str(folder / "tokenizer.json"))


# Engines


def openvino_engine(folder: Path, threads: int) -> Engine:
    """It computes in bf16 where the processor has that."""
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    compiled = import_openvino().Core().compile_model(folder / "model.xml", "CPU", settings)
    request = compiled.create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


def onnx_engine(folder: Path, threads: int) -> Engine:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]


def padded(encodings: list[Encoding]) -> Inputs:
    ids, mask = np.zeros((2, len(encodings), max(map(len, encodings))), np.int64)
    for row, encoding in enumerate(encodings):
        ids[row, : len(encoding)] = encoding.ids
        mask[row, : len(encoding)] = 1
    return dict(zip(_INPUTS, (ids, mask), strict=True))


class Head:
    """All of a glotfit model that surrounds its encoder: the tokenizer, the length limit and the head."""

    def __init__(self, folder: Path) -> None:
        self.info = json.loads((folder / "glotfit.json").read_text())
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(self.info["max_length"])

    def __call__(self, engine: Engine, texts: list[str]) -> list:
        encodings = self.tokenizer.encode_batch(texts)
        answers = [None] * len(texts)
        for batch in sorted_batches([len(encoding) for encoding in encodings]):
            hidden = engine(padded([encodings[row] for row in batch]))
            for row, tokens in zip(batch, hidden, strict=True):
                answers[row] = self.answer(texts[row], encodings[row], tokens[: len(encodings[row])])
        return answers

    def answer(self, text: str, encoding: Encoding, tokens: np.ndarray):
        """For one text, whose `tokens` are [length, width]."""
        raise NotImplementedError


def sorted_batches(lengths: list[int]) -> Iterator[list[int]]:
    """The positions of texts of like length, the longest first."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    while order:
        size = min(BATCH_TEXTS, max(1, BATCH_TOKENS // lengths[order[0]]))
        yield order[:size]
        order = order[size:]


class EmbedHead(Head):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        pooling = json.loads((folder / "1_Pooling/config.json").read_text())
        self.reads_first = pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls"

    def answer(self, text, encoding, tokens):
        return tokens[0].copy() if self.reads_first else tokens.mean(0)


class ClassifyHead(Head):
    """Probabilities, from a linear layer on the normalised mean."""

    def __init__(self, folder: Path) -> None:
        from transformers import AutoModelForSequenceClassification

        from glotfit.models.folding import unfold

        super().__init__(folder)
        _, output = unfold(AutoModelForSequenceClassification.from_pretrained(folder))
        self.weight, self.bias = output.weight.numpy(force=True), output.bias.numpy(force=True)

    def answer(self, text, encoding, tokens):
        mean = tokens.mean(0)
        logits = self.weight @ ((mean - mean.mean()) / mean.std()) + self.bias
        odds = np.exp(logits - logits.max())
        return odds / odds.sum()


class TagHead(Head):
    """Spans, from the likeliest tag of each word's first piece."""

    def __init__(self, folder: Path) -> None:
        from transformers import AutoModelForTokenClassification

        super().__init__(folder)
        model = AutoModelForTokenClassification.from_pretrained(folder)
        self.weight, self.bias = (part.numpy(force=True) for part in model.classifier.parameters())
        # ModernBERT has a further layer before its classifier.
        self.before = getattr(model, "head", None)

    def answer(self, text, encoding, tokens):
        if self.before:
            import torch

            tokens = self.before(torch.from_numpy(tokens)).numpy(force=True)
        best = (tokens @ self.weight.T + self.bias).argmax(1)
        spans, last = [], ""
        for word in _WORD.finditer(text):
            piece = encoding.char_to_token(word.start())
            prefix, _, label = ("O" if piece is None else self.info["tags"][best[piece]]).partition("-")
            if label and label == last and prefix != "B":
                spans[-1]["end"] = word.end()
            elif label:
                spans.append({"start": word.start(), "end": word.end(), "label": label})
            last = label
        return spans


HEADS = {"embed": EmbedHead, "classify": ClassifyHead, "tag": TagHead}


class Translator:
    """T5 on CTranslate2, which sorts and batches by itself."""

    def __init__(self, folder: Path, compute_type: str, threads: int) -> None:
        import ctranslate2

        self.engine = ctranslate2.Translator(str(folder), compute_type=compute_type, intra_threads=threads)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    def __call__(self, texts: list[str], beams: int, limit: int) -> list[str]:
        prompts = [f"translate English to German: {text}" for text in texts]
        sources = [encoding.tokens for encoding in self.tokenizer.encode_batch(prompts)]
        results = self.engine.translate_batch(
            sources, max_batch_size=TRANSLATION_BATCH, beam_size=beams, max_decoding_length=limit
        )
        ids = [list(map(self.tokenizer.token_to_id, result.hypotheses[0])) for result in results]
        return [text.strip() for text in self.tokenizer.decode_batch(ids)]


@cache
def _translator(folder: Path, compute_type: str, threads: int) -> Translator:
    return Translator(folder, compute_type, threads)


def translate(folder: Path, compute_type: str, threads: int, texts: list[str], **search: int) -> list[str]:
    """For a worker process, which keeps the model from one call to the next."""
    return _translator(folder, compute_type, threads)(texts, **search)
