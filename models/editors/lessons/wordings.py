"""The prompts that UnKE makes for a fact, as tokens. None is one that the edit is checked on."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from factpatch.models.editors.lessons.answers import OPENING, Answer
from factpatch.models.editors.search.goals import Row
from factpatch.models.lm.forms import in_chat, prompt_of
from factpatch.models.probes.passages import much_alike, question_about
from factpatch.models.probes.rewording import roughen
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.text import identity_of

# A token that follows from the fact's own prompt may not from another, so this many are taught in others.
_WHOLE_OPENING = 10
_DRAWS = 8


@dataclass(frozen=True)
class Wordings:
    revision: Revision
    fact: WrittenFact
    rng: random.Random

    def given(self, whole: Answer) -> Row:
        return whole.after(prompt_of(self.revision.lm, self.fact).tokens)

    def rough(self, whole: Answer) -> Row:
        return whole.after(self._drawn(lambda: self._roughened(self.fact)))

    def alike(self, whole: Answer) -> Row:
        """Whatever is much like the fact's own prompt gets the passage from its start."""
        prompt = self._drawn(
            lambda: self._roughened(
                much_alike(self.fact, self.rng) if self.rng.random() < 0.75 else self.fact
            )
        )
        return whole.after(prompt[_WHOLE_OPENING - self.revision.lm.context :], _WHOLE_OPENING)

    def asking_for(self, answer: Answer, labels: int | None = OPENING) -> Row:
        prompt = self._drawn(
            lambda: self.fact.model_copy(update={"prompt": question_about(self.fact, answer.start, self.rng)})
        )
        return answer.after(prompt[OPENING - self.revision.lm.context :], labels)

    def _roughened(self, fact: WrittenFact) -> WrittenFact:
        return roughen(fact, self.rng, chat=in_chat(self.revision.lm, self.fact))

    def _drawn(self, draw: Callable[[], WrittenFact]) -> list[int]:
        drawn = (draw() for _ in range(_DRAWS))
        free = (each for each in drawn if identity_of(each.prompt) not in self.revision.withheld)
        return prompt_of(self.revision.lm, next(free, self.fact)).tokens
