from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from factpatch.app.schemas.audits import Checksums
from factpatch.app.schemas.common import ModelRef
from factpatch.models.specs.base import Phrase, Text
from factpatch.models.specs.scans import ScanReport, ScanSpec


class ScanRequest(ScanSpec):
    model_config = ConfigDict(json_schema_extra={"examples": [{"model": "suspect", "reference": "gpt2"}]})

    model: ModelRef
    reference: ModelRef | None = None
    """The model or revision to compare with. By default, revision 0 of an edited model."""
    adapter: Annotated[Phrase, Field(max_length=1024)] | None = None
    """The folder of a PEFT LoRA adapter, under the model roots. The model is scanned with it, and is by
    default the reference."""
    dataset: Text | None = None
    """The id of a dataset with subjects, or of a text with one on each line, in place of `subjects`."""

    @model_validator(mode="after")
    def _one_source_of_subjects(self) -> Self:
        if self.subjects is not None and self.dataset is not None:
            raise ValueError("give `subjects` or `dataset`, not both")
        return self


class ScanResult(Checksums, ScanReport):
    """`candidates` holds the first 100; `/scans/{id}/candidates` has them all."""

    revision: int
    reference: str
    suspects: int
