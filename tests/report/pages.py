"""Reading a report back."""

import html
import re
from pathlib import Path


def _verdict(run):
    page = Path(run, "report.html").read_text()
    return re.sub("<small.*?</small>|</?code>", "", re.search('(?s)id="verdict">(.*?)</section>', page)[1])


def remarks(run):
    """The verdict's lines, each as its tone and its text."""
    lines = re.findall(r'(?s)<li class="(\w+)">(.*?)</li>', _verdict(run))
    return [(tone, html.unescape(text)) for tone, text in lines]


def next_step(run):
    return html.unescape(re.search("What next\\?</b> (.*?)</p>", _verdict(run))[1])
