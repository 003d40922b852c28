"""Scores of generated text against references: BLEU, chrF and ROUGE, in every script."""

import unicodedata
from collections.abc import Sequence
from itertools import zip_longest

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


def translation(
    outputs: Sequence[str], references: Sequence[Sequence[str]], lang: str
) -> tuple[Scores, dict[str, str]]:
    """The scores and their signatures. Each output may have its own number of references."""
    from sacrebleu.metrics import BLEU, CHRF

    streams = list(zip_longest(*references))
    metrics = {"bleu": BLEU(tokenize=bleu_tokenizer(lang, streams[0]), force=True), "chrf": CHRF()}
    scores = {name: metric.corpus_score(outputs, streams).score for name, metric in metrics.items()}
    return scores, {name: str(metric.get_signature()) for name, metric in metrics.items()}


class _EveryScript:
    """Words in lower case, or single characters where a script has no spaces. On ASCII, rouge-score's own."""

    def tokenize(self, text: str) -> list[str]:
        return _TOKEN.findall(unicodedata.normalize("NFC", text).lower())


def summarization(outputs: Sequence[str], references: Sequence[Sequence[str]]) -> Scores:
    """The mean F1 against each output's best reference, without stemming."""
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(ROUGE, tokenizer=_EveryScript())
    rows = [scorer.score_multi(several, output) for output, several in zip(outputs, references, strict=True)]
    return {name: 100 * sum(row[name].fmeasure for row in rows) / len(rows) for name in ROUGE}
