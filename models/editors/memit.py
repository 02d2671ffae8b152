"""MEMIT (Meng et al. 2023): many facts at once, spread over several MLPs.

The search finds z = h₀ + δ at the last layer. Then, lowest layer first and with earlier updates in place,

    R = (z − current output) / layers left,   Δ = R (I + KᵀMK)⁻¹ KᵀM,   M = (λC + H)⁻¹.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from factpatch.models.editors.search import search
from factpatch.models.editors.solved import SolvedSettings, record, update
from factpatch.models.editors.subjects import Subject, companions, gather_subjects, read
from factpatch.models.lm.patch import Patch
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.supplies import Progress, Revision


def memit(
    revision: Revision, facts: Sequence[WrittenFact], settings: SolvedSettings, progress: Progress
) -> Patch:
    everything = [*facts, *companions(revision, facts)]
    subjects = gather_subjects(revision.lm, everything, settings.contexts, settings.seed)
    return spread(revision, subjects, settings, progress)


def spread(
    revision: Revision,
    subjects: Sequence[Subject],
    settings: SolvedSettings,
    progress: Progress,
    deltas: Tensor | None = None,
) -> Patch:
    """`deltas`, [n, d], spares the search where they are known."""
    goals = [subject.goal for subject in subjects]
    patch, keys = Patch(), dict[int, Tensor]()
    for done, layer in enumerate(settings.layers):
        lm = revision.drafting(patch).load()
        # Where W's output is normalised, one layer's δ means nothing to another, so each has its own.
        normed = lm.architecture.normed
        top = layer if normed else settings.layers[-1]
        keys[layer], current = read(lm, subjects, layer, top)
        if deltas is None or normed:
            deltas = torch.cat(search(lm, goals, top, settings, progress))
        if done == 0 or normed:
            z = current + deltas
        progress("solving", done, len(settings.layers))
        residuals = (z - current) / (len(settings.layers) - done)
        patch += update(revision, settings, subjects, layer, keys[layer], residuals, exact=False)
    return patch + record(subjects, keys, z)
