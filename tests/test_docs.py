"""The commands in the manual run as written, with a tiny model in place of each download."""

import csv
import re
import runpy
import shlex
from pathlib import Path
from unittest import mock

import openpyxl
import pytest
import uvicorn

from glotfit.cli import main
from glotfit.data import LabelSpace
from glotfit.models.loading import hub
from glotfit.runs.folder import RunFolder
from glotfit.runs.rows import open_corpus
from glotfit.server import listening
from tests.serving import server_process
from tests.stored.public import surface
from tests.support import write_jsonl
from tests.tiny import as_conll, labelled_rows, parallel_rows, tagged_rows
from tests.translation.samples import MARKDOWN, PO

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LABELS = ("clean", "toxic")
TMX = """<tmx version="1.4"><body><tu>
<tuv xml:lang="en"><seg>red cat</seg></tuv><tuv xml:lang="de"><seg>rote Katze</seg></tuv>
</tu></body></tmx>"""
TBX = """<martif type="TBX"><text><body><termEntry>
<langSet xml:lang="en"><tig><term>dog</term></tig></langSet>
<langSet xml:lang="de"><tig><term>Hund</term></tig></langSet>
</termEntry></body></text></martif>"""
# The runs that a page takes as given.
EMBEDDER = "embed parallel/train --source-lang en --target-lang de"
EARLIER_RUNS = {
    "matching.md": {"embed": EMBEDDER},
    "search.md": {"embed": EMBEDDER},
    "serve.md": {
        "toxic": "classify comments.csv",
        "intents": "classify test.csv",
        "slots": "tag names.conll",
        "embedder": EMBEDDER,
    },
}


def write_comments(name, rows):
    with Path(name).open("w", newline="") as file:
        writer = csv.DictWriter(file, ["id", "text", "lang", "label"])
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture(autouse=True)
def files_of_a_reader(tmp_path, monkeypatch, encoder, encoder_decoder):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["comments.csv", "test.csv", "new.csv"]):
        write_comments(name, labelled_rows(30, seed, LABELS))
    for seed, name in enumerate(["jigsaw-toxic-comment-train.csv", "validation.csv"], 3):
        lines = [f"{row['id']},{row['text']},{row['label']}\n" for row in labelled_rows(30, seed, "01")]
        Path(name).write_text("".join(["id,comment_text,toxic\n", *lines]))
    rows = parallel_rows(20, langs=("en", "de", "fr"), longest=9)
    Path("parallel").mkdir()
    for lang in rows[0]:
        Path(f"parallel/train.{lang}").write_text("".join(row[lang] + "\n" for row in rows))
    write_jsonl(Path("articles.jsonl"), [{"article": row["en"], "summary": row["en"][:9]} for row in rows])
    Path("messages.pot").write_text(PO)
    Path("en.json").write_text('{"greeting": "red cat", "farewell": "blue dog"}')
    Path("approved.tmx").write_text(TMX)
    Path("terms.tbx").write_text(TBX)
    Path("articles.csv").write_text("text,url\nred cat runs,/cats\nblue dog sleeps,/dogs\n")
    Path("guide.md").write_text(MARKDOWN)
    Path("names.conll").write_text(as_conll(tagged_rows(20)))
    Path("corpus.txt").write_text("".join(row["en"] + "\n" for row in rows))
    write_jsonl(Path("questions.jsonl"), [{"question": row["de"], "passage": row["en"]} for row in rows])
    Path("beir/qrels").mkdir(parents=True)
    for name, lang in {"passages": "en", "beir/corpus": "en", "beir/queries": "de"}.items():
        write_jsonl(Path(f"{name}.jsonl"), [{"_id": n, "text": row[lang]} for n, row in enumerate(rows)])
    for split, numbers in {"train": range(15), "test": range(15, 20)}.items():
        Path(f"beir/qrels/{split}.tsv").write_text("".join(f"{n}\t{n}\t1\n" for n in numbers))
    locate = hub.locate

    def tiny(name, *arguments, **options):
        if not Path(name).exists():
            name = str(encoder_decoder() if re.search("t5|m2m", name) else encoder())
        return locate(name, *arguments, **options)

    monkeypatch.setattr(hub, "locate", tiny)
    monkeypatch.setattr("glotfit.commands.tuning.search.MOST_SETTINGS_TRIALS", 1)
    monkeypatch.setattr("glotfit.tasks.classify.tuning.ClassifierTuner.candidates", lambda *_: ())

    # A server starts on a free port, and stops at once.
    bound = listening.bound
    monkeypatch.setattr(listening, "bound", lambda _: bound(listening.Address.of("127.0.0.1", 0)))
    monkeypatch.setattr(uvicorn.Server, "main_loop", mock.AsyncMock())


def commands_in(page):
    blocks = "".join(page.read_text().split("```")[1::2])
    return re.findall(r"(?m)^glotfit ((?!demo)[^#\n]+)", blocks)


