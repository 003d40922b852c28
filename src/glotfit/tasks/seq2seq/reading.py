"""How the rows for translation and summarization are read."""

from glotfit.data.reading import Reading

TRANSLATE_READING = Reading("translate", "pairs")
SUMMARIZE_READING = Reading("summarize", "pairs")
