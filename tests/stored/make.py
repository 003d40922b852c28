"""Stores a finished and a stopped run of each task, as this release writes them.

    python -m tests.stored.make NAME [JOB...]

Add an archive whenever a release changes what a run folder holds. Never replace one.
"""

import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

import glotfit
from glotfit.report.log import Log
from tests import tiny
from tests.stored.from_files import COMMON, LSTM, TEXTS, store_answers, write_archive
from tests.support import signal_after, stop_at


def jobs():
    encoder, decoder = Path("encoder"), Path("decoder")
    decoder.mkdir()
    tiny.save_encoder(encoder, "bert", 8), tiny.save_encoder_decoder(decoder, "t5")
    pairs = [{"source": row["en"], "target": row["de"]} for row in tiny.parallel_rows(40)]
    langs, labelled = {"source_lang": "en", "target_lang": "de"}, tiny.labelled_rows(40)
    ratings = [
        {"premise": row["source"], "hypothesis": row["target"], "label": len(row["source"]) / 7}
        for row in pairs
    ]
    frozen = {"model": decoder, "freeze": "encoder", "optimizer": "sgd", "momentum": 0, "lr": 0.3}
    with_placeholders = [{side: f"{text} %(name)s" for side, text in row.items()} for row in pairs]
    passages = [{"text": row["de"]} for row in tiny.parallel_rows(50)]
    retrieval = {"corpus": passages, "mine_negatives": 1, "dimensions": 4}
    return {
        "classify": ("classify", labelled, {"model": encoder, "ema": 0.5}),
        "mean-head": ("classify", labelled, {"model": encoder, "head": "mean", "balance": "label"}),
        "lstm": ("classify", labelled, LSTM),
        # Twelve classes of four rows, of which only some can have a validation row.
        "tied-hold-out": ("classify", tiny.labelled_rows(48, labels=list("abcdefghijkl")), LSTM),
        "stock-head": ("classify", labelled, {"model": encoder, "head": "stock"}),
        "refit": ("classify", labelled, {"model": encoder, "epochs": 2, "max_steps": None, "refit": True}),
        "folds": ("classify", labelled, {"model": encoder, "folds": 2}),
        "self-training": (
            "classify",
            labelled,
            {"model": encoder, "unlabelled": [{"text": text} for text in TEXTS]},
        ),
        "classes": (
            "classify",
            [{"text": row["text"]} for row in labelled],
            {"model": encoder, "classes": "red,green", "test": tiny.labelled_rows(12, 1, ("red", "green"))},
        ),
        "further-tagger": (
            "tag",
            tiny.tagged_for("ANIMAL", tiny.tagged_rows(20, seed=1)),
            {"model": encoder, "head_lr": 0.1, "parent": tiny.tagged_for("COLOUR", tiny.tagged_rows(40))},
        ),
        "regression": ("classify", ratings, {"model": encoder, "long_texts": "windows"}),
        "embed": ("embed", pairs, {"model": encoder, **langs}),
        "retrieval": ("embed", pairs, {"model": encoder, **langs, **retrieval}),
        "static-student": ("classify", labelled, {"model": encoder, "student": "static"}),
        "layer-student": ("classify", labelled, {"model": encoder, "student": 1}),
        "static-embedder": ("embed", pairs, {"model": encoder, "student": "static", **langs}),
        "lora": ("classify", labelled, {"model": encoder, "lora": 2}),
        "tag": ("tag", tiny.tagged_rows(40), {"model": encoder, "head_lr": 0.1, "max_steps": 40}),
        "lstm-tagger": (
            "tag",
            tiny.tagged_rows(40),
            LSTM | {"char_model": "char-model", "lr": 0.05, "max_steps": 24},
        ),
        "translate": ("translate", pairs, frozen | langs),
        "markers": ("translate", with_placeholders, frozen | langs),
        "summarize": ("summarize", pairs, frozen),
        "lm": ("lm", [{"text": row["text"]} for row in labelled], LSTM | {"sequence_length": 8}),
    }


def store_student(name, task, data, options):
    """The teacher is not stored: a student's run needs none."""
    own = {
        key: options[key] for key in ("student", "max_steps", "eval_every", "precision", "keep_checkpoints")
    }
    teacher = glotfit.train(task, data, out=f"teachers/{name}", **options | {"student": None})
    with mock.patch.object(Log, "show", signal_after(4)), pytest.raises(glotfit.Interrupted):
        glotfit.distill(teacher, out=f"runs/{name}/stopped", **own)
    return glotfit.distill(teacher, out=f"runs/{name}/finished", **own)


def store_run(name, task, data, options):
    if "char_model" in options:  # it is not stored: the tagger holds a copy
        texts = [{"text": " ".join(row["tokens"])} for row in data]
        glotfit.train("lm", texts, out=options["char_model"], hidden_size=8, embedding_size=4, max_steps=2)
    if rows := options.pop("parent", None):  # it is not stored either: the run holds the rows that it replays
        options["model"] = glotfit.train(task, rows, out=f"parents/{name}", **options)
    run = glotfit.train(task, data, out=f"runs/{name}/finished", **options)
    if "folds" in options:
        glotfit.calibrate(run, max_error=0.7)  # so that a model that abstains is stored too
    stop_at(4, task, data, out=f"runs/{name}/stopped", **options)
    return run


def store_blends():
    """Their members are not stored: a blend holds its own copies."""
    for task, rows in (("classify", tiny.labelled_rows(40)), ("tag", tiny.tagged_rows(40))):
        members = [
            glotfit.train(task, rows, out=f"members/{task}-{name}", **COMMON | own | {"max_steps": 24})
            for name, own in (("encoder", {"model": "encoder"}), ("lstm", LSTM))
        ]
        store_answers(f"{task}-blend", glotfit.blend(members, out=f"runs/{task}-blend/finished"))


def main(target, names):
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        tempfile.tempdir = scratch
        for name, (task, data, options) in jobs().items():
            if names and name not in names:
                continue
            store = store_student if "student" in options else store_run
            run = store(name, task, data, COMMON | options | {"keep_checkpoints": 1})
            store_answers(name, run)
        if not names or "blends" in names:
            store_blends()
        write_archive(target, scratch)


if __name__ == "__main__":
    main(Path(__file__).absolute().with_name(f"{sys.argv[1]}.zip"), sys.argv[2:])
