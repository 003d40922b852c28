"""The plain code on a classifier's cards. Each reads `folder` and `texts`, in which a pair is a tuple."""

from glotfit.data import LabelSpace
from glotfit.tasks.classify.info import ClassifierInfo

_READ_NOTES = """\
with open(f"{folder}/glotfit.json", encoding="utf-8") as file:
    notes = json.load(file)
"""

_LABELS = """\
# The run's answers may not be the likeliest labels: glotfit also applies any thresholds, and may abstain.
labels = notes["labels"]["names"]
"""

_CALIBRATE = """\
calibration = notes.get("calibration", {"scale": 1, "bias": 0})
calibrated = logits * torch.tensor(calibration["scale"]) + torch.tensor(calibration["bias"])
"""

_NUMBERS = "predictions = logits[:, 0]  # in the label's own scale\n"


def ending(labels: LabelSpace) -> str:
    """What follows each of the three snippets below, which end in `logits`."""
    if labels.kind == "regression":
        return _NUMBERS
    activation = "sigmoid()" if labels.kind == "multilabel" else "softmax(-1)"
    return f"\n{_LABELS}{_CALIBRATE}probabilities = calibrated.{activation}\n"


_TOKENIZE = """\
batch = AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
if batch["input_ids"].shape[1] > notes["max_length"]:
    raise ValueError("A text is too long for this code. glotfit.load reads all of it.")

"""

STOCK_HEAD = (
    """\
import json
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

"""
    + _READ_NOTES
    + _TOKENIZE
    + """\
model = AutoModelForSequenceClassification.from_pretrained(folder)
logits = model(**batch).logits  # [texts, labels]
"""
)

MEAN_HEAD = (
    """\
import json
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

"""
    + _READ_NOTES
    + _TOKENIZE
    + """\
hidden = AutoModel.from_pretrained(folder)(**batch).last_hidden_state  # [texts, tokens, width]
mask = batch["attention_mask"][:, :, None]
mean = (hidden * mask).sum(1) / mask.sum(1)
head = load_file(f"{folder}/head.safetensors")
normed = F.layer_norm(mean, mean.shape[1:], head["norm.weight"], head["norm.bias"])
logits = F.linear(normed, head["output.weight"], head["output.bias"])  # [texts, labels]
"""
)

LSTM = (
    """\
import json
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer

"""
    + _READ_NOTES
    + """\
tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
    tokenizer = tokenizer.compile()
encodings = tokenizer.encode_batch(texts)
if any(len(encoding.ids) > notes["max_length"] for encoding in encodings):
    raise ValueError("A text is too long for this code. glotfit.load reads all of it.")

shape = notes["shape"]
weights = load_file(f"{folder}/model.safetensors")
lstm = torch.nn.LSTM(
    shape["embedding_size"], shape["hidden_size"], shape["layers"], bidirectional=shape["bidirectional"]
)
lstm.load_state_dict({name: weights[f"lstm.{name}"] for name in lstm.state_dict()})

pooled = []
for encoding in encodings:
    states, _ = lstm(weights["embedding.weight"][encoding.ids])  # [tokens, width]
    pooled.append(states.amax(0))
logits = torch.stack(pooled) @ weights["output.weight"].T + weights["output.bias"]  # [texts, labels]
"""
)


def onnx(info: ClassifierInfo) -> str:
    """What follows `exporters.onnx.LOADING`, which defines `notes` and `run`."""
    if info.is_regression:
        return 'logits = run(texts, "logits")\n' + _NUMBERS
    return _LABELS + 'probabilities = run(texts, "probabilities")  # calibrated; the output "logits" is raw\n'


# These follow `models.static.arrays.LOADING`, which defines `notes`, `means` and `head`.
STATIC = (
    _LABELS
    + """\
logits = head(means(texts))  # [texts, labels]
calibration = notes.get("calibration", {"scale": 1, "bias": 0})
calibrated = logits * np.array(calibration["scale"]) + np.array(calibration["bias"])
if notes["labels"]["kind"] == "multilabel":
    probabilities = np.exp(-np.logaddexp(0, -calibrated))
else:
    probabilities = np.exp(calibrated - np.logaddexp.reduce(calibrated, axis=1, keepdims=True))
"""
)

STATIC_REGRESSION = "logits = head(means(texts))\n" + _NUMBERS
