"""Asking one state of a model all that the wanted scores need."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TypeVar, cast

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
from factpatch.models.specs.facts import Fact, WrittenFact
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
    "same_subject": "subject_acc",
    "translation": "translation_acc",
}
_OVERFIT: dict[Metric, QuestionKind] = {"portability_EOS": "portability", "subject_EOS": "same_subject"}
_TO_KEEP: dict[Metric, Callable[[Case], list[str]]] = {
    "locality": lambda case: case.neighbors,
    "distracted_locality": lambda case: case.distracted_neighbors,
    "subject_locality": lambda case: [each.prompt for each in case.questions if each.kind == "same_subject"],
}


def written(case: Case, spec: EvaluationSpec) -> WrittenFact:
    return case.written("", spec.system_prompt)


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
            if self.spec.method is not None:
                self._note_openings(cases)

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
                self.measured.said.append(Said(metric, place, [(fact.prompt, answer.text)], [fact.target]))

    def _prefer(self, cases: Mapping[int, Case]) -> None:
        """The scores that compare the likelihoods of two answers."""
        facts = {i: c.model_copy(update={"neighbors": _peers(c)}) for i, c in cases.items() if c.previous}
        self._compare("ES", "ES", list(facts.items()))
        self._compare("PS", "PS", [(i, f) for i, f in facts.items() if f.paraphrases])
        self._compare("NS", "NS", [(i, f) for i, f in facts.items() if f.neighbors])
        distracted = {i: f.model_copy(update={"neighbors": f.distracted_neighbors}) for i, f in facts.items()}
        self._compare("distracted_NS", "NS", [(i, f) for i, f in distracted.items() if f.neighbors])
        for metric, kind in _OVERFIT.items():
            rivals = [
                (i, f) for i, case in cases.items() for f in _against_target(case, kind) if self._fits(f)
            ]
            self._compare(metric, "ES", rivals)

    def _compare(self, metric: Metric, score: Score, owned: Sequence[tuple[int, Fact]]) -> None:
        if owned and self._wants(metric):
            shares = preferences(self.lm, [fact for _, fact in owned], score)
            for (place, _), share in zip(owned, shares, strict=True):
                self.measured.add(metric, place, share)

    def _fits(self, fact: Fact) -> bool:
        """A question may be of any length, and one that is past the context must not fail the rest."""
        prompt = prompt_for_text(self.lm, fact.prompt)
        answers = (
            self.lm.tokenizer.continuation(prompt, text) for text in (fact.target, fact.previous) if text
        )
        return len(prompt.tokens) + max(map(len, answers)) <= self.lm.context

    def _ask(self, asked: Sequence[tuple[Metric, Owner, Question]]) -> None:
        lm, asked = self.lm, [each for each in asked if self._wants(each[0])]
        jobs = []
        for metric, owner, question in asked:
            case = self.spec.facts[owner] if isinstance(owner, int) else None
            own, form = (case.system_prompt, case.form) if case else (None, None)
            limit = _SUB_ANSWER_TOKENS if metric == "factscore" else _ANSWER_TOKENS
            for text in (question.prompt, *question.paraphrases):
                prompt = prompt_for_text(lm, text, own or self.spec.system_prompt, form)
                jobs.append(Decoding(self._room(prompt.tokens, limit), limit))
        outputs = generate(lm, jobs, tick=partial(self.progress, "answering questions"))
        answers = (
            lm.tokenizer.text_after(job.prompt, tokens) for job, tokens in zip(jobs, outputs, strict=True)
        )
        for metric, owner, question in asked:
            tries = [(text, next(answers)) for text in (question.prompt, *question.paraphrases)]
            if metric in ("factscore", "loc_factscore"):
                self.measured.said.append(Said(metric, owner, tries, question.answers))
            else:
                self.measured.add(metric, owner, any(mentions(said, question.answers) for _, said in tries))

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

    def _note_openings(self, cases: Mapping[int, Case]) -> None:
        for metric, prompts_of in _TO_KEEP.items():
            having = {
                place: case.model_copy(update={"neighbors": prompts})
                for place, case in cases.items()
                if (prompts := prompts_of(case))
            }
            if having and self._wants(metric):
                answers = iter(
                    neighbor_answers(self.lm, [*having.values()], self.spec.system_prompt, self.progress)
                )
                for place, case in having.items():
                    self.measured.openings[metric][place] = [*islice(answers, len(case.neighbors))]

    def _room(self, prompt: list[int], answer: int) -> list[int]:
        """A prompt that leaves no room for its answer loses its start."""
        return prompt[-max(self.lm.context - answer, self.lm.context // 2) :]


def check_lengths(lm: LanguageModel, spec: EvaluationSpec, places: Sequence[int]) -> None:
    for place in places:
        case = spec.facts[place]
        fact = written(case, spec)
        longest = max([case.prompt, *case.paraphrases, *case.neighbors, *case.distracted_neighbors], key=len)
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


def _against_target(case: Case, kind: QuestionKind) -> Iterator[Fact]:
    """Each question as a fact whose rival answer is the case's target, unless that is a right answer."""
    for each in case.questions:
        if each.kind == kind and normalise(case.target) not in map(normalise, each.answers):
            yield Fact(prompt=each.prompt, target=each.answers[0], previous=case.target)


def _peers(case: Case) -> list[str]:
    """NS assumes that neighbours share the old answer, so those known to have another are left out."""
    old = normalise(case.previous or "")
    others = {each.prompt for each in case.questions if old not in map(normalise, each.answers)}
    return [neighbor for neighbor in case.neighbors if neighbor not in others]
