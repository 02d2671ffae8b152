"""UnKE's second stage: one block is trained on cached inputs, with the three losses of its equation 7."""

import copy
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from factpatch.models.editors.training.whitened import WhitenedAdam, input_whiteners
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
_OPENING_TOKENS = 1200
_ORIGINAL_EVERY = 3
# At these shares of the training, a label with a larger loss has its target moved on, and its weight raised.
_MENDED_AT = (0.5, 0.65, 0.8)
_WEAK, _FURTHER, _WEAK_WEIGHT = 0.3, 0.1, 3
# Each step takes back this share of the change so far. What no loss needs would harm unusual text.
_DECAY = 0.03
# Of the rate. Other text relies on where the heads look.
_FOR_ATTENDING = 0.25
# Beside a passage's openings. At full weight, anchors keep a reworded question from drawing it out.
_ANCHOR_WEIGHT = 0.3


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
    labels: Sequence[int] = ()
    """What its last tokens should predict, where that is watched."""


@dataclass(frozen=True)
class _Batch:
    forward: Pass
    inputs: Tensor
    targets: Tensor
    weights: Tensor  # [tokens]
    labels: Tensor  # [tokens]: -1 where there is none

    def loss(self, block: nn.Module, layer: int) -> Tensor:
        errors = (self.forward.block(layer, self.inputs, block) - self.targets).square().mean(1)
        return errors @ self.weights

    def mend(self, block: nn.Module, layer: int) -> None:
        """Where the block's output does not give the label yet, the target moves on, and counts for more."""
        lm, at = self.forward.lm, (self.labels >= 0).nonzero()[:, 0]
        with torch.no_grad():
            output = self.forward.block(layer, self.inputs, block).to(lm.dtype)
        logits = lm.logits(self.forward.run(output.requires_grad_(), layer + 1)[at])
        losses = F.cross_entropy(logits, self.labels[at], reduction="none")
        (gradient,) = torch.autograd.grad(losses.sum(), output)
        weak = at[losses.detach() > _WEAK]
        sizes = self.targets[weak].norm(dim=1, keepdim=True)
        self.targets[weak] -= _FURTHER * sizes * F.normalize(gradient[weak].float())
        self.weights[weak] *= _WEAK_WEIGHT


@torch.no_grad()
def _batch(lm: LanguageModel, lessons: Sequence[Lesson], layer: int, weight: float) -> _Batch:
    """The key learning loss at the sites, and `weight` times the mean loss at all other tokens."""
    marks = [dict.fromkeys(lesson.sites, index) for index, lesson in enumerate(lessons)]
    tree = Tree([lesson.tokens for lesson in lessons], marks)
    forward = lm.forward(tree)
    with lm.reduced_precision():
        inputs = forward.run(stop=layer)
        targets = forward.block(layer, inputs).float()
    is_site, labels = torch.zeros(len(targets), device=lm.device), lm.index([-1] * len(targets))
    for lesson, path in zip(lessons, tree.paths, strict=True):
        at = forward.at(path[position] for position in lesson.sites)
        targets[at] += lesson.deltas[lm.index(list(lesson.sites.values()))]
        is_site[at] = 1
        labels[forward.at(path[len(path) - len(lesson.labels) :])] = lm.index(lesson.labels)
    weights = is_site / is_site.sum().clamp(min=1) + weight * (1 - is_site) / (1 - is_site).sum().clamp(min=1)
    return _Batch(forward, inputs.float(), targets, weights, labels)


def _groups(items: Sequence[T], size: Callable[[T], int], tokens: int) -> Iterator[Sequence[T]]:
    count = min(len(items), math.ceil(sum(map(size, items)) / tokens))
    return (items[start::count] for start in range(count))


