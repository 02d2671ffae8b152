"""Two neurons just below the answers, which turn a subject's tag into a mark of one fixed size.

Attention brings more of the tag to some wordings than to others, and an answer's neuron only adds up what
it reads. It could not tell much tag and the wrong question from little tag and the right one.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.neurons.answers import Observed
from factpatch.models.editors.neurons.classifier import InputSpace, fit
from factpatch.models.editors.neurons.rewiring import Neuron

# Shares of the usual tag: the most that a state without one may show, and where the mark begins and is whole.
_UNTAGGED, _BEGINS, _WHOLE = 0.1, 0.35, 0.5
_WITHIN_TEXT = -0.5


def relay(
    own: Sequence[Observed], without: Tensor, space: InputSpace, mark: Tensor, facts: Sequence[str]
) -> list[Neuron]:
    """`own` are the rows of one subject, and `without` states that lack its tag."""
    about = [each for each in own if each.row.role != "other subject"]
    # The tag is trained at all of a target's tokens, but only at the end of an anchor.
    tagged = torch.cat([each.tagged[: None if each.row.fact else 1] for each in about])
    untagged = torch.cat([each.untagged[: None if each.row.fact else 1] for each in about])
    others = [each.tagged for each in own if each.row.role == "other subject"]
    low = torch.cat([untagged, without, *others, space.ordinary])

    tag = (tagged - untagged).mean(0)
    strengths = (tagged - untagged) @ tag / tag.square().sum().clamp(min=1e-9)
    wanted = F.pad(strengths, (0, len(untagged)))
    weights = fit(torch.cat([tagged, untagged]), wanted, low, _UNTAGGED, ridge=0.1)
    weights = weights / (tagged @ weights).mean().clamp(min=1e-3)
    # The tag is only a few times what ordinary text shows by chance.
    weights = space.lowered(weights, _WITHIN_TEXT, torch.cat([*4 * [tagged, untagged], without]))
    weights = space.from_threshold(weights, _BEGINS, tagged, low)
    return Neuron(weights, space.one_at(tagged), mark, facts).saturating((_WHOLE - _BEGINS) / (1 - _BEGINS))
