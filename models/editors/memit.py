"""MEMIT (Meng et al. 2023): many facts at once, spread over several MLPs.

The search finds z = h₀ + δ at the last layer. Then, lowest layer first and with earlier updates in place,

    R = (z − current output) / layers left,   Δ = R (I + KᵀMK)⁻¹ KᵀM,   M = (λC + H)⁻¹.
"""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from factpatch.models.editors.base import Editor, Rehearsal
from factpatch.models.editors.locate_edit.memory import locate_edit_memory
from factpatch.models.editors.locate_edit.reader import Reader
from factpatch.models.editors.locate_edit.refining import refine
from factpatch.models.editors.locate_edit.settings import locate_edit_departures, locate_edit_settings
from factpatch.models.editors.locate_edit.subjects import Subject, gather_subjects, same_subject_facts
from factpatch.models.editors.locate_edit.update import (
    LocateEditSettings,
    find_deltas,
    find_values,
    layer_patch,
    sites_patch,
    solve_key_factor,
)
from factpatch.models.lm.patch import Patch
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.options import MemitOptions


def memit(
    revision: Revision, facts: Sequence[WrittenFact], settings: LocateEditSettings, progress: Progress
) -> Patch:
    everything = [*facts, *same_subject_facts(revision, facts)]
    subjects = gather_subjects(revision.lm, everything, settings.contexts, settings.seed)
    return spread_over_layers(revision, subjects, settings, progress)


def spread_over_layers(
    revision: Revision,
    subjects: Sequence[Subject],
    settings: LocateEditSettings,
    progress: Progress,
    deltas: Tensor | None = None,
) -> Patch:
    """`deltas`, [n, d], spares the search where they are known."""
    patch, keys, reader = Patch(), dict[int, Tensor](), Reader(revision.lm, subjects)
    for done, layer in enumerate(settings.layers):
        so_far = revision.drafting(patch)
        # Where W's output is normalised, one layer's δ means nothing to another, so each has its own.
        normed = so_far.load().architecture.normed
        found, current = reader.read([layer], layer if normed else settings.layers[-1])
        keys |= found
        if normed:
            z = current + find_deltas(so_far, subjects, layer, settings, progress)
        elif done == 0 and deltas is not None:
            z = current + deltas
        elif done == 0:
            z = find_values(so_far, subjects, keys[layer], current, settings, progress)
        progress("solving", done, len(settings.layers))
        a = solve_key_factor(revision, settings, subjects, layer, keys[layer], exact=False)
        patch += layer_patch(revision, layer, (z - current) / (len(settings.layers) - done), a)
    return patch + sites_patch(subjects, keys, z)


_resolve = partial(locate_edit_settings, "memit", paper={"contexts": 6, "clamp": 0.75}, rough_steps=4)
EDITOR = Editor(
    "memit",
    memit,
    options=MemitOptions,
    resolve=_resolve,
    stronger=LocateEditSettings.stronger,
    repair=refine,
    needs_subject=True,
    firms_up=True,
    rehearsal=Rehearsal(edits=48),
    memory=partial(locate_edit_memory, _resolve),
    departures=locate_edit_departures,
)
