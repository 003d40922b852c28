"""Greedy and beam search, with the results of transformers' `generate`. Finished rows leave the batch.

The beams are kept on the host, which reads the device once in each step.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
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
    "min_length",
    "min_new_tokens",
    "forced_eos_token_id",
    "length_penalty",
    "early_stopping",
    "transformers_version",
}
# On a CPU, the largest logits are sought among the runs of this many tokens that have the largest maxima.
_RUN_TOKENS = 128

# An `IncrementalDecoder`.
Decode = Callable[[Tensor, Tensor, Tensor], Iterable[Tensor]]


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
    least: int = 0  # of new tokens before the end token
    forced_last: int | None = None  # the token at the limit
    length_penalty: float = 1.0  # a score is a log-probability over the length to this power
    stops_early: bool = False  # once a row has as many finished outputs as beams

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
        length = generated.shape[1]  # that of the new tokens, with the one to come
        if length <= self.least:
            log_probs[:, self.end].fill_(-torch.inf)
        for token, place in ((self.forced, 1), (self.forced_last, self.limit)):
            if token is not None and length == place:
                log_probs.fill_(-torch.inf)
                log_probs[:, token].zero_()


class _Hypothesis(NamedTuple):
    """A finished output."""

    score: float  # by default, the mean log-probability of its tokens
    ids: list[int]


class _Candidates(NamedTuple):
    """Each row's best continuations, best first. All are [rows, candidates], and on the host."""

    scores: Tensor  # summed log-probabilities
    parents: Tensor  # the beams that they go on from, numbered through all rows
    tokens: Tensor


def can_follow(config: Any) -> bool:
    """Whether `generate` can do all that a generation_config.json asks. An edited one may ask for more."""
    bans_single_tokens = all(len(word) == 1 for word in config.bad_words_ids or [])
    has_one_end_token = isinstance(config.eos_token_id, int) and not isinstance(
        config.forced_eos_token_id, list
    )
    is_supported = config.to_diff_dict().keys() <= _SUPPORTED_SETTINGS and config.early_stopping != "never"
    return bans_single_tokens and has_one_end_token and is_supported


def generate(
    network: PackedEncoderDecoder,
    source: Sequences,
    config: Any,
    *,
    start: int,
    forced: int | None,
    beams: int,
    limit: int,
    banned: Sequence[int] = (),
    no_repeat_ngram_size: int | None = None,
) -> list[list[int]]:
    """Each row's tokens, from `start` to the end token or the limit.

    `config` is the generation config, to whose rules the last two arguments add.
    """
    end = config.eos_token_id
    banned = [*banned, *(word[0] for word in config.bad_words_ids or [] if word[0] != end)]
    least = config.min_new_tokens
    if least is None:
        least = (config.min_length or 1) - 1  # it counts the start token
    rules = Rules(
        start,
        forced,
        end,
        beams,
        limit,
        banned,
        no_repeat_ngram_size or config.no_repeat_ngram_size,
        least,
        forced_last=config.forced_eos_token_id,
        length_penalty=1.0 if config.length_penalty is None else config.length_penalty,
        stops_early=bool(config.early_stopping),
    )
    return search(IncrementalDecoder(network, source, beams), len(source), rules, source.device)


def search(decode: Decode, row_count: int, rules: Rules, device: torch.device) -> list[list[int]]:
    """The best output of each row."""
    if rules.beams == 1:
        return _greedy_search(decode, row_count, rules, device)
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
        penalty = length**rules.length_penalty

        # A candidate that ends is finished, if it is among its row's best.
        ends = (candidates.tokens == rules.end) | (length == rules.limit)
        for row, rank in ends[:, : rules.beams].nonzero().tolist():
            ids = generated[candidates.parents[row, rank]].tolist()
            ids.append(int(candidates.tokens[row, rank]))
            finished[active[row]].append(_Hypothesis(float(candidates.scores[row, rank] / penalty), ids))

        # The best of the others are the next beams.
        open_scores = candidates.scores.masked_fill(ends, -torch.inf)
        scores, ranks = open_scores.topk(min(rules.beams, open_scores.shape[1]))
        best_open = (scores[:, 0] / penalty).tolist()
        goes_on = [
            _can_improve(finished[row], score, rules) for row, score in zip(active, best_open, strict=True)
        ]
        going_on = _closed_up(np.array(goes_on)).tolist()
        if not going_on:
            break
        active = [active[row] for row in going_on]
        kept_rows = torch.tensor(going_on)
        scores = scores[kept_rows]
        parents = candidates.parents.gather(1, ranks)[kept_rows].flatten()
        tokens = candidates.tokens.gather(1, ranks)[kept_rows]
        generated = torch.cat([generated[parents], tokens.view(-1, 1)], 1)

    return [max(hypotheses, key=lambda hypothesis: hypothesis.score).ids for hypotheses in finished]


