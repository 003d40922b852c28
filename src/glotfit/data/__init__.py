"""From the user's files to rows: sources, formats, column roles, splits and findings."""

from glotfit.data.checks.tokens import tokenizer_findings
from glotfit.data.corpus import Corpus, load_corpus, load_split, read_inputs
from glotfit.data.findings import Finding
from glotfit.data.labels import LabelSpace
from glotfit.data.row import Row
from glotfit.data.specs import absolute_spec, spec_exists
from glotfit.data.split import Split
from glotfit.data.staging import stage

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
