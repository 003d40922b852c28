"""Every way of writing the same tagged sentences gives the same spans."""

import json

import datasets
import pandas as pd
import pytest

from glotfit.errors import DataError
from glotfit.tasks.tag.spans import spans_of
from glotfit.tasks.tag.words import locate, split_words

TEXTS = ["Ada Lovelace left New York .", "It rains # today", "Oslo Bergen"]
TOKENS = [text.split() for text in TEXTS]
SPANS = [[(0, 12, "PER"), (18, 26, "LOC")], [], [(0, 4, "LOC"), (5, 11, "LOC")]]
FOUND = [[("Ada Lovelace", "PER"), ("New York", "LOC")], [], [("Oslo", "LOC"), ("Bergen", "LOC")]]
SCHEMES = {
    "BIO": ["B-PER I-PER O B-LOC I-LOC O", "O O O O", "B-LOC B-LOC"],
    "IOB1": ["I-PER I-PER O I-LOC I-LOC O", "O O O O", "I-LOC B-LOC"],
    "BIOES": ["B-PER E-PER O B-LOC E-LOC O", "O O O O", "S-LOC S-LOC"],
    "BILOU": ["B-PER L-PER O B-LOC L-LOC O", "O O O O", "U-LOC U-LOC"],
    "suffixes": ["PER_B PER_I O LOC_B LOC_I O", "O O O O", "LOC_B LOC_B"],
}
TAGS = [tags.split() for tags in SCHEMES["BIO"]]


def conll(line, tags=TAGS, before=""):
    blocks = []
    for text, tokens, own in zip(TEXTS, TOKENS, tags, strict=True):
        lines = [line.format(n=n, token=token, tag=own[n - 1]) + "\n" for n, token in enumerate(tokens, 1)]
        blocks.append(before.format(text=text) + "".join(lines))
    return "\n".join(blocks)


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def each_text(record):
    return [record(number, TEXTS[number], SPANS[number]) for number in range(3)]


def objects(spans, start="start", end="end"):
    return [{start: first, end: last, "label": label} for first, last, label in spans]


def regions(text, spans):
    return [{"start": a, "end": b, "text": text[a:b], "labels": [label]} for a, b, label in spans]


def label_studio(number, text, spans):
    result = [{"from_name": "ner", "type": "labels", "value": value} for value in regions(text, spans)]
    result.append({"from_name": "mood", "type": "choices", "value": {"choices": ["calm"]}})
    return {"id": number, "data": {"text": text}, "annotations": [{"result": result}]}


def label_studio_min(number, text, spans):
    answer = {"label": regions(text, spans)} if spans else {}
    return {
        "text": text,
        "id": number,
        **answer,
        "annotator": 1,
        "annotation_id": number + 1,
        "created_at": "",
    }


def prodigy(number, text, spans):
    tokens = [{"text": text[a:b], "start": a, "end": b} for a, b in split_words(text)]
    return {
        "text": text,
        "tokens": tokens,
        "spans": objects(spans),
        "answer": "accept",
        "_input_hash": number,
    }


def spacy_training():
    sentences = [
        {"tokens": [{"orth": token, "ner": tag} for token, tag in zip(tokens, tags.split(), strict=True)]}
        for tokens, tags in zip(TOKENS, SCHEMES["BILOU"], strict=True)
    ]
    return json.dumps([{"id": 0, "paragraphs": [{"sentences": sentences}]}], indent=1)


LISTS = [{"tokens": tokens, "ner_tags": tags} for tokens, tags in zip(TOKENS, TAGS, strict=True)]
FILES = {
    "two.txt": conll("{token} {tag}"),
    "windows.conll": "\ufeff" + conll("{token}\t{tag}").replace("\n", "\r\n"),
    "header.tsv": "word\ttag\n" + conll("{token}\t{tag}\t"),
    "2003.txt": "-DOCSTART- -X- -X- O\n\n" + conll("{token} NN B-NP {tag}"),
    "numbered.iob2": conll("{n}\t{token}\t{tag}\t-\t-", before="# newdoc\n# text = {text}\n"),
    "slots.conll": conll("{n}\t{token}\tweather/find\t{tag}", before="# intent = weather/find\n"),
    "tag_first.bio": conll("{tag}\t{token}"),
    "misc.conllu": conll("{n}\t{token}\t_\tX\t_\t_\t0\troot\t_\tname={tag}"),
    **{
        f"{name}.conll": conll("{token} {tag}", [own.split() for own in tags])
        for name, tags in SCHEMES.items()
    },
    "lists.jsonl": jsonl(LISTS),
    "lists.csv": pd.DataFrame(LISTS).to_csv(index=False),
    "spaced.csv": pd.DataFrame({"text": TEXTS, "tags": SCHEMES["BIO"]}).to_csv(index=False),
    "doccano.jsonl": jsonl(
        each_text(lambda n, text, own: {"id": n, "text": text, "label": own, "Comments": []})
    ),
    "relations.jsonl": jsonl(
        each_text(
            lambda n, text, own: (
                {"id": n, "text": text, "relations": [], "Comments": []}
                | {"entities": objects(own, "start_offset", "end_offset")}
            )
        )
    ),
    "prodigy.jsonl": jsonl(each_text(prodigy)),
    "studio.json": json.dumps(each_text(label_studio)),
    "studio_min.json": json.dumps(each_text(label_studio_min)),
    "spacy_docs.json": json.dumps(each_text(lambda n, text, own: {"text": text, "ents": objects(own)})),
    "spacy_pairs.json": json.dumps(each_text(lambda n, text, own: [text, {"entities": own}])),
    "spacy_training.json": spacy_training(),
}


