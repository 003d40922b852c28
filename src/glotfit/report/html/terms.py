"""The terms of the field that the report uses, and what they mean to a reader from outside it."""

import re

# Each term, the pattern that finds it, and its meaning. One that has no pattern is found as it is written.
_TERMS = [
    ("Test rows", r"test (row|document|text)", "Examples that the model never learned from."),
    (
        "Validation rows",
        r"validation",
        "Examples that were set aside to choose the best weights, so their scores lean a little high.",
    ),
    ("False alarm", None, "The model gave a label to a text that does not have it."),
    ("Span", r"spans?\b", "A stretch of text with a type, such as a name."),
    ("Accuracy", r"(?<!retrieval )accuracy", "The share of texts whose answer is right."),
    ("Precision", None, "Of the times that the model gives a label, the share that is right."),
    ("Recall", r"recall(?!@)", "Of the true cases of a label, the share that the model finds."),
    (
        "Macro F1",
        None,
        "One mark from 0 to 1 for both misses and false alarms, in which every label counts alike.",
    ),
    ("F1", r"(?<!macro )f1", "One mark from 0 to 1 that falls with both misses and false alarms."),
    (
        "ROC AUC",
        r"roc\b",
        "The chance that a text with the label gets a higher probability than one without. 0.5 is guessing. "
        "It judges the order, and not the answers.",
    ),
    (
        "Likely range",
        r"\(likely |interval",
        "Where the score on all texts of this kind lies, with 95% confidence.",
    ),
    ("Within noise", None, "The difference is small enough to be luck in the choice of rows."),
    ("Majority baseline", None, "Always giving the commonest label."),
    ("Mean baseline", None, "Always giving the average of the training labels."),
    ("Linear baseline", None, "A simple model that trains in seconds, and that this one ought to beat."),
    ("Starting model", None, "The pretrained model, before it learned from this data."),
    ("Teacher", None, "The larger model that this one, its student, learned to imitate."),
    ("Threshold", None, "The probability from which the model gives a label."),
    (
        "Calibration",
        r"calibrat(ed|ion)",
        "Adjusting probabilities so that 0.8 comes true about 8 times in 10.",
    ),
    ("Abstaining", r"abstain", "Giving no answer where the model is unsure."),
    ("Coverage", None, "The share of texts that the model answers."),
    (
        "Overfitting",
        r"overfit",
        "Learning the training rows by heart, in ways that do not carry over to new ones.",
    ),
    ("Loss", r"loss\b", "The error that training tries to lower."),
    ("Step", r"steps?\b", "One update of the model's weights, from one batch of rows."),
    ("Epoch", None, "One pass through all the training rows."),
    ("Out of fold", None, "Each row was scored by a model that had learned from the other rows only."),
    (
        "Self-training",
        None,
        "Learning from unlabelled texts too, with the labels that a first model gave them.",
    ),
    (
        "Pearson correlation",
        None,
        "How closely predictions follow the labels. 1 is perfect, and 0 not at all.",
    ),
    ("Spearman correlation", None, "How closely the model's order follows the true one. 1 is perfect."),
    ("MAE", r"mae\b", "The average size of an error, in the label's own units."),
    ("RMSE", None, "The typical size of an error, in the label's own units. Large errors count more."),
    ("Cosine", None, "How alike two texts' vectors are. 1 is the same."),
    ("Retrieval accuracy", None, "How often a text's nearest neighbour is its true partner."),
    ("Alignment error", None, "How poorly true pairs stand out from false ones. Lower is better."),
    ("nDCG@10", None, "A mark from 0 to 1 for how near the top of ten hits the right answers are."),
    (
        "Recall@1, recall@10",
        r"recall@",
        "The share of right answers that are in the first hit, or the first ten.",
    ),
    ("MRR@10", None, "1 if the first hit is right, 1/2 if the second is the first right one, and so on."),
    ("Reference", None, "What the data says that the output should be."),
    ("BLEU", None, "From 0 to 100, how many runs of words the outputs share with their references."),
    ("chrF", None, "From 0 to 100, how many runs of letters the outputs share with their references."),
    (
        "ROUGE",
        None,
        "From 0 to 100, the overlap with a reference: of words (1), word pairs (2) or word order (L).",
    ),
    ("Perplexity", None, "The model is as unsure of the next token as if it chose among this many."),
    ("Bits per character", None, "How surprised the model is by the text. Lower is better."),
]


class Glossary:
    """It gives each meaning once, so a page asks it in reading order."""

    def __init__(self) -> None:
        self._unexplained = {term: (pattern or re.escape(term), meaning) for term, pattern, meaning in _TERMS}

    def new_in(self, *texts: str) -> dict[str, str]:
        """The terms that first appear in these texts, in the order that they do, with their meanings."""
        text = "\n".join(texts)
        places = {
            term: found.start()
            for term, (pattern, _) in self._unexplained.items()
            if (found := re.search(rf"(?<!\w)(?:{pattern})", text, re.IGNORECASE))
        }
        return {term: self._unexplained.pop(term)[1] for term in sorted(places, key=places.__getitem__)}
