"""The facts' prompts with other subjects. Without these, a target is learned for the wording alone."""

import random
from collections.abc import Collection, Sequence

from factpatch.models.lm.forms import prompt_of
from factpatch.models.lm.model import LanguageModel
from factpatch.models.probes import probes
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.text import identity_of


def with_other_subjects(
    lm: LanguageModel, facts: Sequence[WrittenFact], barred: Collection[str], rng: random.Random
) -> list[list[int]]:
    """At most one for each fact. `barred` has the identities of prompts that must not be among them."""
    others = rng.choices(probes("background"), k=len(facts))
    swapped = [
        fact.model_copy(update={"prompt": fact.prompt.replace(fact.subject, other.subject)})
        for fact, other in zip(facts, others, strict=True)
        if fact.subject
    ]
    rows = [prompt_of(lm, fact).tokens for fact in swapped if identity_of(fact.prompt) not in barred]
    return [row for row in rows if len(row) <= lm.context]
