"""What each MLP writes on ordinary text, and how unusual what it writes at a token is beside that.

An editor makes an MLP write a vector that training never shaped. It is long in the directions that the
model hardly uses, and MEMIT writes the same one at several layers.
"""

import math
import random
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.artifact import Artifact
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.forward import Pass
from factpatch.models.lm.linear import product
from factpatch.models.lm.model import LanguageModel, hooked
from factpatch.models.lm.tree import Tree
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.needs import BaselineNeed
from factpatch.models.statistics.text import ordinary_rows

_TOKENS_PER_DIMENSION = 10
_SCALE_TOKENS = 1000
_RIDGE = 0.01
_DISTANCES = (1, 2, 3)
FEATURES = 6 + len(_DISTANCES)
# Like the others, the cosine with the answer is then mostly within ±3.
_COSINE_SCALE = 0.5


class Block(NamedTuple):
    """One block's work, as [tokens, width]."""

    entering: Tensor
    keys: Tensor
    written: Tensor
    leaving: Tensor


def walk(forward: Pass) -> Iterator[Block]:
    lm, hidden = forward.lm, forward.embedded
    seen: list[Tensor] = []
    for layer in range(lm.depth):
        with hooked({lm.down(layer): lambda keys, output: seen.extend((keys, output))}):
            leaving = forward.block(layer, hidden)
        written, keys = seen.pop(), seen.pop()
        yield Block(hidden, keys, written, leaving)
        hidden = leaving


class MlpBaseline:
    """Turns a pass into features for each token and layer, in standard deviations from ordinary text."""

    def __init__(self, baseline: Artifact, device: torch.device) -> None:
        self._tensors = {name: tensor.to(device) for name, tensor in baseline.tensors.items()}

    def read(self, layer: int, block: Block) -> tuple[Tensor, Tensor]:
        """The direction of the whitened output, and some lengths."""
        written = block.written.float()
        white = product(written - self._tensors["mean"][layer], self._tensors["whitener"][layer].T)
        rest = block.leaving.float() - block.entering - written
        lengths = [part.float().norm(dim=1) for part in (white, written, block.keys, rest, block.leaving)]
        return F.normalize(white), torch.stack(lengths, 1).clamp(min=1e-6).log()

    def features(self, readings: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        """[tokens, layers, FEATURES − 1]: the lengths, and the cosines with the layers just above."""
        directions, lengths = (torch.stack(part, 1) for part in zip(*readings, strict=True))
        cosines = lengths.new_zeros(*lengths.shape[:2], len(_DISTANCES))
        for index, far in enumerate(_DISTANCES):
            cosines[:, :-far, index] = (directions[:, :-far] * directions[:, far:]).sum(2)
        standard = (torch.cat([lengths, cosines], 2) - self._tensors["centre"]) / self._tensors["spread"]
        return standard.nan_to_num().clamp(-20, 20)

    def towards(self, readings: Sequence[tuple[Tensor, Tensor]], tokens: Tensor, answers: Tensor) -> Tensor:
        """[tokens, layers]: how far each output points to its answer, a direction of the last block's output.

        An editor that follows a gradient writes much of that very direction at the subject.
        """
        cosines = [
            (direction[tokens] * F.normalize(product(answers, whitener.T))).sum(1)
            for (direction, _), whitener in zip(readings, self._tensors["whitener"], strict=True)
        ]
        return torch.stack(cosines, 1) * _COSINE_SCALE * math.sqrt(answers.shape[1])


@torch.enable_grad()
def answer_directions(lm: LanguageModel, hidden: Tensor) -> tuple[Tensor, Tensor]:
    """From the last block's outputs, the logits, and the gradient of the likeliest token's log-odds."""
    hidden = hidden.detach().requires_grad_()
    logits = lm.logits(hidden)
    best = logits.max(1, keepdim=True)
    odds = best.values.sum() - logits.scatter(1, best.indices, -torch.inf).logsumexp(1).sum()
    return logits.detach(), torch.autograd.grad(odds, hidden)[0].float()


def mlp_baseline(revision: Revision) -> MlpBaseline:
    baseline, device = revision.supplies.get(BaselineNeed()), revision.lm.device
    return baseline.derive(device, partial(MlpBaseline, baseline, device))


@torch.no_grad()
def build_baseline(revision: Revision, progress: Progress) -> Artifact:
    rows = ordinary_rows(revision, None, long=False)
    random.Random(1).shuffle(rows)
    lm = revision.load()
    ends = list(accumulate(map(len, rows)))
    # The features' scale comes from other text than the whitener, on which they would look too ordinary.
    spare = sum(end <= _SCALE_TOKENS for end in ends)
    scaling, fitting = (
        rows[:spare],
        rows[spare : sum(end <= _SCALE_TOKENS + _TOKENS_PER_DIMENSION * lm.width for end in ends)],
    )
    sums = torch.zeros(lm.depth, lm.width, device=lm.device)
    squares = torch.zeros(lm.depth, lm.width, lm.width, device=lm.device)

    def add(batch: list[list[int]]) -> list[float]:
        forward = lm.forward(Tree(batch))
        ordinary = forward.positions > 0
        for layer, block in enumerate(walk(forward)):
            written = block.written[ordinary].float()
            sums[layer] += written.sum(0)
            squares[layer].addmm_(written.T, written)
        return [int(ordinary.sum()) / len(batch)] * len(batch)

    report = partial(progress, "reading ordinary text")
    tokens = round(sum(in_batches(fitting, add, size=len, budget=lm.budget(), report=report)))
    mean, length = sums / tokens, (squares.diagonal(dim1=1, dim2=2).sum(1) / tokens).sqrt().clamp(min=1e-6)
    for layer, centre in enumerate(mean):
        values, vectors = torch.linalg.eigh(squares[layer] / tokens - centre.outer(centre))
        # The symmetric root, so that whitened outputs of different layers can still be compared.
        squares[layer] = vectors / (values.clamp(min=0) + _RIDGE * values.median() + 1e-12).sqrt() @ vectors.T
    tensors = {"mean": mean, "whitener": squares, "centre": mean.new_zeros(1), "spread": mean.new_ones(1)}

    mlps, forward = MlpBaseline(Artifact(tensors, {}), lm.device), lm.forward(Tree(scaling))
    raw = mlps.features([mlps.read(*pair) for pair in enumerate(walk(forward))])[forward.positions > 0]
    tensors |= {"length": length, "centre": raw.mean(0), "spread": raw.std(0).clamp(min=1e-3)}
    return Artifact({name: tensor.cpu() for name, tensor in tensors.items()}, {"tokens": tokens})
