"""Reading a report back."""

import html
import re
from pathlib import Path


def remarks(run):
    """The verdict's lines, each as its tone and its text."""
    page = Path(run, "report.html").read_text()
    verdict = re.search('(?s)id="verdict">(.*?)</section>', page)[1]
    return [
        (tone, html.unescape(text)) for tone, text in re.findall(r'(?s)<li class="(\w+)">(.*?)</li>', verdict)
    ]