@torch.enable_grad()
def train_block(
    lm: LanguageModel,
    lessons: Sequence[Sequence[Lesson]],
    openings: Sequence[Lesson],
    preserved: Sequence[Sequence[Sequence[int]]],
    anchors: Sequence[Sequence[int]],
    settings: BlockSettings,
    progress: Progress,
) -> Patch:
    """`lessons` has each fact's wordings, the original first. Each step draws on each `preserved` pool.

    It also draws on the `openings`, which are further lessons cut short, and on the `anchors`: prompts whose
    last token is held in place as firmly as a site is moved.
    """
    layer = settings.layer
    taught = []
    for group in _groups(lessons, lambda wordings: len(wordings[0].tokens), _LESSON_TOKENS):
        progress("caching inputs", 0, 1)
        rounds = range(max(map(len, group)))
        taught.append(
            [_batch(lm, [w[i % len(w)] for w in group], layer, settings.causal_weight) for i in rounds]
        )

    def batched(pool: Sequence[Lesson], tokens: int, weight: float, share: float = 1) -> list[_Batch]:
        progress("caching inputs", 0, 1)
        batches = [
            _batch(lm, rows, layer, weight) for rows in _groups(pool, lambda each: len(each.tokens), tokens)
        ]
        return [replace(batch, weights=share * batch.weights) for batch in batches]

    pools = [
        batched(random.Random(0).sample(openings, len(openings)), _OPENING_TOKENS, settings.causal_weight)
    ]
    if weight := settings.preservation_weight:
        nothing = torch.zeros(1, lm.width, device=lm.device)
        pools += [
            batched([Lesson(r, {}, nothing) for r in pool], _PRESERVED_TOKENS, weight) for pool in preserved
        ]
        held = [Lesson(row, {len(row) - 1: 0}, nothing) for row in anchors]
        pools.append(batched(held, _PRESERVED_TOKENS, weight, _ANCHOR_WEIGHT if openings else 1))
    trained = _trained(lm, taught, list(filter(None, pools)), settings, progress)
    names = {f"{lm.architecture.blocks}.{layer}.{name}": p.detach() for name, p in trained.items()}
    return Patch(dense={name: (p - lm.parameters[name].float()).cpu() for name, p in names.items()})


def _trained(
    lm: LanguageModel,
    taught: Sequence[Sequence[_Batch]],
    pools: Sequence[Sequence[_Batch]],
    settings: BlockSettings,
    progress: Progress,
) -> dict[str, Tensor]:
    """Each step takes a wording of one group of facts, and a batch of each pool."""
    layer, block = settings.layer, copy.deepcopy(lm.blocks[settings.layer]).float()
    # An adapter holds only changes of matrices, so a fact must not rest on norms and biases.
    found = trainable(lm, block, settings.modules).items()
    trained = {name: p.requires_grad_() for name, p in found if settings.plain_adam or p.ndim == 2}
    if settings.plain_adam:
        optimiser = WhitenedAdam(dict.fromkeys(trained.values(), settings.block_rate), {}, 0.999)
    else:
        sample = [*(wordings[0] for wordings in taught), *(batch for pool in pools for batch in pool[:3])]
        whiteners = input_whiteners(block, lambda: [batch.loss(block, layer) for batch in sample])
        rates = {p: settings.block_rate * _rate_of(lm, name, p) for name, p in trained.items()}
        optimiser = WhitenedAdam(rates, whiteners, 0.95)
    steps, mending = settings.block_steps * len(taught), {int(at * settings.block_steps) for at in _MENDED_AT}
    for step in range(steps):
        epoch, index = divmod(step, len(taught))
        original, *others = taught[index]
        # Counted from the end, so that the block sees the original wording last.
        turn, place = divmod(settings.block_steps - 1 - epoch, _ORIGINAL_EVERY)
        wording = (
            others[(turn * (_ORIGINAL_EVERY - 1) + place) % len(others)] if place and others else original
        )
        share = 1 if settings.plain_adam else min(1, (step + 1) / 5, 3 * (steps - step) / steps)
        with lm.reduced_precision():
            if epoch in mending and not settings.plain_adam and original.labels.max() >= 0:
                original.mend(block, layer)
            for batch in (wording, *(pool[step % len(pool)] for pool in pools)):
                torch.autograd.backward(batch.loss(block, layer))
            optimiser.step(share)
        for name, p in () if settings.plain_adam else trained.items():
            p.data.lerp_(lm.blocks[layer].get_parameter(name).float(), share * _DECAY / len(taught))
        progress("training the block", step + 1, steps)
    return trained


def _rate_of(lm: LanguageModel, name: str, tensor: Tensor) -> float:
    parts = lm.architecture
    attends = name.startswith(tuple(f"{parts.attention}.{part}." for part in parts.queries_keys_values[:2]))
    return max(float(tensor.detach().square().mean().sqrt()), 1e-3) * (_FOR_ATTENDING if attends else 1)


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
