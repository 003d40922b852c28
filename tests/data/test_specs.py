import functools
import gzip
import http.server
import io
import json
import os
import threading
from pathlib import Path

import fsspec
import pytest

from glotfit.config.data import DataOptions
from glotfit.data import absolute_spec, load_split, spec_exists, stage
from glotfit.data.sources.specs import local_paths
from glotfit.errors import DataError
from glotfit.tasks import task_spec


@pytest.fixture
def parallel(write):
    for lang, words in {"en": ("One", "Two"), "de": ("Eins", "Zwei"), "fr": ("Un", "Deux")}.items():
        for split in ("train", "val", "test_2016"):
            write(f"set/{split}.{lang}", "".join(f"{word} {split}\n" for word in words))


def test_text_and_label_files(write, labelled, load, reviews):
    write("set/train_text.txt", "".join(f"{text}\n" for text, _ in reviews))
    write("set/train_labels.txt", "".join(f"{label}\n" for _, label in reviews))
    write("set/mapping.txt", "0\tneg\n")
    assert labelled("set/train_text.txt+set/train_labels.txt") == labelled("set") == reviews
    assert labelled("set/train_labels.txt+set/train_text.txt") == reviews
    assert load("set/train_text.txt+set/train_labels.txt@en").lang_counts == {"en": 8}


def test_tables_side_by_side_must_agree_on_their_ids(write, labelled):
    write("a.csv", "id,content\n1,first text\n2,second text\n")
    assert labelled("a.csv+" + write("b.csv", "id,toxic\n1,0\n2,1\n")) == [
        ("first text", "0"),
        ("second text", "1"),
    ]
    with pytest.raises(DataError, match="line 2: the files' ids differ"):
        labelled("a.csv+" + write("b.csv", "id,toxic\n2,1\n1,0\n"))


def test_a_path_that_exists_wins(write, as_csv, load, reviews):
    for name in ("a+b.csv", "mail@de", "{lang}.csv", "x [1]/c++.csv"):
        assert load(write(name, as_csv(reviews)), detect_lang=False).lang_counts == {"und": 8}
    assert load("a+b.csv@fr", "mail@de@it").lang_counts == {"fr": 8, "it": 8}


def test_prefix_and_language_flags(parallel, pairs):
    assert pairs("set/train", source_lang="en", target_lang="German")[1] == (
        "en-German",
        "Two train",
        "Zwei train",
    )
    assert [key for key, *_ in pairs("set/val", source_lang="en", target_lang="de,fr")] == [
        "en-de",
        "en-fr",
    ] * 2
    assert len(pairs("set/val", source_lang="all", target_lang="all")) == 12
    assert len(pairs("set/val", source_lang="all", target_lang="all", task="embed")) == 6
    with pytest.raises(DataError, match=r"(?s)'de', 'en', 'fr' but not 'cs'.*--target-lang"):
        pairs("set/val", source_lang="en", target_lang="cs")


def test_lang_may_span_a_plus(parallel, pairs):
    assert {key for key, *_ in pairs("set/val.en+set/val.{lang}")} == {"en-de", "en-fr"}
    assert pairs("set/val.en@eng+set/val.de@deu")[0][0] == "eng-deu"
    assert pairs("set/val.en+set/val.de", source_lang="nl", target_lang="sv")[0][0] == "nl-sv"


def test_pairs_of_one_line_share_a_group(parallel, load):
    groups = [row.group for row in load("set/val", task="embed").train]
    assert groups[0] == groups[1] != groups[2] == groups[3]


def test_a_folder_of_splits(parallel, load, tmp_path):
    corpus = load("set", task="translate", valid=[], source_lang="en", target_lang="de")
    assert [next(iter(split)).text for split in (corpus.train, corpus.valid, corpus.test)] == [
        "One train",
        "One val",
        "One test_2016",
    ]
    assert load("set", task="translate", source_lang="en").valid is None
    split, _ = load_split(
        task_spec("translate").data_spec(),
        ["set"],
        DataOptions(),
        labels=None,
        trained_columns=corpus.columns,
        workdir=tmp_path,
    )
    assert split.fingerprint == corpus.test.fingerprint


def test_tables_for_each_language_are_joined_on_their_id(write, load):
    write("eng_Latn/a.tsv", "id\ttext\tlabel\n1\tOne cat\tx\n2\tTwo cats\ty\n3\tThree cats\tx\n")
    write("deu_Latn/a.tsv", "id\ttext\tlabel\n4\tVier Katzen\tx\n2\tZwei Katzen\ty\n1\tEine Katze\tx\n")
    corpus = load("{lang}/a.tsv", task="embed", source_lang="en", target_lang="de")
    assert [(row.key, row.id, row.text, *row.targets) for row in corpus.train] == [
        ("en-de", "1", "One cat", "Eine Katze"),
        ("en-de", "2", "Two cats", "Zwei Katzen"),
    ]
    assert corpus.skipped == 2
    assert load("{lang}/a.tsv").lang_counts == {"deu_Latn": 3, "eng_Latn": 3}


