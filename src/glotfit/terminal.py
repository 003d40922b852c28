"""Makes text from the user's data safe to print."""

import re

# Half of a character, or a byte that could not be decoded. A string with one cannot be written as UTF-8.
SURROGATE = re.compile("[\ud800-\udfff]")
# C0 and C1 controls, line separators, bidirectional overrides and isolates, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, keep_newlines: bool = False) -> str:
    """`text` with every character that could steer a terminal shown as an escape."""

    def escape(match: re.Match[str]) -> str:
        return "\n" if keep_newlines and match[0] == "\n" else ascii(match[0])[1:-1]

    return _UNSAFE.sub(escape, text)


def excerpt(value: object, width: int = 40) -> str:
    """The printable start of a value, in quotes, for use in a message."""
    text = str(value)
    return f"'{printable(text[:width])}{'…' if len(text) > width else ''}'"
