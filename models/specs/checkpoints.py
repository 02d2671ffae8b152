"""What registration learns about a checkpoint."""

import hashlib
from typing import Any, Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from factpatch.models.specs.base import Spec

ForwardPass = Literal["packed", "plain"]


class Digests(Spec):
    """SHA-256 of each part that decides what the model says."""

    weights: str
    config: str
    tokenizer: str
    chat_template: str | None

    @property
    def combined(self) -> str:
        """Names the base model: revision 0's digest, and the key of its artifacts."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


class Fit(Spec):
    """How factpatch runs a checkpoint. The defaults are right for all that were registered without one."""

    forward: ForwardPass = "packed"
    refused: dict[str, str] = Field(default_factory=dict)
    """The editors that cannot work on it, each with the reason."""


class CheckpointInfo(Spec):
    digests: Digests
    hub_commit: str | None
    """The commit that a hub source was resolved to."""
    architecture: str
    layers: int
    context: int
    parameters: int
    dtype: str
    chat: bool
    # Stored, but never sent from here: released clients refuse a checkpoint with a field that is new.
    fit: SkipJsonSchema[Fit] = Field(default=Fit(), exclude=True)

    def stored(self) -> dict[str, Any]:
        return self.model_dump(mode="json") | {"fit": self.fit.model_dump(mode="json")}
