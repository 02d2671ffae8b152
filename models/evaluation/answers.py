"""Asking a model for facts, by free greedy generation."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from factpatch.models.evaluation.matching import gives
from factpatch.models.lm.forms import example_of
from factpatch.models.lm.generation import Job, generate
from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.edits import Checks
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.text import is_passage
from factpatch.models.supplies import Progress, silent

# Enough to see that the target's last word has ended.
_BEYOND = 4
_GLIMPSE = 16


class Answer(NamedTuple):
    text: str
    holds: bool


def ask(
    lm: LanguageModel,
    facts: Sequence[WrittenFact],
    checks: Checks | None = None,
    progress: Progress = silent,
    *,
    stage: str = "verifying",
    glimpse: bool = False,
) -> list[Answer]:
    """With `glimpse`, a passage is given up soon after it departs from its target."""
    jobs = []
    for fact in facts:
        prompt, labels = example_of(lm, fact)
        limit = len(labels) + _BEYOND + (len(labels) // 4 if is_passage(fact.target) else 0)
        jobs.append(Job(prompt[-lm.context :], limit, labels, slack=_GLIMPSE if glimpse else None))
    least = (checks or Checks()).rouge_l
    answers = []
    for fact, job, tokens in zip(facts, jobs, generate(lm, jobs, tick=partial(progress, stage)), strict=True):
        text = lm.tokenizer.text_after(job.prompt, tokens)
        answers.append(Answer(text, gives(text, fact.target, least)))
    return answers
