"""Guesses the encoding of text that is not UTF-8."""

import codecs
import re

# What spreadsheets and editors save. Rarer encodings would only win by chance, and can still be named.
_CANDIDATES = (
    *(f"cp{number}" for number in (850, 866, 874, 932, 949, *range(1250, 1259))),
    *("iso8859-2", "iso8859-5", "iso8859-7", "koi8-r", "koi8-u", "mac-roman", "gb18030", "big5", "euc-jp"),
)
_NOT_WESTERN = re.compile(r"[^\x00-\x7f\xa0à-ëí-ïñ-öù-üßÄÖÜÉÀ‘’“”„«»–—…€£°¡¿©®™]|\w[“”„…]\w|[à-ü]{3}")
_FEW = 12


def guess_legacy(sample: bytes) -> str | None:
    """The likeliest encoding of some lines that hold bytes over 127."""
    import chardet

    # Control characters would make the detector call the text binary.
    text = sample.translate(None, bytes(range(9)) + bytes(range(14, 32)))
    found = chardet.detect(text, include_encodings=_CANDIDATES, compat_names=False)["encoding"]
    guess = codecs.lookup(found).name if found else None
    # A few accents or curly quotes fit many encodings equally well, and then the commonest is the best bet.
    western = text.decode("cp1252", "replace")
    doubtful = guess in ("cp850", "mac-roman") or sum(byte > 127 for byte in text) <= _FEW
    return "cp1252" if doubtful and not _NOT_WESTERN.search(western) else guess
