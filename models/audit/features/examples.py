"""Prompts that are known to be edited or not, with what the model showed on them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.audit.features.observations import Observations


class Examples(NamedTuple):
    seen: Observations
    edited: Tensor  # [n]
    shown: Tensor  # [n]: false for an edited fact whose prompt does not draw out the new answer
    held_out: Tensor  # [n]

    def where(self, chosen: Tensor) -> "Examples":
        return Examples(self.seen.take(chosen.nonzero()[:, 0]), *(flags[chosen] for flags in self[1:]))

    @staticmethod
    def stored_in(artifacts: Sequence[Artifact]) -> "Examples":
        flags = (
            torch.cat([artifact.tensors[name] for artifact in artifacts]) for name in Examples._fields[1:]
        )
        return Examples(Observations.join([Observations.stored_in(a) for a in artifacts]), *flags)
