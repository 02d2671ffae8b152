"""An edit's request, and its report."""

from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue, PositiveFloat, ValidationInfo, field_validator

from factpatch.models.specs.base import Phrase, Spec
from factpatch.models.specs.facts import Facts, Form, WrittenFact
from factpatch.models.specs.options import (
    OPTIONS,
    AnyOptions,
    AutoOptions,
    Method,
)
from factpatch.models.specs.suites import SuiteReport

Share = Annotated[float, Field(ge=0, le=1)]
Rounding = Literal["float16", "bfloat16", "8bit", "4bit"]


class Checks(Spec):
    """The gates that an edit must pass. Null turns one off; weights must always be finite."""

    held: Share | None = 0.8
    """The least share of the request's facts that must hold."""
    perplexity: PositiveFloat | Literal["auto"] | None = "auto"
    """The most that perplexity may be, as a multiple of the parent's. `auto` is 1.05 + 0.0002n."""
    base_perplexity: PositiveFloat | None = 1.25
    """The same against revision 0."""
    retained: Share | None = 0.9
    """The least share of a sample of 64 earlier active facts that must still hold."""
    reworded: Share | None = None
    """The least share of the reach report's rewordings that must give the target. Only edits have it."""
    unchanged: Share | None = None
    """The least share of the reach report's other answers that must stay. Only edits have it."""
    rouge_l: Share = 0.9
    """The ROUGE-L F1 at which a passage holds, if it also has every name and number."""
    rounding: Rounding | None = None
    """A fact that is written holds only if it also does with all the weights rounded so."""
    suites: list[Phrase] = Field(default_factory=list)
    """The model's test suites that must pass. Only edits have it."""


NO_GATES = Checks(held=None, perplexity=None, base_perplexity=None, retained=None)


class EditSpec(Spec):
    facts: Facts
    method: Method = "auto"
    options: AnyOptions = Field(default={}, validate_default=True)
    """The method's options."""
    checks: Checks = Checks()
    """In the service, one that is left out is taken from the model's settings."""
    system_prompt: Phrase | None = None
    """The system prompt under which a chat model will be asked."""
    replace: bool = False
    """Write the prompts of active facts that these contradict again, with the new targets."""

    @field_validator("options", mode="before")
    @classmethod
    def _options_of_the_method(cls, value: Any, info: ValidationInfo) -> Any:
        if "method" not in info.data:
            return AutoOptions()
        return OPTIONS[info.data["method"]].model_validate(value)


class Check(Spec):
    name: Literal[
        "finite", "held", "perplexity", "base_perplexity", "retained", "reworded", "unchanged", "suites"
    ]
    value: float
    """For `suites`, the number of tests that fail."""
    limit: float | None
    """Null where the gate is off."""
    passed: bool


class Tally(Spec):
    passed: int
    total: int

    @property
    def share(self) -> float:
        """1 where nothing was counted."""
        return self.passed / self.total if self.total else 1.0


ReachKind = Literal["rewording", "same_subject", "look_alike", "other_subject", "after_fact", "ordinary"]


class ReachAnswer(Spec):
    """A prompt that the edit was not trained on, with the start of its answer before and after."""

    kind: ReachKind
    """`after_fact` asks about another subject, in a text or a chat that has just stated the new fact."""
    prompt: str
    earlier: tuple[str, ...] = ()
    """The turns of the chat before it, the user's and the model's in turn."""
    before: str | None
    """Null for a rewording."""
    after: str
    passed: bool
    """A rewording gives the target, or another prompt keeps its answer."""
    gives_target: bool
    """For other prompts than rewordings: it gives a target of this edit, and did not before."""


class FactReach(Spec):
    reworded: Tally
    """How many rewordings give the target."""
    unchanged: Tally
    """How many other prompts keep their answer."""
    answers: list[ReachAnswer]
    """The answers that changed and should not have, and those to the rewordings. The worst come first."""


class Reach(FactReach):
    """How far the whole edit reaches. `answers` holds 50 changes and 50 rewordings at most."""

    kinds: dict[ReachKind, Tally]
    subjects: list[str]
    """The edited subjects about which another answer changed."""
    long_text_perplexity: float
    """Perplexity on a long text, as a multiple of the parent's."""
    long_text_tokens: int


class FactReport(WrittenFact):
    ref: str | None = None
    status: Literal["held", "missed"]
    before: str
    after: str
    already_held: bool = False
    """The model gave the target before the edit."""
    subject_inferred: bool = False
    form: Form = "plain"
    paraphrases: Tally | None = None
    """How many paraphrases give the target."""
    neighbors: Tally | None = None
    """How many neighbours keep their answer."""
    reach: FactReach | None = None
    earlier_holds: bool | None = None
    """For an overwrite that missed: whether the model still gives the fact that it was to replace."""

    def written(self) -> WrittenFact:
        return WrittenFact(**self.model_dump(include=set(WrittenFact.model_fields)))


class Contradiction(Spec):
    fact: int
    """The new fact's place in the request, from 0."""
    target: str
    """The new fact's."""
    earlier: WrittenFact
    """An active fact with the same subject and relation, and another target."""
    replaced: bool
    """The request said `replace`, and the earlier fact's prompt no longer gives its old target."""


class EditCounts(Spec):
    held: int
    missed: int
    already_held: int


class EditReport(Spec):
    passed: bool
    """Whether every gate passed."""
    reason: str | None
    """Why not, in a sentence."""
    counts: EditCounts
    facts: list[FactReport]
    """One for each fact of the request, in its order. Those that `replace` wrote again follow."""
    checks: list[Check]
    lost: list[WrittenFact]
    """Earlier facts in the sample that no longer hold."""
    repaired: list[WrittenFact] = Field(default_factory=list)
    """Earlier facts that were slipping or lost, and hold again."""
    contradicts: list[Contradiction] = Field(default_factory=list)
    """Active facts that the new ones contradict in other words."""
    generalisation: float | None
    """The share of paraphrases that give their target. Null if the request had none."""
    locality: float | None
    """The share of neighbours that keep their answer. Null if the request had none."""
    reach: Reach | None = None
    """Null if the weights would not be finite, and in reports of versions that did not measure it."""
    suites: list[SuiteReport] = Field(default_factory=list)
    """Those that the checks name."""
    warnings: list[str]
    options: dict[str, dict[str, JsonValue]]
    """The resolved options of each editor that ran."""
    seed: int
    versions: dict[str, str]
