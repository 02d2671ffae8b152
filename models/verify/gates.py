"""The checks that an edit must pass before it is kept."""

import math
import random
from collections.abc import Callable, Sequence

from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import perplexity, windows
from factpatch.models.probes import gate_text
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.edits import Check, Checks, Reach
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.suites import SuiteReport
from factpatch.models.verify.answers import ask

RETAINED_SAMPLE = 64
_FAILURES = {
    "finite": "The patch would make the weights, or what they compute, infinite or NaN.",
    "held": "Only {value:.0%} of the facts hold, and {limit:.0%} must.",
    "perplexity": "Perplexity would be {value:.4g} times the parent's, and may be {limit:.4g} times.",
    "base_perplexity": "Perplexity would be {value:.4g} times the base's, and may be {limit:.4g} times.",
    "retained": "Only {value:.0%} of the sampled earlier facts would still hold, and {limit:.0%} must.",
    "reworded": "Only {value:.0%} of the rewordings would give the target, and {limit:.0%} must.",
    "unchanged": "Only {value:.0%} of the other answers would stay, and {limit:.0%} must.",
    "suites": "{value:.0f} of the suites' tests would fail.",
}


def remembered(revision: Revision, measure: Callable[[LanguageModel], float]) -> float:
    """Measured once for any weights, so that a draft's value serves when it has become the next parent."""
    patches = [*revision.patches, revision.draft]
    key = (measure, hash(tuple(patch.digest for patch in patches if patch.names)))
    memo = revision.lm.memo
    if key not in memo:
        memo[key] = measure(revision.load())
    return float(memo[key])


def gate_perplexity(revision: Revision) -> float:
    return remembered(revision, on_gate_text)


def on_gate_text(lm: LanguageModel) -> float:
    return perplexity(lm, windows(lm, gate_text(), 512))


def run_gates(
    parent: Revision,
    edited: Revision,
    held: Sequence[bool],
    earlier: Sequence[WrittenFact],
    limits: Checks,
    seed: int,
    progress: Progress,
) -> tuple[list[Check], list[WrittenFact]]:
    """The checks, and those sampled `earlier` facts that no longer hold."""
    progress("checking", 0, 1)
    finite = edited.load().weights.are_finite() and math.isfinite(now := gate_perplexity(edited))
    checks = [
        _at_least("finite", float(finite), 1),
        _at_least("held", sum(held) / len(held) if held else 1, limits.held),
    ]
    if not finite:
        return checks, []
    allowed = 1.05 + 0.0002 * len(held) if limits.perplexity == "auto" else limits.perplexity
    for name, before, limit in (
        ("perplexity", parent, allowed),
        ("base_perplexity", parent.base(), limits.base_perplexity),
    ):
        ratio = now / gate_perplexity(before)
        checks.append(Check(name=name, value=ratio, limit=limit, passed=limit is None or ratio <= limit))
    sample = random.Random(f"{seed} {parent.number}").sample(earlier, min(RETAINED_SAMPLE, len(earlier)))
    answers = ask(edited.load(), sample, limits, progress, stage="checking")
    lost = [fact for fact, answer in zip(sample, answers, strict=True) if not answer.holds]
    if sample:
        checks.append(_at_least("retained", 1 - len(lost) / len(sample), limits.retained))
    return checks, lost


def reach_gates(reach: Reach, limits: Checks) -> list[Check]:
    """Only those that were asked for."""
    gates = ("reworded", reach.reworded, limits.reworded), ("unchanged", reach.unchanged, limits.unchanged)
    return [_at_least(name, tally.share, limit) for name, tally, limit in gates if limit is not None]


def suite_gates(reports: Sequence[SuiteReport]) -> list[Check]:
    failed = sum(report.failed for report in reports)
    return [Check(name="suites", value=failed, limit=0, passed=not failed)] if reports else []


def _at_least(name: str, value: float, limit: float | None) -> Check:
    return Check(name=name, value=value, limit=limit, passed=limit is None or value >= limit - 1e-9)


def reason(checks: Sequence[Check]) -> str | None:
    failed = [_FAILURES[check.name].format(**dict(check)) for check in checks if not check.passed]
    return " ".join(failed) or None
