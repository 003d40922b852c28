"""A loaded model's answers, tokenizing included, against the engines that were built for that."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import glotfit
from benchmarks import jobs, machine
from benchmarks.contenders import engines
from benchmarks.wide.race import Call, Race, case, mean_cosine, overlap, shared_probability
from benchmarks.wide.workbench import Workbench

PRECISIONS = ("floats", "int8")
ENCODER_ROWS = {"precision": PRECISIONS, "texts": ("short", "long", "single")}
TEXT_COUNTS = {"short": 96, "long": 32, "single": 24}
# The headline rows get more texts, and the model with four times the arithmetic fewer.
HEADLINE_FACTOR = 2
XLM_R_FACTOR = 0.5
# A tagger never cuts a text, so its texts must fit the peers' limit.
TAGGED_WORDS = 60
SEARCHES = {"greedy": (1, 96), "beams": (4, 48), "single": (1, 6)}  # beams and sentences
OUTPUT_LIMIT = 128

Predict = Callable[[list[str]], Any]


def warmed(predict: Predict, texts: list[str], one_at_a_time: bool = False) -> Call:
    predict(texts[:2])
    if one_at_a_time:
        return lambda: [predict([text])[0] for text in texts]
    return partial(predict, texts)


def load(bench: Workbench, task: str, model: str, precision: str = "floats") -> glotfit.Model:
    options = {"device": "cpu", "precision": "int8" if precision == "int8" else "auto"}
    return bench.loaded(model, f"{task} {precision}", lambda: glotfit.load(bench.run(task, model), **options))


def sentence_transformer(bench: Workbench, model: str) -> Any:
    from sentence_transformers import SentenceTransformer

    folder = str(bench.run("embed", model) / "model")
    options = {"device": "cpu", "model_kwargs": {"dtype": "bfloat16" if machine.has_bf16() else "float32"}}
    return bench.loaded(model, "sentence-transformers", lambda: SentenceTransformer(folder, **options))


def tagged_characters(ours: list[list[dict]], theirs: list[list[dict]]) -> float:
    def labelled(rows: list[list[dict]]) -> list[tuple]:
        spans = [(row, span) for row, own in enumerate(rows) for span in own]
        return [(row, at, span["label"]) for row, span in spans for at in range(span["start"], span["end"])]

    return overlap(labelled(ours), labelled(theirs))


def shared_words(ours: list[str], theirs: list[str]) -> float:
    return sum(map(overlap, map(str.split, ours), map(str.split, theirs))) / len(ours)


# The measure, and its least value in floats and in int8. The peers tag greedily, and glotfit by Viterbi.
AGREEMENT = {
    "embed": (mean_cosine, 0.999, 0.9),
    "classify": (shared_probability, 0.98, 0.8),
    "tag": (tagged_characters, 0.7, 0.5),
}
NAME = "python {task} {model} {precision} {texts}"


@case(NAME, 3, model=["granite", "xlm-r"], task=list(AGREEMENT), **ENCODER_ROWS)
@case(NAME, 1, model=["default"], task=list(AGREEMENT), **ENCODER_ROWS)
def encode(bench: Workbench, model: str, task: str, precision: str, texts: str) -> Race:
    is_headline = (model, task) == ("default", "embed")
    factor = HEADLINE_FACTOR if is_headline else XLM_R_FACTOR if model == "xlm-r" else 1
    inputs = bench.texts("long" if texts == "long" else "short", bench.scaled(TEXT_COUNTS[texts] * factor))
    if task == "tag":
        inputs = [" ".join(text.split()[:TAGGED_WORDS]) for text in inputs]

    loaded = load(bench, task, model, precision)
    ours = {
        "embed": partial(loaded, long_texts="cut"),
        "classify": partial(loaded.predict_proba, long_texts="cut"),
        "tag": lambda batch: [row["prediction"] for row in loaded(batch)],
    }[task]
    head = bench.head(task, model)
    peers = {name: partial(head, engine) for name, engine in bench.engines(model, precision).items()}
    if is_headline and precision == "floats":
        encoder = sentence_transformer(bench, model)
        peers["sentence-transformers"] = partial(encoder.encode, batch_size=engines.BATCH_TEXTS)

    timed = partial(warmed, texts=inputs, one_at_a_time=texts == "single")
    agreement, *least = AGREEMENT[task]
    calls = {name: timed(peer) for name, peer in peers.items()}
    rounds = 3 if model == "default" else 2
    return Race(timed(ours), calls, agreement, len(inputs), least[PRECISIONS.index(precision)], rounds=rounds)


@case("python translate t5 {precision} {search}", 1, precision=PRECISIONS, search=list(SEARCHES))
def translate(bench: Workbench, precision: str, search: str) -> Race:
    name, is_int8 = bench.models["t5"], precision == "int8"
    beams, count = SEARCHES[search]
    texts = jobs.read_lines(bench.data / "multi30k/val.en")[: bench.scaled(count)]
    options = {"task": "translate", "device": "cpu", "precision": "int8" if is_int8 else "auto"}
    loaded = bench.loaded("t5", precision, lambda: glotfit.load(name, **options))
    ours = partial(loaded, source_lang="en", target_lang="de", beams=beams, max_output_length=OUTPUT_LIMIT)
    folder = bench.converted("t5", "ctranslate2", partial(engines.convert_ctranslate2, name))
    engine = folder, "int8" if is_int8 else "float32", bench.threads
    # In one process, its idle threads would count as torch's, and OpenMP would stop both from spinning.
    worker = bench.cleanup.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))

    def peer(own: list[str]) -> list[str]:
        return worker.submit(engines.translate, *engine, own, beams=beams, limit=OUTPUT_LIMIT).result()

    timed = partial(warmed, texts=texts, one_at_a_time=search == "single")
    return Race(timed(ours), {"CTranslate2": timed(peer)}, shared_words, len(texts), 0.8 if is_int8 else 0.95)
