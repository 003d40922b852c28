"""What the report and the card say of classification."""

from glotfit.report.reporting import Reporting

REPORTING = Reporting()
