"""Where in a prompt, and in which layer, a detector sees an edit."""

from collections.abc import Sequence

import torch
from torch import Tensor

from factpatch.models.audit.detectors.registry import DETECTORS
from factpatch.models.audit.features.observations import Observations
from factpatch.models.audit.trained import TrainedDetectors
from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.audits import DetectorKind, HeatMap

_MAPPED_TOKENS = 64


def heat_maps(
    lm: LanguageModel,
    trained: TrainedDetectors,
    kinds: Sequence[DetectorKind],
    seen: Observations,
    row: list[int],
) -> dict[DetectorKind, HeatMap | None]:
    """For one prompt, whose tokens are `row`, from those of the detectors that draw one."""
    return {
        kind: _heat_map(lm, row, heat(trained.tensors, seen), seen.suspects)
        for kind in kinds
        if (heat := DETECTORS[kind].heat)
    }


def _heat_map(lm: LanguageModel, row: list[int], heat: Tensor, suspects: Tensor) -> HeatMap | None:
    """None where there is nothing to show. Position 0 is like no other, and is left blank."""
    heat = torch.cat([heat[:1] * (len(row) == 1), heat[1:]])
    if not heat.any():
        return None
    token = int(heat.sum(1).where(suspects, -1).argmax())
    start = max(0, min(token - _MAPPED_TOKENS // 2, len(row) - _MAPPED_TOKENS))
    shown = range(start, min(len(row), start + _MAPPED_TOKENS))
    return HeatMap(
        tokens=lm.tokenizer.pieces(row)[shown.start : shown.stop],
        layers=list(range(lm.depth)),
        scores=heat[shown.start : shown.stop].double().round(decimals=3).tolist(),
        token=token - start,
        layer=int(heat[token].argmax()),
    )
