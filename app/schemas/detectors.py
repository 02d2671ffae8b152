from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from factpatch.app.schemas.common import ModelRef, View, one_of
from factpatch.models.specs.audits import DetectorSummary
from factpatch.models.specs.base import Text
from factpatch.models.specs.facts import Query
from factpatch.models.specs.needs import DetectorOptions
from factpatch.models.specs.options import EditorName


class DetectorRequest(DetectorOptions):
    """With no labelled facts, the detector learns by rehearsal on the model's base weights."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"model": "gpt2", "editors": ["rome", "memit"]}]}
    )

    model: ModelRef
    """With labelled facts, the revision of which the labels are true."""
    editors: Annotated[list[EditorName], Field(min_length=1)] | None = None
    """The editors to rehearse. By default all that can edit the model."""
    edited: list[Query] | None = None
    unedited: list[Query] | None = None
    edited_dataset: Text | None = None
    """The id of a dataset of facts, in place of `edited`."""
    unedited_dataset: Text | None = None

    @property
    def labelled(self) -> bool:
        sources = (self.edited, self.unedited, self.edited_dataset, self.unedited_dataset)
        return any(source is not None for source in sources)

    @model_validator(mode="after")
    def _one_way_to_learn(self) -> Self:
        if self.labelled:
            one_of(self, "edited", "edited_dataset")
            one_of(self, "unedited", "unedited_dataset")
            if self.editors is not None:
                raise ValueError("give `editors` to rehearse or labelled facts, not both")
        return self


class DetectorResult(View):
    """An audit gives the job's id as `detector_id`."""

    artifact: str
    summary: DetectorSummary
