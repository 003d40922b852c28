"""Scores of generated text against references: BLEU, chrF and ROUGE, in every script."""

import unicodedata
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import regex

from glotfit.metrics.groups import Scores

ROUGE = ("rouge1", "rouge2", "rougeL")
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
_TOKEN = regex.compile(
    rf"[[{_UNSPACED}]&&[\p{{L}}\p{{N}}]]\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+", regex.V1
)


def bleu_tokenizer(lang: str, references: Sequence[str]) -> str:
    """sacreBLEU's tokenizer for a bare language code. Without one, the script decides."""
    if lang in ("zh", "cmn", "yue"):
        return "zh"
    text = "".join(references[:200])
    letters, unspaced, han = (len(regex.findall(p, text)) for p in (r"\p{L}", f"[{_UNSPACED}]", r"\p{Han}"))
    if lang not in ("ja", "th", "lo", "km", "my", "bo") and unspaced <= letters / 2:
        return "13a"
    # Characters for Japanese: MeCab is an extra that would make scores depend on what is installed.
    return "zh" if lang != "ja" and han > 0.9 * unspaced else "char"


def _metrics(lang: str, references: Sequence[str]) -> dict[str, Any]:
    from sacrebleu.metrics import BLEU, CHRF

    return {"bleu": BLEU(tokenize=bleu_tokenizer(lang, references), force=True), "chrf": CHRF()}


def translation(
    outputs: Sequence[str], references: Sequence[Sequence[str]], lang: str
) -> tuple[Scores, dict[str, str]]:
    """The scores and their signatures. Each output may have its own number of references."""
    streams = list(zip_longest(*references))
    metrics = _metrics(lang, streams[0])
    scores = {name: metric.corpus_score(outputs, streams).score for name, metric in metrics.items()}
    return scores, {name: str(metric.get_signature()) for name, metric in metrics.items()}


def translation_rows(outputs: Sequence[str], references: Sequence[Sequence[str]], lang: str) -> list[Scores]:
    """Each row's counts, whose sums `from_sums` scores. sacreBLEU's own bootstrap uses these methods too."""
    streams = list(zip_longest(*references))
    bleu, chrf = (
        own._extract_corpus_statistics(outputs, streams) for own in _metrics(lang, streams[0]).values()
    )
    return [{"bleu": first, "chrf": second} for first, second in zip(bleu, chrf, strict=True)]


def from_sums(name: str, sums: np.ndarray) -> np.ndarray:
    """[cases, counts] to [cases] of "bleu" or "chrf"."""
    metric = _metrics("und", [])[name]
    return np.array([metric._compute_score_from_stats(own).score for own in sums.astype(int).tolist()])


class _EveryScript:
    """Words in lower case, or single characters where a script has no spaces. On ASCII, rouge-score's own."""

    def tokenize(self, text: str) -> list[str]:
        return _TOKEN.findall(unicodedata.normalize("NFC", text).lower())


def summary_rows(outputs: Sequence[str], references: Sequence[Sequence[str]]) -> list[Scores]:
    """Each output's F1 against its best reference, without stemming."""
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(ROUGE, tokenizer=_EveryScript())
    rows = (scorer.score_multi(several, output) for output, several in zip(outputs, references, strict=True))
    return [{name: 100 * row[name].fmeasure for name in ROUGE} for row in rows]


def summarization(rows: list[Scores]) -> Scores:
    return {name: sum(row[name] for row in rows) / len(rows) for name in ROUGE}
