"""What registration learns about a checkpoint."""

import hashlib

from factpatch.models.specs.base import Spec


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
