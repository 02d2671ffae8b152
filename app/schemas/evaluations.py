from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from factpatch.app.schemas.common import ModelRef
from factpatch.app.schemas.datasets import SkippedRows
from factpatch.models.specs.base import Text
from factpatch.models.specs.evaluations import EvaluationReport, EvaluationSpec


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
