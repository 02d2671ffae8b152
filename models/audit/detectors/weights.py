"""The weights detector: how much of a suspect token's key lies where the model differs from its reference."""

from torch import Tensor

from factpatch.models.audit.detectors.base import Detector, Tensors
from factpatch.models.audit.features.observations import Observations
from factpatch.models.specs.audits import DetectorSummary

# The share at which it would call a fact edited, if there were no controls.
_EVEN = 0.5


def _score(_: Tensors, __: DetectorSummary, seen: Observations) -> Tensor:
    return seen.highest(seen.pooled).double() - _EVEN


DETECTOR = Detector(
    "weights",
    _score,
    weight=45,
    margin=0.2,
    # A fine-tune or an adapter moves every key's output, which would drown the other detectors.
    applies=lambda found: not found.widespread and bool(found.edited or not found.adapter),
    heat=lambda _, seen: seen.change,
)
