"""A neuron that fires on a subject's name and tags it, so that the last layer can tell what is asked about.

Attention carries the neuron's output δ to the tokens that follow. δ is trained to move their states along
a random direction, the subject's code, while the answers to the anchors stay as they were.
"""

import random
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.neurons.classifier import InputSpace, fit
from factpatch.models.editors.neurons.reading import Reading
from factpatch.models.editors.neurons.rows import Role, Row

K = dict(tag=8., kl=4., site=.5, off=.04, later=.2, rate=.35, cut=.55, soft=.1, ordtag=1, same=1., dr=.1, nw=3, na=5, veto=.9, ridge=.3, weak=.15, orate=.15, jitter=.0)
_MOMENTUM = 0.7
# An ordinary state this close to the name's may be the name itself.
_SAME_NAME = 0.8


class Placed(NamedTuple):
    """A row in a reading."""

    row: Row
    path: list[int]


def recogniser(
    reading: Reading, states: Tensor, space: InputSpace, own: Sequence[Placed], others: Sequence[Placed], *, opening: bool
) -> Tensor:
    """Weights that give about 1 at the subject's name, and less than 0 elsewhere. `states` are whitened."""
    sites = {path[row.site] for row, path in own if row.site}
    named = list(dict.fromkeys(path[row.site] for row, path in own if row.site and row.opening == opening))
    # Many texts open with the name, and they are all one state.
    named += 3 * [path[row.site] for row, path in own if row.role == "name" and row.site and not (opening or row.opening)][:1]
    unlike = {path[-1] for row, path in own if row.role == "other name" and row.opening == opening} - sites
    rest = {node for row, path in own for node in path[: row.last + 1]}
    rest.update(path[row.site] for row, path in others if row.site)
    rest.update(path[1] for _, path in others if opening and path[1:])
    high, zero = states[reading.at(named)], states[reading.at(sorted(unlike))]
    zero = zero[F.cosine_similarity(zero, high.mean(0, keepdim=True)) < 0.92]
    low = torch.cat([states[reading.at(sorted(rest - sites - unlike))], space.ordinary])
    low = low[F.cosine_similarity(low, high.mean(0, keepdim=True)) < _SAME_NAME]
    weights = fit(high, torch.ones_like(high[:, 0]), torch.cat([zero, low]), 0.2, K["dr"], K["dr"])
    return (weights / (high @ weights).median() - K["cut"] * space.one) / (1 - K["cut"])


@torch.enable_grad()
def tag_outputs(
    reading: Reading,
    subjects: Sequence[Sequence[Placed]],
    gains: Tensor,
    codes: Tensor,
    layer: int,
    last: int,
    basis: Tensor,
    space: InputSpace,
    steps: int,
    rng: random.Random,
) -> Tensor:
    """Each subject's δ, [subjects, d]. `gains`, [tokens, subjects], is how strongly their neurons fire."""
    lm = reading.lm
    drawn: dict[Role, int] = {"wording": K["nw"], "same subject": K["na"], "other subject": 1}
    by_role = [{role: [each for each in own if each.row.role == role] for role in drawn} for own in subjects]
    basis = basis * reading.sizes[layer]
    coordinates = torch.zeros(len(subjects), lm.width, device=lm.device, requires_grad=True)
    momentum = torch.zeros_like(coordinates)
    before: dict[int, Tensor] = {}
    for step in range(steps):
        batch = [
            (index, each)
            for index, own in enumerate(by_role)
            for role, count in drawn.items()
            for each in rng.sample(own[role], min(count, len(own[role])))
        ]
        tagged: list[tuple[int, int, float, float]] = []
        kept: dict[int, float] = {}
        live: set[int] = set()
        for index, (row, path) in batch:
            assert row.site is not None
            nodes, is_other = path[row.answering], row.role == "other subject"
            weights = [K["later"] if is_other else 1, *[1 / len(nodes)] * len(nodes[1:])]
            if row.role == "same subject":
                kept.update(dict.fromkeys(nodes := [nodes[0], *rng.sample(nodes[1:], len(nodes[1:2]))], 1))
                weights = [K["same"], 0][: len(nodes)]
            tagged += [(node, index, 1 - is_other, w) for node, w in zip(nodes, weights, strict=True)]
            live.update([path[row.site], *nodes])
            if is_other:
                kept[path[row.site]] = K["site"]
        run = reading.again([path[: row.answering.stop] for _, (row, path) in batch], live, layer)
        read, final = run.adding(gains[run.origins] @ coordinates @ basis.T, last)

        nodes, owner, wanted, weights = map(list, zip(*tagged, strict=True))
        shift = (read[run.at(nodes)] - reading.inputs[last][reading.at(nodes)]) @ space.white / K["tag"]
        along = (shift * codes[owner]).sum(1)
        errors = (along - along.new_tensor(wanted)).square() + K["off"] * (shift.square().sum(1) - along.square())
        loss = errors @ errors.new_tensor(weights)
        if unseen := [node for node in kept if node not in before]:
            before.update(zip(unseen, lm.logits(reading.final[reading.at(unseen)]).softmax(-1), strict=True))
        if kept:
            now, then = lm.logits(final[run.at(kept)]), torch.stack([before[node] for node in kept])
            loss = loss + K["kl"] * F.cross_entropy(now, then, reduction="none") @ now.new_tensor([*kept.values()])
        (gradient,) = torch.autograd.grad(loss, coordinates)
        momentum = _MOMENTUM * momentum + F.normalize(gradient.nan_to_num())
        coordinates.data -= K["rate"] * (1 - step / steps) * F.normalize(momentum)
    if K.get("say"): print(f"t {along[along.new_tensor(wanted)>0].mean():.2f}±{along[along.new_tensor(wanted)>0].std():.2f} U {coordinates.norm(dim=1).mean():.2f}")
    return coordinates.detach() @ basis.T
