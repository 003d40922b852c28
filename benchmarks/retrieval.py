"""XQuAD: train on the first 24 articles, and search all 240 passages for the other 24's questions.

Each question is asked in English and in German, and the passages are English. Each model's nDCG@10 comes
from `glotfit evaluate`. sentence-transformers gets glotfit's learning rate, batch size and warm-up.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

import glotfit
from benchmarks.machine import has_bf16
from benchmarks.results import Result, Results, add_arguments
from glotfit.config.models import DEFAULT_ENCODER
from glotfit.models.loading import hub, pretrained

LANGUAGES = ("en", "de")
CONTENDERS = ("start", "glotfit", "glotfit-mined", "sbert", "sbert-mined")
BATCH_SIZE = 32

Rows = list[dict[str, str]]


def articles(data: Path, lang: str) -> list[dict]:
    return json.loads((data / f"xquad/xquad.{lang}.json").read_text(encoding="utf-8"))["data"]


def pairs(data: Path, part: slice, languages: tuple[str, ...]) -> Rows:
    """The questions of these articles in each language, with their English passages."""
    english = [passage for article in articles(data, "en")[part] for passage in article["paragraphs"]]
    rows = []
    for lang in languages:
        asked = [passage for article in articles(data, lang)[part] for passage in article["paragraphs"]]
        for own, answer in zip(asked, english, strict=True):
            shared = {"positive": answer["context"], "source_lang": lang, "target_lang": "en"}
            rows += [{"query": each["question"], **shared} for each in own["qas"]]
    return rows


def train_glotfit(
    args: argparse.Namespace, rows: Rows, corpus: Rows, negatives: int | None, out: str
) -> None:
    settings = {"valid": "none", "epochs": args.epochs, "batch_size": BATCH_SIZE, "seed": args.seed}
    glotfit.train(
        "embed", rows, model=args.model, corpus=corpus, mine_negatives=negatives, out=out, **settings
    )


def train_sbert(args: argparse.Namespace, rows: Rows, corpus: Rows, negatives: int | None, out: str) -> None:
    import sentence_transformers as st
    from datasets import Dataset
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
    from sentence_transformers.util import mine_hard_negatives

    folder = hub.locate(args.model, print)
    model = st.SentenceTransformer(str(folder), device="cpu")
    data = Dataset.from_list(rows).select_columns(["query", "positive"])
    if negatives:
        passages = [row["text"] for row in corpus]
        data = mine_hard_negatives(
            data,
            model,
            corpus=passages,
            relative_margin=0.05,
            num_negatives=negatives,
            output_format="n-tuple",
        )
    arguments = st.SentenceTransformerTrainingArguments(
        output_dir=out,
        num_train_epochs=args.epochs,
        per_device_train_batch_size=BATCH_SIZE,
        learning_rate=0.3 * pretrained.default_lr(pretrained.load_config(folder).hidden_size),
        warmup_steps=0.1,
        batch_sampler="no_duplicates",
        bf16=has_bf16(),
        use_cpu=True,
        seed=args.seed,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    loss = MultipleNegativesRankingLoss(model)
    st.SentenceTransformerTrainer(model, arguments, train_dataset=data, loss=loss).train()
    model.save(out)


def measure(args: argparse.Namespace, contender: str) -> Result:
    everything = articles(args.data, "en")
    corpus = [{"text": passage["context"]} for article in everything for passage in article["paragraphs"]]
    half = len(everything) // 2
    with tempfile.TemporaryDirectory() as folder:
        model = args.model
        if contender != "start":
            model = f"{folder}/run"
            train = train_glotfit if contender.startswith("glotfit") else train_sbert
            rows = pairs(args.data, slice(half), tuple(args.train_languages))
            train(args, rows, corpus, 1 if contender.endswith("mined") else None, model)
        test = pairs(args.data, slice(half, None), LANGUAGES)
        by_lang = glotfit.evaluate(model, test, corpus=corpus, task="embed", precision="fp32")["by_lang"]
    return {lang: by_lang[f"{lang}-en"]["ndcg_at_10"] for lang in LANGUAGES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--model", default=DEFAULT_ENCODER)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--train-languages", nargs="+", choices=LANGUAGES, default=["en"])
    parser.add_argument("--epochs", type=int, default=4, help="4 is what glotfit chooses for this data")
    parser.add_argument("--seed", type=int, default=0)
    add_arguments(parser, "retrieval")
    args = parser.parse_args()

    saved = Results(args.results, args.restart)
    key = {name: getattr(args, name) for name in ("model", "train_languages", "epochs", "seed")}
    print("| Model | nDCG@10, English | German to English |\n|---|---|---|")
    for contender in args.only:
        result = saved.get(partial(measure, args, contender), contender=contender, **key)
        print(f"| {contender} | {result['en']:.3f} | {result['de']:.3f} |", flush=True)


if __name__ == "__main__":
    main()
