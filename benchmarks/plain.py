"""ROME and MEMIT written the plain way: float32, whole forward passes, one fact at a time.

It is the baseline for speed, and the oracle for the fast search's loss and gradient. It shares with the
product only the rows of tokens and the key statistics, which it is not timed for making.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from factpatch.models.editors.locate_edit.update import LocateEditSettings
from factpatch.models.editors.search.goals import Goal
from factpatch.models.editors.search.target import SearchSettings
from factpatch.models.lm.model import LanguageModel

STEPS = 20
CONTEXTS = {"memit": 6, "rome": 21}


@contextmanager
def hook(module: nn.Module, hook: Callable[..., Any]) -> Iterator[None]:
    handle = module.register_forward_hook(hook)
    try:
        yield
    finally:
        handle.remove()


def block_of(lm: LanguageModel, layer: int) -> nn.Module:
    return lm.model.get_submodule(f"{lm.architecture.blocks}.{layer}")


def _down(lm: LanguageModel, layer: int) -> nn.Module:
    return block_of(lm, layer).get_submodule(lm.architecture.down)


def logits_of(lm: LanguageModel, rows: Sequence[Sequence[int]]) -> Tensor:
    """Padding is on the right, where causal attention does not see it."""
    tokens = pad_sequence([lm.index(row) for row in rows], batch_first=True)
    return lm.model(tokens, use_cache=False).logits


class PlainObjective:
    def __init__(self, lm: LanguageModel, goal: Goal, layer: int, settings: SearchSettings) -> None:
        self.lm, self.goal, self.settings = lm, goal, settings
        self.module = _down(lm, layer) if lm.architecture.normed else block_of(lm, layer)
        self.rows = [example.inputs for example, _, _ in goal.rows] + [list(goal.neutral)]
        self.sites = [min(sites) for _, sites, _ in goal.rows] + [len(goal.neutral) - 1]
        self.h0: Tensor | None = None

    def __call__(self, delta: Tensor) -> Tensor:
        """The first call must be at δ = 0."""
        everyone = range(len(self.rows))

        def add(module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
            changed = output.clone()
            self.unchanged = output[everyone, self.sites].detach()
            changed[everyone, self.sites] += delta
            return changed

        with hook(self.module, add):
            table = logits_of(self.lm, self.rows).log_softmax(-1)
        edited = table[-1, self.sites[-1]]
        if self.h0 is None:
            self.h0, self.original = self.unchanged[:-1], edited.detach()
        losses = [
            -table[row, range(len(prompt) - 1, len(prompt) + len(labels) - 1), labels].mean()
            for row, ((prompt, labels), _, _) in enumerate(self.goal.rows)
        ]
        self.norm = self.h0.norm(dim=1).mean()
        kl = (edited.exp() * (edited - self.original)).sum()
        decay = delta.norm() / self.norm**2
        return torch.stack(losses).mean() + self.settings.kl_weight * kl + self.settings.weight_decay * decay


def _target(lm: LanguageModel, goal: Goal, settings: LocateEditSettings) -> Tensor:
    objective = PlainObjective(lm, goal, settings.layers[-1], settings)
    delta = torch.zeros(lm.width, device=lm.device, requires_grad=True)
    optimiser = torch.optim.Adam([delta], settings.learning_rate or 0.5)
    for _ in range(STEPS):
        optimiser.zero_grad()
        objective(delta).backward()
        optimiser.step()
        with torch.no_grad():
            delta *= (settings.clamp * objective.norm / delta.norm()).clamp(max=1)
    assert objective.h0 is not None
    return objective.h0.mean(0) + delta.detach()


@torch.no_grad()
def _key_and_output(lm: LanguageModel, goal: Goal, layer: int, top: int) -> tuple[Tensor, Tensor]:
    at = range(len(goal.rows)), [min(sites) for _, sites, _ in goal.rows]
    found = []
    with (
        hook(_down(lm, layer), lambda module, inputs, output: found.append(inputs[0][at].mean(0))),
        hook(block_of(lm, top), lambda module, inputs, output: found.append(output[at].mean(0))),
    ):
        logits_of(lm, [example.prompt for example, _, _ in goal.rows])
    return found[0], found[1]


def plain_edit(
    lm: LanguageModel,
    goals: Sequence[Goal],
    settings: LocateEditSettings,
    moments: dict[int, Tensor],
    *,
    rome: bool,
) -> None:
    """Change `lm.model` in place. `moments` holds each layer's λC, in float64."""
    lm.model.requires_grad_(False)
    z = torch.stack([_target(lm, goal, settings) for goal in goals])
    for done, layer in enumerate(settings.layers):
        pairs = [_key_and_output(lm, goal, layer, settings.layers[-1]) for goal in goals]
        keys, outputs = (torch.stack(column).double() for column in zip(*pairs, strict=True))
        residuals = (z - outputs) / (len(settings.layers) - done)
        factor = torch.linalg.solve(moments[layer] + (0 if rome else keys.T @ keys), keys.T)
        if rome:
            factor = factor @ torch.linalg.inv(keys @ factor)
        change = (factor @ residuals).float()
        _down(lm, layer).weight += change if lm.down(layer).transposed else change.T
