"""Completions of users' prompts and chats. Those of many requests run as one batch."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import torch

from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.generation import Decoding, decoding_budget, generate
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import Patch
from factpatch.models.lm.tree import Tree
from factpatch.models.serving.continuation import Continuation, Scores, score
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.completions import Piece, Prompt, Sampling

MOST_LOGPROBS = 500_000
"""In one request, over all its tokens and their rivals."""
_ROWS_OF_LOGITS = 256


def complete(
    lm: LanguageModel,
    patches: Sequence[Patch],
    prompts: Sequence[Prompt],
    *,
    max_tokens: int,
    **sampling: Any,
) -> list[Piece]:
    """A completion ends at a stop string, at the model's own end, at `max_tokens` or with the context."""
    lm.weights.set(patches)
    continuations = begin(lm, prompts, Sampling(max_tokens=max_tokens, **sampling))
    finish(lm, continuations)
    return [continuation.take() for continuation in continuations]


def begin(
    lm: LanguageModel,
    prompts: Sequence[Prompt],
    how: Sampling,
    listen: Callable[[Continuation], bool] = lambda continuation: True,
) -> list[Continuation]:
    """Checks one request, so that nothing in it can fail the others in its batch."""
    _check_tokens(lm, list(how.logit_bias), "logit_bias")
    begun: list[Continuation] = []
    for prompt in prompts:
        tokens, text = _encode(lm, prompt, thinking=how.thinking), prompt if isinstance(prompt, str) else None
        begun += [Continuation(lm, tokens, text, how, len(begun) + i, listen) for i in range(how.n)]
    scored = sum(each.limit + how.echo * len(each.prompt) for each in begun)
    if how.logprobs is not None and (count := scored * (how.logprobs + 1)) > MOST_LOGPROBS:
        message = f"That may be {count:,} log-probabilities, and a request gets {MOST_LOGPROBS:,}. Split it."
        raise Refusal("too-many-logprobs", message, field="logprobs")
    return begun


def next_batch(lm: LanguageModel, requests: Sequence[Sequence[Continuation]]) -> list[int]:
    """How many of each request's continuations run next. Each gives one in turn, until a batch is full."""
    counts, room = [0] * len(requests), decoding_budget(lm)
    for row in zip_longest(*requests):
        for request, each in enumerate(row):
            if each is not None:
                room -= _decoding(each).size
                if room < 0 and any(counts):
                    return counts
                counts[request] += 1
    return counts


def finish(
    lm: LanguageModel,
    continuations: Sequence[Continuation],
    tick: Callable[[int, int], None] = lambda done, total: None,
) -> None:
    """Runs them to their ends on the weights that the model holds."""
    echoed = [each for each in continuations if each.how.echo and each.how.logprobs is not None]
    in_batches(echoed, lambda batch: _echo(lm, batch), size=lambda each: len(each.prompt), budget=lm.budget())
    generate(lm, [_decoding(each) for each in continuations if each.finish_reason is None], tick=tick)


def _decoding(each: Continuation) -> Decoding:
    return Decoding(each.prompt, each.limit, until=each.has_ended, pick=each.pick)


@torch.no_grad()
def _echo(lm: LanguageModel, batch: list[Continuation]) -> list[Continuation]:
    """Scores the prompts. The same pass gives the first new token, which is all that a harness asks for."""
    tree = Tree([each.prompt for each in batch])
    forward = lm.forward(tree)
    hidden = forward.run()
    for each, path in zip(batch, tree.paths, strict=True):
        if each.tokens:
            continue
        scores: list[Scores] = []
        for start in range(0, len(path), _ROWS_OF_LOGITS):
            logits = lm.logits(hidden[forward.at(path[start : start + _ROWS_OF_LOGITS])])
            if following := each.prompt[start + 1 : start + 1 + _ROWS_OF_LOGITS]:
                scores += score(lm, logits[: len(following)], following, each.how.logprobs or 0)
        each.echo(scores)
        if each.limit:
            each.pick(0, logits[-1])
    return batch


def _encode(lm: LanguageModel, prompt: Any, *, thinking: bool) -> list[int]:
    """Token ids are taken as they are, with no BOS added."""
    field = "messages" if prompt and isinstance(prompt[0], dict) else "prompt"
    if isinstance(prompt, str):
        tokens = lm.tokenizer.plain(prompt).tokens
    else:
        tokens = lm.tokenizer.chat(prompt, thinking=thinking).tokens if field == "messages" else list(prompt)
    if not tokens:
        raise Refusal("empty-prompt", "The prompt is empty. Give some text.", field=field)
    lm.check_length(len(tokens), "The prompt", field)
    _check_tokens(lm, tokens, field)
    return tokens


def _check_tokens(lm: LanguageModel, tokens: Sequence[int], field: str) -> None:
    for token in tokens:
        if not 0 <= token < lm.vocabulary:
            message = f"There is no token {token}: this model's tokens are 0 to {lm.vocabulary - 1}."
            raise Refusal("no-such-token", message, field=field)
