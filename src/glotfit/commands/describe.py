"""Writing a finished run's report and its model's card."""

from glotfit.events import Notice, Notify
from glotfit.report import card
from glotfit.report.html.page import page
from glotfit.runs import disk
from glotfit.runs.folder import RunFolder
from glotfit.runs.results import Results


def describe(run: RunFolder, notify: Notify) -> None:
    results, path = Results(run), run.model / "README.md"
    snippet = card.own_snippet(path.read_text(encoding="utf-8", errors="replace")) if path.is_file() else None
    if snippet:
        with disk.new_file(path) as file:
            file.write(card.model_card(results.notes, snippet, results))
    else:
        notify(Notice(f"{path} is left as it is, as it was edited or is from an older glotfit."))
    with disk.new_file(run.report) as file:
        file.write(page(results))
