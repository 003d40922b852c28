from glotfit.report.parts import EXAMPLES, NO_TEXTS, Example, Mark, Quote  # noqa: F401  # MOVED
from glotfit.report.parts import Remark, Section, language_fact, pair_languages  # noqa: F401  # MOVED
from glotfit.report.parts import Table as HtmlTable  # noqa: F401  # MOVED
