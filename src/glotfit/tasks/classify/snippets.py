"""The code on a classifier's cards. Each reads `folder` and `texts`, in which a pair is a tuple."""

from glotfit.data import LabelSpace
from glotfit.tasks.classify.decisions import LEAST_CONFIDENCE
from glotfit.tasks.classify.info import ClassifierInfo

_READ_NOTES = """\
with open(f"{folder}/glotfit.json", encoding="utf-8") as file:
    notes = json.load(file)
labels = notes["labels"]["names"]
"""

_CALIBRATE = """
calibration = notes.get("calibration", {"scale": 1, "bias": 0})  # and any thresholds, by language
calibrated = logits * torch.tensor(calibration["scale"]) + torch.tensor(calibration["bias"])
if notes["labels"]["kind"] == "multilabel":
    probabilities = calibrated.sigmoid()
else:
    probabilities = calibrated.softmax(-1)
"""

_NUMBERS = """
predictions = logits[:, 0]  # in the label's own scale
"""


def ending(labels: LabelSpace) -> str:
    """What follows each of the three snippets below, which end in `logits`."""
    return _NUMBERS if labels.kind == "regression" else _CALIBRATE


STOCK_HEAD = (
    """\
import json
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

"""
    + _READ_NOTES
    + """\
tokenizer = AutoTokenizer.from_pretrained(folder)
model = AutoModelForSequenceClassification.from_pretrained(folder)

batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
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
    + """\
tokenizer = AutoTokenizer.from_pretrained(folder)
encoder = AutoModel.from_pretrained(folder)
head = load_file(f"{folder}/head.safetensors")

batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
hidden = encoder(**batch).last_hidden_state  # [texts, tokens, width]
mask = batch["attention_mask"][:, :, None]
mean = (hidden * mask).sum(1) / mask.sum(1)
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
tokenizer.enable_truncation(notes["max_length"])
if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
    tokenizer = tokenizer.compile()
shape = notes["shape"]
weights = load_file(f"{folder}/model.safetensors")
lstm = torch.nn.LSTM(
    shape["embedding_size"], shape["hidden_size"], shape["layers"], bidirectional=shape["bidirectional"]
)
lstm.load_state_dict({name: weights[f"lstm.{name}"] for name in lstm.state_dict()})

pooled = []
for encoding in tokenizer.encode_batch(texts):
    states, _ = lstm(weights["embedding.weight"][encoding.ids])  # [tokens, width]
    pooled.append(states.amax(0))
logits = torch.stack(pooled) @ weights["output.weight"].T + weights["output.bias"]  # [texts, labels]
"""
)

# Follows `exporters.onnx.LOADING`, which defines `notes` and `run`.
ONNX = '''\
def decide(probabilities, lang="*"):
    """One text's answer, by its language's thresholds if there are any."""
    kind = notes["labels"]["kind"]
    thresholds = notes.get("calibration", {}).get("thresholds", {})
    default = thresholds.get("*", 0 if kind == "multiclass" else 0.5)
    passes = probabilities >= thresholds.get(lang, default)
    if kind == "multilabel":
        return [label for label, passed in zip(labels, passes) if passed]
    if kind == "binary":
        return labels[1] if passes[1] else labels[0]
    best = probabilities.argmax()
    return labels[best] if passes[best] else None


labels = notes["labels"]["names"]
probabilities = run(texts, "probabilities")  # calibrated; the output "logits" is raw
predictions = [decide(row) for row in probabilities]
'''

ONNX_REGRESSION = """\
predictions = run(texts, "logits")[:, 0]  # in the label's own scale
"""

# The rule of `decisions.py`. Its pieces below read `notes`, and numpy `probabilities` and `vectors`.
_ABSTAINING = """
# The model abstains where its confidence is too low.
"""

_CONFIDENCE = """\
rule = notes["calibration"]["abstention"]
if notes["labels"]["kind"] == "multilabel":
    confidence = np.maximum(probabilities, 1 - probabilities).prod(1)
    answers = [[labels[label] for label in np.flatnonzero(row >= 0.5)] for row in probabilities]
else:
    confidence = probabilities.max(1)
    answers = [labels[label] for label in probabilities.argmax(1)]
"""

_FAMILIARITY = f"""\

# A text that is far from all the training texts loses confidence.
import base64

stored = notes["prototypes"]
centres, directions = (
    np.frombuffer(base64.b64decode(stored[name]), "<f2").reshape(-1, stored["width"]).astype(float)
    for name in ("centres", "directions")
)
points = vectors - vectors.mean(1, keepdims=True)
points = points / np.linalg.norm(points, axis=1, keepdims=True)
points = points - points @ directions.T @ directions
distances = np.array([np.linalg.norm(centres - point, axis=1).min() for point in points])
near, far = rule["familiarity"]["near"], rule["familiarity"]["far"]
confidence = confidence * {LEAST_CONFIDENCE} ** (np.maximum(distances - near, 0) / (far - near)) ** 2
"""

_ANSWERS = '''

def abstains(confidence, lang="*"):
    """By the language's own threshold, if it has one."""
    threshold = rule["thresholds"].get(lang, rule["thresholds"]["*"])
    return threshold is None or bool(confidence < threshold)


abstained = [abstains(value) for value in confidence]
predictions = [None if is_unsure else answer for answer, is_unsure in zip(answers, abstained)]
'''

_FROM_TORCH = """\
import numpy as np

probabilities = probabilities.detach().numpy()
"""

_STOCK_VECTORS = """\
hidden = model.base_model(**batch).last_hidden_state  # [texts, tokens, width]
vectors = (hidden * batch["attention_mask"][:, :, None]).sum(1).detach().numpy()
"""

_FOLDED_VECTORS = (
    _STOCK_VECTORS
    + """\
if getattr(model.config, "classifier_pooling", None) != "mean":  # the last layer has pooled already
    vectors = hidden[:, 0].detach().numpy()
"""
)

# By the kind of head.
_VECTORS = {
    "folded": _FOLDED_VECTORS,
    "stock": _STOCK_VECTORS,
    "mean": "vectors = mean.detach().numpy()\n",
    "lstm": "vectors = torch.stack(pooled).detach().numpy()\n",
}


def with_abstaining(snippet: str, info: ClassifierInfo) -> str:
    """The snippet of a model folder, ending in the model's present rule for abstaining, if it has one."""
    snippet, _, _ = snippet.partition(_ABSTAINING)
    if info.calibration.abstention is None:
        return snippet
    if info.head == "static":
        return snippet + _ABSTAINING + _rule(info)
    vectors = _VECTORS[info.head] if info.prototypes else ""
    return snippet + _ABSTAINING + _FROM_TORCH + vectors + _rule(info)


def onnx(info: ClassifierInfo) -> str:
    """What follows `exporters.onnx.LOADING`."""
    if info.is_regression:
        return ONNX_REGRESSION
    if info.calibration.abstention is None:
        return ONNX
    outputs = 'probabilities = run(texts, "probabilities")\n'
    if info.prototypes:
        outputs = 'probabilities, vectors = run(texts, ["probabilities", "vectors"])\n'
    return 'labels = notes["labels"]["names"]\n' + outputs + _ABSTAINING + _rule(info)


def _rule(info: ClassifierInfo) -> str:
    return _CONFIDENCE + (_FAMILIARITY if info.prototypes else "") + _ANSWERS


# These follow `models.static.arrays.LOADING`, which defines `notes`, `means` and `head`.
STATIC = """\
labels = notes["labels"]["names"]
vectors = means(texts)
logits = head(vectors)  # [texts, labels]
calibration = notes.get("calibration", {"scale": 1, "bias": 0})  # and any thresholds, by language
calibrated = logits * np.array(calibration["scale"]) + np.array(calibration["bias"])
if notes["labels"]["kind"] == "multilabel":
    probabilities = np.exp(-np.logaddexp(0, -calibrated))
else:
    probabilities = np.exp(calibrated - np.logaddexp.reduce(calibrated, axis=1, keepdims=True))
"""

STATIC_REGRESSION = """\
predictions = head(means(texts))[:, 0]  # in the label's own scale
"""
