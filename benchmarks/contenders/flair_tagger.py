"""Flair's `SequenceTagger` by its own recipe. Runs in Flair's environment, and prints one line of JSON.

python -m benchmarks.contenders.flair_tagger FOLDER OUT EPOCHS LANGUAGE_MODEL...
"""

import json
import logging
import sys
import time
from pathlib import Path

from flair.datasets import ColumnCorpus
from flair.embeddings import FlairEmbeddings, StackedEmbeddings
from flair.models import SequenceTagger
from flair.trainers import ModelTrainer

from benchmarks.jobs import BATCH_SIZE


def main(folder: str, out: str, epochs: str, *language_models: str) -> None:
    logging.getLogger("flair").setLevel(logging.WARNING)
    started = time.perf_counter()
    files = {f"{split}_file": f"{split}.conll" for split in ("train", "dev", "test")}
    corpus = ColumnCorpus(folder, {0: "text", 1: "ner"}, column_delimiter="\t", comment_symbol=None, **files)
    embeddings = StackedEmbeddings([FlairEmbeddings(model) for model in language_models])
    tagger = SequenceTagger(
        embeddings, corpus.make_label_dictionary("ner"), "ner", hidden_size=256, use_crf=True
    )
    # As in glotfit, the vectors are computed once, each epoch is validated, and the best one is tested.
    ModelTrainer(tagger, corpus).train(
        Path(out), mini_batch_size=BATCH_SIZE, max_epochs=int(epochs), embeddings_storage_mode="cpu"
    )
    seconds = time.perf_counter() - started

    sentences = list(corpus.test)
    tagger.predict(sentences, label_name="found")
    found = []
    for sentence in sentences:
        tags = ["O"] * len(sentence)
        for span in sentence.get_spans("found"):
            for token in span:
                tags[token.idx - 1] = ("B-" if token is span[0] else "I-") + span.get_label("found").value
        found.append(tags)
    print(json.dumps({"seconds": seconds, "tags": found}))


if __name__ == "__main__":
    main(*sys.argv[1:])
