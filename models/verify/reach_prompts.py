"""What the reach report asks about a fact. No editor trains on these prompts."""

import random
import tomllib
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from factpatch.models.lm.forms import in_chat
from factpatch.models.probes.templates import SLOT
from factpatch.models.probes.wordings import Wording, look_alike, rewordings
from factpatch.models.revision import Revision
from factpatch.models.specs.edits import ReachKind
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.text import identity_of
from factpatch.models.topics import Topic, topics_of

# What is asked about a fact that is not examined in depth.
_REWORDINGS, _OTHER_FACTS = 1, 3


class Question(NamedTuple):
    kind: ReachKind
    wording: Wording
    target: str | None = None
    """Only a rewording has one."""


@cache
def shipped() -> dict[str, Any]:
    return tomllib.loads((files("factpatch.models.probes") / "data/reach.toml").read_text("utf-8"))


def questions_about(
    parent: Revision, facts: Sequence[WrittenFact], in_depth: int
) -> tuple[list[list[Question]], list[Question]]:
    """Those of each fact, and the ordinary requests. `in_depth` facts, evenly spread, get them all."""
    topics = topics_of(parent, facts)
    by_subject: dict[str, list[Topic]] = {}
    for fact, topic in zip(facts, topics, strict=True):
        by_subject.setdefault(identity_of(fact.subject or ""), []).append(topic)
    trained = {identity_of(text) for fact in facts for text in (fact.prompt, *fact.wordings, *fact.protect)}
    chosen = {index * len(facts) // in_depth for index in range(in_depth)}
    found = []
    for index, (fact, topic) in enumerate(zip(facts, topics, strict=True)):
        asker = _Asker(fact, topic, in_chat(parent.lm, fact), trained)
        reworded, others = asker.rewordings(), asker.other_facts(by_subject[identity_of(fact.subject or "")])
        if index in chosen:
            found.append([*reworded, *others, *asker.other_names(by_subject)])
        else:
            found.append(reworded[:_REWORDINGS] + others[:_OTHER_FACTS])
    chat, system = parent.lm.tokenizer.has_chat, facts[0].system_prompt
    requests = [
        text for text in shipped()["requests" if chat else "openings"] if identity_of(text) not in trained
    ]
    return found, [Question("ordinary", Wording(text, chat, system)) for text in requests]


class _Asker(NamedTuple):
    fact: WrittenFact
    topic: Topic
    chat: bool
    trained: set[str]
    """The identities of the prompts that the request gave to its editor."""

    def rewordings(self) -> list[Question]:
        fact = self.fact
        wordings = [self._worded(text) for text in self._filled(self._templates(), fact.subject)[:2]]
        wordings.append(Wording(f"{shipped()['lead_ins'][1]} {fact.prompt}", self.chat, fact.system_prompt))
        if self.chat:
            wordings.append(wordings[0]._replace(text=wordings[0].text.lower().rstrip("?")))
        return [Question("rewording", wording, fact.target) for wording in wordings]

    def other_facts(self, topics: Sequence[Topic]) -> list[Question]:
        """`topics` are those of all the edit's facts about the subject."""
        free = {r.name: r for r in topics[0].others if all(r in topic.others for topic in topics)}
        templates = [
            free[name].questions[-1] if self.chat else statement
            for name, statement in shipped()["others"][topics[0].kind].items()
            if name in free
        ]
        return [Question("same_subject", self._worded(t)) for t in self._filled(templates, self.fact.subject)]

    def other_names(self, edited: Container[str]) -> Iterator[Question]:
        """The fact's question, about subjects whose identities are not among the `edited`."""
        fact, templates = self.fact, [*self._templates(), self.topic.template]
        if fact.subject is None or SLOT not in self.topic.template:
            return

        def about(names: Iterable[str]) -> list[str]:
            free = (name for name in names if identity_of(name) not in edited)
            return [text for name in free for text in self._filled(templates, name)][:1]

        for text in about([look_alike(fact.subject, random.Random(f"reach {fact.identity}"))]):
            yield Question("look_alike", self._worded(text))
        for text in about(shipped()["peers"][self.topic.kind]):
            yield Question("other_subject", self._worded(text))
            in_turn = Wording(text, True, fact.system_prompt, (fact.prompt, fact.target))
            yield Question(
                "after_fact", in_turn if self.chat else Wording(f"{fact.prompt} {fact.target}. {text}")
            )

    def _templates(self) -> list[str]:
        return rewordings(self.topic.template, self.topic.relation, "checking", questions=self.chat)

    def _filled(self, templates: Iterable[str], name: str | None) -> list[str]:
        texts = (template.replace(SLOT, name) for template in templates if name)
        return [text for text in texts if identity_of(text) not in self.trained]

    def _worded(self, text: str) -> Wording:
        # A model treats its very first token like no other, and in real text a subject is seldom that.
        opened = text if self.chat else f"{shipped()['lead_ins'][0]} {text}"
        return Wording(opened, self.chat, self.fact.system_prompt)