def found(corpus):
    return [[(row.text[start:end], label) for start, end, label in spans_of(row)] for row in corpus.train]


def said(corpus, words):
    (finding,) = [finding for finding in corpus.findings if words in finding.message]
    return finding


@pytest.mark.parametrize("name", FILES)
def test_formats(load, name):
    corpus = load(name, FILES[name])
    assert [row.text for row in corpus.train] == TEXTS
    assert found(corpus) == FOUND
    assert [own.message for own in corpus.findings if own.level != "note" and name in own.message] == []


def test_class_labels_give_their_names(load, tmp_path):
    names = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
    rows = [
        row | {"ner_tags": list(map(names.index, row["ner_tags"])), "pos_tags": [0] * len(row["tokens"])}
        for row in LISTS
    ]
    data = datasets.Dataset.from_list(rows)
    data = data.cast_column("ner_tags", datasets.List(datasets.ClassLabel(names=names)))
    data.to_parquet(tmp_path / "a.parquet")
    assert found(load("a.parquet")) == FOUND
    with pytest.raises(DataError, match="numbers without names"):
        load("a.jsonl", jsonl(rows))


def test_parts_of_speech_in_conllu(load):
    words = ["1-2 dont _ _", "1 do do AUX", "2 nt not PART", "2.1 x x X", "3 go go VERB", "4 ! ! PUNCT"]
    misc = {"do": "SpaceAfter=No", "go": "SpaceAfter=No"}
    lines = ["\t".join([*own.split(), *"_____", misc.get(own.split()[1], "_")]) + "\n" for own in words]
    corpus = load("da_ddt-ud-train.conllu", "".join(lines))
    assert [(row.text, row.lang) for row in corpus.train] == [("dont go!", "da")]
    assert found(corpus) == [[("do", "AUX"), ("nt", "PART"), ("go", "VERB"), ("!", "PUNCT")]]
    assert corpus.labels.plain


def test_tags_without_prefixes_are_runs_if_there_is_an_outside(load):
    assert found(load("a.txt", "Ada PER\nKing PER\nleft O\n\nOslo LOC\n"))[0] == [("Ada King", "PER")]


def test_hashtags_and_a_pronoun_tagged_o_are_tokens(load):
    corpus = load("a.txt", "# a comment here\n#news: X\nI O\n# X\n\nsee V\nnow V\n")
    assert found(corpus) == [[("#news:", "X"), ("I", "O"), ("#", "X")], [("see", "V"), ("now", "V")]]


def test_a_stray_line_does_not_make_the_numbers_the_tokens(load):
    corpus = load("a.conll", FILES["numbered.iob2"].replace("# newdoc", "Exported today", 1))
    assert found(corpus) == FOUND[1:]
    assert said(corpus, "1 row skipped").lines == [1]


def test_two_spellings_of_a_type_are_one(load):
    corpus = load("a.conll", "Ada B-PER\n\nBo B-per\n")
    assert (corpus.labels.names, said(corpus, "'per' as 'PER'").level) == (("PER",), "note")


def test_tags_in_a_file_of_their_own(load, tmp_path):
    (tmp_path / "seq.in").write_text("\n".join(TEXTS))
    (tmp_path / "seq.out").write_text("\n".join(SCHEMES["BIO"]))
    assert found(load(f"seq.in+{tmp_path}/seq.out")) == FOUND


