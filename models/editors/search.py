"""The target search: the δ that, added to a block's output at a token, makes the model say a target.

Only what δ can change is computed again at each step: the blocks above its own, on the tokens from
its own onwards, and logits where there is a label.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import accumulate
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.descent import DescentSettings, descend
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.model import LanguageModel, hooked
from factpatch.models.lm.packing import Tree, TreePass
from factpatch.models.lm.scoring import Example
from factpatch.models.supplies import Progress


class SearchSettings(DescentSettings):
    weight_decay: float
    kl_weight: float = 0
    relative_to: Literal["block", "mlp"] = "block"
    """Whose output is h₀, against which δ is measured."""
    through_w: ClassVar[bool] = True
    """Whether δ will be written into W. If so, and W's output is normalised, δ is added before the norm."""


class Row(NamedTuple):
    example: Example
    sites: Mapping[int, int]
    """By position, which of the goal's δ is added there."""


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
        """About how many tokens each step runs."""
        return 1 + sum(len(row.example.inputs) - min(row.sites) for row in self.rows)


class Objective:
    """The loss of several goals as a function of all their δ, [deltas, d]."""

    @torch.no_grad()
    def __init__(
        self, lm: LanguageModel, goals: Sequence[Goal], layer: int, settings: SearchSettings
    ) -> None:
        self.lm, self._layer, self._settings = lm, layer, settings
        self.width = lm.width
        self._inside = lm.architecture.normed and settings.through_w
        self.owners = lm.index([index for index, goal in enumerate(goals) for _ in range(goal.deltas)])
        self._rows: list[tuple[int, Row, float]] = []
        firsts = accumulate((goal.deltas for goal in goals), initial=0)
        for index, (goal, first) in enumerate(zip(goals, firsts, strict=False)):
            for example, sites in goal.rows:
                row = Row(example, {position: first + slot for position, slot in sites.items()})
                self._rows.append((index, row, 1 / len(goal.rows)))
            if goal.neutral and settings.kl_weight:
                self._rows.append((index, Row(Example(goal.neutral, ()), {len(goal.neutral) - 1: first}), 0))
        rows = [row for _, row, _ in self._rows]
        self._tree = Tree([row.example.inputs for row in rows], [row.sites for row in rows])

        untouched = [path[: min(row.sites)] for path, row in zip(self._tree.paths, rows, strict=True)]
        self._past = None
        if any(untouched):
            before = TreePass(lm, self._tree, untouched, remember=True)
            before.run()
            self._past = before.memory

        self._all = TreePass(lm, self._tree, past=self._past)
        seen: list[Tensor] = []
        entering = self._all.run(stop=layer)
        with hooked({lm.down(layer): lambda _, output: seen.append(output)}):
            leaving = self._all.block(layer, entering)
        self._cached = entering if self._inside else leaving
        h0 = seen[0] if self._inside or settings.relative_to == "mlp" else leaving
        nodes, slots = self._sites(labelled_only=True)
        self.norms = _mean_by(h0[self._all.at(nodes)].float().norm(dim=1), lm.index(slots), len(self.owners))
        self._goals = len(goals)
        self._original: Tensor | None = None
        self.focus(set(range(len(goals))), self._all)

    def _sites(
        self, goals: set[int] | None = None, *, labelled_only: bool = False
    ) -> tuple[list[int], list[int]]:
        sites = {
            path[position]: slot
            for (goal, row, weight), path in zip(self._rows, self._tree.paths, strict=True)
            if (goals is None or goal in goals) and (weight or not labelled_only)
            for position, slot in row.sites.items()
        }
        return list(sites), list(sites.values())

    @torch.no_grad()
    def focus(self, goals: set[int], forward: TreePass | None = None) -> None:
        """Compute these goals alone from now on."""
        lm = self.lm
        chosen = [
            (*row, path) for row, path in zip(self._rows, self._tree.paths, strict=True) if row[0] in goals
        ]
        self._pass = forward or TreePass(lm, self._tree, [path for *_, path in chosen], past=self._past)
        self._input = self._cached[self._all.at(self._pass.nodes)]
        nodes, slots = self._sites(goals)
        self._site_tokens, self._site_slots = self._pass.at(nodes), lm.index(slots)
        labelled = [
            (path[position], label, sites[max(at for at in sites if at <= position)], weight / len(labels))
            for _, ((prompt, labels), sites), weight, path in chosen
            for position, label in enumerate(labels, len(prompt) - 1)
        ]
        neutral = [(path[-1], goal) for goal, _, weight, path in chosen if not weight]
        read, labels, nearest, weights = zip(*labelled, strict=True)
        self._read = self._pass.at([*read, *(node for node, _ in neutral)])
        self._labels, self._nearest = lm.index(labels), lm.index(nearest)
        self._weights = torch.tensor(weights, device=lm.device)
        self._neutral_goals = lm.index([goal for _, goal in neutral])

    def __call__(self, deltas: Tensor) -> tuple[Tensor, Tensor]:
        """For each δ the mean NLL of the labels nearest behind it, and for each goal its whole loss.

        The first call must be at δ = 0.
        """
        lm, settings = self.lm, self._settings

        def add(_: object, output: Tensor) -> Tensor:
            return output.index_add(0, self._site_tokens, deltas[self._site_slots].to(output.dtype))

        with hooked({lm.down(self._layer): add}) if self._inside else nullcontext():
            entering = self._input if self._inside else add(None, self._input)
            hidden = self._pass.run(entering, self._layer if self._inside else self._layer + 1)
        logits, neutral = lm.logits(hidden[self._read]).split([len(self._labels), len(self._neutral_goals)])

        zeros = deltas.new_zeros(self._goals)
        token_losses = F.cross_entropy(logits, self._labels, reduction="none")
        nll, shares = (
            deltas.new_zeros(len(deltas)).index_add(0, self._nearest, values)
            for values in (token_losses * self._weights, self._weights)
        )
        edited = neutral.log_softmax(-1)
        if self._original is None:
            self._original = edited.new_zeros(self._goals, lm.vocabulary)
            self._original[self._neutral_goals] = edited.detach()
        divergences = (edited.exp() * (edited - self._original[self._neutral_goals])).sum(-1)
        kl = zeros.index_add(0, self._neutral_goals, divergences)
        decay = settings.weight_decay * deltas.norm(dim=1) / self.norms**2
        loss = zeros.index_add(0, self.owners, nll + decay) + settings.kl_weight * kl
        return nll.detach() / shares.clamp(min=1e-12), loss


def _mean_by(values: Tensor, groups: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).index_add(0, groups, values) / groups.bincount(minlength=count)


def search(
    lm: LanguageModel,
    goals: Sequence[Goal],
    layer: int,
    settings: SearchSettings,
    progress: Progress,
    basis: Tensor | None = None,
) -> list[Tensor]:
    """Each goal's δ, [deltas, d]. See `descend` for `basis`."""
    finished = 0

    def work(batch: list[Goal]) -> Sequence[Tensor]:
        nonlocal finished
        with lm.roughly():
            objective = Objective(lm, batch, layer, settings)
            deltas = descend(
                objective, settings, basis, lambda n: progress("searching", finished + n, len(goals))
            )
        finished += len(batch)
        return torch.split(deltas, [goal.deltas for goal in batch])

    return in_batches(goals, work, size=lambda goal: goal.size, budget=lm.budget(gradients=True))
