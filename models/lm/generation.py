"""Batched decoding on a cache that is allocated once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from factpatch.models.lm.devices import batch_bytes, in_batches
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.packed.tree import PackedPass, TreePass, gather
from factpatch.models.lm.tree import Tree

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


def decoding_budget(lm: LanguageModel) -> int:
    return 2 * lm.budget()


def _cached_tokens(lm: LanguageModel) -> int:
    """How many tokens' keys and values fit the memory that `decoding_budget` stands for."""
    heads = lm.config.num_attention_heads
    groups = getattr(lm.config, "num_key_value_heads", None) or heads
    size = getattr(lm.config, "head_dim", None) or lm.width // heads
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


class _Cache:
    """Keys and values as [rows, heads, capacity, size], and the layout of one new token a row."""

    def __init__(self, layers: dict[int, tuple[Tensor, Tensor]]) -> None:
        self.layers = layers

    def aim(self, positions: Tensor) -> None:
        self.query_positions = positions[:, None]
        self.slots = torch.arange(len(positions), device=positions.device)
        self._length = int(positions.max()) + 1

    def keep(self, rows: Tensor) -> None:
        for layer, (keys, values) in self.layers.items():
            self.layers[layer] = keys[rows], values[rows]

    def rows(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        keys, values = self.layers[layer]
        keys[self.slots, :, self.query_positions[:, 0]] = k
        values[self.slots, :, self.query_positions[:, 0]] = v
        return q[:, :, None], keys[:, :, : self._length], values[:, :, : self._length]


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
        return cached // min(len(job.prompt) + job.limit, lm.context + 1)

    return in_batches(jobs, work, size=lambda job: job.size, budget=decoding_budget(lm), most=most)


@torch.no_grad()
def _decode(
    lm: LanguageModel, jobs: list[Decoding], choose: Chooser, tick: Callable[[float], None]
) -> list[list[int]]:
    limits = [min(job.limit, lm.context - len(job.prompt) + 1) for job in jobs]
    guesses = [job.guess[: limit - 1] for job, limit in zip(jobs, limits, strict=True)]
    tree = Tree([[*job.prompt, *guess] for job, guess in zip(jobs, guesses, strict=True)])
    prefill = TreePass(lm, tree, remember=True)
    ends = [node for job, path in zip(jobs, tree.paths, strict=True) for node in path[len(job.prompt) - 1 :]]
    logits, sizes = lm.logits(prefill.run()[prefill.at(ends)]), [len(guess) + 1 for guess in guesses]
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
    rows = list(filter(is_open, range(len(jobs))))
    if not rows:
        return outputs

    capacity = max(len(jobs[row].prompt) + limits[row] for row in rows)
    paths = [(tree.paths[row] + tree.paths[row][-1:] * capacity)[:capacity] for row in rows]
    index = lm.index(paths)
    remembered = prefill.memory.layers
    cache = _Cache(
        {
            n: (gather(k, index).contiguous(), gather(v, index).contiguous())
            for n, (k, v) in remembered.items()
        }
    )
    del prefill, remembered, logits, firsts
    live = rows
    while live:
        tick(sum(map(len, outputs)) / sum(limits))
        # Dropping rows copies the cache, so finished rows ride along until there are enough of them.
        if len(live) < 0.85 * len(rows):
            cache.keep(lm.index([i for i, row in enumerate(rows) if row in live]))
            rows = live
        positions = lm.index([min(len(jobs[row].prompt) + len(outputs[row]), lm.context) - 1 for row in rows])
        cache.aim(positions)
        logits = lm.logits(
            PackedPass(lm, lm.index([outputs[row][-1] for row in rows]), positions, cache).run()
        )
        tokens, places = choose(logits).tolist(), {row: place for place, row in enumerate(rows)}
        for row in live:
            pick, place = jobs[row].pick, places[row]
            outputs[row].append(pick(len(outputs[row]), logits[place]) if pick else tokens[place])
        live = list(filter(is_open, live))
    return outputs
