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
# One character of a script without spaces, with its combining marks; or a run of any other letters.
_TOKEN = regex.compile(
    rf"[[{_UNSPACED}]&&[\p{{L}}\p{{N}}]]\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+", regex.V1
)


def bleu_tokenizer(lang: str, references: Sequence[str]) -> str:
    """sacreBLEU's tokenizer for a bare language code. Without one, the script decides."""
    if lang in ("zh", "cmn", "yue"):
        return "zh"
    # Characters for Japanese: MeCab is an extra that would make scores depend on what is installed.
    if lang == "ja":
        return "char"
    text = "".join(references[:200])
    letters = len(regex.findall(r"\p{L}", text))
    unspaced = len(regex.findall(f"[{_UNSPACED}]", text))
    han = len(regex.findall(r"\p{Han}", text))
    if lang not in ("th", "lo", "km", "my", "bo") and unspaced <= letters / 2:
        return "13a"
    return "zh" if han > 0.9 * unspaced else "char"


def _metrics(lang: str, references: Sequence[str]) -> dict[str, Any]:
    from sacrebleu.metrics import BLEU, CHRF

    return {"bleu": BLEU(tokenize=bleu_tokenizer(lang, references), force=True), "chrf": CHRF()}


def translation(
    outputs: Sequence[str], references: Sequence[Sequence[str]], lang: str
) -> tuple[Scores, dict[str, str]]:
    """The scores and their signatures. Each output may have its own number of references."""
    streams = list(zip_longest(*references))  # all first references, all second ones, and so on
    metrics = _metrics(lang, streams[0])
    scores = {name: metric.corpus_score(outputs, streams).score for name, metric in metrics.items()}
    signatures = {name: str(metric.get_signature()) for name, metric in metrics.items()}
    return scores, signatures


def translation_rows(outputs: Sequence[str], references: Sequence[Sequence[str]], lang: str) -> list[Scores]:
    """Each row's counts of n-grams, whose sums `from_sums` scores."""
    streams = list(zip_longest(*references))
    metrics = _metrics(lang, streams[0])
    # sacreBLEU has no public way to a row's counts. Its own bootstrap uses this method and the one below.
    bleu_counts = metrics["bleu"]._extract_corpus_statistics(outputs, streams)
    chrf_counts = metrics["chrf"]._extract_corpus_statistics(outputs, streams)
    return [{"bleu": bleu, "chrf": chrf} for bleu, chrf in zip(bleu_counts, chrf_counts, strict=True)]


def from_sums(name: str, sums: np.ndarray) -> np.ndarray:
    """[cases, counts] to [cases] of "bleu" or "chrf"."""
    metric = _metrics("und", [])[name]
    return np.array([metric._compute_score_from_stats(counts).score for counts in sums.astype(int).tolist()])


class _EveryScriptTokenizer:
    """Words in lower case, or single characters where a script has no spaces. On ASCII, rouge-score's own."""

    def tokenize(self, text: str) -> list[str]:
        return _TOKEN.findall(unicodedata.normalize("NFC", text).lower())


def summary_rows(outputs: Sequence[str], references: Sequence[Sequence[str]]) -> list[Scores]:
    """Each output's ROUGE F1 against its best reference, without stemming."""
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(ROUGE, tokenizer=_EveryScriptTokenizer())
    rows = []
    for output, its_references in zip(outputs, references, strict=True):
        best = scorer.score_multi(its_references, output)
        rows.append({name: 100 * best[name].fmeasure for name in ROUGE})
    return rows


def summarization(rows: list[Scores]) -> Scores:
    """The means of what `summary_rows` gives."""
    return {name: sum(row[name] for row in rows) / len(rows) for name in ROUGE}
