"""How the active facts of two revisions differ."""

from collections import Counter
from typing import get_args

from sqlalchemy import select
from sqlalchemy.orm import Session, aliased

from factpatch.app.schemas.models import ChangeKind, Diff, FactChange, LedgerEntry
from factpatch.app.store import ledger
from factpatch.app.store.paging import Window
from factpatch.app.store.tables import FactRow, LedgerRow


def between(session: Session, model: str, old: int, new: int, window: Window) -> Diff:
    """A fact that was only written again, with the same target, is no change."""
    event = aliased(LedgerRow)
    events = select(event.fact).where(event.revision > min(old, new), event.revision <= max(old, new))
    touched = FactRow.seq.in_(events)

    def entries(revision: int) -> dict[int, LedgerEntry]:
        rows = session.execute(ledger.view(model, revision).where(touched))
        return {fact.seq: ledger.entry(fact, latest) for fact, latest in rows}

    then, now = entries(old), entries(new)
    before = {entry.identity: now.get(seq, entry) for seq, entry in then.items() if entry.status == "active"}
    after = {entry.identity: entry for entry in now.values() if entry.status == "active"}
    changes = []
    for identity in before | after:
        first, second = before.get(identity), after.get(identity)
        if not (first and second and first.target == second.target):
            kind: ChangeKind = "changed" if first and second else "removed" if first else "added"
            changes.append(FactChange(change=kind, old=first, new=second))
    start = window.cursor or 0
    end = start + window.limit
    counts = Counter(each.change for each in changes)
    return Diff(
        old=old,
        new=new,
        counts={kind: counts[kind] for kind in get_args(ChangeKind)},
        items=changes[start:end],
        next_cursor=str(end) if end < len(changes) else None,
    )
