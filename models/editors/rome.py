"""ROME (Meng et al. 2022): a rank-one update of one MLP for each subject in turn.

    Δ = δ (M k)ᵀ / (kᵀ M k),   M = (λC + H)⁻¹

so that W's output at the subject's key k moves by exactly δ. The published code takes the direction
from one key and the scale from another, which can destroy a model; here k is the same in both.
"""

from collections.abc import Iterator, Sequence

from torch import Tensor

from factpatch.models.editors.search import search
from factpatch.models.editors.solved import SolvedSettings, record, update
from factpatch.models.editors.subjects import Subject, companions, gather_subjects, read
from factpatch.models.lm.patch import Patch
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.supplies import Progress, Revision, within


def rome(
    revision: Revision, facts: Sequence[WrittenFact], settings: SolvedSettings, progress: Progress
) -> Patch:
    everything = [*facts, *companions(revision, facts)]
    subjects = gather_subjects(revision.lm, everything, settings.contexts, settings.seed)
    patch, written = Patch(), list[WrittenFact]()
    for done, subject in enumerate(subjects):
        so_far = revision.drafting(patch, written)
        tick = within(progress, done, len(subjects))
        (delta,) = search(so_far.load(), [subject.goal], settings.layers[0], settings, tick)
        patch += rank_one(so_far, subject, delta, settings)
        written += subject.facts.values()
    return patch


def each_alone(
    revision: Revision, facts: Sequence[WrittenFact], settings: SolvedSettings, progress: Progress
) -> Iterator[Patch]:
    """For each fact, the patch that would write it alone. Searching side by side is several times faster."""
    groups = [gather_subjects(revision.lm, [fact], settings.contexts, settings.seed) for fact in facts]
    goals = [subject.goal for group in groups for subject in group]
    deltas = iter(search(revision.load(), goals, settings.layers[0], settings, progress))
    for group in groups:
        patch = Patch()
        for subject in group:
            patch += rank_one(revision.drafting(patch), subject, next(deltas), settings)
        yield patch


def rank_one(revision: Revision, subject: Subject, delta: Tensor, settings: SolvedSettings) -> Patch:
    (layer,) = settings.layers
    key, output = read(revision.load(), [subject], layer, layer)
    change = update(revision, settings, [subject], layer, key, delta, exact=True)
    return change + record([subject], {layer: key}, output + delta)
