"""Facts gathered by subject, with the contexts in which each subject's key is read."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

from factpatch.models.editors.search.goals import Goal, Row
from factpatch.models.lm.forms import example_of, in_chat, prompt_of, reworded
from factpatch.models.lm.model import LanguageModel
from factpatch.models.probes import lines
from factpatch.models.probes.rewording import SYSTEM_PROMPTS
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.text import find_phrase, identity_of, normalise


@dataclass
class Subject:
    """Facts that share a key, and so must share a δ."""

    neutral: Sequence[int] = ()
    facts: dict[str, WrittenFact] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)

    @property
    def goal(self) -> Goal:
        return Goal(self.rows, self.neutral)


def same_subject_facts(revision: Revision, facts: Sequence[WrittenFact]) -> list[WrittenFact]:
    """The active facts at whose subjects these facts would be written."""
    subjects = {identity_of(fact.subject) for fact in facts if fact.subject}
    replaced = {fact.identity for fact in facts}
    return [
        fact
        for fact in revision.facts
        if fact.subject and identity_of(fact.subject) in subjects and fact.identity not in replaced
    ]


def in_contexts(lm: LanguageModel, fact: WrittenFact, count: int, seed: int) -> list[WrittenFact]:
    """The fact as given, then behind unrelated sentences and, in a chat, under other system prompts."""
    # A few short prefixes serve all facts, so that the tree computes them once.
    rng = random.Random(f"{seed} {normalise(fact.subject or fact.prompt)}")
    prefixes = rng.sample(lines("lead-ins")[: max(24, count)], count - 1)
    variants = [fact]
    for index, prefix in enumerate(prefixes):
        if in_chat(lm, fact) and index % 2 == 0:
            other = None if fact.system_prompt and index == 0 else rng.choice(SYSTEM_PROMPTS)
            varied = fact if index < 2 else reworded(fact, f"{prefix} {fact.prompt}")
            variants.append(varied.model_copy(update={"system_prompt": other}))
        else:
            variants.append(reworded(fact, f"{prefix} {fact.prompt}"))
    return variants


def gather_subjects(
    lm: LanguageModel, facts: Sequence[WrittenFact], contexts: int, seed: int
) -> list[Subject]:
    subjects: dict[tuple[str, int | None], Subject] = {}
    for fact in facts:
        assert fact.subject is not None
        for context, variant in enumerate(in_contexts(lm, fact, contexts, seed)):
            prompt = prompt_of(lm, variant)
            example = example_of(lm, variant, prompt)
            span = find_phrase(variant.prompt, fact.subject)
            if span is None or len(example.inputs) > lm.context:
                continue
            site, after = prompt.subject_token(*span), None
            # The very first token is attention's sink, with a key and a norm like no other. Writing there
            # wrecks the model, so this one wording is written at the next token, under a key of its own.
            if site == 0 and len(prompt.tokens) > 1:
                site, after = 1, prompt.tokens[1]
            name = identity_of(fact.subject), after
            if name not in subjects:
                subjects[name] = Subject(_neutral(lm, fact.subject) if after is None else prompt.tokens[:2])
            subjects[name].facts[fact.identity] = fact
            subjects[name].rows.append(Row(example, {site: 0}, context))
    return list(subjects.values())


def _neutral(lm: LanguageModel, subject: str) -> list[int]:
    """ "{subject} is a", which causal attention lets us cut at the subject's last token."""
    tokens = lm.tokenizer.plain(subject).tokens
    return tokens if len(tokens) > 1 else lm.tokenizer.plain(f"Indeed, {subject}").tokens
