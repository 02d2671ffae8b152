"""Batched decoding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from factpatch.models.lm.decoders import Decoder, PackedDecoder, PlainDecoder
from factpatch.models.lm.decoders import decoding_budget as decoding_budget
from factpatch.models.lm.devices import batch_bytes, in_batches
from factpatch.models.lm.model import LanguageModel

Chooser = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Decoding:
    prompt: Sequence[int]
    limit: int
    """The most tokens to generate."""
    guess: Sequence[int] = ()
    """Tokens that greedy decoding may well give. They are checked in one pass; the result is the same."""
    slack: int | None = None
    """The most tokens to generate after the guess has ended or failed."""
    until: Callable[[list[int]], bool] | None = None
    pick: Callable[[int, Tensor], int] | None = None
    """Chooses this row's token from a step's number and logits, in place of the batch's chooser."""
    scored: Callable[[Tensor], None] | None = None
    """Is given the logits after the prompt and after each token of the guess."""

    @property
    def size(self) -> int:
        """Its part of a batch's budget. Tokens still to come take room in the cache only."""
        return len(self.prompt) + len(self.guess) + self.limit // 4


def _cached_tokens(lm: LanguageModel) -> int:
    """How many tokens' keys and values fit the memory that `decoding_budget` stands for."""
    # Where layers differ, as in Gemma 4, the attributes raise.
    config = vars(lm.config)
    heads = lm.config.num_attention_heads
    groups, size = config.get("num_key_value_heads") or heads, config.get("head_dim") or lm.width // heads
    return int(2 * batch_bytes(lm.device) // (2 * lm.depth * groups * size * lm.dtype.itemsize))


def greedy(logits: Tensor) -> Tensor:
    return logits.argmax(-1)


def sampler(seed: int) -> Chooser:
    """Draws from the model's own distribution, by inverting its cumulative sum."""
    generator = torch.Generator("cpu").manual_seed(seed)

    def choose(logits: Tensor) -> Tensor:
        cumulative = logits.softmax(-1).cumsum_(-1)
        draws = torch.rand(len(logits), 1, generator=generator, device="cpu").to(logits.device)
        chosen = torch.searchsorted(cumulative, draws * cumulative[:, -1:])
        return chosen[:, 0].clamp(max=logits.shape[1] - 1)

    return choose


def generate(
    lm: LanguageModel,
    jobs: Sequence[Decoding],
    choose: Chooser = greedy,
    tick: Callable[[int, int], None] = lambda done, total: None,
) -> list[list[int]]:
    """Each job's new tokens. The last is a stop token if the model ended the text itself."""
    finished, cached = 0, _cached_tokens(lm)

    def work(batch: list[Decoding]) -> list[list[int]]:
        nonlocal finished
        outputs = _decode(
            lm, batch, choose, lambda share: tick(finished + int(share * len(batch)), len(jobs))
        )
        finished += len(batch)
        return outputs

    def most(job: Decoding) -> int:
        """The cache gives every row the room of the longest, with all its tokens to come."""
        if len(job.prompt) > lm.short_context:
            return 1
        return cached // min(len(job.prompt) + job.limit, lm.context + 1)

    return in_batches(jobs, work, size=lambda job: job.size, budget=decoding_budget(lm), most=most)


@torch.no_grad()
def _decode(
    lm: LanguageModel, jobs: list[Decoding], choose: Chooser, tick: Callable[[float], None]
) -> list[list[int]]:
    limits = [min(job.limit, lm.context - len(job.prompt) + 1) for job in jobs]
    # The most tokens that each row can read with the rotary frequencies that it began with.
    reach = [lm.short_context if len(job.prompt) <= lm.short_context else lm.context for job in jobs]
    guesses = [
        job.guess[: min(limit - 1, end - len(job.prompt))]
        for job, limit, end in zip(jobs, limits, reach, strict=True)
    ]
    decoder: Decoder = PackedDecoder(lm) if lm.forward_pass == "packed" else PlainDecoder(lm)
    logits, sizes = decoder.begin([job.prompt for job in jobs], guesses), [len(each) + 1 for each in guesses]
    chosen, firsts = choose(logits).split(sizes), logits.split(sizes)

    outputs: list[list[int]] = [[] for _ in jobs]

    def is_open(row: int) -> bool:
        output, until = outputs[row], jobs[row].until
        ended = output[-1] in lm.tokenizer.stops or (until is not None and until(output))
        return len(output) < limits[row] and not ended

    for row, job in enumerate(jobs):
        if job.scored:
            job.scored(firsts[row])
        for token, guessed in zip(chosen[row].tolist(), [*guesses[row], None], strict=True):
            step = len(outputs[row])
            outputs[row].append(job.pick(step, firsts[row][step]) if job.pick else token)
            if outputs[row][-1] != guessed or not is_open(row):
                break
        if job.slack is not None:
            limits[row] = min(limits[row], len(outputs[row]) - 1 + job.slack)
    del logits, firsts

    def length(row: int) -> int:
        return len(jobs[row].prompt) + len(outputs[row])

    def goes_on(row: int) -> bool:
        return length(row) <= reach[row] and is_open(row)

    live = rows = list(filter(goes_on, range(len(jobs))))
    if rows:
        capacity = max(len(jobs[row].prompt) + limits[row] for row in rows)
        decoder.resume({row: [*jobs[row].prompt, *outputs[row][:-1]] for row in rows}, capacity)
    while live:
        tick(sum(map(len, outputs)) / sum(limits))
        # Dropping rows copies the cache, so finished rows ride along until there are enough of them.
        if len(live) < 0.85 * len(rows):
            decoder.keep(lm.index([i for i, row in enumerate(rows) if row in live]))
            rows = live
        positions = lm.index([min(length(row), reach[row]) - 1 for row in rows])
        logits = decoder.step(lm.index([outputs[row][-1] for row in rows]), positions)
        tokens, places = choose(logits).tolist(), {row: place for place, row in enumerate(rows)}
        for row in live:
            pick, place = jobs[row].pick, places[row]
            outputs[row].append(pick(len(outputs[row]), logits[place]) if pick else tokens[place])
        live = list(filter(goes_on, live))
    del decoder
    for row, job in enumerate(jobs):
        if length(row) > reach[row] and is_open(row):
            rest = _rest(job, list(outputs[row]), limits[row])
            outputs[row] += _decode(lm, [rest], choose, lambda _: tick(1))[0]
    return outputs


def _rest(job: Decoding, done: list[int], limit: int) -> Decoding:
    """A row that has outgrown LongRoPE's short context is read again, with the other frequencies."""
    until, pick = job.until, job.pick
    return Decoding(
        [*job.prompt, *done],
        limit - len(done),
        until=None if until is None else lambda tokens: until([*done, *tokens]),
        pick=None if pick is None else lambda step, logits: pick(len(done) + step, logits),
    )
