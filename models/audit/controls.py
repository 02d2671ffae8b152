"""Control facts, which turn a detector's score into a p-value."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.audit.features import Observations, observe
from factpatch.models.probes import Probe, distracted, probes
from factpatch.models.supplies import Progress, Revision


def wordings(facts: Sequence[Probe], rng: random.Random) -> list[str]:
    """One prompt for each fact, as varied as those that users bring."""
    return [distracted(fact.prompts(rng, questions=rng.random() < 0.25)[0], rng) for fact in facts]


def build_controls(revision: Revision, progress: Progress) -> Artifact:
    seen = observe(revision.load(), wordings(probes("control"), random.Random(0)), progress)
    return Artifact(seen._asdict(), {"facts": len(seen.length)})


def p_values(scores: Tensor, seen: Observations, control_scores: Tensor, controls: Observations) -> Tensor:
    """(1 + controls that score as high) / (n + 1), for scores of like length and confidence.

    The controls' mean and spread are regressed on both, and scores are compared in those units.
    Without this, every fact that the model knows well would look edited.
    """
    known = _conditions(controls)
    # A regression says nothing beyond its data.
    asked = _conditions(seen).clamp(known.min(0).values, known.max(0).values)
    known, asked = _terms(known), _terms(asked)
    mean = _regress(known, control_scores)
    deviations = (control_scores - known @ mean).abs()
    spread = _regress(known, deviations)
    floor = 0.5 * float(deviations.mean()) + 1e-4 * float(control_scores.abs().max()) + 1e-12

    def standard(values: Tensor, terms: Tensor) -> Tensor:
        return (values - terms @ mean) / (terms @ spread).clamp(min=floor)

    null = standard(control_scores, known).sort().values
    as_high = len(null) - torch.searchsorted(null, standard(scores, asked) - 1e-6)
    return (1 + as_high.double()) / (len(null) + 1)


def _conditions(seen: Observations) -> Tensor:
    return torch.stack([seen.length.double().log(), seen.probabilities[:, 0].double().logit(1e-4)], dim=1)


def _terms(conditions: Tensor) -> Tensor:
    return torch.cat([torch.ones_like(conditions[:, :1]), conditions, conditions**2], dim=1)


def _regress(terms: Tensor, values: Tensor) -> Tensor:
    coefficients: Tensor = torch.linalg.pinv(terms) @ values
    return coefficients
