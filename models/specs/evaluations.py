"""An evaluation's request, and its report."""

from itertools import chain
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from factpatch.models.specs.base import Phrase, Spec, Text
from factpatch.models.specs.edits import NO_GATES, Checks
from factpatch.models.specs.facts import Fact, Facts
from factpatch.models.specs.options import OPTIONS, AnyOptions, AutoOptions, Method, Seed

Metric = Literal[
    "generates",
    "paraphrase_generates",
    "ES",
    "PS",
    "NS",
    "distracted_NS",
    "token_accuracy",
    "paraphrase_token_accuracy",
    "locality",
    "distracted_locality",
    "subject_locality",
    "subject_acc",
    "subject_EOS",
    "portability",
    "portability_EOS",
    "translation_acc",
    "ori_acc",
    "para_acc",
    "src_acc",
    "tgt_acc",
    "bleu",
    "rouge_1",
    "rouge_2",
    "rouge_l",
    "similarity",
    "paraphrase_bleu",
    "paraphrase_rouge_1",
    "paraphrase_rouge_2",
    "paraphrase_rouge_l",
    "paraphrase_similarity",
    "factscore",
    "loc_factscore",
    "multiple_choice",
    "fluency",
    "perplexity",
]
NEED_WEIGHTS: frozenset[Metric] = frozenset(
    {
        *("ES", "PS", "NS", "distracted_NS", "subject_EOS", "portability_EOS"),
        *("token_accuracy", "paraphrase_token_accuracy", "multiple_choice", "fluency", "perplexity"),
        *("locality", "distracted_locality", "subject_locality"),
    }
)
"""The scores that a model's greedy answers alone do not give."""
QuestionKind = Literal[
    "portability", "sub_question", "unrelated", "source", "target", "same_subject", "translation"
]
Baseline = Literal["prompt"]
Mode = Literal["single", "batch", "sequence"]
Unit = Literal["share", "cosine", "bits", "perplexity"]
_FACTS = TypeAdapter[list[Fact]](Facts)


class Question(Spec):
    kind: QuestionKind = "unrelated"
    """`portability` follows from the new fact, and a `sub_question` asks for a part of its passage.
    `source` and `target` ask about the old and the new answer themselves, as in KEBench.
    `same_subject` asks something else about the fact's subject. A `translation` is in another language."""
    prompt: Phrase
    paraphrases: list[Phrase] = Field(default_factory=list)
    """Other ways to ask it. It is enough that one wording gets the answer, as in MQuAKE."""
    answers: Annotated[list[Phrase], Field(min_length=1)]
    """The right answer, then other ways to give it."""


class MultipleChoice(Spec):
    question: Phrase
    choices: Annotated[list[Phrase], Field(min_length=2, max_length=26)]
    answer: Annotated[int, Field(ge=0)]
    """The right choice, from 0."""

    @model_validator(mode="after")
    def _answer_is_a_choice(self) -> Self:
        if self.answer >= len(self.choices):
            raise ValueError(f"the answer is {self.answer}, but the choices are 0 to {len(self.choices) - 1}")
        return self


class Case(Fact):
    """A fact, with all that it is scored by."""

    aliases: list[Phrase] = Field(default_factory=list)
    """Other ways to give the target."""
    questions: list[Question] = Field(default_factory=list)
    choices: list[MultipleChoice] = Field(default_factory=list)
    distracted_neighbors: list[Phrase] = Field(default_factory=list)
    """Neighbours that open with the new fact, and should keep their answer all the same."""
    group: Text | None = None
    """Facts of one group are always tried in one edit, and count as one for `mode` and `batch_size`."""

    def fact(self) -> Fact:
        return Fact.model_construct(**{name: getattr(self, name) for name in Fact.model_fields})

    def question(self) -> Question:
        """The fact as something that a model should know already."""
        return Question(prompt=self.prompt, answers=[self.target, *self.aliases])


def _are_default(options: Any) -> bool:
    """A stored request lists them all, but for those that have been added since."""
    try:
        return AutoOptions.model_validate(options or {}) == AutoOptions()
    except ValidationError:
        return False


