"""What the report and the card say of translation and summarization."""

from glotfit.report.reporting import Reporting

TRANSLATE_REPORTING = Reporting()
SUMMARIZE_REPORTING = Reporting()
