"""How work reaches the world outside the library: progress out, artifacts and datasets in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from factpatch.models.artifact import Artifact
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import Patch
from factpatch.models.specs.facts import Fact, WrittenFact
from factpatch.models.specs.needs import Need


class Progress(Protocol):
    """Called between steps. It may raise to stop the work; the weights are then put back."""

    def __call__(self, stage: str, done: int, total: int, **metrics: float) -> None: ...


def silent(stage: str, done: int, total: int, **metrics: float) -> None:
    """The progress of work that nobody watches."""


class Supplies(Protocol):
    """The artifacts of one model at one revision, and the user's datasets."""

    def get(self, need: Need) -> Artifact:
        """The artifact that meets the need. If there is none, build it or raise: the work is run again."""

    def trained(self, id: str) -> Artifact:
        """An artifact that the user named. Raises `Refusal` if there is none."""

    def text(self, dataset: str) -> str: ...

    def facts(self, dataset: str) -> Sequence[Fact]: ...


class Checkpoints(Protocol):
    """Where a long training keeps its state, so that it goes on after a crash."""

    def load(self) -> Artifact | None: ...

    def save(self, state: Artifact) -> None:
        """May raise, once the state is safe, to give way to other work."""


@dataclass(frozen=True)
class Revision:
    """A model at one point of its history. Several revisions may share one `lm`, one at a time."""

    lm: LanguageModel
    supplies: Supplies
    patches: Sequence[Patch] = ()
    """Oldest first."""
    facts: Sequence[WrittenFact] = ()
    """The active facts, oldest first."""
