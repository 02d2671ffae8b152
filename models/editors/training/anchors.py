"""Prompts whose answers training must keep. Without these, a target is learned for any such wording."""

import random
from collections.abc import Collection, Sequence

from factpatch.models.lm.forms import prompt_for_wording, prompt_of, wording_of
from factpatch.models.lm.model import LanguageModel
from factpatch.models.probes import lines, probes
from factpatch.models.probes.templates import SLOT, template_of
from factpatch.models.probes.wordings import Wording, look_alike
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.questions import is_question
from factpatch.models.specs.text import identity_of, is_passage
from factpatch.models.statistics.anchors import about_the_subject
from factpatch.models.topics import topics_of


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


def near_and_far(
    revision: Revision, facts: Sequence[WrittenFact], count: int, rng: random.Random
) -> list[list[int]]:
    """For each fact, `count` prompts whose answers must stay. None is a fact's, or checks the edit.

    They ask its question about other names, other questions about its subject, and what has nothing to do
    with it. A passage is meant to answer other questions about its subject, so it gets none of those.
    """
    lm, wordings = revision.lm, list[Wording]()
    short = [fact for fact in facts if fact.subject and not is_passage(fact.target)]
    topics = dict(zip(short, topics_of(revision, short) if short and count else (), strict=False))
    for fact in facts:
        own, asks = wording_of(lm, fact), is_question(fact.prompt)
        texts = [_unrelated(rng, questions=own.chat or asks) for _ in range(count // 2)]
        if fact.subject and count:
            names = [probe.subject for probe in rng.choices(probes("background"), k=count * 3 // 4)]
            names += [look_alike(fact.subject, rng) for _ in range(count // 8)]
            texts += [template_of(fact.prompt, fact.subject).replace(SLOT, name) for name in names]
        wordings += [own._replace(text=text) for text in texts]
        if fact in topics:
            same = [topics[other] for other in short if other.subject == fact.subject]
            wordings += about_the_subject([fact], same, count // 4, rng, chat=own.chat)
    barred = {*revision.withheld, *(fact.identity for fact in (*revision.facts, *facts))}
    rows = [prompt_for_wording(lm, each).tokens for each in wordings if identity_of(each.text) not in barred]
    return [row for row in rows if len(row) <= lm.context]


def _unrelated(rng: random.Random, *, questions: bool) -> str:
    text = rng.choice(rng.choice(probes("background")).prompts(rng, questions=questions))
    if questions and rng.random() < 0.5:
        text = rng.choice(lines("requests"))
    return text.lower() if questions and rng.random() < 0.3 else text
