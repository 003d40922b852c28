"""Writing a finished run's report and its model's card."""

from glotfit.events import Notice, Notify
from glotfit.progress import phase
from glotfit.report.card import model_card, unedited_snippet
from glotfit.report.html.page import page
from glotfit.runs import disk
from glotfit.runs.folder import RunFolder
from glotfit.runs.results import Results


def describe(run: RunFolder, notify: Notify) -> None:
    """Write both from the run's files alone. A card that the user edited stays."""
    results = Results(run)
    card = run.model / "README.md"
    snippet = None
    if card.is_file():
        snippet = unedited_snippet(card.read_text(encoding="utf-8", errors="replace"))
    if snippet:
        snippet = results.spec.reporting().card_code(results.info, snippet)
        with disk.new_file(card) as file:
            file.write(model_card(results.info, snippet, results))
    else:
        notify(
            Notice(f"{run}/model/README.md is left as it is, as it was edited or is from an older glotfit.")
        )
    with phase("Writing the report"), disk.new_file(run.report) as file:
        file.write(page(results))
