"""Guesses the encoding of text that is not UTF-8."""


def guess_legacy(sample: bytes) -> str | None:
    from charset_normalizer import from_bytes

    best = from_bytes(sample).best()
    return best.encoding if best else None
