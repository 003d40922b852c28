"""What the report and the card say of embedding."""

from glotfit.report.reporting import Reporting

REPORTING = Reporting()
