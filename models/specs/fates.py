"""What an edit makes of the facts before it. The ledger, the notebook and evaluations share this rule."""

from collections.abc import Iterable, Iterator
from typing import Literal

from factpatch.models.specs.edits import EditReport, FactReport
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.text import starts_with

FactStatus = Literal["active", "missed", "superseded", "reverted", "lost"]


def fates(report: EditReport, earlier: Iterable[tuple[WrittenFact, FactStatus]]) -> Iterator[FactStatus]:
    """The status after the edit of each fact that was active, missed or lost."""
    written = {fact.identity: fact for fact in report.facts}
    lost, repaired = ({fact.identity for fact in facts} for facts in (report.lost, report.repaired))
    for fact, status in earlier:
        if overwrite := written.get(fact.identity):
            yield "active" if status == "active" and _outlasts(fact, overwrite) else "superseded"
        elif status == "active" and fact.identity in lost:
            yield "lost"
        elif status == "lost" and fact.identity in repaired:
            yield "active"
        else:
            yield status


def _outlasts(fact: WrittenFact, overwrite: FactReport) -> bool:
    if overwrite.earlier_holds is not None:
        return overwrite.earlier_holds
    # A stored preview may be older than `earlier_holds`.
    return overwrite.status == "missed" and starts_with(overwrite.after, fact.target)
