"""Observing a model that another program serves, of which only the answers can be seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from factpatch.models.evaluation.free_answers import AnswerScorer, Asked
from factpatch.models.evaluation.trials import Observed, distinct
from factpatch.models.progress import Progress
from factpatch.models.specs.evaluations import Case, EvaluationSpec, Question
from factpatch.models.specs.facts import Form, WrittenFact
from factpatch.models.specs.text import has_question_mark, is_passage

Ask = Callable[[Sequence[Asked]], Sequence[str]]
# Enough to see that the target's last word has ended, and what is said in its place.
_BEYOND = 16


def observe_remote(
    spec: EvaluationSpec, questions: Sequence[Question], ask: Ask, progress: Progress, *, has_chat: bool
) -> Observed:
    """`has_chat` is the base model's: a server would wrap any model's prompt in a template of its own."""
    observed = Observed(spec)
    scorer = _RemoteScorer(spec, observed.after, progress, ask, has_chat)
    scorer.facts(range(len(spec.facts)))
    scorer.questions(distinct(questions))
    return observed


def as_written(fact: WrittenFact, ref: str | None) -> Case:
    """A case that is asked in the form, and under the system prompt, in which the fact went in."""
    stated = fact.model_dump(include={"prompt", "target", "system_prompt"})
    return Case(**stated, form=_form(fact), ref=ref)


def _form(fact: WrittenFact) -> Form:
    return fact.form or ("chat" if has_question_mark(fact.prompt) or is_passage(fact.target) else "plain")


@dataclass(frozen=True)
class _RemoteScorer(AnswerScorer):
    ask: Ask
    has_chat: bool

    def _recitals(self, facts: Sequence[WrittenFact]) -> Sequence[str]:
        # No tokenizer is at hand, and none spends more than a token on a byte.
        asked = [Asked(f.prompt, _form(f), f.system_prompt, len(f.target.encode()) + _BEYOND) for f in facts]
        # A server may run on past a passage, and what follows it would count against its ROUGE.
        return [
            answer[: len(fact.target) * 5 // 4 + _BEYOND] if is_passage(fact.target) else answer
            for fact, answer in zip(facts, self._answers(asked), strict=True)
        ]

    def _answers(self, asked: Sequence[Asked]) -> Sequence[str]:
        return self.ask([each if self.has_chat else each._replace(form="plain") for each in asked])
