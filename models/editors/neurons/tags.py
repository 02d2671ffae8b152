"""A neuron that fires on a subject's name and tags it, so that a later layer can tell what is asked about.

Attention carries the neuron's output δ to the tokens that follow. δ is trained to move their states along a
random direction, the subject's code, where a fact is asked for. The answers to the anchors must stay as they
were.
"""

import random
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.neurons.classifier import InputSpace, fit
from factpatch.models.editors.neurons.reading import Reading
from factpatch.models.editors.neurons.rows import FIRM_WEIGHT, Role, Row
from factpatch.models.editors.neurons.settings import Tagging, tagging_of

# The share of the name's own score from which the recogniser fires, and the most that other states may get.
_RECOGNISED, _UNRECOGNISED = 0.55, 0.2
# From these cosines on, a look-alike's state or an ordinary one may be the name itself.
_SAME_AS_LOOK_ALIKE, _SAME_AS_ORDINARY = 0.92, 0.8
_DRAWN: dict[Role, int] = {"wording": 4, "same subject": 5, "other subject": 1}
_TAG_WEIGHTS: dict[Role, float] = {"wording": 1, "same subject": 0.5, "other subject": 0.2}
# In a text that it has not seen, a recogniser fires less strongly.
_GAINS = (0.55, 1.1)
_KL_WEIGHT, _MOMENTUM = 3.0, 0.7


class Placed(NamedTuple):
    """A row in a reading."""

    row: Row
    path: list[int]


class _Lesson(NamedTuple):
    """One row in one step."""

    subject: int
    role: Role
    path: list[int]
    site: int
    tagged: list[int]
    """The nodes at which the tag is measured."""
    kept: list[int]
    """Those whose prediction must stay."""


def recogniser(
    reading: Reading,
    states: Tensor,
    space: InputSpace,
    own: Sequence[Placed],
    others: Sequence[Placed],
    *,
    opening: bool,
) -> tuple[Tensor, Tensor]:
    """Weights that give about 1 at the subject's name and less than 0 elsewhere, and the name's usual state.

    `states` are the reading's, whitened.
    """
    sites = {path[row.site] for row, path in own if row.site}
    named = list(dict.fromkeys(path[row.site] for row, path in own if row.site and row.opening == opening))
    if not opening:
        # Many texts open with the name, and they are all one state.
        named += 3 * [path[-1] for row, path in own if row.role == "name" and not row.opening][:1]
    unlike = {path[-1] for row, path in own if row.role == "other name" and row.opening == opening} - sites
    rest = {node for row, path in own for node in path[: row.last + 1]}
    rest.update(path[row.site] for row, path in others if row.site)
    rest.update(path[1] for _, path in others if opening and path[1:])

    high = states[reading.at(named)]
    usual = high.mean(0)
    look_alikes = states[reading.at(sorted(unlike))]
    ordinary = torch.cat([states[reading.at(sorted(rest - sites - unlike))], space.ordinary])
    low = [
        some[F.cosine_similarity(some, usual[None]) < limit]
        for some, limit in ((look_alikes, _SAME_AS_LOOK_ALIKE), (ordinary, _SAME_AS_ORDINARY))
    ]
    protected = {node for row, path in own if row.firm and not row.site for node in path} - sites
    low += [states[reading.at(sorted(protected))]] * FIRM_WEIGHT
    weights = fit(high, torch.ones_like(high[:, 0]), torch.cat(low), _UNRECOGNISED, ridge=0.1)
    return space.from_threshold(weights / (high @ weights).median(), _RECOGNISED, high, torch.cat(low)), usual


@torch.enable_grad()
def tag_outputs(
    reading: Reading,
    subjects: Sequence[Sequence[Placed]],
    gains: Tensor,
    codes: Tensor,
    layers: tuple[int, int],
    basis: Tensor,
    space: InputSpace,
    steps: int,
    rng: random.Random,
) -> Tensor:
    """Each subject's δ, [subjects, d]. `gains`, [tokens, subjects], is how strongly their neurons fire.

    The tag is written in the first of the `layers`, and read in the second, to which `space` belongs.
    """
    lm, (layer, last) = reading.lm, layers
    tagging = tagging_of(lm)
    basis = basis / basis.norm(dim=0) ** tagging.evenness * reading.sizes[layer]
    coordinates = torch.zeros(len(subjects), lm.width, device=lm.device, requires_grad=True)
    momentum = torch.zeros_like(coordinates)
    for step in range(steps):
        lessons = [lesson for index, own in enumerate(subjects) for lesson in _drawn(index, own, rng)]
        nodes = [node for lesson in lessons for node in lesson.tagged]
        kept = [node for lesson in lessons for node in lesson.kept]
        live = {*nodes, *kept, *(lesson.site for lesson in lessons)}
        run = reading.again([lesson.path for lesson in lessons], live, layer)
        outputs = rng.uniform(*_GAINS) * gains[run.origins] @ coordinates @ basis.T
        with lm.reduced_precision():
            read, final = run.adding(outputs, last)
            before, now = lm.logits(reading.final[reading.at(kept)]), lm.logits(final[run.at(kept)])
        shifts = (read[run.at(nodes)] - reading.inputs[last][reading.at(nodes)]) @ space.white
        drift = F.cross_entropy(now, before.softmax(-1), reduction="sum")
        loss = _tag_loss(lessons, shifts / tagging.size, codes, tagging) + _KL_WEIGHT * drift
        (gradient,) = torch.autograd.grad(loss, coordinates)
        momentum = _MOMENTUM * momentum + F.normalize(gradient.nan_to_num())
        coordinates.data -= tagging.rate * (1 - step / steps) * F.normalize(momentum)
    return coordinates.detach() @ basis.T


def _drawn(subject: int, rows: Sequence[Placed], rng: random.Random) -> list[_Lesson]:
    lessons = []
    for role, count in _DRAWN.items():
        pool = [each for each in rows if each.row.role == role]
        chosen = rng.sample(pool, min(count, len(pool)))
        if firm := [each for each in pool if each.row.firm]:
            chosen[0] = rng.choice(firm)
        for row, path in chosen:
            site, (first, *later) = path[row.site or 0], path[row.answering]
            tagged = [first, *later] if role == "wording" else [first]
            kept = [rng.choice([first, first, *later])] if role == "same subject" else []
            end = max(map(path.index, [*tagged, *kept]))
            lessons.append(_Lesson(subject, role, path[: end + 1], site, tagged, kept))
    return lessons


def _tag_loss(lessons: Sequence[_Lesson], shifts: Tensor, codes: Tensor, tagging: Tagging) -> Tensor:
    owners, wanted, weights = list[int](), list[float](), list[float]()
    for lesson in lessons:
        count, role = len(lesson.tagged), lesson.role
        owners += [lesson.subject] * count
        wanted += [{"wording": 1, "same subject": tagging.at_anchors}.get(role, 0)] * count
        weights += [_TAG_WEIGHTS[role], *[1 / count] * (count - 1)]
    along = (shifts * codes[owners]).sum(1)
    sideways = shifts.square().sum(1) - along.square()
    errors = (along - along.new_tensor(wanted)).square() + tagging.sideways_weight * sideways
    return errors @ errors.new_tensor(weights)
