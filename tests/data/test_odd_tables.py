"""Tables of odd columns and cells, with any flags, give rows that can be learnt or a clear error."""

import json
import random

import pytest

from glotfit.errors import GlotfitError

NAMES = [
    "text",
    "label",
    "tags",
    "source",
    "target",
    "pos",
    "neg",
    "score",
    "id",
    "lang",
    "de",
    "en",
    "",
    "x",
]
CELLS = [
    ["a", "b", "a#b", "b a", "a, b", ",", "#", " ", "{a,b}", "[]", "['a']", "[1, 0]", "[[", "{'a': 1}"],
    [0, 1, -1, 0.5, True, None, "", "0,5", 1e308],
    [[], ["a"], ["a", "b"], [0, 1], [[0, 4, "X"]], [{"text": "some words"}], [None], [[]], [{}]],
    ["Some words here", "Other words there", "More of them now", "A fourth text", "de", "\ud800"],
]
FLAGS = {
    "label_kind": ["binary", "multiclass", "multilabel"],
    "label_separator": ["#", "none", "space"],
    "empty_labels": ["none"],
    "label": [1, 2, [2, 3]],
    "text": [1, 2],
    "target": [2],
}


def odd_table(rng, names):
    pools = [rng.sample(rng.choice(CELLS), rng.randint(1, 5)) for _ in names]
    pools[0] = CELLS[-1] if rng.random() < 0.8 else pools[0]
    rng.choice(pools[1:]).append(rng.choice(rng.choice(CELLS)))
    rows = [dict(zip(names, map(rng.choice, pools), strict=True)) for _ in range(rng.randint(1, 25))]
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("task", ["classify", "embed", "translate", "summarize", "lm"])
def test_no_traceback(write, load, inputs, task):
    rng = random.Random(0)
    read = 0
    for _ in range(50):
        names = rng.sample(NAMES, rng.randint(2, 4))
        files = [write(name, odd_table(rng, names)) for name in ("a.jsonl", "b.jsonl", "c.jsonl")]
        options = {flag: rng.choice(values) for flag, values in FLAGS.items() if rng.random() < 0.15}
        try:
            corpus = load(*files[: rng.randint(1, 2)], task=task, valid=[], test=files[2:], **options)
            inputs(files[2], task=task, trained=corpus.columns)
        except GlotfitError:
            continue
        read += 1
        json.dumps(corpus.to_json(keep_texts=False))
        if corpus.labels:
            assert None not in map(corpus.labels.encode, corpus.train), (options, corpus.labels)
    assert read > 0
