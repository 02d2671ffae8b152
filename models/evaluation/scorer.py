"""Asking one state of a model all that the wanted scores need."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TypeVar, cast, get_args

from factpatch.models.evaluation.forcing import losses, right_choices, token_accuracies
from factpatch.models.evaluation.judging import mentions
from factpatch.models.evaluation.measurements import Measurements, Owner, Said
from factpatch.models.evaluation.overlap import bleu, fluency, rouge_n
from factpatch.models.lm.forms import example_of, prompt_for_text, prompt_of, reworded
from factpatch.models.lm.generation import Decoding, generate
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import Example
from factpatch.models.progress import Progress
from factpatch.models.serving.completion import finish
from factpatch.models.serving.continuation import Continuation
from factpatch.models.specs.completions import Sampling
from factpatch.models.specs.evaluations import (
    Case,
    EvaluationSpec,
    Metric,
    MultipleChoice,
    Question,
    QuestionKind,
)
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.text import is_passage, normalise
from factpatch.models.verify.answers import ask
from factpatch.models.verify.counterfact import Score, preferences
from factpatch.models.verify.matching import rouge_l
from factpatch.models.verify.side_effects import neighbor_answers

T = TypeVar("T")
_ANSWER_TOKENS, _SUB_ANSWER_TOKENS, _FLUENCY_TOKENS = 32, 64, 100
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
}


def written(case: Case, spec: EvaluationSpec) -> WrittenFact:
    system = case.system_prompt or spec.system_prompt
    return WrittenFact(prompt=case.prompt, target=case.target, system_prompt=system, method="")


@dataclass(frozen=True)
class Scorer:
    """Measures how the weights that `lm` holds do."""

    lm: LanguageModel
    spec: EvaluationSpec
    measured: Measurements
    progress: Progress

    def facts(self, places: Sequence[int]) -> None:
        freely = self.spec.metrics is not None or any(case.aliases for case in self.spec.facts)
        for chunk in self._chunks("scoring facts", places):
            cases = {place: self.spec.facts[place] for place in chunk}
            own = [(place, written(case, self.spec)) for place, case in cases.items()]
            self._recite("", own)
            self._recite(
                "paraphrase_", [(i, reworded(f, text)) for i, f in own for text in cases[i].paraphrases]
            )
            self._prefer(cases)
            self._ask(
                [asked for place, case in cases.items() for asked in _questions(place, case, freely=freely)]
            )
            self.choices([(place, choice) for place, case in cases.items() for choice in case.choices])
            if self._wants("fluency"):
                self._ramble(own)
            if self._wants("locality") and self.spec.method is not None:
                self._neighbors(cases)

    def questions(self, questions: Sequence[Question]) -> None:
        for chunk in self._chunks("asking questions", questions):
            self._ask([(_OF_QUESTIONS[each.kind], each.prompt, each) for each in chunk])

    def choices(self, owned: Sequence[tuple[Owner, MultipleChoice]]) -> None:
        for chunk in self._chunks(
            "asking multiple-choice questions", owned if self._wants("multiple_choice") else ()
        ):
            for (owner, _), right in zip(chunk, right_choices(self.lm, [q for _, q in chunk]), strict=True):
                self.measured.add("multiple_choice", owner, right)

    def corpus(self, rows: Sequence[Sequence[int]]) -> None:
        sums = [
            loss for chunk in self._chunks("reading the corpus", rows, 4) for loss in losses(self.lm, chunk)
        ]
        sizes = [len(row) - 1 for row in rows]
        for place, (loss, size) in enumerate(zip(sums, sizes, strict=True)):
            mean, usual = sum(sums) / sum(sizes), sum(sizes) / len(sizes)
            # Linearised, so that the plain mean over windows of any lengths is the mean over tokens.
            self.measured.add("perplexity", f"window {place}", mean + (loss - mean * size) / usual)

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
        lm = self.lm
        if self._wants(f"{prefix}token_accuracy"):
            prompts = [prompt_of(lm, fact) for _, fact in asked]
            pairs = zip(prompts, asked, strict=True)
            examples = [
                Example(p.tokens, lm.tokenizer.continuation(p, fact.target)) for p, (_, fact) in pairs
            ]
            for (place, _), share in zip(asked, token_accuracies(lm, examples), strict=True):
                self._add(f"{prefix}token_accuracy", place, share)
        if prefix and not any(self._wants(prefix + name) for name in ("generates", "similarity", *_OVERLAPS)):
            return
        answers = ask(lm, [fact for _, fact in asked], self.spec.checks, self.progress, stage="generating")
        for (place, fact), answer in zip(asked, answers, strict=True):
            self.measured.answers.setdefault(place, answer.text)
            self._add(f"{prefix}generates", place, answer.holds)
            if not is_passage(fact.target):
                continue
            for name, overlap in _OVERLAPS.items():
                self._add(prefix + name, place, overlap(answer.text, fact.target))
            if self._wants(metric := cast(Metric, f"{prefix}similarity")):
                self.measured.said.append(Said(metric, place, fact.prompt, answer.text, [fact.target]))

    def _prefer(self, cases: Mapping[int, Case]) -> None:
        facts = {i: c.model_copy(update={"neighbors": _peers(c)}) for i, c in cases.items() if c.previous}
        for score in filter(self._wants, get_args(Score)):
            having = {
                i: f for i, f in facts.items() if {"ES": True, "PS": f.paraphrases, "NS": f.neighbors}[score]
            }
            if having:
                for place, share in zip(having, preferences(self.lm, [*having.values()], score), strict=True):
                    self._add(score, place, share)

    def _ask(self, asked: Sequence[tuple[Metric, Owner, Question]]) -> None:
        lm, asked = self.lm, [each for each in asked if self._wants(each[0])]
        jobs = []
        for metric, owner, question in asked:
            own = self.spec.facts[owner].system_prompt if isinstance(owner, int) else None
            limit = _SUB_ANSWER_TOKENS if metric == "factscore" else _ANSWER_TOKENS
            jobs.append(
                Decoding(
                    self._room(
                        prompt_for_text(lm, question.prompt, own or self.spec.system_prompt).tokens, limit
                    ),
                    limit,
                )
            )
        outputs = generate(lm, jobs, tick=partial(self.progress, "answering questions"))
        for (metric, owner, question), job, tokens in zip(asked, jobs, outputs, strict=True):
            answer = lm.tokenizer.text_after(job.prompt, tokens)
            if metric in ("factscore", "loc_factscore"):
                self.measured.said.append(Said(metric, owner, question.prompt, answer, question.answers))
            else:
                self.measured.add(metric, owner, mentions(answer, question.answers))

    def _ramble(self, own: Sequence[tuple[int, WrittenFact]]) -> None:
        texts = []
        for place, fact in own:
            how = Sampling(
                max_tokens=_FLUENCY_TOKENS, temperature=1, top_k=5, seed=(self.spec.seed << 32) + place
            )
            texts.append(
                Continuation(self.lm, self._room(prompt_of(self.lm, fact).tokens, how.max_tokens), "", how)
            )
        finish(self.lm, texts, partial(self.progress, "sampling for fluency"))
        for (place, _), text in zip(own, texts, strict=True):
            self.measured.add("fluency", place, fluency(text.take().text))

    def _neighbors(self, cases: Mapping[int, Case]) -> None:
        answers = iter(neighbor_answers(self.lm, [*cases.values()], self.spec.system_prompt, self.progress))
        self.measured.neighbors |= {
            place: [*islice(answers, len(case.neighbors))] for place, case in cases.items()
        }

    def _room(self, prompt: list[int], answer: int) -> list[int]:
        """A prompt that leaves no room for its answer loses its start."""
        return prompt[-max(self.lm.context - answer, self.lm.context // 2) :]


def check_lengths(lm: LanguageModel, spec: EvaluationSpec) -> None:
    for place, case in enumerate(spec.facts):
        fact = written(case, spec)
        longest = max([case.prompt, *case.paraphrases, *case.neighbors], key=len)
        for target in filter(None, (case.target, case.previous)):
            for prompt in {case.prompt, longest}:
                example = example_of(lm, fact.model_copy(update={"prompt": prompt, "target": target}))
                lm.check_length(len(example.inputs), f"Fact {place}", f"facts.{place}")


def _questions(place: int, case: Case, *, freely: bool) -> Iterator[tuple[Metric, Owner, Question]]:
    yield from ((_OF_QUESTIONS[question.kind], place, question) for question in case.questions)
    if freely:
        yield "ori_acc", place, case.question()
        for text in case.paraphrases:
            yield "para_acc", place, case.question().model_copy(update={"prompt": text})


def _peers(case: Case) -> list[str]:
    """NS assumes that neighbours share the old answer, so those known to have another are left out."""
    old = normalise(case.previous or "")
    others = {each.prompt for each in case.questions if old not in map(normalise, each.answers)}
    return [neighbor for neighbor in case.neighbors if neighbor not in others]
