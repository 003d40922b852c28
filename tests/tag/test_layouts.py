"""Random tagged sentences, written in every layout and spelling, are read back as the same spans."""

import json
import random
from dataclasses import dataclass

import pandas as pd
import pytest

from glotfit.tasks.tag.spans import spans_of

WORDS = ["the", "of", "and", "Mira", "Tolvan", "Århus", "naïve", "Москва", "42", "x-ray", "O", "B", "to"]
WORDS += ["went", "NA", "#", "(", ")", ",", "don't", "😀", "İzmir"]
TYPES = ["PER", "LOC", "work_of_art"]


@dataclass
class Sentence:
    tokens: list
    ranges: list  # the first token, the one after the last, and the type

    @property
    def text(self):
        return " ".join(self.tokens)

    @property
    def spans(self):
        """Each one's start, end, type and text."""
        texts = [
            (self.tokens[:first], " ".join(self.tokens[first:end]), kind) for first, end, kind in self.ranges
        ]
        starts = [sum(len(token) + 1 for token in before) for before, _, _ in texts]
        return [(at, at + len(text), kind, text) for at, (_, text, kind) in zip(starts, texts, strict=True)]

    def tags(self, letters="BIIB", form="{letter}-{kind}", outside="O"):
        """`letters` are for a span's first token, an inner one, its last, and its only one."""
        tags = [outside] * len(self.tokens)
        for first, end, kind in self.ranges:
            places = [3] if end - first == 1 else [0, *[1] * (end - first - 2), 2]
            tags[first:end] = [form.format(letter=letters[place], kind=kind) for place in places]
        return tags

    def by_type(self, value):
        return {
            kind: own for kind in TYPES if (own := [value(*span) for span in self.spans if span[2] == kind])
        }


def sentences(seed):
    """A span begins with a word that comes once, so that its words show where it is."""
    rng = random.Random(seed)
    made = []
    for number in range(14):
        tokens, ranges = [f"S{number}"] * (number % 2), []
        for _ in range(rng.randint(1, 3) if number != 5 else 0):
            words = [f"N{number}x{len(ranges)}", *rng.sample(WORDS, rng.randint(0, 2))]
            ranges.append((len(tokens), len(tokens) + len(words), rng.choice(TYPES)))
            tokens += words + rng.sample(WORDS, rng.randint(0, 4))
        made.append(Sentence([*tokens, *rng.sample(WORDS[:3], 2), "."], ranges))
    return made


def conll(line="{token}\t{tag}", **spelling):
    def write(sentences):
        return "\n".join(
            "".join(line.format(n=n, token=token, tag=tag) + "\n" for n, (token, tag) in enumerate(pairs, 1))
            for pairs in (zip(own.tokens, own.tags(**spelling), strict=True) for own in sentences)
        )

    return write


def records(record):
    return lambda sentences: list(map(record, sentences))


def each_span(span, name="marks"):
    return records(lambda own: {"body": own.text, name: [span(*each) for each in own.spans]})


def each_range(span):
    return records(lambda own: {"pieces": own.tokens, "marks": [span(*each) for each in own.ranges]})


def counted_in(encoding, size):
    def record(own):
        def at(offset):
            return len(own.text[:offset].encode(encoding)) // size

        return {"text": own.text, "spans": [[at(a), at(b), kind] for a, b, kind, _ in own.spans]}

    return records(record)


def token_rows(row, between=()):
    def write(sentences):
        rows = []
        for number, own in enumerate(sentences):
            pairs = enumerate(zip(own.tokens, own.tags(), strict=True))
            rows += [*(row(number, at, token, tag) for at, (token, tag) in pairs), *between]
        return rows

    return write


def span_rows(row):
    def write(sentences):
        return [
            {"text": own.text} | fields
            for own in sentences
            for fields in [row(*span) for span in own.spans] or [{}]
        ]

    return write


