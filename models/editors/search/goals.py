"""What a target search is asked for, and how much of that each of its steps computes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from factpatch.models.lm.scoring import Example


class Row(NamedTuple):
    example: Example
    sites: Mapping[int, int]
    """By position, which of the goal's δ is added there."""
    context: int = 0


@dataclass(frozen=True)
class Goal:
    """One independent problem: a few δ that must serve all of its rows."""

    rows: Sequence[Row]
    neutral: Sequence[int] = ()
    """A text that ends at the first δ's token, where the next token's distribution should stay as it is."""

    @property
    def deltas(self) -> int:
        return 1 + max(slot for row in self.rows for slot in row.sites.values())

    @property
    def size(self) -> int:
        """A step's memory, in tokens: those that it runs, their logits, and the keys that they attend to."""
        examples = [row.example for row in self.rows]
        run = sum(len(row.example.inputs) - min(row.sites) for row in self.rows)
        return 2 + run + sum(len(example.labels) + len(example.inputs) // 8 for example in examples)

    def part(self, turn: int | None = None, labels: int | None = None) -> dict[int, int]:
        """By row, how many labels to compute: in the context whose `turn` it is, and at most `labels`."""
        contexts = sorted({row.context for row in self.rows})
        return {
            index: len(row.example.labels[:labels])
            for index, row in enumerate(self.rows)
            if turn is None or row.context == contexts[turn % len(contexts)]
        }
