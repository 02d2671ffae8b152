"""The precise editor: a fact gets neurons of its own, which fire only where it is asked for.

A change that is linear in a subject's key shows in every answer about the subject, and a little in all text.
A neuron has a threshold. One recognises the subject's name and tags it. One in a late layer, for each token
of the target, fires where the tag meets the fact's question. They replace the least needed neurons.
"""

from collections.abc import Sequence
from functools import partial

import torch

from factpatch.models.editors.base import Editor
from factpatch.models.editors.neurons.rewiring import Neuron, released, require_room, rewired
from factpatch.models.editors.neurons.rows import subjects_of
from factpatch.models.editors.neurons.settings import PreciseSettings, precise_memory, precise_settings
from factpatch.models.editors.neurons.trainer import Trainer
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.patch import Patch
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.options import PreciseOptions
from factpatch.models.specs.text import identity_of


@torch.no_grad()
def precise(
    revision: Revision, facts: Sequence[WrittenFact], settings: PreciseSettings, progress: Progress
) -> Patch:
    """A subject is always written whole, with those of its earlier facts that this editor wrote."""
    names, identities = {identity_of(f.subject or "") for f in facts}, {f.identity for f in facts}
    same = [f for f in revision.facts if f.method == "precise" and identity_of(f.subject or "") in names]
    new = identities.difference(fact.identity for fact in (*revision.facts, *revision.lost))
    facts = [*facts, *(fact for fact in same if fact.identity not in identities)]
    patch = released(revision, {fact.identity for fact in facts})
    trainer = Trainer(revision.drafting(patch), settings)
    require_room(trainer.revision, settings.answer_layer, len(new))
    subjects = subjects_of(trainer.revision, facts, settings)

    # Only a few of a batch's tokens are trained on, so it can be larger than usual.
    in_groups = partial(in_batches, size=lambda subject: subject.size, budget=2 * revision.lm.budget())
    tags = in_groups(subjects, trainer.tag, report=partial(progress, "searching"))
    recognisers: dict[int, list[Neuron]] = {}
    for layer, neuron in (pair for tag in tags for pair in tag.neurons):
        recognisers.setdefault(layer, []).append(neuron)
    patch += rewired(trainer.revision, settings, recognisers)

    trainer = Trainer(revision.drafting(patch), settings)
    observed = in_groups(tags, trainer.observe, report=partial(progress, "solving"))
    answering = trainer.answer(subjects, observed, partial(progress, "writing answers"))
    return patch + rewired(trainer.revision, settings, {settings.answer_layer: answering})


EDITOR = Editor(
    "precise",
    precise,
    options=PreciseOptions,
    resolve=precise_settings,
    stronger=PreciseSettings.stronger,
    broader=PreciseSettings.broader,
    needs_subject=True,
    # It reads the states that the other editors change.
    order=2,
    memory=precise_memory,
)
