"""Whole searches: the stored corpus and index, filters, reranking, and the scores of `evaluate`."""

import datetime
import json
import os
import subprocess
import sys
import threading
from pathlib import Path
from statistics import fmean

import pyarrow as pa
import pytest

import glotfit
from benchmarks import search as benchmark
from glotfit.cli import main
from glotfit.commands import search_corpus
from glotfit.commands.model import LoadedModel
from glotfit.commands.searcher import Searcher
from glotfit.config.models import DEFAULT_ENCODER
from glotfit.config.ranking import parse_filters
from glotfit.config.search import SearchOptions
from glotfit.report.terminal.screen import Screen
from glotfit.vectors.search import store
from tests.support import write_jsonl
from tests.tiny import parallel_rows

FP32 = {"precision": "fp32"}
OPTIONS = SearchOptions.parse(FP32)
SHOP = [
    {"id": "a", "text": "red cat", "lang": "en", "year": 2023, "tags": ["x", "y"], "meta": {"shop": "Nord"}},
    {"id": "b", "text": "blue dog", "lang": "en-GB", "year": 2024, "tags": ["y"], "meta": {"shop": "Süd "}},
    {"id": "c", "text": "rot katze", "lang": "de", "year": 2024.0, "tags": [], "meta": {"shop": "Nord"}},
    {"id": "d", "text": "blau hund", "lang": "de", "year": None, "tags": [], "meta": {"shop": "a=b"}},
]


@pytest.fixture(scope="module")
def model(embedder):
    return LoadedModel.open(embedder.path, OPTIONS)


def opened(model, corpus="corpus.jsonl", **options):
    return Searcher.open(model, [corpus], OPTIONS.updated(**options), Screen())


def ids(searcher, query="red cat", **options):
    return [hit["id"] for hit in searcher.search([query], **options)[0]]


def test_a_long_text_is_found_by_its_last_passage(model):
    long = "blue dog sleeps today. " * 60 + "\n\nred bird sings often."
    write_jsonl(Path("corpus.jsonl"), [{"text": "red cat sings"}, {"text": long}, {"text": "green bird"}])
    for match in ("both", "vectors", "keywords"):
        best = opened(model).search(["red bird sings often."], match=match)[0][0]
        assert (best["text"], best["passage"]) == (long, "red bird sings often.")
        assert best["cosine"] == pytest.approx(1, abs=1e-5)


def test_filters(model):
    write_jsonl(Path("corpus.jsonl"), SHOP)
    searcher = opened(model)
    for given, expected in [
        ("year=2024", "bc"),
        ({"Year": [2023, None]}, "ad"),
        (["shop=nord", "meta.shop=NORD", "year=2024"], "c"),
        (["shop=su\u0308d", "shop=a=b"], "bd"),
        ("tags=y", "ab"),
        ("lang=eng", "ab"),
        ("id=z", ""),
    ]:
        assert "".join(sorted(ids(searcher, filters=parse_filters(given)))) == expected


def test_filters_and_kept_columns_of_a_typed_table(embedder):
    days = [datetime.date(2024, 5, day) for day in (1, 2)]
    table = pa.table({"text": ["cat", "dog"], "new": [True, False], "meta": [{"day": day} for day in days]})
    (hit,) = glotfit.search(embedder, table, query="cat", filter=["day=2024-05-02", "new=false"], keep="day")
    assert (hit["text"], hit["day"]) == ("dog", days[1])


def test_each_query_keeps_to_its_language_whether_named_or_detected(embedder):
    texts = ["The parcel has not arrived at our house yet.", "Das Paket ist noch nicht bei uns angekommen."]
    queries = ["Wo ist denn mein Paket geblieben?", "Where is the parcel that I ordered?"]
    for corpus in ({"text": texts}, {"text": texts, "language": ["eng_Latn", "deu_Latn"]}):
        hits = glotfit.search(embedder, corpus, queries=queries, filter="lang=query")
        assert [(hit["query"], hit["text"]) for hit in hits] == list(zip(queries, texts[::-1], strict=True))


def test_a_search_that_finds_nothing_says_so(embedder, capsys):
    glotfit.search(embedder, SHOP, query="cat", filter="id=z", out="hits.csv")
    assert "no row passes --filter" in capsys.readouterr().err
    assert Path("hits.csv").read_text().startswith("query,rank,score")


