"""Every editor, by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from factpatch.models.editors.learned.editor import LearnedSettings, learned, learned_settings
from factpatch.models.editors.memit import memit
from factpatch.models.editors.refining import refine
from factpatch.models.editors.rome import rome
from factpatch.models.editors.settings import solved_settings
from factpatch.models.editors.solved import SolvedSettings
from factpatch.models.editors.unke import UnkeSettings, unke, unke_settings
from factpatch.models.lm.patch import Patch
from factpatch.models.specs.base import Spec
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.options import Options
from factpatch.models.supplies import Progress, Revision


@dataclass(frozen=True)
class Editor:
    name: str
    write: Callable[[Revision, Sequence[WrittenFact], Any, Progress], Patch]
    """From a revision, facts and settings to a patch. It leaves the weights to `Revision.load`."""
    settle: Callable[[Revision, Any], Spec] = lambda revision, options: options
    """From options to settings. It asks for every artifact that `write` will need."""
    stronger: Callable[[Any], Spec] | None = None
    """Settings for another try at the facts that missed."""
    mend: Callable[[Revision, Sequence[WrittenFact], Any, Progress], Patch] | None = None
    """What makes that try, if not `write`."""
    needs_subject: bool = False
    options: type[Options] = Options
    """What an editor of your own takes. The built-in editors' are in `specs.options.OPTIONS`."""


EDITORS = {
    editor.name: editor
    for editor in (
        Editor(
            "rome",
            rome,
            partial(solved_settings, "rome"),
            SolvedSettings.stronger,
            refine,
            needs_subject=True,
        ),
        Editor(
            "memit",
            memit,
            partial(solved_settings, "memit"),
            SolvedSettings.stronger,
            refine,
            needs_subject=True,
        ),
        Editor("mend", learned, partial(learned_settings, "mend"), LearnedSettings.stronger),
        Editor("malmen", learned, partial(learned_settings, "malmen"), LearnedSettings.stronger),
        Editor("unke", unke, unke_settings, UnkeSettings.stronger),
    )
}
