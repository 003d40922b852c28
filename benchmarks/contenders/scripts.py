"""For each of glotfit's commands, the short script that someone would write without it.

Each takes the command's own arguments, and imports only what it needs. None checks its data.
As a program: `python -m benchmarks.contenders.scripts '["check", ["classify", "rows.csv"], {}]'`.
"""

import json
import sys
from pathlib import Path

BATCH_TEXTS = 16


def _column(path: str, name: str = "text") -> list:
    with Path(path).open(encoding="utf-8") as file:
        return [json.loads(line)[name] for line in file]


def _vectors(run: str, *collections: list[str]) -> list:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(f"{run}/model", device="cpu")
    return [model.encode(texts, batch_size=BATCH_TEXTS, normalize_embeddings=True) for texts in collections]


def _probabilities(run: str, data: str):
    """The labels, and [rows, labels] from `pipeline`, which is given texts of like length together."""
    import numpy as np
    from transformers import pipeline

    classify = pipeline("text-classification", f"{run}/model", device="cpu", top_k=None)
    labels = list(classify.model.config.id2label.values())
    texts = _column(data)
    order = np.argsort([len(ids) for ids in classify.tokenizer(texts)["input_ids"]])
    answers = classify([texts[row] for row in order], batch_size=BATCH_TEXTS, truncation=True)
    scores = [{own["label"]: own["score"] for own in answer} for answer in answers]
    return np.array(labels), np.array([[own[label] for label in labels] for own in scores])[order.argsort()]


def _predictions(run: str, data: str):
    labels, probabilities = _probabilities(run, data)
    return labels[probabilities.argmax(1)]


def check(task: str, data: str) -> dict:
    import pandas as pd

    frame = pd.read_csv(data)
    return {
        "duplicates": int(frame["text"].duplicated().sum()),
        "labels": frame["label"].value_counts().to_dict(),
    }


def predict(run: str, data: str) -> list[str]:
    return _predictions(run, data).tolist()


def evaluate(run: str, data: str) -> dict:
    import pandas as pd
    from sklearn.metrics import classification_report

    def scores(rows: pd.DataFrame) -> dict:
        return classification_report(rows["label"], rows["prediction"], output_dict=True, zero_division=0)

    frame = pd.read_json(data, lines=True).assign(prediction=_predictions(run, data))
    return {"overall": scores(frame), "by_lang": {lang: scores(rows) for lang, rows in frame.groupby("lang")}}


def compare(first: str, second: str, data: str) -> dict:
    """Accuracies, and a paired bootstrap of their difference."""
    import numpy as np

    correct = np.array([_predictions(run, data) == _column(data, "label") for run in (first, second)], float)
    samples = np.random.default_rng(0).choice(correct[1] - correct[0], (1000, correct.shape[1])).mean(1)
    return {"accuracies": correct.mean(1).tolist(), "interval": np.quantile(samples, [0.025, 0.975]).tolist()}


def calibrate(run: str, data: str) -> dict:
    """Temperature scaling."""
    import numpy as np
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    labels, probabilities = _probabilities(run, data)
    is_true = np.array(_column(data, "label"))[:, None] == labels
    logits = np.log(probabilities)
    best = minimize_scalar(lambda scale: -log_softmax(scale * logits, 1)[is_true].mean(), bounds=(0.01, 100))
    return {"scale": float(best.x)}


def suggest(run: str, data: str, count: int) -> list[int]:
    """The lines of all rows, from the smallest margin between the two likeliest labels to the largest."""
    _, probabilities = _probabilities(run, data)
    probabilities.sort(axis=1)
    return ((probabilities[:, -1] - probabilities[:, -2]).argsort() + 1).tolist()


def audit(data: str, model: str, count: int) -> list[int]:
    """The lines whose label is least probable out of fold."""
    import numpy as np
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    (vectors,) = _vectors(model, _column(data))
    _, labels = np.unique(_column(data, "label"), return_inverse=True)
    probabilities = cross_val_predict(LogisticRegression(C=10), vectors, labels, method="predict_proba")
    return (probabilities[np.arange(len(labels)), labels].argsort()[:count] + 1).tolist()


