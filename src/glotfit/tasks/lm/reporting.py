"""What the report and the card say of language modelling."""

from glotfit.report.reporting import Reporting

REPORTING = Reporting()
