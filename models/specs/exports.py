"""What an export says about the revision that it holds."""

from datetime import datetime
from typing import Literal

from factpatch.models.specs.base import Spec, Text
from factpatch.models.specs.checkpoints import Digests
from factpatch.models.specs.facts import WrittenFact

ExportFormat = Literal["checkpoint", "lora", "bundle"]
MANIFEST = "factpatch.json"
BUNDLED_PATCH = "patch.safetensors"


class ExportedFact(WrittenFact):
    ref: Text | None = None


class ExportedEdit(Spec):
    revision: int
    at: datetime
    author: Text | None
    note: Text | None
    facts: list[ExportedFact]
    """Those that are active in the exported revision."""


class Manifest(Spec):
    format: Literal[1] = 1
    model: Text
    revision: int
    digest: Text
    base: Text
    """The hub id, or the folder's name."""
    hub_commit: Text | None
    """Null where the base is a folder."""
    base_digests: Digests
    base_perplexity: float | None
    edits: list[ExportedEdit]
    versions: dict[str, str]
    patch: Text | None = None
    """In a bundle, the SHA-256 of its patch."""
