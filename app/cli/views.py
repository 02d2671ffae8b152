"""Results as a person reads them."""

from collections.abc import Sequence

from factpatch.app.cli.display import say, short, status, table
from factpatch.app.reports import sentences
from factpatch.app.schemas.audits import AuditResult, FactVerdict, LedgerEvidence
from factpatch.app.schemas.edits import EditResult
from factpatch.app.schemas.evaluations import EvaluationResult
from factpatch.app.schemas.jobs import Job
from factpatch.app.schemas.reverts import RevertResult
from factpatch.app.schemas.scans import ScanResult
from factpatch.app.schemas.tags import Tag
from factpatch.models.specs.audits import Evidence
from factpatch.models.specs.edits import Check, Contradiction, Reach, ReachAnswer
from factpatch.models.specs.evaluations import Estimate, Unit

_MOST_ROWS = 40
_MOST_CHANGES, _MOST_REWORDINGS = 10, 4


def show_edit(job: Job[EditResult], result: EditResult) -> None:
    if result.reach:
        _reach(result.reach)
    if len(result.facts) == 1:
        [fact] = result.facts
        say(status(fact.status), f" {fact.prompt} ({fact.method}, subject: {fact.subject or 'none'})")
        say(f"  before: {fact.before.strip()}")
        say(f"  after:  {fact.after.strip()}")
    else:
        missed_first = sorted(result.facts, key=lambda fact: fact.status == "held")
        rows = [
            (status(f.status), f.ref, *map(short, (f.prompt, f.target, f.before, f.after)))
            for f in missed_first
        ]
        _rows(["status", "ref", "prompt", "target", "before", "after"], rows)
        say(f"{result.counts.held} held and {result.counts.missed} missed.")
    _contradictions(result.contradicts)
    _checks(result.checks, result.warnings)
    match result.outcome:
        case "applied":
            say(f"`factpatch revert {job.id}` takes this edit out.", style="dim")
            say(f"Applied as {job.model}@{result.revision}.", style="bold green")
        case "previewed":
            say(f"It would be applied. `factpatch commit {job.id}` does that.", style="bold")
        case "rejected":
            say(f"Rejected. {result.reason}", style="bold red")


def _reach(reach: Reach) -> None:
    reworded, unchanged = reach.reworded, reach.unchanged
    changed = unchanged.total - unchanged.passed
    say(
        f"Reach: {reworded.passed} of {reworded.total} rewordings give the target, "
        f"and {changed} of {unchanged.total} other answers changed.",
        style="bold",
    )
    changes = [answer for answer in reach.answers if answer.kind != "rewording"][:_MOST_CHANGES]
    rewordings = [answer for answer in reach.answers if answer.kind == "rewording"][:_MOST_REWORDINGS]
    _rows(["answer", "kind", "prompt", "before", "after"], [*map(_reach_row, changes + rewordings)])
    if changed > len(changes):
        say(f"… and {changed - len(changes)} more changes. --json has each fact's.", style="dim")
    if reach.subjects:
        say(f"Other answers changed about: {short(', '.join(reach.subjects))}")
    ratio, tokens = reach.long_text_perplexity, reach.long_text_tokens
    say(f"At the end of a text of {tokens:,} tokens, perplexity is {ratio:.3g} times the parent's.")
    say()


def _reach_row(answer: ReachAnswer) -> Sequence[object]:
    outcome = "carries" if answer.passed else "misses" if answer.kind == "rewording" else "changed"
    texts = " / ".join([*answer.earlier, answer.prompt]), answer.before, answer.after
    return status(outcome), answer.kind.replace("_", " "), *map(short, texts)


def _contradictions(found: Sequence[Contradiction]) -> None:
    rows = [
        (
            status("replaced" if c.replaced else "contradicted"),
            *map(short, (c.earlier.prompt, c.earlier.target, c.target)),
        )
        for c in found
    ]
    if rows:
        _rows(["status", "earlier prompt", "its target", "new target"], rows)
    if not all(each.replaced for each in found):
        say("A contradicted fact stays active. --replace gives its prompt the new target.", style="yellow")


def show_revert(job: Job[RevertResult], result: RevertResult) -> None:
    rows = [
        ("still given" if f.still_given else "undone", *map(short, (f.prompt, f.target, f.after)))
        for f in result.undone
    ]
    _rows(["status", "prompt", "target", "now"], rows)
    for fact in result.lost:
        say(status("lost"), f" {fact.prompt} → {short(fact.target)}")
    _checks(result.checks, result.warnings)
    if result.outcome == "rejected":
        say(f"Rejected. {result.reason}", style="bold red")
    else:
        say(f"Reverted as {job.model}@{result.revision}.", style="bold green")
    show_left_behind(job.model, result.tags_left_behind)


def show_left_behind(model: str, tags: Sequence[Tag]) -> None:
    for tag in tags:
        say(f"{model}@{tag.name} still names revision {tag.revision}.", style="yellow")


