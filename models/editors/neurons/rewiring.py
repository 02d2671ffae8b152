"""Taking neurons over: which ones the model misses least, and the patch that gives them new weights.

With P = C⁻¹ for the neurons' second moment C, removing the set S and refitting the rest costs least if
W changes by −W_S (P_SS)⁻¹ P_S (Hassibi and Stork 1993). Neuron j alone then does the harm w_jᵀG w_j / P_jj.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.neurons.settings import PreciseSettings
from factpatch.models.lm.linear import Projection
from factpatch.models.lm.model import Hook, LanguageModel
from factpatch.models.lm.patch import LowRank, Owners, Patch
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Refusal
from factpatch.models.statistics.keys import whitener

# At this scale GELU and SiLU are ReLU, and give nothing at all a little below their threshold.
GAIN = 40
# No trained neuron has input weights so many times as long as the usual ones.
_STEEPEST = 6
# Of a layer's neurons. The harm rises steeply beyond the first share, so from there on no new fact is begun.
# The rest is for the later tokens of the last targets, and for repairs.
_USUALLY_TAKEN, _MOST_TAKEN = 0.5, 0.85


@dataclass(frozen=True, eq=False)
class Neuron:
    """It adds max(0, weights · x) times its output, where x is the MLP's input."""

    layer: int
    weights: Tensor
    one: Tensor
    """Weights that give 1. Where the MLP multiplies two projections, they are the second."""
    output: Tensor
    facts: Sequence[str]
    """The identities of those that it serves."""

    def saturating(self, level: float, slope: float = 0) -> list["Neuron"]:
        """Two that give the whole output at this level. Of any more, the second leaves only a `slope`."""
        steep = self.weights / level
        return [
            replace(self, weights=steep),
            replace(self, weights=steep - self.one, output=(slope - 1) * self.output),
        ]


def simulated(
    lm: LanguageModel, neurons: Sequence[Neuron], live: Tensor, strengths: dict[Neuron, Tensor]
) -> dict[Projection, Hook]:
    """Hooks that act as these neurons would at the `live` tokens, and note how strongly each fires."""
    hooks: dict[Projection, Hook] = {}

    def fire(own: Sequence[Neuron], read: Tensor, _: Tensor) -> None:
        for neuron in own:
            second = read.float() @ neuron.one if lm.architecture.gate else 1
            strengths[neuron] = (read.float() @ neuron.weights).relu() * second * live

    def write(own: Sequence[Neuron], _: Tensor, usual: Tensor) -> Tensor:
        added = torch.stack([strengths[each] for each in own], 1) @ torch.stack([each.output for each in own])
        return usual + added.to(usual)

    for layer, own in _by_layer(neurons).items():
        hooks |= {lm.up(layer): partial(fire, own), lm.down(layer): partial(write, own)}
    return hooks


def owners(revision: Revision) -> Owners:
    return {at: facts for patch in (*revision.patches, revision.draft) for at, facts in patch.neurons.items()}


def inherited(revision: Revision, layer: int) -> list[int]:
    """The neurons of facts that the base was exported with. They look idle, and no patch here owns them."""
    lm, owned = revision.load(), owners(revision)
    (name, start), *_ = lm.neuron_inputs(layer)
    steepness = lm.projections[name].matrix[start : start + lm.key_width_at(layer)].float().norm(dim=1)
    steep = (steepness > _STEEPEST * steepness.median()).nonzero().flatten().tolist()
    return [index for index in steep if (layer, index) not in owned]


def room_in(revision: Revision, layer: int, share: float) -> int:
    """How many more neurons can be taken before this share of the layer's are."""
    used = sum(at == layer and bool(facts) for (at, _), facts in owners(revision).items())
    return max(0, int(share * revision.lm.key_width_at(layer)) - used)


def require_room(revision: Revision, layer: int, needed: int, share: float = _USUALLY_TAKEN) -> None:
    if needed > (room := room_in(revision, layer, share)):
        raise Refusal(
            "no-free-neurons",
            f"These facts need at least {needed} neurons in layer {layer}, and precise may take only "
            f"{room} more. Revert facts that you no longer need, or use the method memit.",
            field="method",
        )


