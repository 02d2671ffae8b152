"""What an export says about the revision that it holds."""

from datetime import datetime
from typing import Literal

from factpatch.models.specs.base import Spec, Text
from factpatch.models.specs.checkpoints import Digests
from factpatch.models.specs.facts import WrittenFact

ExportFormat = Literal["checkpoint", "lora", "bundle", "gguf", "gguf-lora"]
MANIFEST = "factpatch.json"
BUNDLED_PATCH = "patch.safetensors"
PATCHED_GGUF, GGUF_ADAPTER = "model.gguf", "adapter.gguf"


class ExportedFact(WrittenFact):
    ref: Text | None = None


class LostFact(ExportedFact):
    answer: str


class ExportProof(Spec):
    weights: str
    """How the weights were rounded, such as `bfloat16` or `Q4_K_M`."""
    facts: int
    """The revision's active facts, which were all asked."""
    held: int
    lost: list[LostFact]
    base_perplexity: float | None
    """Perplexity as a multiple of the unrounded base's. Null if it is not finite."""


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

    @property
    def facts(self) -> list[ExportedFact]:
        return [fact for edit in self.edits for fact in edit.facts]