def test_a_stored_corpus_is_not_read_again_and_follows_its_files(model, monkeypatch, capsys):
    Path("docs").mkdir()
    first = write_jsonl(Path("docs/a.jsonl"), [*SHOP, {"id": "e", "text": ""}])
    before = opened(model, "docs", keep="*").search(["red cat"])
    warning = capsys.readouterr().err
    with monkeypatch.context() as patch:
        patch.setattr(search_corpus, "read_inputs", pytest.fail)
        assert opened(model, "docs", keep="*").search(["red cat"]) == before
        assert ids(opened(model, "docs", keep="year"), filters={"year": ["2023"]}) == ["a"]
    assert "1 row skipped" in warning and warning in capsys.readouterr().err

    status = first.stat()
    first.write_text(first.read_text().replace("blue dog", "red bird"))
    os.utime(first, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert ids(opened(model, "docs"), "red bird")[0] == "b"
    assert "Reusing the cached vectors of 3 of 4 passages" in capsys.readouterr().err
    write_jsonl(Path("docs/b.jsonl"), [{"id": "f", "text": "green bird"}])
    assert ids(opened(model, "docs"), "green bird")[0] == "f"
    assert sorted(path.name[:4] for path in store.root().iterdir()) == ["inde", "rows"]


@pytest.mark.parametrize("always_checked", [1 << 20, 0])
def test_damage_to_any_stored_file_is_mended(model, monkeypatch, always_checked):
    monkeypatch.setattr(store, "_ALWAYS_CHECKED_BYTES", always_checked)
    write_jsonl(Path("corpus.jsonl"), SHOP)
    expected = opened(model).search(["red cat"])
    paths = sorted(path for path in store.root().rglob("*") if path.is_file())
    for number, path in enumerate(paths if always_checked else paths[::4]):
        content = path.read_bytes()
        middle = len(content) * 9 // 10
        damaged = [content[:middle] + b"\x7f" + content[middle + 1 :], content[:middle], None][number % 3]
        path.unlink() if damaged is None else path.write_bytes(damaged)
        assert opened(model).search(["red cat"]) == expected
        assert path.read_bytes() != damaged


def test_stored_texts_are_private_and_go_with_their_file(embedder, tmp_path):
    def has_text():
        return any(b"blau hund" in path.read_bytes() for path in store.root().rglob("*") if path.is_file())

    glotfit.search(embedder, SHOP, query="cat")
    assert not has_text()
    corpus = write_jsonl(Path("corpus.jsonl"), SHOP)
    glotfit.search(embedder, corpus, query="cat")
    assert has_text()
    assert os.name == "nt" or not any(path.stat().st_mode & 0o077 for path in store.root().iterdir())
    corpus.unlink()
    glotfit.search(embedder, write_jsonl(Path("other.jsonl"), SHOP[:1]), query="cat")
    assert not has_text()


def test_a_searcher_answers_while_its_successor_is_built(model):
    corpus = write_jsonl(Path("corpus.jsonl"), SHOP)
    old = opened(model)
    expected = ids(old)
    assert not old.is_stale()
    corpus.unlink()
    assert old.is_stale()
    with pytest.raises(glotfit.DataError, match="does not exist"):
        old.updated()
    assert not old.is_stale()

    write_jsonl(corpus, [{"id": f"n{n}", "text": row["en"]} for n, row in enumerate(parallel_rows(600))])
    assert old.is_stale()
    built = []
    builder = threading.Thread(target=lambda: built.append(old.updated()))
    builder.start()
    while builder.is_alive():
        assert ids(old) == expected
    assert ids(old) == expected
    assert len(built[0]) == 600 and ids(built[0])[0].startswith("n") and not built[0].is_stale()


@pytest.fixture(scope="module")
def reranker(encoder, tmp_path_factory):
    pairs = [{"a": row["de"], "b": row["en"], "label": n % 2} for n, row in enumerate(parallel_rows(40))]
    options = {"model": encoder(), "text": ["a", "b"], "valid": "none", "max_steps": 2}
    return glotfit.train("classify", pairs, out=tmp_path_factory.mktemp("pairs") / "run", **options, **FP32)


def test_a_reranker_orders_more_hits_than_are_shown(embedder, reranker, classify):
    texts = [row["en"] for row in parallel_rows(12)]
    hits = glotfit.search(embedder, {"text": texts}, query="rot katze", top_k=3, rerank=reranker, **FP32)
    relevance = glotfit.load(reranker, **FP32).predict_proba([("rot katze", text) for text in texts])[:, 1]
    assert [hit["text"] for hit in hits] == [texts[at] for at in (-relevance).argsort()[:3]]
    assert hits[0]["score"] > hits[2]["score"]
    for unfit in (embedder, classify(model="lstm", max_steps=1)):
        with pytest.raises(glotfit.SettingsError, match="scores pairs of texts"):
            glotfit.search(embedder, SHOP, query="cat", rerank=unfit)


def test_evaluate_scores_the_hits_of_search_and_says_which(embedder, reranker, capsys):
    rows = parallel_rows(25, langs=("en", "de"))
    corpus = [{"text": row[lang], "lang": lang, "odd": n % 2} for n, row in enumerate(rows) for lang in row]
    corpus[0]["text"] = "blue dog runs. " * 40 + corpus[0]["text"]
    pairs = [
        {"query": rows[n // 2][own["lang"]] + " cat", "positive": own["text"]} for n, own in enumerate(corpus)
    ]
    queries = [{"query": pair["query"], "lang": own["lang"]} for pair, own in zip(pairs, corpus, strict=True)]
    pairs = [
        pair | {"source_lang": own["lang"], "target_lang": own["lang"]}
        for pair, own in zip(pairs, corpus, strict=True)
    ]
    model = glotfit.load(embedder, **FP32)

    seen = set()
    for flags in [
        {"match": "both"},
        {"match": "keywords"},
        {"match": "vectors", "filter": "lang=query"},
        {"filter": "odd=1"},
        {"rerank": reranker},
    ]:
        hits = glotfit.search(embedder, corpus, queries=queries, **flags, **FP32)
        ranks = {(hit["query"], hit["text"]): hit["rank"] for hit in hits}
        expected = fmean(1 / ranks.get((pair["query"], pair["positive"]), float("inf")) for pair in pairs)
        scores = model.evaluate(pairs, corpus=corpus, **flags)
        assert scores["overall"]["mrr_at_10"] == pytest.approx(expected)
        assert scores["search"]["match"] == flags.get("match", "both")
        seen.add(expected)
    assert len(seen) > 3  # so the flags took effect
    assert "Scored: `search --match both`, with each query searching the whole" in capsys.readouterr().err
    model.evaluate(pairs, corpus=corpus)
    assert "searching only the texts in its answer's language" in capsys.readouterr().err
    with pytest.raises(glotfit.SettingsError, match="--corpus, or a BEIR folder"):
        model.evaluate(pairs, match="both")


@pytest.mark.parametrize("flags", [[], ["--match", "both"]])
def test_the_ids_of_a_beir_folder_may_be_sentences(embedder, capsys, flags):
    rows = parallel_rows(4)
    asked = [f"Is it true that {row['en']}, as they say?" for row in rows]
    Path("beir/qrels").mkdir(parents=True)
    write_jsonl(Path("beir/corpus.jsonl"), [{"_id": n, "text": row["de"]} for n, row in enumerate(rows)])
    write_jsonl(Path("beir/queries.jsonl"), [{"_id": text, "text": text} for text in asked])
    judgments = "".join(f"{text}\t{n}\t2\n" for n, text in enumerate(asked))
    Path("beir/qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\n" + judgments)
    assert main(["evaluate", str(embedder.path), "beir", *flags]) == 0
    assert "ndcg" in capsys.readouterr().out.lower()
    assert main(["evaluate", str(embedder.path), "beir", "--json", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["overall"]["rows"] == 4


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the process's mapped libraries")
def test_a_search_brings_no_openmp_of_its_own(embedder):
    """A second OpenMP beside torch's aborts the process on macOS."""
    student = glotfit.distill(embedder, student="static", out="student", max_steps=1)
    program = f"""
import glotfit
from glotfit.vectors import neighbors
from glotfit.vectors.search import index
index.MOST_EXACT_PASSAGES = 1
assert glotfit.search({str(student.path)!r}, {{"text": ["cat", "dog"]}}, query="cat")
print(open("/proc/self/maps").read())
"""
    mapped = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert "numpy" in mapped and "libgomp" not in mapped and "libomp" not in mapped


@pytest.mark.pretrained
def test_the_default_model_finds_a_buried_answer_and_an_exact_code():
    letter = "Dear team, I hope that you are well and that you had a pleasant weekend. " * 16
    texts = [
        "Guests may park behind the building.",
        letter + "The wifi password for guests is tulip42.",
        "Error E-4021: the paper is jammed.",
        "If the display shows E-4012, the toner is empty. Open the front cover and put in a new cartridge.",
        "Wo ist mein Schlüssel geblieben? Ich habe ihn gestern noch gesehen.",
        "Your parcel is on its way, and you can track where it is.",
    ]
    queries = ["What is the wifi password for guests?", "E-4012", "Wo ist mein Paket geblieben?"]
    hits = glotfit.search(DEFAULT_ENCODER, {"text": texts}, queries=queries, top_k=1)
    assert [hit["id"] for hit in hits] == [2, 4, 6]
    assert hits[0]["passage"].endswith("tulip42.") and len(hits[0]["passage"]) < len(letter) / 2


@pytest.mark.full
@pytest.mark.skipif("GLOTFIT_DATA" not in os.environ, reason="it needs the data folder")
def test_the_right_whole_article_of_xquad_comes_first():
    options = SearchOptions.parse({})
    model = LoadedModel.open(DEFAULT_ENCODER, options)
    for searched in benchmark.xquad(Path(os.environ["GLOTFIT_DATA"]), slice(None)):
        result = benchmark.measure(model, options, searched)
        assert result["both"] >= (result["vectors"] if "over" in searched.name else 0.96)
