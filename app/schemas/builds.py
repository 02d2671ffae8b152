"""Jobs that make an artifact: those that other jobs need, and the trainings that users ask for."""

from typing import Self

from pydantic import ConfigDict, Field, JsonValue, model_validator

from factpatch.app.schemas.common import Name, View
from factpatch.app.schemas.jobs import Job, Step
from factpatch.models.specs.facts import Facts
from factpatch.models.specs.needs import HypernetworkNeed


class BuildResult(View):
    artifact: str
    """Its SHA-256."""
    summary: dict[str, JsonValue]


class HypernetworkRequest(HypernetworkNeed):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"model": "gpt2", "method": "malmen", "minutes": 10}]}
    )

    model: Name
    facts: Facts | None = None
    """Facts to train on, in place of `dataset`."""

    @model_validator(mode="after")
    def _one_source_of_facts(self) -> Self:
        if self.facts is not None and self.dataset is not None:
            raise ValueError("give `facts` or `dataset`, not both")
        return self


class Hypernetwork(Job[BuildResult]):
    """A training. Its id is what an edit gives as `options.hypernetwork`."""

    curve: list[Step] = Field(description="The losses so far, at most 500 points for each set of metrics.")
