"""ROME (Meng et al. 2022): a rank-one update of one MLP for each subject in turn.

    Δ = δ (M k)ᵀ / (kᵀ M k),   M = (λC + H)⁻¹

so that W's output at the subject's key k moves by exactly δ. The published code takes the direction
from one key and the scale from another, which can destroy a model; here k is the same in both.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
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
from factpatch.models.progress import Progress, within
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.options import RomeOptions


def rome(
    revision: Revision, facts: Sequence[WrittenFact], settings: LocateEditSettings, progress: Progress
) -> Patch:
    everything = [*facts, *same_subject_facts(revision, facts)]
    subjects = gather_subjects(revision.lm, everything, settings.contexts, settings.seed)
    return _in_turn(revision, subjects, settings, progress)


def each_alone(
    revision: Revision, facts: Sequence[WrittenFact], settings: LocateEditSettings, progress: Progress
) -> Iterator[Patch]:
    """For each fact, the patch that would write it alone. Searching side by side is several times faster."""
    groups = [gather_subjects(revision.lm, [fact], settings.contexts, settings.seed) for fact in facts]
    subjects = [subject for group in groups for subject in group]
    deltas = iter(find_deltas(revision, subjects, settings.layers[0], settings, progress))
    for group in groups:
        yield _in_turn(revision, group, settings, progress, deltas)


def _in_turn(
    revision: Revision,
    subjects: Sequence[Subject],
    settings: LocateEditSettings,
    progress: Progress,
    deltas: Iterator[Tensor] | None = None,
) -> Patch:
    """The keys are recorded together, since a fact may have two and its next record replaces both."""
    (layer,) = settings.layers
    patch, keys, values = Patch(), list[Tensor](), list[Tensor]()
    for done, subject in enumerate(subjects):
        so_far = revision.drafting(patch, [fact for s in subjects[:done] for fact in s.facts.values()])
        found, output = Reader(so_far.load(), [subject]).read([layer], layer)
        k, tick = found[layer], within(progress, done, len(subjects))
        z = (
            find_values(so_far, [subject], k, output, settings, tick)
            if deltas is None
            else output + next(deltas)
        )
        a = solve_key_factor(so_far, settings, subjects[: done + 1], layer, k, exact=True, solved=keys)
        patch += layer_patch(revision, layer, z - output, a)
        keys.append(k)
        values.append(z)
    return patch + sites_patch(subjects, {layer: torch.cat(keys)}, torch.cat(values))


def _departures(revision: Revision, settings: LocateEditSettings) -> list[str]:
    return [*locate_edit_departures(revision, settings), "one key gives the update's direction and its scale"]


# No rough steps: for one fact the time goes to reading the weights, so fewer tokens would save none.
_resolve = partial(locate_edit_settings, "rome", paper={"contexts": 21, "clamp": 4, "relative_to": "mlp"})
EDITOR = Editor(
    "rome",
    rome,
    options=RomeOptions,
    resolve=_resolve,
    stronger=LocateEditSettings.stronger,
    repair=refine,
    needs_subject=True,
    firms_up=True,
    rehearsal=Rehearsal(edits=20, one_at_a_time=True, each_alone=each_alone),
    memory=partial(locate_edit_memory, _resolve),
    departures=_departures,
)
