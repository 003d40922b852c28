"""model2vec's own classifier at its defaults, distilled from the same teacher as glotfit's static student."""

from pathlib import Path

import numpy as np
import torch
from model2vec import StaticModel
from model2vec.distill import distill_from_model
from model2vec.inference import StaticModelPipeline
from model2vec.train import StaticModelForClassification
from transformers import AutoModel, AutoTokenizer

from benchmarks import machine
from benchmarks.jobs import Record
from glotfit.models.folding import drop_pooling_layer


def for_texts(model: StaticModel, texts: list[str]) -> StaticModel:
    """With only the vectors of these texts, which trains several times as fast.

    The result on these texts is the same, as Adam never moves a vector that gets no gradient.
    """
    used = np.unique(np.concatenate(model.tokenize(texts))).astype(int)
    mapping = np.zeros(len(model.embedding), int)
    mapping[used] = np.arange(len(used))
    return StaticModel(model.embedding[used], model.tokenizer, model.config, token_mapping=mapping)


def trained(
    teacher: Path, train: list[Record], valid: list[Record], test_texts: list[str], out: Path
) -> StaticModelPipeline:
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
        texts, labels, valid_texts, valid_labels = (
            [row[key] for row in rows] for rows in (train, valid) for key in ("text", "label")
        )
        static = for_texts(StaticModel.from_pretrained(vectors), texts + valid_texts + test_texts)
        model = StaticModelForClassification.from_static_model(model=static)
        model.fit(texts, labels, X_val=valid_texts, y_val=valid_labels, device="cpu")
        model.to_pipeline().save_pretrained(str(classifier))
    return StaticModelPipeline.from_pretrained(classifier)