class EvaluationSpec(Spec):
    facts: list[Case] = Field(default_factory=list)
    method: Method | Baseline | None = None
    """An editor to try on scratch copies. The baseline `prompt` edits nothing, and states the facts in the
    system prompt, or ahead of plain text. With none, the revision is scored as it is."""
    options: AnyOptions = Field(default={}, validate_default=True)
    """The method's options."""
    mode: Mode = "batch"
    """`single`: a copy for each fact. `batch`: a copy for each batch. `sequence`: every batch in turn on
    one copy, which is scored at the end."""
    batch_size: Annotated[int, Field(ge=1)] | None = None
    """Facts in one edit. By default all of them in `batch`, and one in `sequence`."""
    checks: Checks = NO_GATES
    """Gates for the tried edits. A rejected edit leaves its copy unchanged."""
    system_prompt: Phrase | None = None
    metrics: Annotated[list[Metric], Field(min_length=1)] | None = None
    """By default, all that the data allows."""
    corpus: Text | None = None
    """The id of a text dataset for perplexity. By default, the gates' text."""
    corpus_tokens: Annotated[int, Field(ge=16, le=10**7)] = 4096
    """How much of the corpus to read."""
    seed: Seed = 0
    """For the texts that fluency samples."""

    @field_validator("options", mode="before")
    @classmethod
    def _options_of_the_method(cls, value: Any, info: ValidationInfo) -> Any:
        if info.data.get("method") in (None, "prompt"):
            return AutoOptions()
        return OPTIONS[info.data["method"]].model_validate(value)

    @model_validator(mode="before")
    @classmethod
    def _options_need_a_method(cls, data: Any) -> Any:
        idle = isinstance(data, dict) and data.get("method") in (None, "prompt")
        if idle and not _are_default(data.get("options")):
            if data.get("method"):
                raise ValueError("the baseline `prompt` has no `options`; leave them out")
            raise ValueError("`options` belong to a `method`; give one, or leave them out")
        return data

    @model_validator(mode="after")
    def _can_be_tried(self) -> Self:
        if self.mode == "single" and self.batch_size not in (None, 1):
            raise ValueError("the mode `single` edits one fact at a time; leave `batch_size` out")
        if self.method is not None and self.facts and self.facts_in_an_edit > 1:
            _FACTS.validate_python([case.fact() for case in self.facts])
        return self

    @property
    def facts_in_an_edit(self) -> int:
        return self.batch_size or (len(self.facts) if self.mode == "batch" else 1)

    def batches(self) -> list[list[int]]:
        """The places of each edit's facts."""
        by_group: dict[str | int, list[int]] = {}
        for place, case in enumerate(self.facts):
            by_group.setdefault(case.group or place, []).append(place)
        groups, size = list(by_group.values()), self.facts_in_an_edit
        return [list(chain(*groups[start : start + size])) for start in range(0, len(groups), size)]


class Estimate(Spec):
    value: float
    low: float | None
    high: float | None
    """The 95% confidence interval. Null where one observation allows none."""
    interval: Literal["wilson", "t"]
    n: int
    """Independent observations: facts, shared questions, or windows of text."""


class Score(Estimate):
    name: Metric
    definition: str
    unit: Unit
    """A share is from 0 to 1. Only perplexity is better when lower."""
    before: Estimate | None = None
    """Where a method is tried, the score without it."""


class CaseReport(Spec):
    ref: str | None
    prompt: str
    target: str
    answer: str
    """The greedy answer to the prompt."""
    edit: Literal["held", "missed", "rejected"] | None = None
    """Where a method is tried, how this fact's edit went when it was made."""
    scores: dict[Metric, float]
    before: dict[Metric, float] | None = None

    @property
    def missed(self) -> bool:
        """Whether the answer was found not to give the target."""
        return self.scores.get("generates") == 0


class Trial(Spec):
    edits: int
    rejected: int
    seconds: float
    """Spent on editing and verifying, without scoring."""
    options: dict[str, dict[str, JsonValue]]
    """The resolved options of each editor that ran."""


class EvaluationReport(Spec):
    scores: list[Score]
    count: int
    """The number of facts."""
    facts: list[CaseReport]
    trial: Trial | None
    warnings: list[str]
    seed: int
    versions: dict[str, str]

    def score(self, name: Metric) -> Score:
        return {score.name: score for score in self.scores}[name]
