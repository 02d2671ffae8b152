from typing import Self

from pydantic import ConfigDict, model_validator

from factpatch.app.schemas.common import ModelRef
from factpatch.models.specs.base import Text
from factpatch.models.specs.scans import ScanReport, ScanSpec


class ScanRequest(ScanSpec):
    model_config = ConfigDict(json_schema_extra={"examples": [{"model": "suspect", "reference": "gpt2"}]})

    model: ModelRef
    reference: ModelRef | None = None
    """The model or revision to compare with. By default, revision 0 of an edited model."""
    dataset: Text | None = None
    """The id of a dataset with subjects, or of a text with one on each line, in place of `subjects`."""

    @model_validator(mode="after")
    def _one_source_of_subjects(self) -> Self:
        if self.subjects is not None and self.dataset is not None:
            raise ValueError("give `subjects` or `dataset`, not both")
        return self


class ScanResult(ScanReport):
    """`candidates` holds the first 100; `/scans/{id}/candidates` has them all."""

    revision: int
    reference: str
    suspects: int
