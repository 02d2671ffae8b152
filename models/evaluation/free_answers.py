"""The scores that need only what a model says, so that a server can be given them too."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar, cast

from factpatch.models.evaluation.judging import mentions
from factpatch.models.evaluation.measurements import Measurements, Owner, Said
from factpatch.models.evaluation.overlap import bleu, rouge_n
from factpatch.models.lm.forms import reworded
from factpatch.models.progress import Progress
from factpatch.models.specs.evaluations import Case, EvaluationSpec, Metric, Question, QuestionKind
from factpatch.models.specs.facts import Form, WrittenFact, usual_form
from factpatch.models.specs.text import is_passage
from factpatch.models.verify.matching import gives, rouge_l

T = TypeVar("T")
_ANSWER_TOKENS, _SUB_ANSWER_TOKENS = 32, 64
_AT_ONCE = 64
_OVERLAPS: dict[str, Callable[[str, str], float]] = {
    "bleu": bleu,
    "rouge_1": partial(rouge_n, n=1),
    "rouge_2": partial(rouge_n, n=2),
    "rouge_l": rouge_l,
}
_OF_QUESTIONS: dict[QuestionKind, Metric] = {
    "portability": "portability",
    "sub_question": "factscore",
    "unrelated": "loc_factscore",
    "source": "src_acc",
    "target": "tgt_acc",
    "same_subject": "subject_acc",
    "translation": "translation_acc",
}


class Asked(NamedTuple):
    text: str
    form: Form
    system_prompt: str | None
    """It applies only in a chat."""
    tokens: int
    """The most that the answer may have."""


def written(case: Case, spec: EvaluationSpec) -> WrittenFact:
    return case.written("", spec.system_prompt)


@dataclass(frozen=True)
class AnswerScorer(ABC):
    spec: EvaluationSpec
    measured: Measurements
    progress: Progress

    def facts(self, places: Sequence[int]) -> None:
        freely = self.spec.metrics is not None or any(case.aliases for case in self.spec.facts)
        for chunk in self._chunks("scoring facts", places):
            self._score({place: self.spec.facts[place] for place in chunk}, freely=freely)

    def questions(self, questions: Sequence[Question]) -> None:
        for chunk in self._chunks("asking questions", questions):
            self._ask([(_OF_QUESTIONS[each.kind], each.prompt, each) for each in chunk])

    @abstractmethod
    def _recitals(self, facts: Sequence[WrittenFact]) -> Sequence[str]:
        """The greedy answer to each fact's prompt, a little longer than its target."""

    @abstractmethod
    def _answers(self, asked: Sequence[Asked]) -> Sequence[str]:
        """The greedy answer to each."""

    def _score(self, cases: Mapping[int, Case], *, freely: bool) -> None:
        own = [(place, written(case, self.spec)) for place, case in cases.items()]
        self._recite("", own)
        self._recite("paraphrase_", [(i, reworded(f, text)) for i, f in own for text in cases[i].paraphrases])
        self._ask(
            [asked for place, case in cases.items() for asked in _questions(place, case, freely=freely)]
        )

    def _wants(self, metric: str) -> bool:
        return self.spec.metrics is None or metric in self.spec.metrics

    def _chunks(self, stage: str, items: Sequence[T], size: int = _AT_ONCE) -> Iterator[Sequence[T]]:
        for start in range(0, len(items), size):
            self.progress(stage, start, len(items))
            yield items[start : start + size]

    def _add(self, metric: str, owner: Owner, value: float) -> None:
        if self._wants(metric):
            self.measured.add(cast(Metric, metric), owner, value)

    def _recite(self, prefix: str, asked: Sequence[tuple[int, WrittenFact]]) -> None:
        """The scores of the target itself. The prompt's answer is always wanted, to be shown."""
        if prefix and not any(self._wants(prefix + name) for name in ("generates", "similarity", *_OVERLAPS)):
            return
        for (place, fact), answer in zip(asked, self._recitals([fact for _, fact in asked]), strict=True):
            self.measured.answers.setdefault(place, answer)
            self._add(f"{prefix}generates", place, gives(answer, fact.target, self.spec.checks.rouge_l))
            if not is_passage(fact.target):
                continue
            for name, overlap in _OVERLAPS.items():
                self._add(prefix + name, place, overlap(answer, fact.target))
            if self._wants(metric := cast(Metric, f"{prefix}similarity")):
                self.measured.said.append(Said(metric, place, [(fact.prompt, answer)], [fact.target]))

    def _ask(self, owned: Sequence[tuple[Metric, Owner, Question]]) -> None:
        owned, asked = [each for each in owned if self._wants(each[0])], []
        for metric, owner, question in owned:
            case = self.spec.facts[owner] if isinstance(owner, int) else None
            own, form = (case.system_prompt, case.form) if case else (None, None)
            limit = _SUB_ANSWER_TOKENS if metric == "factscore" else _ANSWER_TOKENS
            for text in (question.prompt, *question.paraphrases):
                asked.append(Asked(text, form or usual_form(text), own or self.spec.system_prompt, limit))
        answers = iter(self._answers(asked))
        for metric, owner, question in owned:
            tries = [(text, next(answers)) for text in (question.prompt, *question.paraphrases)]
            if metric in ("factscore", "loc_factscore"):
                self.measured.said.append(Said(metric, owner, tries, question.answers))
            else:
                self.measured.add(metric, owner, any(mentions(said, question.answers) for _, said in tries))


def _questions(place: int, case: Case, *, freely: bool) -> Iterator[tuple[Metric, Owner, Question]]:
    yield from ((_OF_QUESTIONS[question.kind], place, question) for question in case.questions)
    if freely:
        yield "ori_acc", place, case.question()
        for text in case.paraphrases:
            yield "para_acc", place, case.question().model_copy(update={"prompt": text})
