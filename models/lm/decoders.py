"""What each pass keeps while it decodes. A prompt that is past the budget is read in chunks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import torch
from torch import Tensor

from factpatch.models.lm.forward import Memory
from factpatch.models.lm.packed.tree import PackedPass, gather
from factpatch.models.lm.tree import Tree

if TYPE_CHECKING:
    from factpatch.models.lm.model import LanguageModel

Rows = Sequence[Sequence[int]]


class Decoder(Protocol):
    def begin(self, prompts: Rows, guesses: Rows) -> Tensor:
        """Row by row, the logits after the prompt and after each token of the guess."""

    def resume(self, rows: dict[int, Sequence[int]], capacity: int) -> None:
        """Go on with these rows, each from these tokens: its prompt, and what was right of its guess."""

    def keep(self, places: Tensor) -> None:
        """Of the rows that go on."""

    def step(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """The logits after one more token in each row."""


def decoding_budget(lm: "LanguageModel") -> int:
    return 2 * lm.budget()


def _chunk(lm: "LanguageModel") -> int:
    """A long prompt's first chunk must be long too, for LongRoPE to give it the same frequencies."""
    return max(decoding_budget(lm), lm.short_context + 1 if lm.short_context < lm.context else 0)


def _ends(tree: Tree, prompts: Rows) -> list[int]:
    return [
        node for prompt, path in zip(prompts, tree.paths, strict=True) for node in path[len(prompt) - 1 :]
    ]


class _Cache:
    """Keys and values as [rows, heads, capacity, size], and the layout of one new token a row."""

    from_start = False

    def __init__(self, layers: dict[int, tuple[Tensor, ...]]) -> None:
        self.layers = layers

    def aim(self, positions: Tensor) -> None:
        self.query_positions = positions[:, None]
        self.slots = torch.arange(len(positions), device=positions.device)
        self._length = int(positions.max()) + 1

    def rows(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        keys, values = self.layers[layer]
        keys[self.slots, :, self.query_positions[:, 0]] = k
        values[self.slots, :, self.query_positions[:, 0]] = v
        return q[:, :, None], keys[:, :, : self._length], values[:, :, : self._length]


class PackedDecoder:
    """On a cache that is allocated once."""

    def __init__(self, lm: "LanguageModel") -> None:
        self._lm = lm

    def begin(self, prompts: Rows, guesses: Rows) -> Tensor:
        lm, self._memory = self._lm, Memory()
        tree = self._tree = Tree([[*prompt, *guess] for prompt, guess in zip(prompts, guesses, strict=True)])
        # The last chunk has all the tokens whose logits are wanted.
        chunk, shortest = _chunk(lm), min(map(len, prompts))
        for stop in [*range(chunk, shortest, chunk), None]:
            forward = lm.forward(tree, [path[:stop] for path in tree.paths], past=self._memory, remember=True)
            hidden = forward.run()
            self._memory.extend(forward.memory)
        return lm.logits(hidden[forward.at(_ends(tree, prompts))])

    def resume(self, rows: dict[int, Sequence[int]], capacity: int) -> None:
        paths = ([self._memory.slots[node] for node in self._tree.paths[row]] for row in rows)
        index, layers = (
            self._lm.index([(p + p[-1:] * capacity)[:capacity] for p in paths]),
            self._memory.layers,
        )
        self._cache = _Cache(
            {layer: tuple(gather(x, index).contiguous() for x in layers.pop(layer)) for layer in list(layers)}
        )

    def keep(self, places: Tensor) -> None:
        for layer, (keys, values) in self._cache.layers.items():
            self._cache.layers[layer] = keys[places], values[places]

    def step(self, tokens: Tensor, positions: Tensor) -> Tensor:
        self._cache.aim(positions)
        return self._lm.logits(PackedPass(self._lm, tokens, positions, self._cache).run())


class PlainDecoder:
    """On transformers' own cache, with rows that are padded at their start."""

    def __init__(self, lm: "LanguageModel") -> None:
        self._lm = lm
        self._cache: Any = None

    def begin(self, prompts: Rows, guesses: Rows) -> Tensor:
        if not any(guesses):
            return self._read(prompts)
        # A recurrent state cannot forget the wrong part of a guess, so guesses are checked with no cache.
        tree = Tree([[*prompt, *guess] for prompt, guess in zip(prompts, guesses, strict=True)])
        forward = self._lm.forward(tree)
        return self._lm.logits(forward.run()[forward.at(_ends(tree, prompts))])

    def resume(self, rows: dict[int, Sequence[int]], capacity: int) -> None:
        if self._cache is None:
            self._read(list(rows.values()))
        elif len(rows) < len(self._mask):
            self.keep(self._lm.index(list(rows)))

    def keep(self, places: Tensor) -> None:
        self._cache.reorder_cache(places)
        self._mask: Tensor = self._mask[places]

    def step(self, tokens: Tensor, positions: Tensor) -> Tensor:
        self._mask = torch.cat([self._mask, torch.ones_like(self._mask[:, :1])], 1)
        return self._call(tokens[:, None], self._mask, positions[:, None])

    def _read(self, rows: Rows) -> Tensor:
        lm, width = self._lm, max(map(len, rows))
        tokens = lm.index([[row[0]] * (width - len(row)) + list(row) for row in rows])
        self._mask = lm.index([[0] * (width - len(row)) + [1] * len(row) for row in rows])
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)
        chunk = _chunk(lm)
        for start in range(0, width, chunk):
            at = slice(start, start + chunk)
            logits = self._call(tokens[:, at], self._mask[:, : at.stop], positions[:, at])
        return logits

    def _call(self, tokens: Tensor, mask: Tensor, positions: Tensor) -> Tensor:
        self._lm.check_weights()
        given = {"attention_mask": mask, "position_ids": positions, "cache": self._cache}
        output = self._lm.whole(input_ids=tokens, **given, use_cache=True, logits_to_keep=1)
        self._cache = output.cache
        logits: Tensor = output.logits[:, -1].float()
        return logits
