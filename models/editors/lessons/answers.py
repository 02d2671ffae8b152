"""The answers that UnKE teaches for a fact: its target, and a passage from each later sentence on."""

from collections.abc import Sequence
from typing import NamedTuple

from factpatch.models.editors.search.goals import Row
from factpatch.models.lm.forms import example_of, prompt_of
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import Example
from factpatch.models.probes.passages import sentence_starts
from factpatch.models.specs.facts import WrittenFact

OPENING = 4
"""So many labels of a later sentence have δ of their own. The rest take those of the whole passage."""


class Answer(NamedTuple):
    start: int
    """Where it begins in the target's text."""
    labels: Sequence[int]
    slots: dict[int, int]
    """By a label's place, which of the fact's δ is added just before it."""

    def after(self, prompt: Sequence[int], labels: int | None = None) -> Row:
        example = Example(prompt, self.labels[:labels])
        places = (place for place in self.slots if place < len(example.labels))
        return Row(example, {len(prompt) - 1 + place: self.slots[place] for place in places})


def answers_of(lm: LanguageModel, fact: WrittenFact, chunk: int | None, *, by_sentence: bool) -> list[Answer]:
    """The whole target is first. It has a δ for each chunk or, with none, one for all."""
    prompt, labels = prompt_of(lm, fact), example_of(lm, fact).labels
    whole = {place: slot for slot, place in enumerate(range(0, len(labels), chunk or len(labels)))}
    answers, count = [Answer(0, labels, whole)], len(whole)
    for start in sentence_starts(fact.target)[1:] if by_sentence else ():
        own = lm.tokenizer.continuation(prompt, fact.target[start:])
        own += labels[len(lm.tokenizer.continuation(prompt, fact.target)) :]
        skipped = len(labels) - len(own)
        slots = {place - skipped: slot for place, slot in whole.items() if place - skipped >= OPENING}
        opening = range(min(OPENING, len(own)))
        answers.append(Answer(start, own, {place: count + place for place in opening} | slots))
        count += len(opening)
    return answers