def show_audit(result: AuditResult) -> None:
    if len(result.facts) <= 5:
        for fact in result.facts:
            _verdict(fact)
    else:
        flagged_first = sorted(result.facts, key=lambda fact: (fact.verdict != "edited", fact.p_value))
        rows = [
            (
                status(f.verdict),
                f.ref,
                short(f.prompt),
                short(f.answer),
                f.change,
                f"{f.p_value:.3g}",
                f"{f.q_value:.3g}",
            )
            for f in flagged_first
        ]
        _rows(["verdict", "ref", "prompt", "answer", "change", "p", "q"], rows)
        say(", ".join(f"{count} {verdict}" for verdict, count in result.counts.items()) + ".", style="bold")
    say(f"Recall is {result.facts[0].recall:.0%}.")
    _warnings(result.warnings)


def show_scan(result: ScanResult) -> None:
    say(status(result.verdict), "" if result.findings else f" {result.summary}")
    for finding in result.findings:
        say(f"  {finding.kind}: {finding.detail}")
    rows = []
    for each in (candidate for candidate in result.candidates if candidate.suspect):
        changed = [(a.prompt, a.reference_answer, a.answer) for a in each.answers or ()] or [("", "", "")]
        rows.append((short(each.subject), f"{each.score:.2f}", *map(short, changed[0])))
    if rows:
        _rows(["subject", "score", "prompt", result.reference, "now"], rows)


def show_evaluation(result: EvaluationResult) -> None:
    if result.missed:
        missed = [
            (status("missed"), f.ref, *map(short, (f.prompt, f.target, f.answer))) for f in result.missed
        ]
        _rows(["status", "ref", "prompt", "target", "answer"], missed, result.missed_count)
        say()
    tried = result.trial is not None
    rows = [
        (s.name, *[_value(s.before, s.unit)] * tried, _value(s, s.unit), _interval(s, s.unit), s.n)
        for s in result.scores
    ]
    table(["score", *(["before", "after"] if tried else ["value"]), "95% interval", "n"], rows)
    if (trial := result.trial) and trial.edits:
        say(f"Tried on scratch copies in {trial.seconds:.1f} s. The model is unchanged.")
    _warnings(result.warnings)
    if (misses := result.missed_count) is not None:
        style = "bold red" if misses else "bold green"
        say(f"{result.endpoint} gives {result.count - misses} of {result.count} facts.", style=style)


def _number(value: float, unit: Unit) -> str:
    return f"{value:.1%}" if unit == "share" else f"{value:.4g}"


def _value(estimate: Estimate | None, unit: Unit) -> str:
    return "" if estimate is None else _number(estimate.value, unit)


def _interval(estimate: Estimate, unit: Unit) -> str:
    return " to ".join(_number(end, unit) for end in (estimate.low, estimate.high) if end is not None)


def _rows(headings: Sequence[str], rows: Sequence[Sequence[object]], total: int | None = None) -> None:
    """Without the columns that are empty in every row. With a `total`, the rows are the first of so many."""
    kept = [column for column in range(len(headings)) if any(row[column] for row in rows)]
    table([headings[column] for column in kept], [[row[c] for c in kept] for row in rows[:_MOST_ROWS]])
    if len(rows) > _MOST_ROWS:
        say(f"… and {(total or len(rows)) - _MOST_ROWS} more. --json has them all.", style="dim")


def _checks(checks: Sequence[Check], warnings: Sequence[str]) -> None:
    rows = [
        (
            c.name,
            f"{c.value:.4g}",
            "off" if c.limit is None else f"{c.limit:.4g}",
            status("passed" if c.passed else "FAILED"),
        )
        for c in checks
    ]
    table(["check", "value", "limit", "gate"], rows)
    _warnings(warnings)


def _warnings(warnings: Sequence[str]) -> None:
    for warning in warnings:
        say(warning, style="yellow")


def _verdict(fact: FactVerdict) -> None:
    say(status(fact.verdict), f" {fact.prompt} → {fact.answer.strip()}")
    if fact.reference_answer is not None:
        say(f"  the reference says: {fact.reference_answer.strip()}")
    if fact.change:
        say(f"  {sentences.CHANGES[fact.change]}")
    for item in fact.evidence:
        say(f"  {item.source}: {_evidence(item)}")


def _evidence(item: LedgerEvidence | Evidence) -> str:
    if isinstance(item, LedgerEvidence):
        weight = "" if item.decisive else ", but the answer differs"
        return f"edit {item.edit} wrote “{item.prompt}” → “{item.target}” (same {item.match}{weight})"
    heat = item.heat_map if item.verdict == "edited" else None
    where = f" at “{heat.tokens[heat.token].strip()}” in layer {heat.layer}" if heat else ""
    found = "flags it" if item.verdict == "edited" else "does not flag it"
    return (
        f"{found}{where}, p = {item.p_value:.3g}. {sentences.on_vote(item.vote) if item.vote else ''}".strip()
    )
