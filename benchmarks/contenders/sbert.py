"""sentence-transformers with in-batch negatives."""

from pathlib import Path

import sentence_transformers as st
from datasets import Dataset
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

from benchmarks.contenders.common import run, trainer_arguments
from benchmarks.jobs import MAX_LENGTH, Job, read_records


def train(job: Job, data: Path, out: Path, variant: str) -> dict[str, float]:
    rows = read_records(data)
    model = st.SentenceTransformer(job.model, device=job.device)
    model.max_seq_length = MAX_LENGTH
    texts = [row[side] for row in rows for side in ("source", "target")]
    tokens = sum(map(len, model.tokenizer(texts, truncation=True, max_length=MAX_LENGTH)["input_ids"]))
    trainer = st.SentenceTransformerTrainer(
        model,
        st.SentenceTransformerTrainingArguments(**trainer_arguments(job, out, variant)),
        train_dataset=Dataset.from_list(rows),
        loss=MultipleNegativesRankingLoss(model),
    )
    return {"seconds": trainer.train().metrics["train_runtime"], "tokens": tokens}


if __name__ == "__main__":
    run(train)
