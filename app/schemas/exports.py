from pydantic import ConfigDict

from factpatch.app.schemas.common import ModelRef, View
from factpatch.app.schemas.tags import Tag
from factpatch.models.specs.base import Spec, Text
from factpatch.models.specs.exports import ExportFormat


class ExportRequest(Spec):
    model_config = ConfigDict(json_schema_extra={"examples": [{"model": "gpt2", "format": "checkpoint"}]})

    model: ModelRef
    """The revision is fixed when the export is accepted."""
    format: ExportFormat = "checkpoint"
    """A checkpoint for transformers, a PEFT LoRA adapter, or a patch bundle for another factpatch."""


class ExportResult(View):
    """`/exports/{id}/download` gives the ZIP file."""

    format: ExportFormat
    revision: int
    filename: str
    size: int
    sha256: str
    rank: int | None
    """An adapter's."""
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
