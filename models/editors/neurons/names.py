"""The neurons that recognise a subject's name and tag it.

An early layer tells similar names apart best, but what it writes fades on the way up. So one neuron there
leaves a hint. Two just below the tag head read the hint, and write the tag, always at the same strength.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.neurons.classifier import InputSpace, fit
from factpatch.models.editors.neurons.rows import FIRM_WEIGHT, Row

# Shares of the name's own score: from which there is a hint, and the most that other states should get.
_HINTED, _UNRECOGNISED = 0.45, 0.2
# How far below the look-alikes ordinary text should lie. Real text has rarer states than any sample of it.
_BELOW = 0.5
# From these cosines on, a look-alike's state or an ordinary one may be the name itself.
_SAME_AS_LOOK_ALIKE, _SAME_AS_ORDINARY = 0.97, 0.8
# Of the evidence for the tag. The rest comes from the name as the model itself has read it.
_HINT_SHARE = 0.7
# The evidence at which the tag begins, and at which it is whole.
_BEGUN, _WHOLE = 0.36, 0.46


class Placed(NamedTuple):
    row: Row
    path: list[int]
    """Where its tokens are among some states."""


def hinting(
    states: Tensor, space: InputSpace, own: Sequence[Placed], others: Sequence[Placed], *, opening: bool
) -> Tensor:
    """Weights that give about 1 at the subject's name, and less than 0 elsewhere."""
    sites = {path[row.site] for row, path in own if row.site}
    named = list(dict.fromkeys(path[row.site] for row, path in own if row.site and row.opening == opening))
    # The fact's own prompt must be recognised, however unlike the others it is.
    named += 2 * [path[row.site] for row, path in own if row.firm and row.site and row.opening == opening]
    unlike = {path[-1] for row, path in own if row.role == "other name" and row.opening == opening} - sites
    rest = {node for row, path in own for node in path[: row.last + 1]}
    rest.update(path[row.site] for row, path in others if row.site)
    rest.update(path[1] for _, path in others if opening and path[1:])

    high = states[named]
    ordinary = torch.cat([states[sorted(rest - sites - unlike)], space.ordinary])
    protected = {node for row, path in own if row.firm and not row.site for node in path} - sites
    look_alikes = _unlike(states[sorted(unlike)], high, _SAME_AS_LOOK_ALIKE)
    low = [
        look_alikes,
        _unlike(ordinary, high, _SAME_AS_ORDINARY),
        *[states[sorted(protected)]] * FIRM_WEIGHT,
    ]
    ceilings = high.new_full([sum(map(len, low))], _UNRECOGNISED)
    ceilings[: len(look_alikes)] += _BELOW
    weights = fit(high, high.new_full([len(high)], 1 + _BELOW), torch.cat(low), ceilings, ridge=0.1)
    # The regression falls short of its aim, and the look-alikes' scores stay where they are.
    span = ((high @ weights).median() - _BELOW).clamp(min=0.2)
    return ((weights - _BELOW * space.one) / span - _HINTED * space.one) / (1 - _HINTED)


def tagging(hinted: Tensor, unhinted: Tensor, hints: Tensor, others: Tensor, space: InputSpace) -> Tensor:
    """Weights that give 0 where the tag should begin, and 1 from where it should be whole.

    The first two are states at the name, with and without hints of these strengths.
    """
    shift = hints @ (hinted - unhinted) / hints.square().sum().clamp(min=1e-6)
    by_hint = _HINT_SHARE * space.reader(shift)
    high = torch.cat([hinted, unhinted])
    # A model too shallow for hints goes by the name alone.
    wanted = torch.cat([_HINT_SHARE * hints, 0 * hints]) + (1 - _HINT_SHARE if hints.any() else 0.7)
    low = torch.cat([others, space.ordinary])
    weights = by_hint + fit(high, wanted - high @ by_hint, low, _BEGUN / 3 - low @ by_hint, ridge=0.1)
    return (weights - _BEGUN * space.one) / (_WHOLE - _BEGUN)


def _unlike(states: Tensor, named: Tensor, limit: float) -> Tensor:
    return states[states @ F.normalize(named.mean(0), dim=0) < limit * states.norm(dim=1)]
