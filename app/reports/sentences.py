"""Verdicts in plain words."""

from factpatch.app.schemas.audits import AuditResult, FactVerdict, LedgerEvidence


def on_audit(result: AuditResult, rate: float) -> str:
    counts, total = result.counts, sum(result.counts.values())
    return (
        f"Of {total:,} fact{'s' * (total != 1)}: {counts['edited']:,} edited, "
        f"{counts['unedited']:,} unedited and {counts['inconclusive']:,} inconclusive. "
        f"The detectors were set to flag {_share(rate)} of unedited facts, "
        f"so chance alone would flag about {rate * total:,.2f} of these."
    )


def on_fact(fact: FactVerdict) -> str:
    if any(isinstance(item, LedgerEvidence) and item.decisive for item in fact.evidence):
        return "The model's own log shows that this fact was edited."
    if fact.verdict == "edited":
        return (
            f"This fact looks edited: about {_share(fact.p_value)} of unedited facts score as high. "
            f"Of this audit's facts that are as suspicious, up to {_share(fact.q_value)} are false alarms, "
            "on average."
        )
    caught = f"they caught {_share(fact.recall)} of the edits on which they were tested"
    if fact.verdict == "unedited":
        return f"The detectors found no sign of an edit, and {caught}."
    caught = caught if fact.recall else "they are not known to catch an edit here"
    return f"The detectors found no sign of an edit, but that says little: {caught}."


def _share(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= 0.1 else f"{100 * fraction:.2g}%"
