"""Greedy and beam search, with the results of transformers' `generate`. Finished rows leave the batch.

The beams are kept on the host, which reads the device once in each step.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from glotfit.models.packed.encoder_decoder import PackedEncoderDecoder
from glotfit.models.packed.incremental import IncrementalDecoder
from glotfit.models.packed.token_loss import softmax_block_rows
from glotfit.models.sequences import Sequences, to_device

# The generation settings that this search follows, or that do not bear on it.
_SUPPORTED_SETTINGS = {
    "num_beams",
    "max_new_tokens",
    "decoder_start_token_id",
    "forced_bos_token_id",
    "eos_token_id",
    "pad_token_id",
    "bad_words_ids",
    "no_repeat_ngram_size",
    "transformers_version",
}


@dataclass(frozen=True)
class Rules:
    """What a search may generate."""

    start: int  # the token that the decoder starts from
    forced: int | None  # the first token that it must generate
    end: int
    beams: int
    limit: int  # of new tokens
    banned: list[int]
    no_repeat_ngram_size: int | None

    def restrict(self, log_probs: Tensor, generated: Tensor) -> None:
        """Rule tokens out of `log_probs`, [beams, vocabulary]. `generated` is [beams, length]."""
        size = self.no_repeat_ngram_size
        if size and generated.shape[1] >= size:
            ngrams = generated.unfold(1, size, 1)  # [beams, n-grams, size]
            # An earlier n-gram that begins with the newest tokens must not be completed again.
            would_repeat = (ngrams[:, :, :-1] == ngrams[:, -1:, 1:]).all(2)
            beams, starts = would_repeat.nonzero(as_tuple=True)
            places = beams * log_probs.shape[1] + ngrams[beams, starts, -1]
            log_probs.view(-1).index_fill_(0, to_device(places.numpy(), log_probs.device), -torch.inf)
        if self.banned:
            log_probs.index_fill_(1, to_device(np.array(self.banned), log_probs.device), -torch.inf)
        if self.forced is not None and generated.shape[1] == 1:
            log_probs.fill_(-torch.inf)
            log_probs[:, self.forced].zero_()


class _Hypothesis(NamedTuple):
    """A finished output."""

    score: float  # the mean log-probability of its tokens
    ids: list[int]


class _Candidates(NamedTuple):
    """Each row's best continuations, best first. All are [rows, candidates], and on the host."""

    scores: Tensor  # summed log-probabilities
    parents: Tensor  # the beams that they go on from, numbered through all rows
    tokens: Tensor


def can_follow(config: Any) -> bool:
    """Whether `generate` can do all that a generation_config.json asks. An edited one may ask for more."""
    bans_single_tokens = all(len(word) == 1 for word in config.bad_words_ids or [])
    has_one_end_token = isinstance(config.eos_token_id, int)
    return bans_single_tokens and has_one_end_token and config.to_diff_dict().keys() <= _SUPPORTED_SETTINGS


def generate(
    network: PackedEncoderDecoder,
    source: Sequences,
    config: Any,
    *,
    start: int,
    forced: int | None,
    beams: int,
    limit: int,
) -> list[list[int]]:
    """Each row's tokens, from `start` to the end token or the limit. `config` is the generation config."""
    end = config.eos_token_id
    banned = [word[0] for word in config.bad_words_ids or [] if word[0] != end]
    rules = Rules(start, forced, end, beams, limit, banned, config.no_repeat_ngram_size)
    return search(IncrementalDecoder(network, source), len(source), rules, source.device)


def search(
    decode: Callable[[Tensor, Tensor, Tensor], Tensor], row_count: int, rules: Rules, device: torch.device
) -> list[list[int]]:
    """The best output of each row. `decode` is an `IncrementalDecoder`."""
    finished: list[list[_Hypothesis]] = [[] for _ in range(row_count)]
    active = list(range(row_count))  # the rows that are still in the batch
    scores = torch.zeros(row_count, 1)  # [rows, beams]; a row starts with one beam
    generated = torch.full((row_count, 1), rules.start)  # [rows x beams, length]
    parents = torch.arange(row_count)
    kept_rows = parents

    for length in range(1, rules.limit + 1):
        newest = generated[:, -1].view(scores.shape).contiguous()
        logits = decode(*(to_device(values.numpy(), device) for values in (newest, parents, kept_rows)))
        candidates = _best_candidates(logits, generated, scores, rules)

        # A candidate that ends is finished, if it is among its row's best.
        ends = (candidates.tokens == rules.end) | (length == rules.limit)
        for row, rank in ends[:, : rules.beams].nonzero().tolist():
            ids = generated[candidates.parents[row, rank]].tolist()
            ids.append(int(candidates.tokens[row, rank]))
            finished[active[row]].append(_Hypothesis(float(candidates.scores[row, rank] / length), ids))

        # The best of the others are the next beams.
        open_scores = candidates.scores.masked_fill(ends, -torch.inf)
        scores, ranks = open_scores.topk(min(rules.beams, open_scores.shape[1]))
        best_open = (scores[:, 0] / length).tolist()
        going_on = [
            row for row, score in enumerate(best_open) if _can_improve(finished[active[row]], score, rules)
        ]
        if not going_on:
            break
        active = [active[row] for row in going_on]
        kept_rows = torch.tensor(going_on)
        scores = scores[kept_rows]
        parents = candidates.parents.gather(1, ranks)[kept_rows].flatten()
        tokens = candidates.tokens.gather(1, ranks)[kept_rows]
        generated = torch.cat([generated[parents], tokens.view(-1, 1)], 1)

    return [max(hypotheses, key=lambda hypothesis: hypothesis.score).ids for hypotheses in finished]


def _can_improve(finished: list[_Hypothesis], best_open_score: float, rules: Rules) -> bool:
    """A row goes on while its best open beam is ahead of the last finished one that would be kept."""
    scores = sorted((hypothesis.score for hypothesis in finished), reverse=True)
    return len(scores) < rules.beams or best_open_score > scores[rules.beams - 1]


def _best_candidates(logits: Tensor, generated: Tensor, scores: Tensor, rules: Rules) -> _Candidates:
    """`logits` is [rows x beams, vocabulary], and `scores` is [rows, beams]."""
    rows, beams = scores.shape
    # Each beam may end here, so twice as many candidates leave enough that go on.
    wanted = 1 if rules.beams == 1 else 2 * rules.beams
    count = min(wanted, logits.shape[1])

    block_rows = softmax_block_rows(logits)
    best_of_blocks = []
    for block, block_generated in zip(logits.split(block_rows), generated.split(block_rows), strict=True):
        block_log_probs = block.float().log_softmax(-1)
        rules.restrict(block_log_probs, block_generated)
        best_of_blocks.append(block_log_probs.topk(count))
    log_probs = torch.cat([best.values for best in best_of_blocks])  # [rows x beams, count]
    tokens = torch.cat([best.indices for best in best_of_blocks])

    scores_so_far = to_device(scores.numpy(), logits.device).view(-1, 1)
    totals = (log_probs + scores_so_far).view(rows, -1)  # [rows, beams x count]
    best_totals, columns = totals.topk(count)
    best_tokens = tokens.view(rows, -1).gather(1, columns)

    # One read for all three. fp32 holds whole numbers exactly up to 16 million.
    best_totals, columns, best_tokens = torch.stack([best_totals, columns.float(), best_tokens.float()]).cpu()
    first_beam_of_row = torch.arange(rows)[:, None] * beams
    return _Candidates(best_totals, first_beam_of_row + columns.long() // count, best_tokens.long())