def _greedy_search(decode: Decode, row_count: int, rules: Rules, device: torch.device) -> list[list[int]]:
    """With one beam nothing is compared but a step's logits, so they need no softmax."""
    outputs: list[list[int]] = [[] for _ in range(row_count)]
    generated = np.full((row_count, 1), rules.start)  # [active rows, length]
    active = np.arange(row_count)  # the rows that are still in the batch
    kept_rows = active
    for length in range(1, rules.limit + 1):
        kept = to_device(kept_rows, device)
        logits = decode(to_device(generated[:, -1:].copy(), device), kept, kept)
        blocks = _restricted(logits, torch.from_numpy(generated), rules, normalizes=False)
        tokens = np.concatenate([_argmax(block) for block in blocks])
        generated = np.column_stack([generated, tokens])

        ends = (tokens == rules.end) | (length == rules.limit)
        for row, ids in zip(active[ends], generated[ends], strict=True):
            outputs[row] = ids.tolist()
        if ends.all():
            break
        kept_rows = _closed_up(~ends)
        active, generated = active[kept_rows], generated[kept_rows]
    return outputs


def _closed_up(is_kept: np.ndarray) -> np.ndarray:
    """The kept rows. The last ones take the places of those that leave, so that few rows' caches move."""
    count = int(is_kept.sum())
    rows = np.arange(count)
    rows[~is_kept[:count]] = count + np.flatnonzero(is_kept[count:])
    return rows


def _can_improve(finished: list[_Hypothesis], best_open_score: float, rules: Rules) -> bool:
    """A row goes on while its best open beam is ahead of the last finished one that would be kept."""
    scores = sorted((hypothesis.score for hypothesis in finished), reverse=True)
    if len(scores) < rules.beams:
        return True
    return not rules.stops_early and best_open_score > scores[rules.beams - 1]


def _best_candidates(
    logits: Iterable[Tensor], generated: Tensor, scores: Tensor, rules: Rules
) -> _Candidates:
    """`logits` is [rows x beams, vocabulary] in blocks, and `scores` is [rows, beams]."""
    rows, beams = scores.shape
    # Each beam may end here, so twice as many candidates leave enough that go on.
    blocks = _restricted(logits, generated, rules, normalizes=True)
    best_of_blocks = [_largest(block, min(2 * rules.beams, block.shape[1])) for block in blocks]
    log_probs = torch.cat([values for values, _ in best_of_blocks])  # [rows x beams, count]
    tokens = torch.cat([indices for _, indices in best_of_blocks])
    count = tokens.shape[1]

    scores_so_far = to_device(scores.numpy(), tokens.device).view(-1, 1)
    totals = (log_probs + scores_so_far).view(rows, -1)  # [rows, beams x count]
    best_totals, columns = totals.topk(count)
    best_tokens = tokens.view(rows, -1).gather(1, columns)

    # One read for all three. fp32 holds whole numbers exactly up to 16 million.
    best_totals, columns, best_tokens = torch.stack([best_totals, columns.float(), best_tokens.float()]).cpu()
    first_beam_of_row = torch.arange(rows)[:, None] * beams
    return _Candidates(best_totals, first_beam_of_row + columns.long() // count, best_tokens.long())


def _restricted(
    logits: Iterable[Tensor], generated: Tensor, rules: Rules, normalizes: bool
) -> Iterator[Tensor]:
    """Blocks of the logits in fp32, or of their log-probabilities, without what the rules forbid."""
    first = 0
    for whole in logits:
        for part in whole.split(softmax_block_rows(whole)):
            block = part.float().log_softmax(-1) if normalizes else part.float()
            rules.restrict(block, generated[first : first + len(block)])
            first += len(block)
            yield block


def _argmax(values: Tensor) -> np.ndarray:
    """Of each row. On a CPU, numpy takes a fifth of torch's time."""
    return values.numpy().argmax(1) if values.is_cpu else values.argmax(1).cpu().numpy()


def _largest(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`values.topk(count)`, which on a CPU takes ten times as long as finding maxima does."""
    runs = values.shape[1] // _RUN_TOKENS
    if not values.is_cpu or runs < 4 * count:
        return values.topk(count)
    whole = runs * _RUN_TOKENS
    best_runs = values[:, :whole].unflatten(1, (runs, -1)).amax(2).topk(count).indices  # [rows, count]
    columns = (best_runs[:, :, None] * _RUN_TOKENS + torch.arange(_RUN_TOKENS)).flatten(1)
    columns = torch.cat([columns, torch.arange(whole, values.shape[1]).expand(len(values), -1)], 1)
    best, places = values.gather(1, columns).topk(count)
    return best, columns.gather(1, places)
