"""What was public stays, and nothing becomes public unnoticed."""

from tests.stored.public import PINNED, surface


def test_the_public_names_and_flags_are_the_pinned_ones():
    pinned, now = set(PINNED.read_text().splitlines()), set(surface())
    assert not pinned - now, "Programs rely on these. Put them back."
    assert not now - pinned, "These are new and will be kept for good: python -m tests.stored.public"
