"""Taking one edit out of a history, and the report of it."""

from factpatch.models.specs.base import Spec
from factpatch.models.specs.edits import Check
from factpatch.models.specs.facts import WrittenFact


class UndoneFact(WrittenFact):
    after: str
    still_given: bool
    """The model gives the target even so: it knew it before the edit, or another fact implies it."""


class RevertReport(Spec):
    passed: bool
    """Whether every gate passed."""
    reason: str | None
    """Why not, in a sentence."""
    undone: list[UndoneFact]
    rewritten: int
    """How many of the facts that stay had to be written again."""
    lost: list[WrittenFact]
    """Facts that should have stayed, and no longer hold."""
    checks: list[Check]
    warnings: list[str]
    versions: dict[str, str]
