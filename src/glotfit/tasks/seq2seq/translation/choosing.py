"""Whether a new translator splits sentences and marks placeholders, judged by its training pairs.

The task also serves pairs that are no translations, such as questions and their SQL, which need neither.
"""

from collections.abc import Sequence

from glotfit.data import Row
from glotfit.data.findings import counted
from glotfit.data.placeholders import counterparts, find_placeholders
from glotfit.data.rows.row import UNDETERMINED
from glotfit.events import Notice, Notify
from glotfit.tasks.seq2seq.codes import base_language
from glotfit.tasks.seq2seq.translation import spans

JUDGED_ROWS = 2000
# Fewer odd pairs than this share are noise, and not the nature of the data.
_NOTABLE_SHARE = 0.05


def should_protect(rows: Sequence[Row], notify: Notify) -> bool:
    """Unless the targets mostly have other placeholders than their sources."""
    sides = [(find_placeholders(row.text), find_placeholders(row.targets[0])) for row in rows]
    with_some = [(source, target) for source, target in sides if source or target]
    differing = sum(counterparts(source, target) is None for source, target in with_some)
    if 2 * differing > len(with_some) and differing >= _NOTABLE_SHARE * len(rows):
        notify(
            Notice(
                "Most targets have other placeholders, tags or code than their sources, so these are learned "
                "as plain text. --protect-placeholders keeps a source's in its translation."
            )
        )
        return False
    if differing:
        notify(
            Notice(
                f"In {differing:,} of {counted(len(rows), 'sampled pair')}, the two sides have different "
                "placeholders. Such pairs are learned as they are written."
            )
        )
    return True


def should_split(rows: Sequence[Row], notify: Notify) -> bool:
    """Unless the model will learn whole passages, or to make one sentence of several."""
    passages = [row for row in rows if _has_several_sentences(row.text, row.lang)]
    merged = sum(not _has_several_sentences(row.targets[0], row.target_lang) for row in passages)
    if 2 * len(passages) > len(rows):
        reason = "Most sources have several sentences"
    elif 2 * merged > len(passages) and merged >= _NOTABLE_SHARE * len(rows):
        reason = "Sources of several sentences mostly have a target of one"
    else:
        return True
    notify(Notice(f"{reason}, so the model will be given each text whole if it fits. See --split-sentences."))
    return False


def _has_several_sentences(text: str, lang: str) -> bool:
    blocks = spans.blocks(spans.Span.of(text, find_placeholders(text)), wrapped=False)
    code = base_language(lang or UNDETERMINED)
    return len(spans.to_translate(part for block in blocks for part in spans.sentences(block, code))) > 1
