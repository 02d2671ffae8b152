"""A model at one point of its history, and how it reaches its artifacts and datasets."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from factpatch.models.artifact import Artifact
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import Patch, Sites
from factpatch.models.specs.facts import Fact, WrittenFact
from factpatch.models.specs.needs import Need
from factpatch.models.specs.options import Options
from factpatch.models.specs.suites import Test


class Suite(NamedTuple):
    name: str
    version: str
    tests: Sequence[Test]
    max_tokens: int
    baseline: "Revision"
    """It gives the answers that must stay."""


class Supplies(Protocol):
    """The artifacts of one model at one revision, and the user's datasets."""

    @property
    def name(self) -> str:
        """What a need calls this revision."""

    def get(self, need: Need, reference: "Revision | None" = None) -> Artifact:
        """The artifact that meets the need. If there is none, build it or raise: the work is run again.

        `reference` is the other revision that the need names, if it names one.
        """

    def has(self, need: Need) -> bool:
        """Whether `get` would have nothing to build."""

    def trained(self, id: str) -> Artifact:
        """An artifact that the user named. Raises `Refusal` if there is none."""

    def text(self, dataset: str) -> str: ...

    def facts(self, dataset: str) -> Sequence[Fact]: ...

    def suite(self, name: str) -> Suite:
        """One of the model's test suites, as it is now."""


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
    draft: Patch = field(default_factory=Patch)
    """Work in progress, on top of the patches."""
    number: int = 0
    """Its place in the model's history, which varies the earlier facts that an edit looks at."""
    lost: Sequence[WrittenFact] = ()
    """Facts that held once and have slipped, oldest first. The next edit tries to bring them back."""
    remembered: Sequence[Sites] = ()
    """Target vectors that were searched before, for facts that are about to be written again."""
    options: Mapping[WrittenFact, Options] = field(default_factory=dict)
    """Those of each fact's own edit, where they are known. It is repaired and written again with them."""
    withheld: Collection[str] = ()
    """The identities of the prompts that the edit in hand is checked on. No editor may train on one."""

    def load(self) -> LanguageModel:
        """The model with this revision's weights. Once another is loaded, a pass on the result raises.

        Building an artifact loads one too, so ask the supplies first. Passes on `self.lm`, and calls of
        transformers' own `lm.model`, run whichever weights were loaded last.
        """
        return self.lm.holding(self.patches, self.draft)

    def drafting(self, patch: Patch, facts: Sequence[WrittenFact] = ()) -> "Revision":
        """The revision as it would be with this patch, which wrote these facts."""
        active = {fact.identity: fact for fact in (*self.facts, *facts)}
        return replace(self, draft=self.draft + patch, facts=list(active.values()))

    def base(self) -> "Revision":
        return Revision(self.lm, self.supplies)
