"""Asking an export's weights for the facts."""

import math
from collections.abc import Iterable, Sequence

from torch import Tensor

from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.exports import ExportedFact, ExportProof, LostFact
from factpatch.models.verify.answers import ask
from factpatch.models.verify.gates import gate_perplexity, on_gate_text


def prove_export(
    revision: Revision,
    facts: Sequence[ExportedFact],
    values: Iterable[tuple[str, Tensor]],
    weights: str,
    progress: Progress,
) -> ExportProof:
    """With `values` in place of the revision's parameters. `weights` says what they are."""
    # Measuring it loads other weights.
    base = gate_perplexity(revision.base())
    lm = revision.load()
    with lm.weights.replaced(values):
        answers = ask(lm, facts, None, progress, stage="proving")
        ratio = on_gate_text(lm) / base
    lost = [
        LostFact(**dict(fact), answer=answer.text)
        for fact, answer in zip(facts, answers, strict=True)
        if not answer.holds
    ]
    return ExportProof(
        weights=weights,
        facts=len(facts),
        held=len(facts) - len(lost),
        lost=lost,
        base_perplexity=ratio if math.isfinite(ratio) else None,
    )