def python_in(page):
    return re.findall(r"(?s)```python\n(.*?)```", page.read_text())


# test_tables.py runs the recipes of batch.md, on engines that cannot reach the network.
# start.md has a test of its own, which fills in its sheets.
APART = ("batch.md", "start.md")
RUNNABLE = [page for page in PAGES if (commands_in(page) or python_in(page)) and page.name not in APART]


def test_the_readme_is_run_too():
    assert ROOT / "README.md" in RUNNABLE


@pytest.mark.slow
@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_commands(page):
    if any("--max-error" in command for command in commands_in(page)):
        write_comments("comments.csv", labelled_rows(144, labels=LABELS))  # 30 rows cannot show a bound
    for name, job in EARLIER_RUNS.get(page.name, {}).items():
        assert main(shlex.split(f"train {job} --max-steps 1 --out runs/{name}")) == 0
    for command in commands_in(page):
        assert main(shlex.split(command)) == 0, command
    variables = {}
    for code in python_in(page):
        exec(code, variables)


def fill_in(sheet, labels, most):
    """As a person would in Excel. Gives the texts that got a label."""
    book = openpyxl.load_workbook(sheet)
    header, *rows = book.worksheets[0].iter_rows()
    text, new_label = ([cell.value for cell in header].index(name) for name in ("text", "new_label"))
    for row in rows[:most]:
        row[new_label].value = labels[row[text].value]
    book.save(sheet)
    return [row[text].value for row in rows[:most]]


@pytest.mark.slow
def test_the_walk_through_needs_nothing_but_filled_sheets():
    classes = ("billing", "delivery", "account", "returns")
    truth = {row["text"]: row["label"] for row in labelled_rows(200, labels=classes)}
    old = {text: label for text, label in truth.items() if label != "returns"}
    Path("messages.csv").write_text("".join(f"{text}\n" for text in ["message", *old]))
    new = [f"{text},returns\n" for text in truth if text not in old][:20]
    Path("returns.csv").write_text("".join(["message,label\n", *new]))

    *commands, serve = map(shlex.split, commands_in(ROOT / "docs/start.md"))
    for command in commands:
        assert main(command) == 0, command
        if command[0] == "suggest":
            labelled = fill_in("labels.xlsx", old, most=60)
        if command[0] == "audit":
            (changed,) = fill_in("doubts.xlsx", {text: classes[old[text] == "billing"] for text in old}, 1)

    # Each filled row is trained on once, and the correction has replaced its row.
    stored = open_corpus(RunFolder("runs/four"), LabelSpace).train
    learned = [(row.text, row.labels[0]) for row in stored if row.text in labelled]
    assert sorted(text for text, _ in learned) == sorted(labelled)
    assert [text for text, label in learned if label != old[text]] == [changed]

    header, *answers = openpyxl.load_workbook("answers.xlsx").worksheets[0].values
    assert {"message", "prediction", "words", "similar"} <= set(header)
    with server_process(*serve[1:]) as server:
        (answer,) = server.post("/v1/predict", texts=[answers[0][header.index("message")]])["results"]
    assert {name for name in answer if name.startswith("p_")} == {f"p_{name}" for name in classes}
    assert answer["prediction"] == answers[0][header.index("prediction")]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "data"), [("jigsaw", "comments.csv"), ("flair", "corpus.txt")])
def test_examples(name, data):
    task = {"jigsaw": "classify", "flair": "lm"}[name]
    command = ["train", task, data, "--config", str(ROOT / f"examples/{name}.toml"), "--out", "run"]
    assert main([*command, "--max-steps", "2", *(["--max-length", "32"] if name == "jigsaw" else [])]) == 0


def test_the_settings_page_is_current():
    generator = runpy.run_path(str(ROOT / "docs/settings.py"))
    assert generator["PAGE"].read_text() == generator["page"](), "Run: python docs/settings.py"


def test_every_flag_that_the_manual_names_exists():
    flags = {word for line in surface() for word in line.split()}
    of_others = {"--index-url", "--nnodes", "--nproc-per-node", "--rdzv-backend", "--rdzv-endpoint", "--no-"}
    of_others |= {"--private"}  # of `hf upload`
    benchmarks = "".join(path.read_text() for path in ROOT.glob("benchmarks/**/*.py"))
    of_others |= set(re.findall(r'add_argument\(\s*"(--[a-z-]+)', benchmarks))
    for page in PAGES:
        assert set(re.findall(r"(?<![\w-])--[a-z][a-z0-9-]*", page.read_text())) <= flags | of_others, (
            page.name
        )


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"](docs/{page.name}) |" not in readme] == []


def test_links_lead_to_files_and_headings():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for path, _, anchor in (
            link.partition("#") for link in re.findall(r"\]\((?!http)(.+?)\)", page.read_text())
        ):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                assert re.search(f"(?im)^#+ {anchor.replace('-', '[ -]')}$", target.read_text()), (
                    page.name,
                    anchor,
                )
