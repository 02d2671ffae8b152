from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from factpatch.app.schemas.common import ModelRef, View
from factpatch.app.schemas.tags import Tag
from factpatch.models.specs.base import Phrase, Spec, Text
from factpatch.models.specs.edits import Rounding
from factpatch.models.specs.exports import ExportFormat, ExportProof


class ExportRequest(Spec):
    model_config = ConfigDict(json_schema_extra={"examples": [{"model": "gpt2", "format": "checkpoint"}]})

    model: ModelRef
    """The revision is fixed when the export is accepted."""
    format: ExportFormat = "checkpoint"
    """A checkpoint for transformers, a PEFT LoRA adapter, a patch bundle for another factpatch, a patched
    copy of a GGUF file, or an adapter for that file."""
    gguf: Annotated[Phrase, Field(max_length=1024)] | None = None
    """For the GGUF formats: the path of the base's GGUF file, under the model roots."""
    rounding: Rounding | None = None
    """Prove a checkpoint or a LoRA adapter as it will be rounded later. The files stay the same.
    By default the base's own type, if that has 16 bits."""

    @model_validator(mode="after")
    def _fields_fit_the_format(self) -> Self:
        if self.format.startswith("gguf") and self.gguf is None:
            raise ValueError(f"the format {self.format} needs `gguf`, the path of the base's GGUF file")
        if self.gguf is not None and not self.format.startswith("gguf"):
            raise ValueError("`gguf` is only for the formats gguf and gguf-lora; choose one of them")
        if self.rounding is not None and self.format not in ("checkpoint", "lora"):
            raise ValueError("`rounding` is only for the formats checkpoint and lora; leave it out")
        return self


class ExportResult(View):
    """`/exports/{id}/download` gives the ZIP file."""

    format: ExportFormat
    revision: int
    filename: str
    size: int
    sha256: str
    rank: int | None
    """An adapter's."""
    proof: ExportProof | None = None
    """Null for a bundle, which is proved when it is imported."""
    warnings: list[str]


class ImportRequest(Spec):
    patch: str
    """The SHA-256 of the bundle's patch."""
    origin: str
    """The revision that was exported."""
    replace: bool
    note: Text | None


class ImportResult(View):
    revision: int
    origin: str
    held: int
    missed: int
    """Facts of the bundle that do not hold here. They enter the ledger as `missed`."""
    base_perplexity: float
    tags_left_behind: list[Tag]
    """Tags that still serve edits that the import replaced."""