def test_tables_without_ids_are_joined_by_row_and_pair_tables_are_not_joined(write, pairs):
    write("a.en.csv", "text\nOne cat\n")
    write("a.de.csv", "text\nEine Katze\n")
    assert pairs("a.{lang}.csv", source_lang="en") == [("en-de", "One cat", "Eine Katze")]
    write("en-de.tsv", "One cat\tEine Katze\n")
    write("en-fr.tsv", "One cat\tUn chat\n")
    assert pairs("en-{lang}.tsv", source_lang="en") == [
        ("en-de", "One cat", "Eine Katze"),
        ("en-fr", "One cat", "Un chat"),
    ]


def test_a_language_model_reads_parts_in_order(write, load):
    for name in ("train/part_ab", "train/part_aa", "valid.txt", "test.txt"):
        write(f"set/{name}", f"From {name}, a line\n")
    corpus = load("set", task="lm", valid=[])
    assert [(row.file, row.lang) for row in corpus.train] == [
        ("set/train/part_aa", "und"),
        ("set/train/part_ab", "und"),
    ]
    assert corpus.split_sizes() == {"train": 2, "valid": 1, "test": 1}


def test_a_folder_whose_test_file_has_no_labels(write, as_csv, load, finding, reviews):
    write("set/train.csv", as_csv(reviews))
    write("set/train_old.csv", as_csv(reviews))
    write("set/test.csv", "id,text\n1,To be predicted\n")
    corpus = load("set")
    assert (corpus.rows, corpus.test) == (8, None)
    assert "set/test.csv" in finding(corpus, "not scored").message
    assert "train_old.csv" in finding(corpus, "not read").message


def test_a_missing_file_gets_a_suggestion(write, load):
    write("reviews.csv", "")
    with pytest.raises(DataError, match=r"(?s)review.csv does not exist.*reviews.csv"):
        load("review.csv")


def test_the_memory_file_system(as_csv, load, reviews):
    system = fsspec.filesystem("memory")
    system.pipe(
        {
            f"/glotfit/{lang}/{split}.csv": as_csv(
                [(f"{text} {split}", label) for text, label in reviews]
            ).encode()
            for lang in ("de", "en")
            for split in ("train", "dev")
        }
    )
    try:
        assert load("memory://glotfit/de/dev.csv@de").lang_counts == {"de": 8}
        assert load("memory://glotfit/{lang}/train.csv").lang_counts == {"de": 8, "en": 8}
        assert load("memory://glotfit", valid=[]).split_sizes() == {"train": 16, "valid": 16}
        with pytest.raises(DataError, match="does not exist"):
            load("memory://glotfit/absent.csv")
    finally:
        system.rm("/glotfit", recursive=True)


def test_a_web_server_on_loopback(write, as_csv, labelled, pairs, parallel, reviews, tmp_path):
    write("a.csv.gz", gzip.compress(as_csv(reviews).encode()))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            assert labelled(f"{url}/a.csv.gz?signature=a+b") == reviews
            assert pairs(f"{url}/set/val.en+{url}/set/val.de") == pairs(
                f"{url}/set/val", source_lang="en", target_lang="de"
            )
            assert len(pairs(url + "/set/val.{lang}", source_lang="en", target_lang="de")) == 2
            with pytest.raises(DataError, match=r"absent\.csv cannot be fetched: it was not found") as raised:
                labelled(f"{url}/absent.csv?signature=secret")
            assert "secret" not in str(raised.value)
        finally:
            server.shutdown()


def test_absolute_specs_keep_their_forms(parallel, tmp_path):
    specs = ["set/val.en+set/val.{lang}", "set/val", "set/{lang}.csv@de", "none", "-", "memory://a/b.csv"]
    made = [absolute_spec(spec, tmp_path).replace(str(tmp_path), "BASE") for spec in specs]
    assert made == [
        "BASE/set/val.en+BASE/set/val.{lang}",
        "BASE/set/val",
        "BASE/set/{lang}.csv@de",
        *specs[3:],
    ]
    assert [spec_exists(spec, tmp_path) for spec in specs[:3]] == [True, True, False]
    assert not spec_exists(specs[0], tmp_path / "elsewhere")


