"""From the user's files to rows: sources, formats, column roles, splits and findings."""

from glotfit.data.checks.tokens import tokenizer_findings
from glotfit.data.corpus import Corpus, load_corpus, load_split, read_inputs
from glotfit.data.findings import Finding
from glotfit.data.rows.labels import LabelSpace
from glotfit.data.rows.row import Row
from glotfit.data.rows.split import Split
from glotfit.data.sources.specs import absolute_spec, spec_exists
from glotfit.data.sources.staging import stage

__all__ = [
    "Corpus",
    "Finding",
    "LabelSpace",
    "Row",
    "Split",
    "absolute_spec",
    "load_corpus",
    "load_split",
    "read_inputs",
    "spec_exists",
    "stage",
    "tokenizer_findings",
]
