"""What a detector's scores mean for one model: their weight in a mix, and their margin."""

import torch
from torch import Tensor

from factpatch.models.audit.features.examples import Examples
from factpatch.models.audit.trained import TrainedDetectors
from factpatch.models.specs.audits import DetectorKind

# As a share of the gap between a usual edit's score and a usual unedited fact's.
_MARGIN = 0.16


def fitted_scales(
    trained: TrainedDetectors, kind: DetectorKind, examples: Examples, editors: Tensor
) -> dict[str, Tensor]:
    """The weight is Fisher's, as if the detectors were independent. Medians keep out a few wild scores.

    `editors` numbers each example's editor. That one is far easier to see than another is no noise, so an
    edit's score varies about its own editor's mean.
    """
    scores = trained.score(kind, examples.seen)
    edits, usual, by = scores[examples.edited], scores[~examples.edited], editors[examples.edited]
    gap = (edits.median() - usual.median()).clamp(min=0)
    deviations = torch.cat([edits[by == editor] - edits[by == editor].mean() for editor in by.unique()])
    spread = (deviations.square().mean() + usual.var(correction=0)) / 2
    return {f"weight/{kind}": (gap + 1e-6) / (spread + 1e-6), f"margin/{kind}": _MARGIN * gap}
