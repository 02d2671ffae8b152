"""The target search: the δ that, added to a block's output at a token, makes the model say a target.

Only what δ can change is computed again at each step: the blocks above its own, on the tokens from
its own onwards, and logits where there is a label.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from itertools import accumulate
from typing import ClassVar, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.search.descent import DescentSettings, descend
from factpatch.models.editors.search.goals import Goal, Row
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.model import LanguageModel, hooked
from factpatch.models.lm.scoring import Example
from factpatch.models.lm.tree import Tree
from factpatch.models.progress import Progress


class SearchSettings(DescentSettings):
    weight_decay: float
    kl_weight: float = 0
    relative_to: Literal["block", "mlp"] = "block"
    """Whose output is h₀, against which δ is measured."""
    rough_steps: int = 0
    """So many first steps, which only find a direction, take one context each."""
    horizon: int | None = None
    """A step takes this many labels of a row, or twice as many as greedy decoding already gives."""
    through_w: ClassVar[bool] = True
    """Whether δ will be written into W. If so, and W's output is normalised, δ is added before the norm."""


class Objective:
    """The loss of several goals as a function of all their δ, [deltas, d]."""

    @torch.no_grad()
    def __init__(
        self, lm: LanguageModel, goals: Sequence[Goal], layer: int, settings: SearchSettings
    ) -> None:
        self.lm, self._goals, self._layer, self._settings = lm, goals, layer, settings
        self.width = lm.width
        self._inside = lm.architecture.normed and settings.through_w
        self.owners = lm.index([index for index, goal in enumerate(goals) for _ in range(goal.deltas)])
        # By goal and row. A goal's neutral text is its row -1.
        self._rows: dict[tuple[int, int], Row] = {}
        firsts = accumulate((goal.deltas for goal in goals), initial=0)
        for index, (goal, first) in enumerate(zip(goals, firsts, strict=False)):
            for number, row in enumerate(goal.rows):
                sites = {position: first + slot for position, slot in row.sites.items()}
                self._rows[index, number] = row._replace(sites=sites)
            if goal.neutral and settings.kl_weight:
                self._rows[index, -1] = Row(Example(goal.neutral, ()), {len(goal.neutral) - 1: first})
        rows = self._rows.values()
        self._tree = Tree([row.example.inputs for row in rows], [row.sites for row in rows])
        self._paths = dict(zip(self._rows, self._tree.paths, strict=True))

        untouched = [path[: min(row.sites)] for path, row in zip(self._tree.paths, rows, strict=True)]
        self._past = None
        if any(untouched):
            before = lm.forward(self._tree, untouched, remember=True)
            before.run()
            self._past = before.memory

        self._all = lm.forward(self._tree, past=self._past)
        seen: list[Tensor] = []
        entering = self._all.run(stop=layer)
        with hooked({lm.down(layer): lambda _, output: seen.append(output)}):
            leaving = self._all.block(layer, entering)
        self._cached = entering if self._inside else leaving
        h0 = seen[0] if self._inside or settings.relative_to == "mlp" else leaving
        nodes, slots = self._sites({key: path for key, path in self._paths.items() if key[1] >= 0})
        self.norms = _mean_by(h0[self._all.at(nodes)].float().norm(dim=1), lm.index(slots), len(self.owners))
        self._original: Tensor | None = None
        self._step = 0
        self._focus({index: self._part(index, 0) for index in range(len(goals))})

    def _sites(self, paths: Mapping[tuple[int, int], list[int]]) -> tuple[list[int], list[int]]:
        """The nodes on these paths at which a δ is added, and which δ that is."""
        sites = {
            path[position]: slot
            for key, path in paths.items()
            for position, slot in self._rows[key].sites.items()
            if position < len(path)
        }
        return list(sites), list(sites.values())

    def _part(self, goal: int, reached: int) -> dict[int, int]:
        """What the next step computes of a goal whose first `reached` labels are the likeliest tokens."""
        rough, horizon = self._step < self._settings.rough_steps, self._settings.horizon
        return self._goals[goal].part(self._step if rough else None, horizon and max(horizon, 2 * reached))

    def advance(self, short: set[int]) -> set[int]:
        """A goal that was met in part only is computed whole before it leaves."""
        self._step += 1
        parts, reached = {}, self._reached.tolist()
        for goal, part in self._parts.items():
            if goal in short:
                parts[goal] = self._part(goal, reached[goal])
            elif part != (whole := self._goals[goal].part()):
                parts[goal] = whole
        if parts and parts != self._parts:
            self._focus(parts)
        return set(parts)

    @torch.no_grad()
    def _focus(self, parts: dict[int, dict[int, int]]) -> None:
        lm, self._parts = self.lm, parts
        paths, labelled = {}, []
        for goal, part in parts.items():
            for number, count in part.items():
                (prompt, labels), sites, _ = self._rows[goal, number]
                path = paths[goal, number] = self._paths[goal, number][: len(prompt) - 1 + count]
                for place, position in enumerate(range(len(prompt) - 1, len(path))):
                    nearest = sites[max(at for at in sites if at <= position)]
                    labelled.append((path[position], labels[place], place, nearest, 1 / len(part) / count))
        neutral = {key: self._paths[key] for goal in parts if (key := (goal, -1)) in self._paths}
        paths |= neutral
        self._pass = lm.forward(self._tree, list(paths.values()), past=self._past)
        self._input = self._cached[self._all.at(self._pass.nodes)]
        nodes, slots = self._sites(paths)
        self._site_tokens, self._site_slots = self._pass.at(nodes), lm.index(slots)
        read, *columns, weights = zip(*labelled, strict=True)
        self._read = self._pass.at([*read, *(path[-1] for path in neutral.values())])
        self._labels, self._places, self._nearest = map(lm.index, columns)
        self._weights = torch.tensor(weights, device=lm.device)
        self._neutral_goals = lm.index([goal for goal, _ in neutral])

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

        zeros = deltas.new_zeros(len(self._goals))
        first_wrong = self._places.where(logits.argmax(1) != self._labels, lm.context)
        self._reached = (zeros.long() + lm.context).scatter_reduce(
            0, self.owners[self._nearest], first_wrong, "amin"
        )
        token_losses = F.cross_entropy(logits, self._labels, reduction="none")
        nll, shares = (
            deltas.new_zeros(len(deltas)).index_add(0, self._nearest, values)
            for values in (token_losses * self._weights, self._weights)
        )
        edited = neutral.log_softmax(-1)
        if self._original is None:
            self._original = edited.new_zeros(len(zeros), lm.vocabulary)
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
        with lm.reduced_precision():
            objective = Objective(lm, batch, layer, settings)
            deltas = descend(
                objective, settings, basis, lambda n: progress("searching", finished + n, len(goals))
            )
        finished += len(batch)
        return torch.split(deltas, [goal.deltas for goal in batch])

    return in_batches(goals, work, size=lambda goal: goal.size, budget=lm.budget(gradients=True))
