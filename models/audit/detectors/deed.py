"""DEED (Youssef et al. 2025): AdaBoost on the last hidden state and the largest next-token probabilities."""

import torch
from torch import Tensor

from factpatch.models.audit.detectors.base import Detector, Tensors
from factpatch.models.audit.features.examples import Examples
from factpatch.models.audit.features.observations import Observations
from factpatch.models.specs.audits import DetectorSummary, FeatureSet

_FEWEST_SHOWN = 10


def features(seen: Observations, chosen: FeatureSet, top_k: int) -> Tensor:
    """The hidden state is the last that `seen` has kept."""
    parts = {"hs": seen.hidden[:, -1], "pd": seen.probabilities[:, :top_k]}
    return torch.cat([parts[name] for name in chosen.split("+")], dim=1)


def fit(edited: Tensor, unedited: Tensor, seed: int = 0) -> dict[str, Tensor]:
    """The decision stumps as plain arrays: a feature, a threshold, and a vote for either side of it."""
    # Imported here, since it takes a second and only training needs it.
    from sklearn.ensemble import AdaBoostClassifier

    labels = [1] * len(edited) + [0] * len(unedited)
    boosted = AdaBoostClassifier(random_state=seed).fit(torch.cat([edited, unedited]).numpy(), labels)
    trees = [estimator.tree_ for estimator in boosted.estimators_]
    weights = boosted.estimator_weights_ / boosted.estimator_weights_.sum()
    votes = []
    for tree, weight in zip(trees, weights, strict=False):
        leaves = (1, 2) if tree.node_count > 1 else (0, 0)
        votes.append([weight if tree.value[leaf].argmax() else -weight for leaf in leaves])
    return {
        "feature": torch.tensor([max(0, tree.feature[0]) for tree in trees], device="cpu"),
        "threshold": torch.tensor([tree.threshold[0] for tree in trees], dtype=torch.float64, device="cpu"),
        "votes": torch.tensor(votes, dtype=torch.float64, device="cpu"),
    }


def score(stumps: Tensors, rows: Tensor) -> Tensor:
    """The weighted vote, from -1 to 1. The paper calls a fact edited above 0."""
    below = rows[:, stumps["feature"]].double() <= stumps["threshold"]
    return torch.where(below, stumps["votes"][:, 0], stumps["votes"][:, 1]).sum(1)


def _fit_balanced(examples: Examples, summary: DetectorSummary, seed: int) -> Tensors:
    """DEED reads the answer, so it learns from the edits that show in it, as its paper does."""
    rows, edited = features(examples.seen, summary.features, summary.top_k), examples.edited
    visible = edited & examples.shown if (edited & examples.shown).sum() >= _FEWEST_SHOWN else edited
    others = rows[~edited]
    return fit(rows[visible], others[:: max(1, len(others) // int(visible.sum()))], seed)


DETECTOR = Detector(
    "deed",
    lambda stumps, summary, seen: score(stumps, features(seen, summary.features, summary.top_k)),
    weight=3,
    margin=0.14,
    votes=True,
    fit=_fit_balanced,
)
