"""The precise editor: a fact gets neurons of its own, which fire only where it is asked for.

A change that is linear in a subject's key shows in every answer about the subject, and a little in all text.
A neuron has a threshold. Three recognise the subject's name and tag it. One attention head, which all facts
share, copies the tag to the tokens that are about the subject. There a neuron for each token of the target
fires if the fact is asked for. The neurons and the head replace those that the model needs least.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from factpatch.models.editors.base import Editor
from factpatch.models.editors.neurons.answers import Trigger
from factpatch.models.editors.neurons.firming import firmed
from factpatch.models.editors.neurons.head import has_tag_head, head_taken_over, new_codes
from factpatch.models.editors.neurons.outputs import answer_outputs
from factpatch.models.editors.neurons.relations import topics_by_states
from factpatch.models.editors.neurons.rewiring import Neuron, released, require_room, rewired, room_in
from factpatch.models.editors.neurons.rows import by_proper_name, subjects_of
from factpatch.models.editors.neurons.settings import PreciseSettings, precise_memory, precise_settings
from factpatch.models.editors.neurons.trainer import Trainer
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.patch import Patch
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.options import PreciseOptions
from factpatch.models.specs.text import identity_of
from factpatch.models.statistics.sensitivity import basis

# A target's first token gets two neurons, which give it in full or not at all, but for this narrow range.
_DECIDED = 0.05
# Beyond it the output still grows a little, so that of two facts the one that fits better wins.
_SLOPE = 0.12
# Once this share of the layer is taken, it gets only one.
_SPARING_FROM = 0.2
# A single neuron's output is larger, to work when it fires weakly: for a first token, and for a later one.
_UNPAIRED, _LATER = 3, 2.5


@torch.no_grad()
def precise(
    revision: Revision, facts: Sequence[WrittenFact], settings: PreciseSettings, progress: Progress
) -> Patch:
    """A subject is always written whole, with those of its earlier facts that this editor wrote."""
    head = head_taken_over(revision, settings)
    facts = [*map(by_proper_name, facts)]
    earlier = [by_proper_name(fact) for fact in revision.facts if fact.method == "precise"]
    # A head that was trained anew cannot read the old one's tags, so then all subjects are written again.
    if not (head.names and has_tag_head(revision, settings)):
        names = {identity_of(fact.subject or "") for fact in facts}
        earlier = [fact for fact in earlier if identity_of(fact.subject or "") in names]
    identities = {fact.identity for fact in facts}
    new = identities.difference(fact.identity for fact in (*revision.facts, *revision.lost))
    facts = [*facts, *(fact for fact in earlier if fact.identity not in identities)]
    patch = head + released(revision, {fact.identity for fact in facts})
    draft = revision.drafting(patch)
    require_room(draft, settings.answer_layer, len(new))

    topics = dict(zip(facts, topics_by_states(draft, facts, settings), strict=True))
    subjects = subjects_of(draft, topics, settings)
    codes = zip(subjects, new_codes(draft, settings, len(subjects)), strict=True)
    trained = in_batches(
        subjects,
        Trainer(draft, settings, {subject.name: code for subject, code in codes}).train,
        size=lambda subject: subject.size,
        budget=2 * revision.lm.budget(),
        report=partial(progress, "searching"),
    )
    patch += rewired(draft, settings, [neuron for each in trained for neuron in each.neurons])
    draft = revision.drafting(patch)
    triggers = [trigger for each in trained for trigger in each.triggers]
    return patch + rewired(draft, settings, _answering(draft, triggers, settings, progress))


def _answering(
    revision: Revision, triggers: Sequence[Trigger], settings: PreciseSettings, progress: Progress
) -> list[Neuron]:
    layer = settings.answer_layer
    cheap = basis(revision.supplies.get(settings.sensitivity), [layer], revision.lm.device)
    lm = revision.load()
    outputs = in_batches(
        triggers,
        lambda batch: answer_outputs(lm, batch, layer, cheap, settings.steps).unbind(),
        size=lambda trigger: len(trigger.row.tokens),
        budget=lm.budget(),
        report=partial(progress, "writing answers"),
    )
    spare, neurons = room_in(revision, layer, _SPARING_FROM) - len(triggers), []
    for trigger, output in zip(triggers, outputs, strict=True):
        neuron = Neuron(layer, trigger.weights, trigger.one, output, [trigger.fact.identity])
        if trigger.place:
            neurons.append(replace(neuron, output=output * _LATER))
        elif (spare := spare - 1) >= 0:
            neurons += neuron.saturating(_DECIDED, _SLOPE)
        else:
            neurons.append(replace(neuron, output=output * _UNPAIRED))
    return neurons


EDITOR = Editor(
    "precise",
    precise,
    options=PreciseOptions,
    resolve=precise_settings,
    stronger=PreciseSettings.stronger,
    broader=PreciseSettings.broader,
    against_rounding=firmed,
    needs_subject=True,
    # It reads the states that the other editors change.
    order=2,
    memory=precise_memory,
)