@pytest.mark.parametrize("kind", ["dicts", "columns", "pandas", "mixed pandas", "polars", "arrow", "dataset"])
def test_tables_in_memory(load, labelled, reviews, kind):
    columns = {"text": [text for text, _ in reviews], "label": [label for _, label in reviews]}
    library = {"arrow": "pyarrow", "dataset": "datasets"}.get(kind, kind.split()[-1])
    module = None if kind in ("dicts", "columns") else pytest.importorskip(library)
    value = {
        "dicts": lambda: [{"text": text, "label": label} for text, label in reviews],
        "columns": lambda: columns,
        "pandas": lambda: module.DataFrame(columns, index=range(5, 13)),
        "mixed pandas": lambda: module.DataFrame({**columns, "note": [1, "a"] * 4}),
        "polars": lambda: module.DataFrame(columns),
        "arrow": lambda: module.table(columns),
        "dataset": lambda: module.Dataset.from_dict(
            {key: each[::-1] for key, each in columns.items()}
        ).select(range(7, -1, -1)),
    }[kind]
    specs = stage(value(), Path("staged"))
    assert labelled(*specs) == reviews
    assert stage(value(), Path("staged")) == specs
    assert load(*specs).files[0].name == "the table"


def test_standard_input_and_pipes_are_copied(as_csv, load, labelled, reviews, monkeypatch):
    content = as_csv(reviews).encode()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    corpus = load(*stage("-@en", Path("staged")))
    assert (corpus.lang_counts, corpus.files[0].name) == ({"en": 8}, "standard input")
    reading, writing = os.pipe()
    os.write(writing, content)
    os.close(writing)
    specs = stage([Path(f"/dev/fd/{reading}")], Path("staged"))
    os.close(reading)
    assert labelled(*specs) == reviews


def test_other_objects_are_refused():
    with pytest.raises(DataError, match="Data cannot be"):
        stage(3, Path("staged"))


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("set", ["set"]),
        ("set/val.en@en+set/val.de@de", ["set/val.en", "set/val.de"]),
        ("set/val", ["set/val.de", "set/val.en", "set/val.fr"]),
        ("set/val.en+set/val.{lang}", ["set/val.en", "set/val.de", "set/val.fr"]),
        ("set/*.de", ["set/test_2016.de", "set/train.de", "set/val.de"]),
        ("set/val.en/member.csv", ["set/val.en"]),
        ("file://set/val.en+file://set/val.de", ["set/val.en", "set/val.de"]),
        ("nosuch://host/a+b@en+set/val.de", ["set/val.de"]),
        *((spec, []) for spec in ("-", "", "absent.csv", "a\0b", "x" * 5000, "nosuch://host/{lang}")),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_the_local_paths_of_a_spec(parallel, spec, expected):
    assert local_paths(spec) == list(map(Path, expected))


def test_splits_under_the_keys_of_one_file(write, load, finding, reviews, tmp_path):
    splits = {
        "oos_train": [["Out of scope", "oos"]],
        "train": reviews[:4],
        "val": reviews[4:6],
        "test": reviews[6:],
    }
    write("set/all.json", json.dumps(splits, indent=1))
    corpus = load("set", valid=[])
    assert corpus.split_sizes() == {"train": 4, "valid": 2, "test": 2}
    advice = finding(corpus, "'oos_train' is not read").message.split()[-2:]
    assert load(*advice).label_counts == {"neg": 2, "oos": 1, "pos": 2}
    assert load("set/all.json#test@de").lang_counts == {"de": 2}
    assert spec_exists(absolute_spec(advice[1], tmp_path), tmp_path)
    assert local_paths(advice[1]) == [Path("set/all.json")]
    with pytest.raises(DataError, match=r"no key 'dev'.*'val'"):
        load("set/all.json#dev")


def test_other_lists_in_one_file_are_a_question(write, load, reviews):
    with pytest.raises(DataError, match=r"a\.json#old$"):
        load(write("a.json", json.dumps({"old": reviews, "new": reviews[:2]})))
    assert load("a.json#old").rows == 8
    with pytest.raises(DataError, match="only a JSON object or a workbook"):
        load(write("a.csv", "text,label\na b,x\n") + "#old")


def test_a_code_that_the_user_names_is_a_language(write, pairs):
    write("stem/words.en", "water\nhouse\n")
    write("stem/words.hsb", "woda\ndom\n")
    for spec in ("stem/words", "stem"):
        assert pairs(spec, source_lang="en", target_lang="hsb")[1] == ("en-hsb", "house", "dom")
    with pytest.raises(DataError, match="--source-lang and --target-lang"):
        pairs("stem/words")


def test_the_folders_of_intent_data_sets(write, load, finding, reviews):
    for split, ending in (("train", ""), ("test", " Again.")):
        write(f"set/{split}/seq.in", "".join(f"{text}{ending}\n" for text, _ in reviews))
        write(f"set/{split}/label", "".join(f"{label}\n" for _, label in reviews))
    write("set/train/seq.out", "O O\n" * 8)
    corpus = load("set")
    assert [(row.text, *row.labels) for row in corpus.train] == reviews
    assert len(corpus.test) == 8
    assert finding(corpus, "slot tags")
