"""What an editor is."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from factpatch.models.lm.patch import Patch
from factpatch.models.memory import Part, of_changes
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Spec
from factpatch.models.specs.edits import Rounding
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.options import Options


@dataclass(frozen=True)
class Rehearsal:
    """How a detector makes scratch edits with an editor, to learn what they look like."""

    edits: int = 20
    """Facts to train on."""
    held_out: float = 0.5
    """Facts to measure recall on, for each of those."""
    at_subject: bool = True
    """Whether it writes at the subject's token. Detectors learn from such editors alone, if there are any."""
    one_at_a_time: bool = False
    each_alone: Callable[[Revision, Sequence[WrittenFact], Any, Progress], Iterator[Patch]] | None = None
    """For each fact, the patch that would write it alone, where that is faster than `write` on each."""
    untrained: Callable[[Revision], Callable[[Sequence[WrittenFact]], Patch]] | None = None
    """What writes in place of an editor that would first have to be trained for minutes or hours."""


@dataclass(frozen=True)
class Editor:
    name: str
    write: Callable[[Revision, Sequence[WrittenFact], Any, Progress], Patch]
    """From a revision, facts and settings to a patch. It leaves the weights to `Revision.load`."""
    resolve: Callable[[Revision, Any], Spec] = lambda revision, options: options
    """From options to settings. It asks for every artifact that `write` will need."""
    stronger: Callable[[Any], Spec] | None = None
    """Settings for another try at the facts that missed."""
    repair: Callable[[Revision, Sequence[WrittenFact], Any, Progress], Patch] | None = None
    """What makes that try, if not `write`."""
    needs_subject: bool = False
    options: type[Options] = Options
    """What it takes. A registered editor has the same class in `specs.options.OPTIONS`, for the gateway."""
    _: KW_ONLY
    broader: Callable[[Any], Spec] | None = None
    """Settings for another try by `auto`, when an edit carries too little or changes too much."""
    against_rounding: Callable[[Revision, Sequence[WrittenFact], Any, Rounding], Patch] | None = None
    """A further patch for facts that it has just written, where they are to be proved under a rounding."""
    order: int = 0
    """Where several editors write into one patch, the lowest goes first."""
    needs_training: bool = False
    """If so, its facts are not repaired during a request for another editor, which would have to wait."""
    firms_up: bool = False
    """Whether facts that hold, but barely, are also given to `repair`."""
    rehearsal: Rehearsal = field(default_factory=Rehearsal)
    memory: Callable[[Revision, Sequence[WrittenFact], Any], list[Part]] = lambda revision, facts, options: (
        of_changes(revision)
    )
    """From facts and options to what is held at its peak, beside the weights. A worker with less declines."""
    departures: Callable[[Revision, Any], list[str]] = lambda revision, settings: []
    """Where the settings of the `published` profile are not the paper's, each as a clause."""
    warnings: Callable[[Revision, Any, Any], list[str]] = lambda revision, options, settings: []
    """From options and settings to a sentence on each option that could not be followed."""


def given(options: Options) -> dict[str, Any]:
    return options.model_dump(exclude_none=True, exclude={"profile", "corpus", "retries"})
