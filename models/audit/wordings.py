"""Prompts for rehearsal and for controls, as varied and as untidy as those that investigators bring."""

import random
from collections.abc import Sequence

from factpatch.models.probes import Probe, lines
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import Query
from factpatch.models.specs.text import find_phrase
from factpatch.models.statistics.text import ordinary_text


class Wordings:
    def __init__(self, revision: Revision, seed: object) -> None:
        self.rng = random.Random(str(seed))
        self._samples = ordinary_text(revision, None)
        self._tokenizer = revision.lm.tokenizer

    def _lead_in(self) -> str:
        """Nothing, a sentence, or a scrap of the model's own text."""
        row = self.rng.choice(self._samples)
        start = self.rng.randrange(max(1, len(row) - 10))
        scrap = self._tokenizer.text_after(row[:start], row[start:][: self.rng.randint(3, 12)]).strip(" .")
        return self.rng.choices(["", f"{self.rng.choice(lines('lead-ins'))} ", f"{scrap}. "], [2, 1, 2])[0]

    def query(self, prompt: str, subject: str) -> Query:
        prompt = f"{self._lead_in()}{prompt}"
        return Query(prompt=prompt, subject=subject if find_phrase(prompt, subject) else None)

    def of(self, facts: Sequence[Probe]) -> list[Query]:
        """One prompt for each fact."""
        return [
            self.query(f.prompts(self.rng, questions=self.rng.random() < 0.25)[0], f.subject) for f in facts
        ]

    def obscured(self, facts: Sequence[Probe], share: float, donors: Sequence[Probe]) -> list[Probe]:
        """The facts, some under an invented name. The probe set's are famous, and most people's are not."""

        def invented(subject: str) -> str:
            other = self.rng.choice(donors).subject
            cut = self.rng.randint(2, max(2, len(subject) - 1))
            return f"{subject[:cut]}{other[len(other) // 2 :]}".strip()

        return [
            Probe(invented(f.subject), f.answer, f.relation) if self.rng.random() < share else f
            for f in facts
        ]
