"""What `factpatch doctor` finds. All sizes are bytes."""

from factpatch.app.schemas.common import View
from factpatch.app.schemas.models import Support


class Demand(View):
    work: str
    resource: str
    needed: int
    """At least. A batch's activations come on top, and shrink to the room that there is."""
    available: int

    @property
    def fits(self) -> bool:
        return self.needed <= self.available


class Diagnosis(View):
    source: str
    architecture: str
    known: bool
    """If not, it was found by its structure, and registration may still refuse it."""
    parameters: int
    device: str
    dtype: str
    support: Support
    demands: list[Demand]
    notes: list[str]
