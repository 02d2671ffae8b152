"""Asking one state of a model all that the wanted scores need."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from factpatch.models.evaluation.forcing import losses, right_choices, token_accuracies
from factpatch.models.evaluation.free_answers import AnswerScorer, Asked, written
from factpatch.models.evaluation.measurements import Owner
from factpatch.models.evaluation.overlap import fluency
from factpatch.models.lm.forms import example_of, prompt_for_text, prompt_of
from factpatch.models.lm.generation import Decoding, generate
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import Example
from factpatch.models.serving.completion import finish
from factpatch.models.serving.continuation import Continuation
from factpatch.models.specs.completions import Sampling
from factpatch.models.specs.evaluations import Case, EvaluationSpec, Metric, MultipleChoice, QuestionKind
from factpatch.models.specs.facts import Fact, WrittenFact
from factpatch.models.specs.text import normalise
from factpatch.models.verify.answers import ask
from factpatch.models.verify.counterfact import Score, preferences
from factpatch.models.verify.side_effects import neighbor_answers

_FLUENCY_TOKENS = 100
_OVERFIT: dict[Metric, QuestionKind] = {"portability_EOS": "portability", "subject_EOS": "same_subject"}
_TO_KEEP: dict[Metric, Callable[[Case], list[str]]] = {
    "locality": lambda case: case.neighbors,
    "distracted_locality": lambda case: case.distracted_neighbors,
    "subject_locality": lambda case: [each.prompt for each in case.questions if each.kind == "same_subject"],
}


@dataclass(frozen=True)
class Scorer(AnswerScorer):
    """Measures how the weights that `lm` holds do."""

    lm: LanguageModel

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

    def _score(self, cases: Mapping[int, Case], *, freely: bool) -> None:
        super()._score(cases, freely=freely)
        self._prefer(cases)
        self.choices([(place, choice) for place, case in cases.items() for choice in case.choices])
        if self._wants("fluency"):
            self._ramble([(place, written(case, self.spec)) for place, case in cases.items()])
        if self.spec.method is not None:
            self._note_openings(cases)

    def _recite(self, prefix: str, asked: Sequence[tuple[int, WrittenFact]]) -> None:
        lm = self.lm
        if self._wants(f"{prefix}token_accuracy"):
            prompts = [prompt_of(lm, fact) for _, fact in asked]
            pairs = zip(prompts, asked, strict=True)
            examples = [
                Example(p.tokens, lm.tokenizer.continuation(p, fact.target)) for p, (_, fact) in pairs
            ]
            for (place, _), share in zip(asked, token_accuracies(lm, examples), strict=True):
                self._add(f"{prefix}token_accuracy", place, share)
        super()._recite(prefix, asked)

    def _recitals(self, facts: Sequence[WrittenFact]) -> Sequence[str]:
        return [
            each.text for each in ask(self.lm, facts, self.spec.checks, self.progress, stage="generating")
        ]

    def _answers(self, asked: Sequence[Asked]) -> Sequence[str]:
        lm = self.lm
        jobs = [
            Decoding(self._room(prompt_for_text(lm, text, system, form).tokens, limit), limit)
            for text, form, system, limit in asked
        ]
        outputs = generate(lm, jobs, tick=partial(self.progress, "answering questions"))
        return [
            lm.tokenizer.text_after(job.prompt, tokens) for job, tokens in zip(jobs, outputs, strict=True)
        ]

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
