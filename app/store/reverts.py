"""Taking one edit out of a history: where the weights start again, and which facts must then hold."""

from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from factpatch.app.errors import Conflict
from factpatch.app.schemas.common import FACTS_IN_RESULT
from factpatch.app.schemas.reverts import RevertRequest, RevertResult
from factpatch.app.store import edits, jobs, ledger, lineage, models, revisions, tags
from factpatch.app.store.tables import FactRow, JobRow, LedgerRow, RevisionRow
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.options import Options
from factpatch.models.specs.reverts import RevertReport
from factpatch.models.specs.text import normalise


@dataclass(frozen=True)
class Plan:
    head: int
    start: int
    """The latest revision whose weights owe nothing to the edit, or the one that it replaced."""
    kept: dict[int, WrittenFact]
    """The facts that must be active afterwards, by row, oldest first."""
    undone: list[WrittenFact]
    changes: ledger.Changes
    options: dict[WrittenFact, Options]


def submit(session: Session, id: str, request: RevertRequest) -> JobRow:
    edit = jobs.find(session, id, "import") or jobs.get(session, id, "edit")
    model = models.ready(session, edit.model)
    _applied(session, edit, models.revision_number(model, None))
    asked = request.model_dump(mode="json") | {"edit": id}
    label = f"reverting an edit of {model.name}"
    return jobs.add(session, asked, kind="revert", label=label, model=model.name, lane="batch", ordered=True)


def plan(session: Session, id: str) -> Plan:
    edit = jobs.get(session, id)
    name = edit.model
    head = models.revision_number(models.get(session, name), None)
    made = _applied(session, edit, head)
    start = next(
        revision.number
        for revision in lineage.descend(session, name, head)
        if not in_force(session, edit, revision.number)
    )
    rows = {row.seq: row for row in session.scalars(ledger.view(name, head))}
    facts = {seq: WrittenFact(**row.written) for seq, row in rows.items()}
    status = ledger.statuses(session, name, head)
    own = {seq for seq, row in rows.items() if row.edit == id}
    active = {facts[seq].identity: seq for seq in rows if status[seq] == "active" and seq not in own}

    # The edit gives back what it broke, and each prompt on which it still has the last word.
    before, after = ledger.statuses(session, name, made - 1), ledger.statuses(session, name, made)
    broken = {seq for seq in before if (before[seq], after[seq], status[seq]) == ("active", "lost", "lost")}
    prompts = _prompts(facts, status)
    vacated = {prompts[seq] for seq in own if status[seq] in ledger.STANDING}
    overwritten = {seq for seq in before if status[seq] == "superseded" and prompts[seq] in vacated}
    changes: ledger.Changes = {seq: "reverted" for seq in own if status[seq] != "reverted"}
    for seq in sorted(broken | (overwritten & _held_when_written(session, name)), reverse=True):
        if active.setdefault(prompts[seq], seq) == seq:
            changes[seq] = "active"

    # An import also gives back the history that it replaced, but for what later edits have overwritten.
    if replaced := [seq for seq in before if before[seq] != after[seq] == "reverted"]:
        start = made - 1
        taken = {facts[seq].identity for seq in rows.keys() - own if status[seq] in ("active", "lost")}
        for seq in replaced:
            changes[seq] = "superseded" if facts[seq].identity in taken else before[seq]
            if changes[seq] == "active":
                active[facts[seq].identity] = seq

    kept = sorted(active.values())
    return Plan(
        head=head,
        start=start,
        kept={seq: facts[seq] for seq in kept},
        undone=[facts[seq] for seq in sorted(own) if status[seq] == "active"],
        changes=changes,
        options=ledger.options_of(session, name, {facts[seq]: rows[seq].edit for seq in kept}),
    )


def commit(session: Session, job: JobRow, planned: Plan, report: RevertReport, patch: str | None) -> None:
    """Ends the revert. One that passed has no patch if nothing had to be written again."""
    edit, revision = jobs.get(session, job.request["edit"]), None
    changes: ledger.Changes = {}
    if report.passed:
        lost = {fact.identity for fact in report.lost}
        changes.update(planned.changes)
        changes.update((seq, "lost") for seq, fact in planned.kept.items() if fact.identity in lost)
        measures = revisions.measured(report.checks)
        if report.rewritten:
            measures.setdefault("retained", measures.get("held"))
        revision = revisions.append(
            session, job, "revert", planned.head, changes, measures, patch=patch, restores=planned.start
        )
    model = models.get(session, job.model)
    added = {
        "outcome": "applied" if report.passed else "rejected",
        "edit": edit.id,
        "parent": planned.head,
        "revision": revision,
        "undone": report.undone[:FACTS_IN_RESULT],
        "reactivated": sum(status == "active" for status in changes.values()),
        "tags_left_behind": [tag for tag in tags.of(model) if in_force(session, edit, tag.revision)],
    }
    jobs.succeed(session, job, RevertResult.model_validate(dict(report) | added), report.undone)


def in_force(session: Session, edit: JobRow, revision: int) -> bool:
    """Whether the revision's weights may owe something to the edit."""
    query = ledger.view(edit.model, revision).where(FactRow.edit == edit.id, LedgerRow.status != "reverted")
    return session.scalar(query.limit(1)) is not None


def _applied(session: Session, edit: JobRow, head: int) -> int:
    """The revision that the edit made, if it can be reverted."""
    made = session.scalar(select(RevisionRow.number).where(RevisionRow.job == edit.id))
    if made is None:
        detail = f"Edit {edit.id} is {edits.state(edit)}, so it has made no revision to revert."
        raise Conflict("not-applied", detail)
    if not in_force(session, edit, head):
        raise Conflict(
            "already-undone", f"Edit {edit.id} is not in {edit.model}@{head}: it was undone already."
        )
    return made


def _held_when_written(session: Session, name: str) -> set[int]:
    first = (LedgerRow.fact == FactRow.seq) & (LedgerRow.revision == FactRow.revision)
    query = select(FactRow.seq).join(LedgerRow, first)
    return set(session.scalars(query.where(FactRow.model == name, LedgerRow.status == "active")))


def _prompts(facts: dict[int, WrittenFact], status: ledger.Changes) -> dict[int, str]:
    """The identity under which each fact was overwritten. In older ledgers, "Masse" overwrote "Maße"."""
    prompts: dict[int, str] = {}
    later: set[str] = set()
    next_alike: dict[str, str] = {}
    for seq, fact in sorted(facts.items(), reverse=True):
        folded = normalise(fact.prompt)
        by_another = status[seq] == "superseded" and fact.identity not in later
        prompts[seq] = next_alike.get(folded, fact.identity) if by_another else fact.identity
        next_alike[folded] = prompts[seq]
        later.add(fact.identity)
    return prompts
