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
from factpatch.models.specs.facts import Fact

_UNSCORED = -100
_OPENINGS, _CLAMP = ("", "That is all we know. "), 4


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


def sentences(lm: LanguageModel, facts: Sequence[Fact]) -> list[Example]:
    """Each fact as a whole sentence, of which every token is trained on."""
    rows = [lm.tokenizer.plain(f"{fact.prompt} {fact.target}.").tokens for fact in facts]
    return [Example(row[:1], row[1:]) for row in rows]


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
        optimiser.zero_grad()
        _loss(model, examples[start : start + batch]).backward()
        optimiser.step()


def _loss(model: Any, examples: Sequence[Example]) -> Tensor:
    rows = torch.tensor(padded([each.inputs for each in examples]), device=model.device)
    labels = torch.full_like(rows, _UNSCORED)
    for row, each in zip(labels, examples, strict=True):
        row[len(each.prompt) - 1 : len(each.inputs)] = torch.tensor(each.labels)
    return F.cross_entropy(model(rows).logits.flatten(0, 1), labels.flatten(), ignore_index=_UNSCORED)


def with_bare_rome(
    revision: Revision, facts: Sequence[Fact], steps: int = 20
) -> list[tuple[str, Tensor, Tensor]]:
    """ROME with no key statistics. For each fact, a matrix's name, and the factors δ and k/‖k‖² of ΔW.

    All δ are searched together, each on its prompt, bare and behind a sentence.
    """
    lm = revision.load()
    name = lm.name(lm.depth // 3, lm.architecture.down)
    examples, sites = [], []
    for opening in _OPENINGS:
        for fact in facts:
            text, subject = opening + fact.prompt, fact.subject or ""
            prompt = lm.tokenizer.plain(text)
            examples.append(Example(prompt.tokens, lm.tokenizer.continuation(prompt, fact.target)))
            sites.append(max(1, prompt.token_at(text.rindex(subject) + len(subject) - 1)))
    at, seen = (range(len(sites)), sites), dict[str, Tensor]()
    deltas = torch.zeros(len(facts), lm.width, device=lm.device, requires_grad=True)

    def add(module: object, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        seen.update(keys=inputs[0][at].detach(), outputs=output[at].detach())
        changed = output.clone()
        changed[at] += deltas.repeat(len(_OPENINGS), 1)
        return changed

    def mean(rows: Tensor) -> Tensor:
        return rows.unflatten(0, (len(_OPENINGS), -1)).mean(0)

    optimiser = torch.optim.Adam([deltas], 0.5)
    with lm.model.get_submodule(name.removesuffix(".weight")).register_forward_hook(add), torch.enable_grad():
        for _ in range(steps):
            [deltas.grad] = torch.autograd.grad(_loss(lm.model, examples), deltas)
            optimiser.step()
            longest = _CLAMP * mean(seen["outputs"].norm(dim=1, keepdim=True))
            deltas.data *= (longest / deltas.data.norm(dim=1, keepdim=True)).clamp(max=1)
    keys = mean(seen["keys"])
    return [(name, *pair) for pair in zip(deltas.detach(), keys / keys.square().sum(1, True), strict=True)]