def rasa(sentences):
    lines = ["nlu:", "- intent: any", "  examples: |"]
    for own in sentences:
        text = own.text
        for start, end, kind, words in reversed(own.spans):
            markup = [f"({kind})", f"({kind}:other)", json.dumps({"role": "to", "entity": kind})][start % 3]
            text = f"{text[:start]}[{words}]{markup}{text[end:]}"
        lines.append(f"    - {text}")
    return "\n".join(lines)


def brat(sentences):
    files = {"annotation.conf": "[entities]"}
    for number, own in enumerate(sentences):
        lines = [f"T{n}\t{kind} {a} {b}\t{words}\n" for n, (a, b, kind, words) in enumerate(own.spans)]
        files |= {f"{number:02}.txt": own.text + "\n", f"{number:02}.ann": "".join(lines)}
    return files


def slots(sentences):
    lines = {"seq.in": lambda own: own.tokens, "seq.out": Sentence.tags, "label": lambda own: ["any"]}
    return {name: "".join(" ".join(line(own)) + "\n" for own in sentences) for name, line in lines.items()}


SPELLINGS = {
    "bioes": {"letters": "BIES"},
    "bilou": {"letters": "bilu", "outside": "o"},
    "bmewo": {"letters": "BMEW", "form": "{letter}_{kind}"},
    "ioe": {"letters": "IIEE"},
    "zero": {"outside": "0"},
    "dash": {"outside": "-", "form": "{letter}:{kind}"},
    "word": {"outside": "none", "form": "{letter}.{kind}"},
    "behind": {"letters": "bies", "form": "{kind}/{letter}"},
    "brackets": {"form": "{kind}({letter})"},
    "joined": {"form": "{letter}{kind}"},
    "joined behind": {"form": "{kind}{letter}"},
    "words": {
        "letters": ["begin", "inside", "end", "single"],
        "form": "{letter}-{kind}",
        "outside": "outside",
    },
    "digits": {"letters": "1221", "form": "{kind}_{letter}"},
}
SPANS = {
    "triples": each_span(lambda a, b, kind, text: [a, b, kind]),
    "type first": each_span(lambda a, b, kind, text: [kind, a, b]),
    "words first": each_span(lambda a, b, kind, text: [text, kind, a, b]),
    "pair and type": each_span(lambda a, b, kind, text: [[a, b], kind]),
    "included": each_span(lambda a, b, kind, text: [a, b - 1, kind]),
    "from one": each_span(lambda a, b, kind, text: [a + 1, b, kind, text]),
    "pair": each_span(lambda a, b, kind, text: {"name": text, "span": [a, b], "type": kind}),
    "luis": each_span(lambda a, b, kind, text: {"entity": kind, "startPos": a, "endPos": b - 1}),
    "length": each_span(lambda a, b, kind, text: {"category": kind, "offset": a, "length": b - a}),
    "foreign": each_span(lambda a, b, kind, text: {"nr": 7, "bis": b, "von": a, "art": kind, "wort": text}),
    "entity is words": each_span(
        lambda a, b, kind, text: {"entity": text, "kind": kind, "start": a, "end": b}
    ),
    "synonyms": each_span(lambda a, b, kind, text: {"start": a, "end": b, "value": "same", "entity": kind}),
    "nested": each_span(lambda a, b, kind, text: {"type": kind, "at": {"begin": a, "stop": b}}),
    "fragments": each_span(lambda a, b, kind, text: {"type": kind, "text": [text], "offsets": [[a, b]]}),
    "mentions": each_span(lambda a, b, kind, text: {"phrase": text, "sort": kind}),
    "mention pairs": each_span(lambda a, b, kind, text: [text, kind]),
    "utf-16": counted_in("utf-16-le", 2),
    "bytes": counted_in("utf-8", 1),
    "tokens": each_range(lambda a, b, kind: [a, b, kind]),
    "tokens included": each_range(lambda a, b, kind: {"start": a, "end": b - 1, "type": kind}),
    "token positions": each_range(lambda a, b, kind: {"index": list(range(a, b)), "type": kind}),
    "tokens and text": records(lambda own: {"text": own.text, "tokens": own.tokens, "ner": own.ranges}),
    "characters by tokens": records(
        lambda own: {"tokens": own.tokens, "ner": [span[:3] for span in own.spans]}
    ),
    "types": records(lambda own: {"text": own.text, "found": own.by_type(lambda a, b, kind, text: text)}),
    "type ranges": records(lambda own: {"text": own.text, "found": own.by_type(lambda a, b, *_: [a, b])}),
    "words to type": records(
        lambda own: {"text": own.text, "found": {span[3]: span[2] for span in own.spans}}
    ),
    "cluener": records(
        lambda own: {
            "text": own.text,
            "label": {
                kind: dict(pairs)
                for kind, pairs in own.by_type(lambda a, b, _, text: (text, [[a, b - 1]])).items()
            },
        }
    ),
    "lists in an object": records(
        lambda own: {
            "text": own.text,
            "found": {
                name: [span[at] for span in own.spans] for at, name in enumerate(["start", "end", "label"])
            },
        }
    ),
    "lists in columns": records(
        lambda own: (
            {"text": own.text}
            | {name: [span[at] for span in own.spans] for at, name in enumerate(["starts", "ends", "types"])}
        )
    ),
    "type columns": records(lambda own: {"text": own.text} | own.by_type(lambda a, b, kind, text: text)),
    "span rows": span_rows(lambda a, b, kind, text: {"start": a, "end": b, "label": kind}),
    "mention rows": span_rows(lambda a, b, kind, text: {"entity": text, "type": kind}),
}
TOKEN_ROWS = {
    "ids": token_rows(lambda n, at, token, tag: {"sentence_id": n, "words": token, "labels": tag}),
    "first rows": token_rows(
        lambda n, at, token, tag: {"Sentence #": None if at else f"Sentence: {n}", "Word": token, "Tag": tag}
    ),
    "documents": token_rows(
        lambda n, at, token, tag: {"ner": tag, "doc": n // 3, "satz": n % 3, "wort": token}
    ),
    "positions": token_rows(lambda n, at, token, tag: {"n": at + 1, "token": token, "tag": tag}),
    "full stops": token_rows(lambda n, at, token, tag: {"token": token, "tag": tag}),
}
LAYOUTS = {
    **{f"{name}.conll": conll(**spelling) for name, spelling in SPELLINGS.items()},
    **{f"{name}.txt": conll("{n} {token} X {tag}", **spelling) for name, spelling in SPELLINGS.items()},
    **{f"{name}.{ending}": write for name, write in SPANS.items() for ending in ("jsonl", "csv")},
    **{f"{name}.{ending}": write for name, write in TOKEN_ROWS.items() for ending in ("csv", "tsv", "jsonl")},
    **{f"{name}.parquet": SPANS[name] for name in ("pair", "types", "lists in an object", "span rows")},
    "ids.parquet": TOKEN_ROWS["ids"],
    "blank rows.csv": token_rows(lambda n, at, token, tag: {"token": token, "tag": tag}, between=[{}]),
    "misc.conllu": conll("{n}\t{token}\t_\tX\t_\t_\t0\troot\t_\tGloss=a b|Entity={tag}"),
    "nlu.yml": rasa,
    "brat": brat,
    "slots": slots,
}


def save(path, content):
    if isinstance(content, dict):
        path.mkdir()
        for name, own in content.items():
            save(path / name, own)
    elif isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    elif path.suffix == ".jsonl":
        save(path, "".join(json.dumps(record) + "\n" for record in content))
    elif path.suffix == ".parquet":
        pd.DataFrame(content).to_parquet(path)
    else:
        pd.DataFrame(content).to_csv(path, index=False, sep="," if path.suffix == ".csv" else "\t")


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 8))])
@pytest.mark.parametrize("name", LAYOUTS)
def test_the_spans_are_read_back(name, seed, load, tmp_path):
    written = sentences(f"{name} {seed}")
    save(tmp_path / name, LAYOUTS[name](written))
    corpus = load(name, detect_lang=False)
    read = {row.text: spans_of(row) for row in (*corpus.train, *corpus.valid)}
    assert read == {own.text: [span[:3] for span in own.spans] for own in written}
