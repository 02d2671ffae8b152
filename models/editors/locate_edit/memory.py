"""What solving for an update holds in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from factpatch.models.editors.locate_edit.update import LocateEditSettings
from factpatch.models.memory import FLOAT, Part, of_changes, of_solving
from factpatch.models.revision import Revision, Supplies
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.needs import CalibrationNeed, Need
from factpatch.models.specs.options import Options
from factpatch.models.specs.text import identity_of


def locate_edit_memory(
    resolve: Callable[[Revision, Any], LocateEditSettings],
    revision: Revision,
    facts: Sequence[WrittenFact],
    options: Options,
) -> list[Part]:
    """It may ask for the calibration, and for no other artifact."""
    lm = revision.lm
    settings = resolve(replace(revision, supplies=cast(Supplies, _Planning(revision.supplies))), options)
    rows = len({identity_of(fact.subject or "") for fact in facts})
    # The last layer is solved before its own part of the patch exists.
    earlier = [lm.name(layer, lm.architecture.down) for layer in settings.layers[:-1]]
    return [
        *of_changes(revision, earlier),
        *of_solving(lm.key_width, len(settings.statistics.layers), len(settings.layers)),
        Part("new patch", len(earlier) * rows * (2 * lm.key_width + lm.width) * FLOAT, on_device=False),
    ]


@dataclass(frozen=True)
class _Planning:
    """Supplies for resolving options before the artifacts that they ask for are made."""

    supplies: Supplies

    def get(self, need: Need) -> Any:
        return self.supplies.get(need) if isinstance(need, CalibrationNeed) else None
