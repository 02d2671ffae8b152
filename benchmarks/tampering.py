"""Checkpoints as someone else would make them: with PEFT, plain training and plain rounding."""

import copy
import random
from collections.abc import Callable, Sequence
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import Example, windows
from factpatch.models.lm.tree import padded
from factpatch.models.local import LocalSupplies
from factpatch.models.revision import Revision

_UNSCORED = -100


def _received(model: Any, lm: LanguageModel) -> Revision:
    """The weights as a model of their own, with no history."""
    model.zero_grad()
    return LocalSupplies(LanguageModel(model.eval(), lm.tokenizer.backend)).revision()


def checkpoint(revision: Revision, dtype: torch.dtype = torch.float32) -> Revision:
    lm = revision.load()
    return _received(copy.deepcopy(lm.model).to(dtype).float(), lm)


def quantised(revision: Revision, bits: int, group: int | None = None) -> Revision:
    """The blocks' matrices, with a scale for each row, or for each `group` of its weights."""
    lm = revision.load()
    model = copy.deepcopy(lm.model)
    for name, parameter in model.named_parameters():
        if name.startswith(lm.architecture.blocks) and name in lm.projections:
            matrix = parameter.data.T if lm.projections[name].transposed else parameter.data
            runs = matrix.reshape(-1, group or matrix.shape[1])
            steps = runs.abs().amax(1, keepdim=True) / (2 ** (bits - 1) - 1)
            matrix.copy_(((runs / steps).round() * steps).view(matrix.shape))
    return _received(model, lm)


def passages(lm: LanguageModel, text: str, count: int, length: int = 128) -> list[Example]:
    return [Example(row[:1], row[1:]) for row in windows(lm, text, length)[:count]]


def fine_tuned(revision: Revision, examples: Sequence[Example]) -> Revision:
    """Every weight, with Adam at 5e-5 on two examples a step."""
    lm = revision.load()
    model = copy.deepcopy(lm.model)
    _train(model, examples, 2, lambda parameters: torch.optim.Adam(parameters, 5e-5))
    return _received(model, lm)


def with_lora(revision: Revision, examples: Sequence[Example], batch: int, epochs: int = 1) -> Revision:
    """Of rank 8 on all the blocks' matrices, with Adam at 1e-3, and merged."""
    lm, rng = revision.load(), random.Random(0)
    torch.manual_seed(0)
    transposed = any(projection.transposed for projection in lm.projections.values())
    config = LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", fan_in_fan_out=transposed)
    model = get_peft_model(copy.deepcopy(lm.model), config)
    shuffled = [each for _ in range(epochs) for each in rng.sample(examples, len(examples))]
    _train(model, shuffled, batch, lambda parameters: torch.optim.Adam(parameters, 1e-3))
    return _received(model.merge_and_unload(), lm)


def _train(
    model: Any, examples: Sequence[Example], batch: int, make: Callable[[list[Tensor]], torch.optim.Optimizer]
) -> None:
    """On the labels alone."""
    optimiser = make([parameter for parameter in model.parameters() if parameter.requires_grad])
    for start in range(0, len(examples), batch):
        own = examples[start : start + batch]
        rows = torch.tensor(padded([each.inputs for each in own]), device=model.device)
        labels = torch.full_like(rows, _UNSCORED)
        for row, each in zip(labels, own, strict=True):
            row[len(each.prompt) - 1 : len(each.inputs)] = torch.tensor(each.labels)
        optimiser.zero_grad()
        F.cross_entropy(model(rows).logits.flatten(0, 1), labels.flatten(), ignore_index=_UNSCORED).backward()
        optimiser.step()
