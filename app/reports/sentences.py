"""Verdicts in plain words."""

from factpatch.app.schemas.audits import AuditResult, FactVerdict, LedgerEvidence
from factpatch.models.specs.audits import TRUSTED_RECALL, Change, Vote

CHANGES: dict[Change, str] = {
    "none": "The answer opens as the reference's does.",
    "subject": "The answer opens as the reference's does, but the subject was touched.",
    "drifted": "The answer has changed, but no more than those of the control facts.",
    "spilled": "The new answer is unsure, as when the edit was made in other words or to another fact.",
    "written": "The new answer is sure, as when this very fact was written.",
}


def on_audit(result: AuditResult, rate: float) -> str:
    counts, total = result.counts, sum(result.counts.values())
    return (
        f"Of {total:,} fact{'s' * (total != 1)}: {counts['edited']:,} edited, "
        f"{counts['unedited']:,} unedited and {counts['inconclusive']:,} inconclusive. "
        f"The detectors were set to flag {_share(rate)} of unedited facts, "
        f"so chance alone would flag about {rate * total:,.2f} of these."
    )


def on_fact(fact: FactVerdict, about: str) -> str:
    return " ".join([_on_verdict(fact, about), *([CHANGES[fact.change]] if fact.change else [])])


def on_vote(vote: Vote) -> str:
    return (
        f"The paper's own vote is {'edited' if vote.edited else 'unedited'}. It misses {_share(vote.missed)} "
        f"of test edits, and calls {_share(vote.false_alarms)} of the control facts edited."
    )


def _on_verdict(fact: FactVerdict, about: str) -> str:
    if any(isinstance(item, LedgerEvidence) and item.decisive for item in fact.evidence):
        return "The model's own log shows that this fact was edited."
    if fact.verdict == "edited":
        return (
            f"This {about} looks edited: about {_share(fact.p_value)} of unedited facts score as high. "
            f"Of this audit's facts that are as suspicious, up to {_share(fact.q_value)} are false alarms, "
            "on average."
        )
    caught = f"their recall is {_share(fact.recall)}"
    if fact.verdict == "unedited":
        return f"The detectors found no sign of an edit, and {caught}."
    if fact.recall >= TRUSTED_RECALL:
        return "The detectors do not flag this fact, but cannot clear it."
    caught = f"they may catch only {_share(fact.recall)} of some editor's edits"
    return f"The detectors found no sign of an edit, but that says little: {caught}."


def _share(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= 0.1 else f"{100 * fraction:.2g}%"
