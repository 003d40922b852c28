"""`Trainer`'s token classification, as in the library's example script."""

from pathlib import Path
from typing import Any

import transformers as hf
from datasets import Dataset

from benchmarks.contenders.common import run, trainer_arguments
from benchmarks.jobs import MAX_LENGTH, Job, Sentence, read_records

IGNORED = -100


def encoded(tokenizer: Any, rows: list[Sentence], names: list[str]) -> Dataset:
    """Only each word's first piece has a label."""
    words = [row["tokens"] for row in rows]
    encoding = tokenizer(words, is_split_into_words=True, truncation=True, max_length=MAX_LENGTH)
    labels = []
    for position, row in enumerate(rows):
        word_ids = encoding.word_ids(position)
        labels.append(
            [
                IGNORED if word in (None, previous) else names.index(row["tags"][word])
                for previous, word in zip([None, *word_ids], word_ids, strict=False)
            ]
        )
    return Dataset.from_dict({**encoding, "labels": labels})


def tagging_trainer(
    model: str, rows: list[Sentence], names: list[str], arguments: dict[str, Any]
) -> hf.Trainer:
    tokenizer = hf.AutoTokenizer.from_pretrained(model)
    return hf.Trainer(
        hf.AutoModelForTokenClassification.from_pretrained(model, num_labels=len(names)),
        hf.TrainingArguments(**arguments),
        train_dataset=encoded(tokenizer, rows, names),
        data_collator=hf.DataCollatorForTokenClassification(tokenizer),
        processing_class=tokenizer,
    )


def predicted_tags(trainer: hf.Trainer, rows: list[Sentence], names: list[str]) -> list[list[str]]:
    trainer.args.train_sampling_strategy = "sequential"  # grouping by length would reorder these rows too
    output = trainer.predict(encoded(trainer.processing_class, rows, names))
    found = []
    for row, logits, labels in zip(rows, output.predictions, output.label_ids, strict=True):
        tags = [names[best] for best in logits[labels != IGNORED].argmax(1)]
        found.append(tags + ["O"] * (len(row["tags"]) - len(tags)))  # for words beyond the limit
    return found


def tag_names(rows: list[Sentence]) -> list[str]:
    return sorted({tag for row in rows for tag in row["tags"]})


def train(job: Job, data: Path, out: Path, variant: str) -> dict[str, float]:
    rows: list[Any] = read_records(data)
    trainer = tagging_trainer(job.model, rows, tag_names(rows), trainer_arguments(job, out, variant))
    tokens = sum(map(len, trainer.train_dataset["input_ids"]))
    return {"seconds": trainer.train().metrics["train_runtime"], "tokens": tokens}


if __name__ == "__main__":
    run(train)
