"""A task can bring its own roles and rows, with no change to the data layer."""

import json
import subprocess
import sys

from glotfit.config.data import DataOptions
from glotfit.data import load_corpus, read_inputs
from glotfit.data.columns import names
from glotfit.data.rows.builders import RowBuilder
from glotfit.data.spec import DataSpec


class SpanOptions(DataOptions):
    spans: str | None = None


class SpanBuilder(RowBuilder):
    def examples(self, cells, number):
        (row,) = super().examples(cells, number)
        row.extra = tuple(map(tuple, cells[self.opened.roles.index("spans")]))
        return [row]


class SpanReading(DataSpec):
    shape = "labelled"
    answer_roles = ("spans",)

    def infer_roles(self, roles):
        roles.settle("spans", roles.named((names.words("entities"),)))
        super().infer_roles(roles)

    def row_builder(self, opened, labels):
        return SpanBuilder(opened)


def test_a_task_with_a_role_and_a_builder_of_its_own(write, tmp_path):
    records = [{"text": f"Room {n}", "entities": [[0, 4, "A"]], "marks": [[5, 6, "B"]]} for n in range(20)]
    name = write("a.jsonl", "\n".join(map(json.dumps, records)))
    reading = SpanReading("spans")
    inferred = load_corpus(reading, [name], SpanOptions(), workdir=tmp_path)
    named = load_corpus(reading, [name], SpanOptions(spans="marks"), workdir=tmp_path)
    assert (inferred.columns, inferred.split_sizes()) == (
        {"text": "text", "spans": "entities"},
        {"train": 18, "valid": 2},
    )
    assert {row.extra for row in inferred.valid} == {((0, 4, "A"),)}
    assert {row.extra for row in named.train} == {((5, 6, "B"),)}
    assert inferred.train.fingerprint != named.train.fingerprint
    assert len(list(read_inputs(reading, [name], SpanOptions(), notify=print))) == 20


def test_no_reading_imports_torch():
    code = (
        "import sys; from glotfit.tasks import TASKS, task_spec\n"
        "for name in TASKS: task_spec(name).data_spec()\n"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
