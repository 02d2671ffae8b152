"""Taking one edit out of the middle of a history.

Later edits were solved on top of it, so subtracting its patch would not do. They are written again on the
last state that owes nothing to it, from their stored target vectors where there are some.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from factpatch.models.editing.plan import Plan
from factpatch.models.editing.proof import prove
from factpatch.models.editors.registry import EDITORS
from factpatch.models.history import remembered_sites
from factpatch.models.lm.patch import Patch
from factpatch.models.progress import Progress, silent
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.edits import Checks
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.options import Options
from factpatch.models.specs.reverts import RevertReport, UndoneFact
from factpatch.models.verify.answers import ask
from factpatch.models.verify.gates import reason
from factpatch.models.versions import versions


def revert(
    head: Revision,
    start: Revision,
    kept: Sequence[WrittenFact],
    undone: Sequence[WrittenFact],
    options: Mapping[WrittenFact, Options],
    checks: Checks,
    progress: Progress = silent,
) -> tuple[RevertReport, Patch | None]:
    """The report and, if the gates pass, the patch that goes on top of `start`.

    `kept` are all the facts that must hold afterwards, and `options` those of their own edits.
    """
    try:
        standing = set(start.facts).intersection(kept)
        missing = [fact for fact in kept if fact not in standing]
        parent = replace(
            start, facts=[fact for fact in start.facts if fact in standing], lost=(), options=options
        )
        methods = sorted({fact.method for fact in missing})
        if unknown := [name for name in methods if name not in EDITORS]:
            raise Refusal(
                "unknown-editor", f"Later facts were written by {unknown[0]}, which is not built in."
            )
        known = [options[fact] for fact in missing if fact in options]
        shared = Options(corpus=next((own.corpus for own in known if own.corpus), None))
        plan = Plan(parent, shared.corpus)
        for fact in sorted(missing, key=lambda fact: fact not in options):
            plan.add_earlier(fact, EDITORS[fact.method])
        # Many edits are written at once, and each has had its own allowance of perplexity.
        limits = checks.model_copy(update={"perplexity": None}) if checks.perplexity == "auto" else checks
        before = ask(parent.load(), undone, checks, progress)
        # A stored vector holds whatever the edit spilled onto it. If that shows, search afresh.
        for remembered in (remembered_sites(head, set(missing).intersection(head.facts)), []):
            below = replace(parent, remembered=remembered)
            proof = prove(below, missing, plan, shared, limits, progress, new=False)
            answers = ask(proof.edited.load(), undone, checks, progress)
            if not remembered or not any(a.holds > b.holds for a, b in zip(answers, before, strict=True)):
                break
    finally:
        head.load()
    still = sum(answer.holds for answer in answers)
    report = RevertReport(
        passed=proof.passed,
        reason=reason(proof.checks),
        undone=[
            UndoneFact(**dict(fact), after=answer.text, still_given=answer.holds)
            for fact, answer in zip(undone, answers, strict=True)
        ],
        rewritten=len(missing),
        lost=[*(fact for fact in missing if not proof.answers[fact.identity].holds), *proof.lost],
        checks=proof.checks,
        warnings=[f"The model gives the target of {still} of the reverted facts without the edit."]
        * bool(still),
        versions=versions(),
    )
    return report, proof.edited.draft if proof.passed else None
