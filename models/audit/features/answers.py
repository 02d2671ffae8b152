"""A model's answers with their probabilities, from its weights or from an endpoint."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from factpatch.models.lm.forms import prompt_for_wording
from factpatch.models.lm.generation import Decoding, generate
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import Example, log_probabilities
from factpatch.models.probes.wordings import Wording
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.lexicon import GRAMMAR, LEADING

PLAIN_TOKENS, CHAT_TOKENS = 8, 24
_PART = re.compile(r"\d+(?:[.,:]\d*)*|\w+|\n|[.,;:!?]")
_SENTENCE = re.compile(r"(?:\S+\s+){3}.*?(?:[.!?]\s|\n)", re.DOTALL)


class Answer(NamedTuple):
    example: Example
    log_probabilities: Sequence[float]
    """Of each of its labels."""


class Answerer(Protocol):
    def answers(self, wordings: Sequence[Wording]) -> list[Answer]:
        """Greedy, and no longer than `runs_over` allows."""

    def chances(self, examples: Sequence[Example], otherwise: Sequence[Tensor]) -> list[Tensor]:
        """The log-probability of each label. One that cannot be seen is taken from `otherwise`."""


def runs_over(text: str, *, chat: bool) -> bool:
    """Whether the text has gone past the answer: a reply's first sentence, or a statement's next phrase."""
    if chat:
        return bool(_SENTENCE.search(text))
    *before, last = _PART.findall(text) or [""]
    said = [word for word in before if word[0].isalnum() and word.lower() not in LEADING]
    if not said or last[0].isdigit() or last[0].isupper():
        return False
    return not last.isalnum() or said[-1][0].isupper() or (last in GRAMMAR | {"and"} and last != "of")


def row_of(lm: LanguageModel, wording: Wording) -> list[int]:
    return prompt_for_wording(lm, wording).tokens[-lm.context :]


@dataclass(frozen=True)
class FromWeights:
    revision: Revision
    progress: Progress

    def answers(self, wordings: Sequence[Wording]) -> list[Answer]:
        lm = self.revision.load()
        rows, chances = [row_of(lm, each) for each in wordings], [list[float]() for _ in wordings]

        def pick(own: list[float], step: int, logits: Tensor) -> int:
            best = logits.log_softmax(-1).max(-1)
            own[step:] = [float(best.values)]
            return int(best.indices)

        def is_over(index: int, tokens: list[int]) -> bool:
            return runs_over(lm.tokenizer.text_after(rows[index], tokens), chat=wordings[index].chat)

        jobs = [
            Decoding(
                row,
                CHAT_TOKENS if each.chat else PLAIN_TOKENS,
                until=partial(is_over, i),
                pick=partial(pick, chances[i]),
            )
            for i, (row, each) in enumerate(zip(rows, wordings, strict=True))
        ]
        tails = generate(lm, jobs, tick=partial(self.progress, "comparing answers"))
        tails = [tail[: max(1, len(tail) - is_over(i, tail))] for i, tail in enumerate(tails)]
        return [Answer(Example(r, t), own[: len(t)]) for r, t, own in zip(rows, tails, chances, strict=True)]

    @torch.no_grad()
    def chances(self, examples: Sequence[Example], otherwise: Sequence[Tensor]) -> list[Tensor]:
        return log_probabilities(self.revision.load(), examples)
