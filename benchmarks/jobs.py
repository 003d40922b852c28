"""The jobs: which model trains on which rows. Every contender reads the same prepared file."""

import csv
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

BATCH_SIZE = 32
MAX_LENGTH = 224
MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
XLM_R = "FacebookAI/xlm-roberta-base"
LSTM = {"hidden_size": 512, "layers": 1, "sequence_length": 100, "batch_size": 64, "epochs": 3}
PEERS = ("tuned", "allocator", "default")

Record = dict[str, str]
Sentence = dict[str, list[str]]  # its tokens and its tags


@dataclass(frozen=True)
class Job:
    task: str
    model: str
    peer: str  # module in `contenders`
    prepare: Callable[[Path, Path, int], Path]  # (data folder, scratch folder, rows) -> training data
    peer_can_group: bool = True  # whether the peer has a setting that groups rows by length
    device: str = "cpu"
    lora: int | None = None  # the rank of adapters on every linear layer
    # The contenders that run unless others are named.
    variants: tuple[str, ...] = ("glotfit", "int8", *PEERS)


def read_table(path: Path, delimiter: str = ",") -> list[Record]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def read_lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").removesuffix("\n").split("\n")


def read_records(path: Path) -> list[Record]:
    return [json.loads(line) for line in read_lines(path)]


def write_records(path: Path, records: list[Record] | list[Sentence]) -> Path:
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def jigsaw_rows(data: Path, test: bool = False) -> list[Record]:
    """Ids divisible by 5 are the test rows."""
    rows = read_table(data / "jigsaw_multilingual/validation.csv")
    return [
        {"text": row["comment_text"], "label": row["toxic"], "lang": row["lang"]}
        for row in rows
        if (int(row["id"]) % 5 == 0) == test
    ]


def jigsaw(data: Path, scratch: Path, rows: int) -> Path:
    return write_records(scratch / "jigsaw.jsonl", jigsaw_rows(data)[:rows])


def sib200_rows(data: Path, test: bool = False) -> list[Record]:
    return [
        {"text": row["text"], "label": row["category"], "lang": path.parent.name}
        for path in sorted(data.glob("sib200/*/test.tsv" if test else "sib200/*/train.tsv"))
        for row in read_table(path, "\t")
    ]


def spread(records: list[Record], count: int) -> list[Record]:
    """Files may be sorted by label, and a stride keeps every label and language."""
    return records[:: max(1, len(records) // count)][:count]


def sib200(data: Path, scratch: Path, rows: int) -> Path:
    return write_records(scratch / "sib200.jsonl", spread(sib200_rows(data), rows))


def sib200_english(data: Path, scratch: Path, rows: int) -> Path:
    """For models that read only English. There are 701 rows, which repeat if more are wanted."""
    table = read_table(data / "sib200/eng_Latn/train.tsv", "\t")
    records = [{"text": row["text"], "label": row["category"]} for row in table]
    spread = [records[index * len(records) // rows] for index in range(rows)]
    return write_records(scratch / "sib200_english.jsonl", spread)


def multi30k(data: Path, scratch: Path, rows: int) -> Path:
    english, german = (read_lines(data / f"multi30k/train.{lang}")[:rows] for lang in ("en", "de"))
    pairs = [{"source": en, "target": de} for en, de in zip(english, german, strict=True)]
    return write_records(scratch / "multi30k.jsonl", pairs)


def read_conll(path: Path, tag_column: int) -> list[Sentence]:
    """Numbered tokens, with tabs between the columns."""
    sentences = []
    for block in path.read_text(encoding="utf-8").split("\n\n"):
        if rows := [line.split("\t") for line in block.split("\n") if line[:1].isdigit()]:
            sentences.append({"tokens": [row[1] for row in rows], "tags": [row[tag_column] for row in rows]})
    return sentences


def uner_rows(data: Path, lang: str, split: str) -> list[Sentence]:
    return read_conll(data / f"uner/{lang}/{split}.iob2", tag_column=2)


def uner(data: Path, scratch: Path, rows: int) -> Path:
    return write_records(scratch / "uner.jsonl", uner_rows(data, "da", "train")[:rows])


def shakespeare(data: Path, scratch: Path, rows: int) -> Path:
    """Flair's layout, without empty lines. From 60 batches of `rows` on, it is all of the text."""
    lines = read_lines(data / "tiny_shakespeare/input.txt")
    corpus = scratch / "shakespeare"
    (corpus / "train").mkdir(parents=True, exist_ok=True)
    train = lines[: min(36000, 36000 * rows // (60 * BATCH_SIZE))]
    parts = {"train/part": train, "valid.txt": lines[36000:38000], "test.txt": lines[38000:]}
    for name, part in parts.items():
        (corpus / name).write_text("".join(line + "\n" for line in part if line), encoding="utf-8")
    return corpus


def family_job(model: str) -> Job:
    """A family's fast path against its plain one."""
    return Job("classify", model, "trainer", sib200_english, variants=("glotfit", "plain"))


JOBS = {
    "jigsaw": Job("classify", MINILM, "trainer", jigsaw),
    "sib200": Job("classify", XLM_R, "trainer", sib200),
    "pairs": Job("embed", XLM_R, "sbert", multi30k, peer_can_group=False),
    "translate": Job("translate", "google-t5/t5-small", "trainer", multi30k),
    "uner": Job("tag", XLM_R, "tagger", uner),
    "lm": Job("lm", "lstm", "flair_lm", shakespeare, peer_can_group=False, variants=("glotfit", *PEERS)),
    "lora": Job("classify", XLM_R, "trainer", sib200, lora=16, variants=("glotfit", "int8", "tuned")),
    "distilbert": family_job("distilbert/distilbert-base-uncased"),
    "mpnet": family_job("sentence-transformers/all-mpnet-base-v2"),
    "modernbert": family_job("answerdotai/ModernBERT-base"),
}