def search(run: str, corpus: str, queries: str, match: str) -> list[tuple[str, str]]:
    from sentence_transformers.util import semantic_search

    assert match == "vectors"
    asked, passages = _column(queries), _column(corpus)
    found = semantic_search(*_vectors(run, asked, passages))
    return [
        (query, passages[hit["corpus_id"]]) for query, hits in zip(asked, found, strict=True) for hit in hits
    ]


def mine(run: str, source: str, target: str, threshold: float) -> list[tuple[str, str]]:
    """Each other's best by the ratio margin."""
    import numpy as np

    sources, targets = _column(source), _column(target)
    source_vectors, target_vectors = _vectors(run, sources, targets)
    cosines = source_vectors @ target_vectors.T
    forward, backward = (np.partition(own, -4)[:, -4:].mean(1) for own in (cosines, cosines.T))
    margins = 2 * cosines / (forward[:, None] + backward)
    best_sources = margins.argmax(0)
    return [
        (sources[row], targets[column])
        for row, column in enumerate(margins.argmax(1))
        if best_sources[column] == row and margins[row, column] >= threshold
    ]


def dedupe(run: str, data: str, threshold: float) -> list[int]:
    from scipy.sparse.csgraph import connected_components

    (vectors,) = _vectors(run, _column(data))
    return connected_components(vectors @ vectors.T >= threshold, directed=False)[1].tolist()


def generate(run: str, prompt: str, length: int, temperature: float) -> str:
    """Greedily, from a model of characters on torch's own LSTM."""
    import torch
    from safetensors.torch import load_file

    info = json.loads(Path(run, "model/glotfit.json").read_text())
    weights, shape, characters = (
        load_file(f"{run}/model/model.safetensors"),
        info["shape"],
        info["dictionary"],
    )
    lstm = torch.nn.LSTM(shape["embedding_size"], shape["hidden_size"], shape["layers"])
    lstm.load_state_dict({name: weights[f"rnn.{name}"] for name in lstm.state_dict()})
    ids, state, text = [characters.index(own) for own in info["delimiter"] + prompt], None, prompt
    with torch.inference_mode():
        for _ in range(length):
            outputs, state = lstm(weights["encoder.weight"][ids], state)
            ids = [int((weights["decoder.weight"] @ outputs[-1] + weights["decoder.bias"]).argmax())]
            text += characters[ids[0]]
    return text


def export(run: str, format: str, out: str, data: str) -> list[str]:
    """To ONNX, and then the export's predictions, with which to check it."""
    import onnxruntime
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(f"{run}/model")
    tokenizer = AutoTokenizer.from_pretrained(
        f"{run}/model", model_input_names=["input_ids", "attention_mask"]
    )
    inputs = tokenizer(_column(data), padding=True, truncation=True, return_tensors="pt")
    path = f"{out}.onnx"
    axes = {name: {0: "texts", 1: "length"} for name in inputs}
    torch.onnx.export(
        model, tuple(inputs.values()), path, input_names=list(axes), dynamic_axes=axes, dynamo=False
    )
    (logits,) = onnxruntime.InferenceSession(path).run(None, {name: inputs[name].numpy() for name in inputs})
    return [model.config.id2label[best] for best in logits.argmax(1).tolist()]


def train(task: str, data: str, model: str, out: str, max_steps: int, batch_size: int, valid: str) -> int:
    """With `datasets` and `Trainer`. It gives the number of steps."""
    import datasets
    from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

    tokenizer = AutoTokenizer.from_pretrained(model)
    rows = datasets.Dataset.from_json(data, cache_dir=f"{out}.cache").class_encode_column("label")
    rows = rows.map(lambda batch: tokenizer(batch["text"], truncation=True, max_length=224), batched=True)
    labels = rows.features["label"].num_classes
    network = AutoModelForSequenceClassification.from_pretrained(model, num_labels=labels)
    network.get_input_embeddings().requires_grad_(False)
    arguments = TrainingArguments(
        out, max_steps=max_steps, per_device_train_batch_size=batch_size, save_strategy="no", report_to=[]
    )
    trainer = Trainer(network, arguments, train_dataset=rows, processing_class=tokenizer)
    steps = trainer.train().global_step
    trainer.save_model()
    return steps


if __name__ == "__main__":
    name, arguments, options = json.loads(sys.argv[1])
    print(f"\n{json.dumps(globals()[name](*arguments, **options))}")
