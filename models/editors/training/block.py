"""UnKE's second stage: one block is trained on cached inputs, with the three losses of its equation 7."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from factpatch.models.lm.architectures import ROUTED, UNSUPPORTED_EDITOR
from factpatch.models.lm.forward import Pass
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import Patch
from factpatch.models.lm.tree import Tree
from factpatch.models.progress import Progress
from factpatch.models.specs.base import Refusal, Spec

T = TypeVar("T")
_LESSON_TOKENS = 800
_PRESERVED_TOKENS = 256


class BlockSettings(Spec):
    layer: int
    modules: Literal["all", "mlp", "attention"] = "all"
    block_steps: int
    block_rate: float
    plain_adam: bool = False
    """The rate is constant and absolute, as in the paper, and not a scheduled share of each tensor's size."""
    preservation_weight: float = 1
    causal_weight: float = 1
    seed: int


class Lesson(NamedTuple):
    tokens: Sequence[int]
    sites: Mapping[int, int]
    """By position, the row of `deltas` that the block should add there."""
    deltas: Tensor


@dataclass(frozen=True)
class _Batch:
    forward: Pass
    inputs: Tensor
    targets: Tensor
    weights: Tensor  # [tokens]

    def loss(self, block: nn.Module, layer: int) -> Tensor:
        errors = (self.forward.block(layer, self.inputs, block) - self.targets).square().mean(1)
        return errors @ self.weights


@torch.no_grad()
def _batch(lm: LanguageModel, lessons: Sequence[Lesson], layer: int, weight: float) -> _Batch:
    """The key learning loss at the sites, and `weight` times the mean loss at all other tokens."""
    marks = [dict.fromkeys(lesson.sites, index) for index, lesson in enumerate(lessons)]
    tree = Tree([lesson.tokens for lesson in lessons], marks)
    forward = lm.forward(tree)
    inputs = forward.run(stop=layer)
    targets = forward.block(layer, inputs).float()
    is_site = torch.zeros(len(targets), device=lm.device)
    for lesson, path in zip(lessons, tree.paths, strict=True):
        at = forward.at(path[position] for position in lesson.sites)
        targets[at] += lesson.deltas[lm.index(list(lesson.sites.values()))]
        is_site[at] = 1
    weights = is_site / is_site.sum().clamp(min=1) + weight * (1 - is_site) / (1 - is_site).sum().clamp(min=1)
    return _Batch(forward, inputs.float(), targets, weights)


def _groups(items: Sequence[T], size: Callable[[T], int], tokens: int) -> Iterator[Sequence[T]]:
    count = min(len(items), math.ceil(sum(map(size, items)) / tokens))
    return (items[start::count] for start in range(count))


@torch.enable_grad()
def train_block(
    lm: LanguageModel,
    lessons: Sequence[Sequence[Lesson]],
    preserved: Sequence[Sequence[Sequence[int]]],
    anchors: Sequence[Sequence[int]],
    settings: BlockSettings,
    progress: Progress,
) -> Patch:
    """`lessons` has each fact's wordings, the original first. Each step draws on each `preserved` pool.

    It also draws on the `anchors`: prompts whose last token is held in place as firmly as a site is moved.
    """
    layer = settings.layer
    taught = []
    for group in _groups(lessons, lambda wordings: len(wordings[0].tokens), _LESSON_TOKENS):
        progress("caching inputs", 0, 1)
        rounds = range(max(map(len, group)))
        taught.append(
            [_batch(lm, [w[i % len(w)] for w in group], layer, settings.causal_weight) for i in rounds]
        )
    nothing = torch.zeros(1, lm.width, device=lm.device)
    pools = [[Lesson(row, {}, nothing) for row in pool] for pool in preserved]
    pools.append([Lesson(row, {len(row) - 1: 0}, nothing) for row in anchors])
    kept = [
        [
            _batch(lm, rows, layer, settings.preservation_weight)
            for rows in _groups(pool, lambda lesson: len(lesson.tokens), _PRESERVED_TOKENS)
        ]
        for pool in pools
        if pool and settings.preservation_weight
    ]

    block = copy.deepcopy(lm.blocks[layer]).float()
    trained = {name: p.requires_grad_() for name, p in trainable(lm, block, settings.modules).items()}
    scales = [max(float(p.detach().square().mean().sqrt()), 1e-3) for p in trained.values()]
    groups = [
        {"params": [p], "lr": settings.block_rate * (1 if settings.plain_adam else scale)}
        for p, scale in zip(trained.values(), scales, strict=True)
    ]
    optimiser = torch.optim.Adam(groups, betas=(0.9, 0.999 if settings.plain_adam else 0.95))
    steps = settings.block_steps * len(taught)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser,
        lambda step: 1 if settings.plain_adam else min(1, (step + 1) / 5, 3 * (steps - step) / steps),
    )
    for step in range(steps):
        epoch, index = divmod(step, len(taught))
        wordings = taught[index]
        # Counted from the end, so that the block sees the original wording last.
        batches = [wordings[(settings.block_steps - 1 - epoch) % len(wordings)]]
        batches += [pool[step % len(pool)] for pool in kept]
        torch.stack([batch.loss(block, layer) for batch in batches]).sum().backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        progress("training the block", step + 1, steps)

    names = {f"{lm.architecture.blocks}.{layer}.{name}": p.detach() for name, p in trained.items()}
    return Patch(dense={name: (p - lm.parameters[name].float()).cpu() for name, p in names.items()})


def trainable(lm: LanguageModel, block: nn.Module, modules: str) -> dict[str, Tensor]:
    """Never routed experts or their router: each expert sees too few tokens to be held to its old work."""
    parts = lm.architecture
    mlp = () if parts.routed else tuple(f"{path.split('.')[0]}." for path in (parts.up, parts.down))
    starts = {"all": ("",), "attention": (f"{parts.attention}.", f"{parts.other_mixer}."), "mlp": mlp}[
        modules
    ]
    found = {n: p for n, p in block.named_parameters() if n.startswith(starts) and not ROUTED.search(n)}
    if not found:
        message = f"This block has no {modules} that every token passes through. Leave modules out."
        raise Refusal(UNSUPPORTED_EDITOR, message, field="options.modules")
    return dict(found)
