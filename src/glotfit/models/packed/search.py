"""Greedy and beam search, with the results of transformers' `generate`. Finished rows leave the batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from glotfit.models.packed.token_loss import rows_in_cache

# The generation settings that this search follows, or that do not bear on it.
_KNOWN = {
    *("num_beams", "max_new_tokens", "decoder_start_token_id", "forced_bos_token_id", "eos_token_id"),
    *("pad_token_id", "bad_words_ids", "no_repeat_ngram_size", "transformers_version"),
}


def can_follow(config: Any) -> bool:
    """False for a generation_config.json that was edited to ask for more."""
    single = all(len(word) == 1 for word in config.bad_words_ids or [])
    return single and isinstance(config.eos_token_id, int) and config.to_diff_dict().keys() <= _KNOWN


@dataclass(frozen=True)
class Rules:
    start: int
    forced: int | None  # the first token
    end: int
    beams: int
    limit: int
    banned: list[int]
    unique_ngram: int | None  # no run of this many tokens may come twice

    def restrict(self, logs: Tensor, written: Tensor) -> Tensor:
        """Rule tokens out of `logs`, [beams, vocabulary], after `written`, [beams, length]."""
        size = self.unique_ngram
        if size and written.shape[1] >= size:
            runs = written.unfold(1, size, 1)
            beams, places = (runs[:, :, :-1] == runs[:, -1:, 1:]).all(2).nonzero(as_tuple=True)
            logs[beams, runs[beams, places, -1]] = -torch.inf
        if self.banned:
            logs[:, self.banned] = -torch.inf
        if self.forced is not None and written.shape[1] == 1:
            logs.fill_(-torch.inf)[:, self.forced] = 0
        return logs


def _candidates(logits: Tensor, written: Tensor, scores: Tensor, rules: Rules) -> tuple[Tensor, ...]:
    """Each row's best continuations: their scores, the beams that they go on from, and their tokens."""
    count, size = min(1 if rules.beams == 1 else 2 * rules.beams, logits.shape[1]), rows_in_cache(logits)
    blocks = [
        rules.restrict(block.float().log_softmax(-1), own).topk(count)
        for block, own in zip(logits.split(size), written.split(size), strict=True)
    ]
    logs, tokens = (torch.cat(parts) for parts in zip(*blocks, strict=True))
    best, places = (logs + scores.view(-1, 1)).view(len(scores), -1).topk(count)
    parents = places // count + torch.arange(len(scores), device=places.device)[:, None] * scores.shape[1]
    return best, parents, tokens.view(len(scores), -1).gather(1, places)


def search(
    decode: Callable[[Tensor, Tensor, Tensor], Tensor], count: int, rules: Rules, device: torch.device
) -> list[list[int]]:
    """The tokens of each of `count` rows, from the start token to the end token or the limit."""
    finished: list[list[tuple[float, list[int]]]] = [[] for _ in range(count)]
    active, scores = list(range(count)), torch.zeros(count, 1, device=device)
    written = torch.full((count, 1), rules.start, device=device)
    parents = rows = torch.arange(count, device=device)
    for length in range(1, rules.limit + 1):
        logits = decode(written[:, -1].view(scores.shape), parents, rows)
        best, parents, tokens = _candidates(logits, written, scores, rules)
        ends = (tokens == rules.end) | (length == rules.limit)
        for row, place in ends[:, : rules.beams].nonzero().tolist():
            ids = [*written[parents[row, place]].tolist(), int(tokens[row, place])]
            finished[active[row]].append((float(best[row, place] / length), ids))
        scores, places = best.masked_fill(ends, -torch.inf).topk(min(rules.beams, best.shape[1]))
        # A row goes on while its best open beam is ahead of the last finished one that would be kept.
        going = []
        for row, ahead in enumerate((scores[:, 0] / length).tolist()):
            kept = sorted((score for score, _ in finished[active[row]]), reverse=True)
            if len(kept) < rules.beams or ahead > kept[rules.beams - 1]:
                going.append(row)
        if not going:
            break
        active, rows = [active[row] for row in going], torch.tensor(going, device=device)
        scores, parents, tokens = (
            scores[rows],
            parents.gather(1, places)[rows].flatten(),
            tokens.gather(1, places)[rows],
        )
        written = torch.cat([written[parents], tokens.view(-1, 1)], 1)
    return [max(own, key=lambda found: found[0])[1] for own in finished]
