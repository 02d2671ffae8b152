"""What an editor is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from factpatch.models.lm.patch import Patch
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Spec
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.options import Options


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
    """What an editor of your own takes. The built-in editors' are in `specs.options.OPTIONS`."""


def given(options: Options) -> dict[str, Any]:
    return options.model_dump(exclude_none=True, exclude={"profile", "corpus", "retries"})
