"""Asking a model for facts, by free greedy generation."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from factpatch.models.lm.forms import example_of, in_chat
from factpatch.models.lm.generation import Decoding, generate
from factpatch.models.lm.model import LanguageModel
from factpatch.models.progress import Progress, silent
from factpatch.models.specs.edits import Checks
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.text import is_passage
from factpatch.models.verify.endings import runs_on
from factpatch.models.verify.matching import best_rouge_l, gives

# Enough to see that the target's last word has ended.
_BEYOND = 4
# Enough to see a reply give a second answer.
_BEYOND_IN_REPLY = 16
_GLIMPSE = 16
_LOOK_EVERY = 4


class Answer(NamedTuple):
    text: str
    holds: bool
    weakest: float
    """The log-probability of the target's least likely token."""


def ask(
    lm: LanguageModel,
    facts: Sequence[WrittenFact],
    checks: Checks | None = None,
    progress: Progress = silent,
    *,
    stage: str = "verifying",
    give_up: Literal["never", "when missed", "soon"] = "never",
    strict: Collection[WrittenFact] = (),
) -> list[Answer]:
    """A short fact holds if its answer opens with the target. One in `strict` must not run on into another.

    A passage may be given up when it can no longer hold, or soon after it departs from its target.
    """
    whole = {fact for fact in strict if not is_passage(fact.target)}
    least, weakest = (checks or Checks()).rouge_l, torch.zeros(len(facts), device=lm.device)

    def note(row: int, labels: Sequence[int], logits: Tensor) -> None:
        table = logits[: len(labels)].log_softmax(-1)
        weakest[row] = table.gather(1, lm.index(labels[: len(table)])[:, None]).min()

    def missed(prompt: Sequence[int], labels: Sequence[int], target: str, tokens: list[int]) -> bool:
        due = len(tokens) % _LOOK_EVERY == 0 and tokens != list(labels[: len(tokens)])
        return due and best_rouge_l(lm.tokenizer.text_after(prompt, tokens), target) < least

    def holds(fact: WrittenFact, text: str) -> bool:
        opens = gives(text, fact.target, least)
        return opens and not (fact in whole and runs_on(text, fact, chat=in_chat(lm, fact)))

    jobs = []
    for row, fact in enumerate(facts):
        prompt, labels = example_of(lm, fact)
        passage = is_passage(fact.target)
        beyond = _BEYOND_IN_REPLY if fact in whole and in_chat(lm, fact) else _BEYOND
        jobs.append(
            Decoding(
                prompt[-lm.context :],
                len(labels) + beyond + (len(labels) // 4 if passage else 0),
                labels,
                slack=_GLIMPSE if give_up == "soon" else None,
                until=partial(missed, prompt, labels, fact.target)
                if passage and give_up == "when missed"
                else None,
                scored=partial(note, row, labels),
            )
        )
    outputs = generate(lm, jobs, tick=partial(progress, stage))
    texts = [lm.tokenizer.text_after(job.prompt, tokens) for job, tokens in zip(jobs, outputs, strict=True)]
    return [
        Answer(text, holds(fact, text), score)
        for fact, text, score in zip(facts, texts, weakest.tolist(), strict=True)
    ]
