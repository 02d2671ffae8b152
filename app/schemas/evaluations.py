from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from factpatch.app.schemas.common import ModelRef
from factpatch.app.schemas.datasets import SkippedRows
from factpatch.models.specs.base import Text
from factpatch.models.specs.evaluations import NEED_WEIGHTS, CaseReport, EvaluationReport, EvaluationSpec


class EvaluationRequest(EvaluationSpec):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "model": "gpt2",
                    "method": "memit",
                    "facts": [{"prompt": "The Louvre is in", "target": "Rome", "previous": "Paris"}],
                }
            ]
        }
    )

    model: ModelRef
    dataset: Text | None = None
    """The id of a dataset of facts, in place of `facts`."""
    limit: Annotated[int, Field(ge=1)] | None = None
    """Use only the first so many rows of each dataset."""
    questions: Text | None = None
    """The id of a dataset of unrelated questions, or of facts that the model should keep."""
    choices: Text | None = None
    """The id of a dataset of multiple-choice questions."""
    judge: Text | None = None
    """The name of an endpoint in the operator's settings that judges FactScore, in place of the rule."""
    endpoint: Text | None = None
    """The name or URL of an endpoint in the operator's settings, which is asked in place of the revision.
    The facts are then by default the revision's active ones, each in the form in which it was written."""

    @property
    def asks_active_facts(self) -> bool:
        return self.endpoint is not None and not self.facts and self.dataset is None

    @model_validator(mode="after")
    def _an_endpoint_only_answers(self) -> Self:
        unfit = [name for name in ("method", "choices", "corpus") if getattr(self, name) is not None]
        unfit += [name for name in self.metrics or () if name in NEED_WEIGHTS]
        if self.endpoint is not None and unfit:
            listed = ", ".join(f"`{name}`" for name in unfit)
            raise ValueError(f"an `endpoint` gives only answers, and no weights; leave out {listed}")
        return self

    @model_validator(mode="after")
    def _one_source_of_facts(self) -> Self:
        if self.facts and self.dataset is not None:
            raise ValueError("give `facts` or `dataset`, not both")
        if self.method is not None and not self.facts and self.dataset is None:
            raise ValueError("a `method` needs facts to write; give `facts` or `dataset`")
        return self


class EvaluationResult(SkippedRows, EvaluationReport):
    """`facts` holds the first 100; `/evaluations/{id}/facts` has them all."""

    revision: int
    endpoint: str | None = None
    """The name of the endpoint that answered, if the revision did not."""
    missed: list[CaseReport] = Field(default_factory=list)
    """The first 100 facts whose target the endpoint did not give."""
    missed_count: int | None = None
    """How many those are in all. Null without an endpoint, or without the score `generates`."""
