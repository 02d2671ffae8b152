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

Share = Annotated[float, Field(ge=0, le=1)]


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
    rouge_l: Share = 0.9
    """The ROUGE-L F1 at which a passage holds, if it also has every name and number."""


NO_GATES = Checks(held=None, perplexity=None, base_perplexity=None, retained=None)


class EditSpec(Spec):
    facts: Facts
    method: Method = "auto"
    options: AnyOptions = Field(default={}, validate_default=True)
    """The method's options."""
    checks: Checks = Checks()
    system_prompt: Phrase | None = None
    """The system prompt under which a chat model will be asked."""

    @field_validator("options", mode="before")
    @classmethod
    def _options_of_the_method(cls, value: Any, info: ValidationInfo) -> Any:
        if "method" not in info.data:
            return AutoOptions()
        return OPTIONS[info.data["method"]].model_validate(value)


class Check(Spec):
    name: Literal["finite", "held", "perplexity", "base_perplexity", "retained"]
    value: float
    limit: float | None
    """Null where the gate is off."""
    passed: bool


class Tally(Spec):
    passed: int
    total: int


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
    earlier_holds: bool | None = None
    """For an overwrite that missed: whether the model still gives the fact that it was to replace."""

    def written(self) -> WrittenFact:
        return WrittenFact(**self.model_dump(include=set(WrittenFact.model_fields)))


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
    """One for each fact of the request, in its order."""
    checks: list[Check]
    lost: list[WrittenFact]
    """Earlier facts in the sample that no longer hold."""
    repaired: list[WrittenFact] = Field(default_factory=list)
    """Earlier facts that were slipping or lost, and hold again."""
    generalisation: float | None
    """The share of paraphrases that give their target. Null if the request had none."""
    locality: float | None
    """The share of neighbours that keep their answer. Null if the request had none."""
    warnings: list[str]
    options: dict[str, dict[str, JsonValue]]
    """The resolved options of each editor that ran."""
    seed: int
    versions: dict[str, str]
