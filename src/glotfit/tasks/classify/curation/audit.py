"""`audit`: how likely each label is to be wrong, given the logits of models that did not learn from its row.

Confident learning has the same evidence, and counts it by thresholds. Here a model of the noise weighs it.
A row's true label follows a weighted sum of the models' logits. Then, at a rate that depends on the
language, that label is replaced by one that ignores the text. Fitting both steps at once tells a model that
is unsure from a label that is wrong: only the second step explains a label that the models are sure is
another.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from rich.console import Console
from torch import Tensor, nn

from glotfit.data import Corpus, Row
from glotfit.data.findings import counted, listed
from glotfit.metrics.blocks import row_slices
from glotfit.metrics.classification import decisions, prior_logits
from glotfit.metrics.groups import has_languages, members
from glotfit.report.terminal.tables import plain_table
from glotfit.tasks.classify.data import labels_of, training_targets
from glotfit.tasks.classify.decisions import named
from glotfit.terminal import printable

# Below this, the texts tell too little of their labels to contradict them.
LEAST_EXPLAINED = 0.1
_SCORE_DECIMALS = 4
# Where the data does not tell, about one label in fifty is taken to be replaced.
_USUAL_LOGIT_OF_RATE = -4.0
# Standard deviations of the priors. A language with few rows stays near the others.
_RATE_SPREAD = 1.5
_LANGUAGE_RATE_SPREAD = 1.0
_LANGUAGE_WEIGHT_SPREAD = 0.3
_BIAS_SPREAD = 0.5
_MOST_ITERATIONS = 60
_MOST_FITTED_NUMBERS = 2_000_000
_LEAST_FITTED_ROWS = 1000


@dataclass(frozen=True)
class Estimate:
    """Of one language."""

    rows: int
    wrong: float  # the expected number of rows with a wrong label
    explained: float  # the share of the labels' cross-entropy that reading the texts removes


class Audit:
    """The verdicts on a corpus's training rows. Of soft labels, the majority's label is judged."""

    def __init__(self, corpus: Corpus, logits: np.ndarray) -> None:
        """`logits` is [models, rows, labels], from models that did not learn from the row."""
        self.rows = corpus.train
        self.labels = labels_of(corpus)
        multilabel = self.labels.kind == "multilabel"
        self.given = decisions(training_targets(corpus), multilabel)
        self.langs = [row.key for row in self.rows]
        numbers = {lang: number for number, lang in enumerate(corpus.lang_counts)}
        lang_numbers = np.array([numbers[lang] for lang in self.langs])
        self.verdicts = judge_labels(logits, self.given, lang_numbers, multilabel)

    def most_doubtful(self, count: int | None) -> list[tuple[Row, dict[str, Any]]]:
        """Rows with their output columns, the worst first. By default as many as are probably wrong."""
        wrong = self.verdicts.wrong
        if count is None:
            count = max(round(wrong.sum()), int((wrong >= 0.5).sum()))
        positions = np.argsort(-wrong, kind="stable")[:count].tolist()
        wanted = set(positions)
        rows = {position: row for position, row in enumerate(self.rows) if position in wanted}
        return [(rows[position], self._columns(position)) for position in positions]

    def _columns(self, position: int) -> dict[str, Any]:
        return {
            "label": named(self.labels, self.given[position]),
            "suggested": named(self.labels, self.verdicts.suggested[position]),
            "score": round(float(self.verdicts.wrong[position]), _SCORE_DECIMALS),
        }

    def estimates(self) -> dict[str, Estimate]:
        """By language."""
        verdicts = self.verdicts
        return {
            lang: Estimate(
                rows=len(positions),
                wrong=float(verdicts.wrong[positions].sum()),
                explained=float(1 - verdicts.loss[positions].sum() / verdicts.guessing_loss[positions].sum()),
            )
            for lang, positions in members(self.langs).items()
        }


def print_estimates(by_lang: dict[str, Estimate], shown: int, wanted: int | None, console: Console) -> None:
    """`shown` rows are listed, and `wanted` is `--count`."""
    if len(by_lang) > 1:
        table = plain_table(["language"], ["rows", "estimated wrong", "share"])
        for lang, estimate in by_lang.items():
            share = estimate.wrong / estimate.rows
            table.add_row(printable(lang), f"{estimate.rows:,}", f"{estimate.wrong:,.0f}", f"{share:.1%}")
        console.print(table, soft_wrap=False)

    rows = sum(estimate.rows for estimate in by_lang.values())
    wrong = sum(estimate.wrong for estimate in by_lang.values())
    summary = f"Estimated wrong labels: {wrong:,.0f} in {counted(rows, 'row')} ({wrong / rows:.1%})."
    if not shown:
        summary += " No row is listed. To see the most doubtful ones anyway, give --count."
    elif wanted and wanted > shown:
        summary += f" All are listed, as there are fewer than --count {wanted}."
    else:
        summary += f" The list has {counted(shown, 'row')}, the most doubtful first."
    console.print(summary)

    if unclear := [lang for lang, estimate in by_lang.items() if estimate.explained < LEAST_EXPLAINED]:
        where = f" in {listed(unclear)}" if has_languages(by_lang) else ""
        console.print(
            f"Warning: The labels{printable(where)} could hardly be told from their texts, so wrong ones go "
            "unseen and the estimate means little. Add rows, or audit a run that was trained with --folds.",
            style="yellow",
        )


# The model of the noise


@dataclass(frozen=True)
class Verdicts:
    """Each array has an entry for each row."""

    wrong: np.ndarray  # the probability that its label, or any of its labels, is wrong
    suggested: np.ndarray  # [rows, labels], true for the likeliest labels other than its own
    loss: np.ndarray  # the cross-entropy of its labels as they are given
    guessing_loss: np.ndarray  # the same, for one who knows only how common each label is


class _NoiseModel(nn.Module):
    """All its parameters start at 0, the centre of their priors."""

    def __init__(self, models: int, languages: int, priors: np.ndarray, multilabel: bool) -> None:
        super().__init__()
        self.multilabel = multilabel
        self.prior = torch.from_numpy(prior_logits(priors, multilabel)).double()  # [labels]
        self.log_weights = _zeros(models)
        self.language_log_weights = _zeros(models, languages)
        self.bias = _zeros(len(priors))
        self.rate = _zeros()
        self.language_rates = _zeros(languages)
        self.replacement_bias = _zeros(len(priors))  # which labels are given by mistake

    def true_logits(self, logits: Tensor, langs: Tensor) -> Tensor:
        """[models, rows, labels] to [rows, labels]."""
        weights = (self.log_weights[:, None] + self.language_log_weights[:, langs]).exp() / len(logits)
        # Each model knows how common the labels are, which must count only once.
        evidence = logits - self.prior
        return (weights[:, :, None] * evidence).sum(0) + self.prior + self.bias

    def forward(self, true_logits: Tensor, given: Tensor, langs: Tensor) -> tuple[Tensor, Tensor]:
        """The log probabilities of getting the given answer rightly, and wrongly. Each is [rows, answers].

        A row has one answer, or a yes or no for each label if it may have several.
        """
        is_true = self.log_probability(true_logits, given)
        is_false = self._log_probability_of_others(true_logits, given)
        rate = (_USUAL_LOGIT_OF_RATE + self.rate + self.language_rates[langs])[:, None]
        is_drawn = F.logsigmoid(rate) + self.log_probability(self.prior + self.replacement_bias, given)
        # A replacement may happen to be the true label.
        return is_true + torch.logaddexp(F.logsigmoid(-rate), is_drawn), is_false + is_drawn

    def log_probability(self, logits: Tensor, given: Tensor) -> Tensor:
        """[rows, answers]. The logits may be the same [labels] for all rows."""
        if self.multilabel:
            return F.logsigmoid(torch.where(given, logits, -logits))
        return (logits.log_softmax(-1) * given).sum(1, keepdim=True)

    def _log_probability_of_others(self, logits: Tensor, given: Tensor) -> Tensor:
        if self.multilabel:
            return self.log_probability(logits, ~given)
        return logits.log_softmax(1).masked_fill(given, -torch.inf).logsumexp(1, keepdim=True)

    def penalty(self) -> Tensor:
        """The negative log of the priors."""
        standardized = [
            self.log_weights,
            self.language_log_weights / _LANGUAGE_WEIGHT_SPREAD,
            self.bias / _BIAS_SPREAD,
            self.rate / _RATE_SPREAD,
            self.language_rates / _LANGUAGE_RATE_SPREAD,
            self.replacement_bias,
        ]
        return torch.stack([values.square().sum() for values in standardized]).sum() / 2


def _zeros(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape, dtype=torch.float64))


def judge_labels(logits: np.ndarray, given: np.ndarray, langs: np.ndarray, multilabel: bool) -> Verdicts:
    """`logits` is [models, rows, labels], and `given` [rows, labels] of booleans. `langs` count from 0."""
    rows, labels = given.shape
    # Half a row keeps the logit of a label finite that no row has, or every row.
    priors = (given.sum(0) + 0.5) / (rows + 1)
    model = _NoiseModel(len(logits), int(langs.max()) + 1, priors, multilabel)

    def tensors(positions: np.ndarray | slice) -> tuple[Tensor, Tensor, Tensor]:
        parts = logits[:, positions].astype(np.float64), given[positions], langs[positions].astype(np.int64)
        return torch.from_numpy(parts[0]), torch.from_numpy(parts[1]), torch.from_numpy(parts[2])

    most_rows = max(_LEAST_FITTED_ROWS, _MOST_FITTED_NUMBERS // labels)
    _fit(model, *tensors(np.random.default_rng(0).permutation(rows)[:most_rows]))
    blocks = [_verdicts(model, *tensors(block)) for block in row_slices(rows, labels)]
    return Verdicts(*(np.concatenate(arrays) for arrays in zip(*blocks, strict=True)))


def _fit(model: _NoiseModel, logits: Tensor, given: Tensor, langs: Tensor) -> None:
    optimizer = torch.optim.LBFGS(
        model.parameters(), max_iter=_MOST_ITERATIONS, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        rightly, wrongly = model(model.true_logits(logits, langs), given, langs)
        loss = (model.penalty() - torch.logaddexp(rightly, wrongly).sum()) / len(given)
        loss.backward()
        return loss.detach()

    optimizer.step(objective)


@torch.no_grad()
def _verdicts(model: _NoiseModel, logits: Tensor, given: Tensor, langs: Tensor) -> list[np.ndarray]:
    """The fields of `Verdicts` for these rows."""
    true_logits = model.true_logits(logits, langs)
    rightly, wrongly = model(true_logits, given, langs)
    log_odds = wrongly - rightly  # [rows, answers]
    any_is_wrong = -F.logsigmoid(-log_odds).sum(1).expm1()

    if model.multilabel:
        most_doubtful = F.one_hot(log_odds.argmax(1), given.shape[1]).bool()
        suggested = given ^ (most_doubtful | (log_odds > 0))
    else:
        suggested = F.one_hot(true_logits.masked_fill(given, -torch.inf).argmax(1), given.shape[1]).bool()

    loss = -torch.logaddexp(rightly, wrongly).sum(1)
    guessing_loss = -model.log_probability(model.prior, given).sum(1)
    return [values.numpy() for values in (any_is_wrong, suggested, loss, guessing_loss)]
