"""Which shipped relation a fact asks for, going by where the model's states for their wordings lie."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.neurons.settings import PreciseSettings
from factpatch.models.editors.neurons.shipped import Shipped, shipped_wordings
from factpatch.models.lm.forms import in_chat, prompt_for_wording
from factpatch.models.lm.reading import mlp_inputs
from factpatch.models.lm.scoring import Example
from factpatch.models.probes.templates import SLOT, relations, resembling, template_of
from factpatch.models.probes.wordings import Wording, as_typed, rewordings
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.topics import Topic, kinds_of

_REWORDINGS = 3
# What shared words add to the cosine between the states, once it is above the least.
_FOR_WORDS, _LEAST_COSINE = 0.6, 0.1
# From these merits on, a relation is the fact's, or may be and so is no anchor.
_SAME, _ALIKE = 0.42, 0.3


def topics_by_states(
    revision: Revision, facts: Sequence[WrittenFact], settings: PreciseSettings
) -> list[Topic]:
    forms = [in_chat(revision.lm, fact) for fact in facts]
    shipped = {chat: shipped_wordings(revision, settings, chat=chat) for chat in sorted(set(forms))}
    kinds = kinds_of(revision, [fact.subject or fact.prompt for fact in facts])
    lm = revision.load()
    wordings = [_own_wordings(fact, chat=chat) for fact, chat in zip(facts, forms, strict=True)]
    rows = [
        Example(prompt_for_wording(lm, wording).tokens[-lm.context :], [])
        for own in wordings
        for wording in own
    ]
    states = torch.cat(mlp_inputs(lm, rows, settings.answer_layer)).split([len(own) for own in wordings])
    return list(map(_topic, facts, kinds, states, [shipped[chat] for chat in forms]))


def _own_wordings(fact: WrittenFact, *, chat: bool) -> list[Wording]:
    """Those that can be made with no relation known."""
    rng, template = random.Random(0), template_of(fact.prompt, fact.subject)
    made = rewordings(template, None, "training", questions=chat)
    made = [template, *rng.sample(made, min(len(made), _REWORDINGS - 1))]
    typed = [as_typed(text, fact.subject or "", rng, chat=chat, system=None) for text in made]
    return [Wording(fact.prompt, chat, fact.system_prompt), *typed]


def _topic(fact: WrittenFact, kinds: Sequence[str], states: Tensor, shipped: Shipped) -> Topic:
    template = template_of(fact.prompt, fact.subject)
    space = shipped.due.space
    centre = F.normalize(states.mean(0) @ space.white - space.mean, dim=0)
    merits = {
        relation: cosine + _FOR_WORDS * resembling(template).get(relation, 0) * (cosine > _LEAST_COSINE)
        for relation, cosine in zip(relations(), (shipped.centres @ centre).tolist(), strict=True)
    }
    best = max(merits, key=merits.__getitem__)
    relation = best if merits[best] > _SAME and SLOT in template else None
    kind = next(kind for kind in kinds if relation is None or kind in relation.kinds)
    alike = {other.name for other, merit in merits.items() if merit >= _ALIKE}
    return Topic.of(template, relation, kind, alike)