def test_the_sentences_of_a_document_are_held_out_together(load):
    documents = [f"-DOCSTART- O\n\nd{n} B-X\n\nd{n} B-X\na O\n\nd{n} O\nb O\n\n" for n in range(30)]
    corpus = load("a.conll", "".join(documents))
    held, kept = ({row.text.split()[0] for row in split} for split in (corpus.valid, corpus.train))
    assert len(held) == 3
    assert not held & kept


def test_a_second_column_of_entities_is_named(load):
    corpus = load("a.conll", "Bank B-ORG O\nof I-ORG O\nOslo I-ORG B-LOC\n")
    assert "--label 3" in said(corpus, "such tags too").message
    assert found(load("a.conll", label="3")) == [[("Oslo", "LOC")]]


def test_faults_in_tags_are_found_with_their_lines(load):
    sentences = [
        "Oslo B-LOC",
        "Oslo B-LOC\n. O",
        "Oslo B-ORG\n! O",
        "in O\nRome I-LOC",
        "Oslo O\n? O",
        "a O\nb 0",
    ]
    corpus = load("a.conll", "\n\n".join(sentences))
    assert said(corpus, "invalid sequence").lines == [9]
    assert said(corpus, "different ways").lines == [6]
    assert said(corpus, "tagged elsewhere").lines == [12]
    assert said(corpus, "outside the file's scheme").lines == [15]
    assert found(corpus)[3] == [("Rome", "LOC")]
    assert "Oslo" not in json.dumps(corpus.to_json(keep_texts=False))


def test_faults_in_spans_are_found_with_their_lines(load):
    rows = [
        ("Bank of Oslo", [[8, 12, "LOC"], [0, 12, "ORG"]]),
        ("Romeo left", [[0, 4, "LOC"]]),
        ("in Bergen now", [[2, 10, "LOC"]]),
        ("😀😀 Paris now", [[5, 10, "LOC"]]),
        ("😀😀 Paris too", [[3, 8, "LOC"]]),
        ("short", [[2, 40, "LOC"]]),
        ("in Lund now", [{"start": 0, "end": 2, "text": "Lund", "label": "LOC"}]),
    ]
    corpus = load("a.jsonl", jsonl({"text": text, "spans": spans} for text, spans in rows))
    faults = [
        "overlapping",
        "token bounds",
        "white space",
        "emoji twice",
        None,
        "outside its",
        "its own text",
    ]
    for line, words in enumerate(faults, 1):
        assert not words or said(corpus, words).lines == [line]
    assert [own[0][0] for own in found(corpus)] == ["Bank of Oslo", "Rome", "Bergen", "Paris", "Paris"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "text,label\nGood film,yes\nA bad one,no\n", "no column holds tags or spans"),
        ("a.conll", "It O\nrains O\n", "nothing to learn"),
        ("a.conll", "# only a comment\n", "no tokens"),
        ("a.jsonl", jsonl([{"tokens": ["a", "b"], "tags": ["B-X"]}]), "differ in number"),
    ],
)
def test_data_that_cannot_teach_a_tagger_is_refused(load, name, content, cause):
    with pytest.raises(DataError, match=cause):
        load(name, content)


@pytest.mark.parametrize(
    "words",
    [
        ["Zoe\u0308", "'", "s", "👩‍👩‍👧", "🇩🇰", "42"],
        ["我", "在", "コンピューター", "の", "abc"],
        ["مُحَمَّد", "،", "می‌خواهم", "शिक्षा"],
    ],
)
def test_words_keep_their_marks_and_need_no_spaces(words):
    for gap in (" ", " \u200f", "\n"):
        text = gap.join(words)
        assert [text[start:end] for start, end in split_words(text)] == words


def test_tokens_are_joined_as_their_script_is_written():
    assert locate(["我", "在", "北京", "。"], None)[0] == "我在北京。"
    assert locate(["Hi", "!"], "Hi!") == ("Hi!", [(0, 2), (2, 3)])
    assert locate(["de", "le"], "du")[0] == "de le"


@pytest.mark.parametrize("first_id", ["", "１", " 1"])
def test_a_slip_in_one_sentence_id_neither_divides_nor_joins_sentences(load, first_id):
    cells = [
        [str(number), token, tag]
        for number, (tokens, tags) in enumerate(zip(TOKENS, TAGS, strict=True), 1)
        for token, tag in zip(tokens, tags, strict=True)
    ]
    cells[0][0] = first_id
    table = "\n".join(map(",".join, [["sentence", "word", "tag"], *cells]))
    assert [row.text for row in load("tokens.csv", table, valid="none").train] == TEXTS
