"""Choosing one row's next token, with a random stream of its own, whatever shares its batch."""

import random
from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from factpatch.models.specs.completions import Sampling

_GREEDY_BELOW = 1e-5
_USUAL_NUCLEUS = 1024


def choose(logits: Tensor, how: Sampling, earlier: Sequence[int], rng: random.Random) -> int:
    """From [vocabulary] logits and the tokens generated so far."""
    changes = dict(how.logit_bias)
    if how.presence_penalty or how.frequency_penalty:
        for token, count in Counter(earlier).items():
            changes[token] = changes.get(token, 0) - how.presence_penalty - count * how.frequency_penalty
    if changes:
        logits = logits.clone()
        logits[list(changes)] += logits.new_tensor(list(changes.values()))
    if how.temperature < _GREEDY_BELOW:
        return int(logits.argmax())
    weights, tokens = _likeliest((logits / how.temperature).softmax(-1), how)
    cumulative = weights.cumsum(-1)
    place = int(
        torch.searchsorted(cumulative, cumulative[-1] * (1 - rng.random())).clamp(max=len(weights) - 1)
    )
    return place if tokens is None else int(tokens[place])


def _likeliest(weights: Tensor, how: Sampling) -> tuple[Tensor, Tensor | None]:
    """The weights that top-k and then top-p leave, and their tokens unless all are left."""
    if how.top_k is None and how.top_p == 1:
        return weights, None
    kept, tokens = weights.topk(min(how.top_k or _USUAL_NUCLEUS, len(weights)))
    wanted = how.top_p * (float(kept.sum()) if how.top_k else 1)
    # Sorting the whole vocabulary costs as much as a small model's step, and is seldom needed.
    if how.top_k is None and kept.sum() < wanted:
        kept, tokens = weights.sort(descending=True)
    count = int((kept.cumsum(-1) < wanted).sum()) + 1
    return kept[:count], tokens[:count]
