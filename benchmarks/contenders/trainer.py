"""transformers' `Trainer` and `Seq2SeqTrainer`, as in their example scripts."""

from pathlib import Path
from typing import Any

import transformers as hf
from datasets import Dataset

from benchmarks.contenders.common import run, trainer_arguments
from benchmarks.jobs import MAX_LENGTH, Job, Record, read_records

LIMIT = {"truncation": True, "max_length": MAX_LENGTH}


def label_names(rows: list[Record]) -> list[str]:
    return sorted({row["label"] for row in rows})


def classifier_trainer(
    model: str, tokenizer: Any, rows: list[Record], arguments: dict[str, Any], lora: int | None = None
) -> hf.Trainer:
    names = label_names(rows)
    columns = dict(tokenizer([row["text"] for row in rows], **LIMIT))
    columns["labels"] = [names.index(row["label"]) for row in rows]
    classifier = hf.AutoModelForSequenceClassification.from_pretrained(model, num_labels=len(names))
    if lora:
        import peft

        config = peft.LoraConfig(task_type="SEQ_CLS", r=lora, lora_alpha=32, target_modules="all-linear")
        classifier = peft.get_peft_model(classifier, config)
    return hf.Trainer(
        classifier,
        hf.TrainingArguments(**arguments),
        train_dataset=Dataset.from_dict(columns),
        processing_class=tokenizer,
    )


def train(job: Job, data: Path, out: Path, variant: str) -> dict[str, float]:
    rows = read_records(data)
    tokenizer = hf.AutoTokenizer.from_pretrained(job.model)
    arguments = trainer_arguments(job, out, variant)
    if job.task == "classify":
        trainer = classifier_trainer(job.model, tokenizer, rows, arguments, job.lora)
        tokens = sum(map(len, trainer.train_dataset["input_ids"]))
    else:
        sources = ["translate English to German: " + row["source"] for row in rows]
        columns = dict(tokenizer(sources, text_target=[row["target"] for row in rows], **LIMIT))
        tokens = sum(map(len, columns["input_ids"])) + sum(map(len, columns["labels"]))
        model = hf.AutoModelForSeq2SeqLM.from_pretrained(job.model)
        trainer = hf.Seq2SeqTrainer(
            model,
            hf.Seq2SeqTrainingArguments(**arguments),
            train_dataset=Dataset.from_dict(columns),
            data_collator=hf.DataCollatorForSeq2Seq(tokenizer, model),
        )
    return {"seconds": trainer.train().metrics["train_runtime"], "tokens": tokens}


if __name__ == "__main__":
    run(train)
