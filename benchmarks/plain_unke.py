"""UnKE's single vector written the plain way, in float32, as its paper describes it.

Stage 1 takes one passage at a time through whole forward passes. Stage 2 trains the block for all of them
together, on padded batches whose inputs are cached.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from benchmarks.plain import block_of, hook, logits_of
from factpatch.models.editors.unke import UnkeSettings
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import Example


def _delta(lm: LanguageModel, example: Example, settings: UnkeSettings) -> Tensor:
    site, norms = len(example.prompt) - 1, []
    delta = torch.zeros(lm.width, device=lm.device, requires_grad=True)
    optimiser = torch.optim.Adam([delta], settings.learning_rate or 0.5)

    def add(module: Any, inputs: Any, output: Tensor) -> Tensor:
        norms.append(output[0, site].detach().norm())
        changed = output.clone()
        changed[0, site] += delta
        return changed

    for _ in range(settings.steps):
        optimiser.zero_grad()
        with hook(block_of(lm, settings.layer), add):
            nll = F.cross_entropy(logits_of(lm, [example.inputs])[0, site:], lm.index(example.labels))
        (nll + settings.weight_decay * delta.norm() / norms[0] ** 2).backward()
        optimiser.step()
        with torch.no_grad():
            delta *= (settings.clamp * norms[0] / delta.norm()).clamp(max=1)
    return delta.detach()


@torch.no_grad()
def _cached(lm: LanguageModel, rows: Sequence[Sequence[int]], layer: int) -> tuple[Any, Any, Tensor]:
    """What the block is called with, and what it gives."""
    calls = []
    with block_of(lm, layer).register_forward_hook(lambda _, *call: calls.append(call), with_kwargs=True):
        lm.model.base_model(pad_sequence([lm.index(row) for row in rows], batch_first=True), use_cache=False)
    return calls[0]


def plain_unke(
    lm: LanguageModel, examples: Sequence[Example], preserved: Sequence[Sequence[int]], settings: UnkeSettings
) -> None:
    """Change `lm.model` in place."""
    lm.model.requires_grad_(False)
    deltas = [_delta(lm, example, settings) for example in examples]
    batches = [_cached(lm, rows, settings.layer) for rows in ([e.prompt for e in examples], preserved)]
    for target, example, delta in zip(batches[0][2], examples, deltas, strict=True):
        target[len(example.prompt) - 1] += delta
    block = block_of(lm, settings.layer).requires_grad_()
    groups = [
        {"params": [p], "lr": settings.block_rate * float(p.detach().square().mean().sqrt())}
        for p in block.parameters()
    ]
    optimiser = torch.optim.Adam(groups, betas=(0.9, 0.95))
    for _ in range(settings.block_steps):
        optimiser.zero_grad()
        sum(F.mse_loss(block(*args, **kwargs), target) for args, kwargs, target in batches).backward()
        optimiser.step()
    block.requires_grad_(False)
