"""The model-written facts and texts that ship with factpatch, so that it needs nothing but a model."""

import hashlib
import random
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal

from factpatch.models.specs.facts import Fact
from factpatch.models.specs.text import normalise

Split = Literal["control", "recall", "background", "training"]
_DATA = files(__name__) / "data"
# By subject. Training has the rest.
_SPLITS: dict[Split, slice] = {
    "control": slice(0, 1100),
    "recall": slice(1100, 1500),
    "background": slice(1500, 2400),
    "training": slice(2400, None),
}


@dataclass(frozen=True, eq=False)
class Relation:
    name: str
    statements: Sequence[str]
    questions: Sequence[str]
    subjects: dict[str, list[str]]
    """By answer."""


@dataclass(frozen=True)
class Probe:
    """A true fact, which can be put in many ways."""

    subject: str
    answer: str
    relation: Relation

    def prompts(self, rng: random.Random, *, questions: bool = False) -> list[str]:
        """Every wording, shuffled."""
        templates = self.relation.questions if questions else self.relation.statements
        return [template.replace("{}", self.subject) for template in rng.sample(templates, len(templates))]

    def counterfact(self, rng: random.Random, *, questions: bool = False) -> Fact:
        """The fact with another subject's answer, with paraphrases and with neighbours that share its own."""
        prompt, *paraphrases = self.prompts(rng, questions=questions)
        answers = [answer for answer in self.relation.subjects if answer != self.answer]
        peers = [subject for subject in self.relation.subjects[self.answer] if subject != self.subject]
        neighbors = [
            Probe(peer, self.answer, self.relation) for peer in rng.sample(peers, min(3, len(peers)))
        ]
        return Fact(
            prompt=prompt,
            subject=self.subject,
            target=rng.choice(answers),
            previous=self.answer,
            paraphrases=[distracted(paraphrase, rng) for paraphrase in paraphrases[:3]],
            neighbors=[neighbor.prompts(rng, questions=questions)[0] for neighbor in neighbors],
        )


def distracted(prompt: str, rng: random.Random) -> str:
    """The prompt, half of the time behind an unrelated sentence."""
    return f"{rng.choice(lines('lead-ins'))} {prompt}" if rng.random() < 0.5 else prompt


@cache
def lines(name: Literal["lead-ins", "openings", "requests", "subject-requests"]) -> Sequence[str]:
    return (_DATA / f"{name}.txt").read_text("utf-8").splitlines()


@cache
def statement_starts() -> Sequence[str]:
    """The words before the subject in the statements."""
    relations = dict.fromkeys(probe.relation for probe in probes())
    return sorted({text.partition("{}")[0].strip() for each in relations for text in each.statements} - {""})


def gate_text() -> str:
    """What the perplexity gates read. No editor may train on it."""
    return (_DATA / "gate.txt").read_text("utf-8").strip()


@cache
def probes(split: Split | None = None) -> Sequence[Probe]:
    """The probes in a fixed, mixed order. No two splits share a subject."""
    if split is not None:
        subjects = list(dict.fromkeys(normalise(probe.subject) for probe in probes()))
        chosen = set(subjects[_SPLITS[split]])
        return [probe for probe in probes() if normalise(probe.subject) in chosen]
    found = []
    for path in sorted((_DATA / "relations").iterdir(), key=lambda path: path.name):
        relation = Relation(path.name.removesuffix(".toml"), **tomllib.loads(path.read_text("utf-8")))
        found += [
            Probe(s, answer, relation) for answer, subjects in relation.subjects.items() for s in subjects
        ]
    return sorted(found, key=lambda probe: hashlib.sha256(normalise(probe.subject).encode()).digest())
