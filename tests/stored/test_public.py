"""What the manual has shown stays."""

from tests.stored.public import PINNED, shown_in_the_manual, surface


def test_the_pinned_names_and_flags_exist():
    assert not set(PINNED.read_text().splitlines()) - set(surface()), "Programs rely on these. Put them back."


def test_what_the_manual_shows_is_pinned():
    new = shown_in_the_manual() - set(PINNED.read_text().splitlines())
    assert not new, "These will be kept for good: python -m tests.stored.public"
