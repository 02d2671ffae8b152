from datetime import datetime
from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from factpatch.app.schemas.common import ModelRef, TagName, Version, View, one_of
from factpatch.models.specs.base import Spec, Text
from factpatch.models.specs.suites import SuiteReport, Test


class SuiteRequest(Spec):
    """A new suite needs its tests. In one that exists, what is left out stays as it is."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "tests": [{"prompt": "The capital of France is", "must_say": ["Paris"]}],
                    "required_by": ["approved"],
                }
            ]
        }
    )

    tests: Annotated[list[Test], Field(min_length=1)] | None = None
    dataset: Text | None = None
    """The id of a dataset that was uploaded with `tests`, in place of `tests`."""
    baseline: Version | None = None
    """The revision whose answers must stay. For a new suite, the head by default."""
    max_tokens: Annotated[int, Field(ge=1, le=4096)] | None = None
    """How much of each answer is read: 32 for a new suite, or more if what it must say is longer."""
    required_by: list[TagName] | None = None
    """The tags that move only to a revision that passes it. They need not exist yet."""

    @model_validator(mode="after")
    def _one_source_of_tests(self) -> Self:
        if self.tests is not None:
            one_of(self, "tests", "dataset")
        return self


class SuiteResult(SuiteReport):
    job: str
    """The test or the edit that ran it."""


class Suite(View):
    name: str
    dataset: str
    """`/datasets/{id}/rows` lists the tests."""
    size: int
    baseline: int
    max_tokens: int
    required_by: list[str]
    version: str
    author: str | None
    changed_at: datetime
    result: SuiteResult | None = None
    """In a list, the latest for the revision's weights. Null if this version has not been run on them."""


class TestRequest(Spec):
    model_config = ConfigDict(json_schema_extra={"examples": [{"model": "gpt2"}]})

    model: ModelRef
    """The revision is fixed when the request is accepted."""
    suites: list[TagName] = Field(default_factory=list)
    """By default, all of the model's."""


class TestResult(View):
    revision: int
    passed: bool
    suites: list[SuiteReport]
