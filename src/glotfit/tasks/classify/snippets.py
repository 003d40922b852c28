"""The code on a classifier's cards. Each reads `folder` and `texts`, in which a pair is a tuple."""

from glotfit.data import LabelSpace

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
