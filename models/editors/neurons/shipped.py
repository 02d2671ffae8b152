"""The answering layer's states for the shipped wordings, in the coordinates in which answers are fitted."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.neurons.classifier import InputSpace, ordinary_inputs, space_between
from factpatch.models.editors.neurons.settings import PreciseSettings
from factpatch.models.probes.templates import relations
from factpatch.models.revision import Revision
from factpatch.models.statistics.whitening import whitener_of
from factpatch.models.statistics.wordings import BEGUN, DUE

# Of the states inside answers, one in so many is kept as an example.
_THINNING = 3
# How much more the states at a stage count than other text: for its gate, and for its readers.
_INSIDE_WEIGHT, _READ_WEIGHT = 200, 4


@dataclass(frozen=True)
class Stage:
    """The states where an answer is due, or where one has begun."""

    space: InputSpace
    groups: dict[str, Tensor]
    other_stage: Tensor
    shifts: Tensor
    """[d, directions]: what each coordinate of a subject's code adds to a state."""
    readers: Tensor
    """The weights that read each coordinate, and give 0 for the others and on the usual state."""
    gate: Tensor
    """Weights that give 0 at this stage, and about -1 in other text."""

    def blind(self, weights: Tensor) -> Tensor:
        """The nearest weights on which no tag has any effect."""
        return weights - self.readers @ (weights @ self.shifts)


@dataclass(frozen=True)
class Shipped:
    due: Stage
    """Its groups are relations."""
    begun: Stage
    centres: Tensor
    """Of unit length, from the mean of all, in the order of `relations`."""


def shipped_wordings(revision: Revision, settings: PreciseSettings, *, chat: bool) -> Shipped:
    stored, device = revision.supplies.get(settings.shipped_wordings(chat=chat)), revision.lm.device
    statistics, head = revision.supplies.get(settings.statistics), revision.supplies.get(settings.tag_head)

    def stage(prefix: str) -> Stage:
        every = {name: stored.tensors[name].to(device, torch.float32) for name in sorted(stored.tensors)}
        groups = {name.removeprefix(prefix): every.pop(name) for name in [*every] if name.startswith(prefix)}
        shifts = head.tensors["shifts"].to(device)
        ordinary = ordinary_inputs(statistics, settings.answer_layer, device)
        space = space_between(groups.values(), ordinary, shifts)
        whitened = {name: group @ space.white for name, group in groups.items()}
        # A tag must be read well in all text, and not only at this stage.
        inside = torch.cat([*groups.values()])
        white = whitener_of(torch.cat([ordinary, *[inside] * _READ_WEIGHT]), ridge=0.15)
        readers = white @ torch.linalg.pinv(white.T @ torch.cat([shifts, inside.mean(0)[:, None]], 1))[:-1].T
        readers = torch.linalg.solve_triangular(space.white, readers, upper=True)
        other = torch.cat([*every.values()])[::_THINNING] @ space.white
        gate = _gate(torch.cat([*whitened.values()]), torch.cat([other, space.ordinary]))
        return Stage(space, whitened, other, space.white.T @ shifts, readers, gate)

    def both() -> Shipped:
        due = stage(DUE)
        centres = torch.stack([due.groups[relation.name].mean(0) for relation in relations()])
        return Shipped(due, stage(BEGUN), F.normalize(centres - due.space.mean))

    return stored.derive((settings.statistics.key, head.digest, device), both)


def _gate(inside: Tensor, outside: Tensor) -> Tensor:
    moment = _INSIDE_WEIGHT * inside.T @ inside / len(inside) + outside.T @ outside / len(outside)
    moment.diagonal().add_(1)
    weights: Tensor = torch.linalg.solve(moment, -outside.mean(0))
    return weights / (outside @ weights).mean().abs().clamp(min=0.1)
