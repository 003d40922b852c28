"""model2vec's own classifier at its defaults, distilled from the same teacher as glotfit's static student."""

from pathlib import Path

import torch
from model2vec import StaticModel
from model2vec.distill import distill_from_model
from model2vec.inference import StaticModelPipeline
from model2vec.train import StaticModelForClassification
from transformers import AutoModel, AutoTokenizer

from benchmarks import machine
from benchmarks.jobs import Record
from glotfit.models.folding import drop_pooling_layer


def trained(teacher: Path, train: list[Record], valid: list[Record], out: Path) -> StaticModelPipeline:
    """It learns from the labels, and stops early by the validation rows. Both stages are kept in `out`."""
    vectors = out / "vectors"
    if not vectors.exists():
        encoder = AutoModel.from_pretrained(teacher)
        drop_pooling_layer(encoder)  # it belongs to glotfit's head
        encoder.forward = torch.autocast("cpu", enabled=machine.has_bf16())(encoder.forward)
        static = distill_from_model(encoder, AutoTokenizer.from_pretrained(teacher), device="cpu")
        static.save_pretrained(vectors)

    classifier = out / "classifier"
    if not classifier.exists():
        model = StaticModelForClassification.from_static_model(model=StaticModel.from_pretrained(vectors))
        texts, labels, valid_texts, valid_labels = (
            [row[key] for row in rows] for rows in (train, valid) for key in ("text", "label")
        )
        model.fit(texts, labels, X_val=valid_texts, y_val=valid_labels, device="cpu")
        model.to_pipeline().save_pretrained(str(classifier))
    return StaticModelPipeline.from_pretrained(classifier)
