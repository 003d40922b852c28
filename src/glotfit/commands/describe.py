from glotfit.commands.results import write_report_and_card as describe  # noqa: F401  # MOVED