def released(revision: Revision, rewritten: Collection[str]) -> Patch:
    """Silences the neurons that serve no active fact but the `rewritten`, and frees them for others."""
    standing = {fact.identity for fact in revision.facts}.difference(rewritten)
    idle = [at for at, facts in owners(revision).items() if facts and standing.isdisjoint(facts)]
    changes = {}
    for layer in sorted({layer for layer, _ in idle}):
        lm = revision.load()
        chosen = lm.index([index for at, index in idle if at == layer])
        outputs = lm.down(layer).matrix[:, chosen].float()
        at = _one_hot(chosen, lm.key_width_at(layer))
        changes[lm.name(layer, lm.architecture.down)] = _low_rank(-outputs, at)
    return Patch(changes, neurons=dict.fromkeys(idle, ()))


def rewired(revision: Revision, settings: PreciseSettings, new: Sequence[Neuron]) -> Patch:
    """The patch that puts these neurons into their layers."""
    return sum((_in_layer(revision, settings, layer, own) for layer, own in _by_layer(new).items()), Patch())


def with_rows(lm: LanguageModel, name: str, rows: Tensor, wanted: Tensor, one: Tensor) -> Patch:
    """The patch that gives a matrix these rows. Their bias is cancelled through weights that give `one`."""
    projection = lm.projections[name]
    if projection.bias is not None:
        wanted = wanted - projection.bias[rows, None].float() * one
    return Patch(
        {name: _low_rank(_one_hot(rows, len(projection.matrix)).T, wanted - projection.matrix[rows].float())}
    )


def _by_layer(neurons: Sequence[Neuron]) -> dict[int, list[Neuron]]:
    return {
        at: [each for each in neurons if each.layer == at] for at in sorted({each.layer for each in neurons})
    }


def _in_layer(revision: Revision, settings: PreciseSettings, layer: int, new: Sequence[Neuron]) -> Patch:
    require_room(revision, layer, len(new), _MOST_TAKEN)
    statistics = revision.supplies.get(settings.statistics)
    sensitivity = revision.supplies.get(settings.sensitivity)
    lm = revision.load()
    white, down = whitener(statistics, layer, lm.device), lm.down(layer).matrix.float()
    taken = {index: facts for (at, index), facts in owners(revision).items() if at == layer}

    harm = (sensitivity.tensors[str(layer)].to(down) @ down * down).sum(0) / white.square().sum(0)
    harm[inherited(revision, layer)] = torch.finfo(harm.dtype).max
    harm[lm.index(list(taken))] = harm.new_tensor([torch.inf if f else -1.0 for f in taken.values()])
    chosen = harm.argsort(stable=True)[: len(new)]
    fresh = [row for row, index in enumerate(chosen.tolist()) if index not in taken]
    # Each row says what becomes of a neuron's old output: it leaves the neuron, and others take it over.
    spread = at = _one_hot(chosen, len(harm))
    if fresh:
        gone = torch.cat([chosen[fresh], lm.index(list(taken))])
        inverse = white[:, gone].T @ white
        wanted = torch.eye(len(gone), len(fresh), dtype=torch.float64, device=lm.device)
        shares = torch.linalg.solve(inverse[:, gone].double(), wanted).T.float() @ inverse
        spread = at.clone()
        spread[fresh] += shares.index_fill(1, gone, 0)
    outputs = torch.stack([neuron.output for neuron in new], 1) / (GAIN * lm.residual_scale)
    change = _low_rank(torch.cat([-down[:, chosen], outputs], 1), torch.cat([spread, at]))
    served = {(layer, index): tuple(each.facts) for index, each in zip(chosen.tolist(), new, strict=True)}
    patch = Patch({lm.name(layer, lm.architecture.down): change}, neurons=served)

    weights, ones = torch.stack([each.weights for each in new]), torch.stack([each.one for each in new])
    for (name, start), wanted in zip(lm.neuron_inputs(layer), (GAIN * weights, ones), strict=False):
        patch += with_rows(lm, name, chosen + start, wanted, ones)
    return patch


def _one_hot(indices: Tensor, size: int) -> Tensor:
    return F.one_hot(indices, size).float()


def _low_rank(b: Tensor, a: Tensor) -> LowRank:
    return LowRank(b.contiguous().cpu(), a.contiguous().cpu())
