"""What `auto` tries for the precise editor's facts: that editor, the same more broadly, and last MEMIT.

UnKE takes MEMIT's place on a model that has no matrix for it.
"""

from collections.abc import Callable
from typing import Literal

from factpatch.models.artifact import Artifact
from factpatch.models.editors.registry import EDITORS
from factpatch.models.lm.architectures import UNSUPPORTED_EDITOR
from factpatch.models.lm.patch import Patch
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.edits import EditReport

Try = Literal["first", "broader", "memit", "unke"]
Outcome = tuple[EditReport, Patch | None]
# With less of the reach report's rewordings or other answers right, a second try is worth its time.
_FAIR = 0.6
UNABLE = {
    "no-free-neurons": "has too few free neurons left.",
    "too-few-layers": "needs a deeper model.",
    UNSUPPORTED_EDITOR: "does not fit this model's structure.",
}


def prepare(revision: Revision) -> Artifact:
    """Asks for all that a first edit would wait for. The summary names the editor that it would take."""
    for editor in (EDITORS["precise"], EDITORS["memit"], EDITORS["unke"]):
        try:
            editor.resolve(revision, editor.options())
            break
        except Refusal as refusal:
            if refusal.code not in UNABLE:
                raise
    return Artifact({}, {"editor": editor.name})


def best_try(attempt: Callable[[Try], Outcome], *, retry: bool) -> Outcome:
    """It is rejected only if the last editor's edit is rejected too."""
    tried: list[Outcome] = []
    try:
        tried.append(attempt("first"))
        if retry and _falls_short(tried[0][0]):
            tried.append(attempt("broader"))
    except Refusal as refusal:
        if refusal.code not in UNABLE:
            raise
        why = UNABLE[refusal.code]
    best = max(tried, key=_merit, default=None)
    if best and best[0].passed:
        return best
    try:
        report, patch = attempt("memit")
    except Refusal as refusal:
        if refusal.code != UNSUPPORTED_EDITOR:
            raise
        return _warned(
            attempt("unke"), "UnKE wrote the short facts, since this model's MLPs are routed experts."
        )
    if best and not report.passed:
        return best
    if best:
        why = f"was rejected. {best[0].reason}"
    return _warned((report, patch), f"MEMIT wrote the short facts, since the precise editor {why}")


def _warned(outcome: Outcome, warning: str) -> Outcome:
    report, patch = outcome
    return report.model_copy(update={"warnings": [warning, *report.warnings]}), patch


def _falls_short(report: EditReport) -> bool:
    """More wordings and anchors help only an edit that is sound but for its reach."""
    failed = {check.name for check in report.checks if not check.passed}
    if report.reach is None or failed - {"reworded", "unchanged"}:
        return False
    return bool(failed) or min(report.reach.reworded.share, report.reach.unchanged.share) < _FAIR


def _merit(outcome: Outcome) -> tuple[bool, int, float]:
    report, _ = outcome
    reach = report.reach.reworded.share + report.reach.unchanged.share if report.reach else 0
    return report.passed, report.counts.held, reach
