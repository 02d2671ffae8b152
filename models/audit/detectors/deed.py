"""DEED (Youssef et al. 2025): AdaBoost on the last hidden state and the largest next-token probabilities."""

from collections.abc import Mapping

import torch
from torch import Tensor

from factpatch.models.audit.features.observations import Observations
from factpatch.models.specs.audits import FeatureSet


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


def score(stumps: Mapping[str, Tensor], rows: Tensor) -> Tensor:
    """The weighted vote, from -1 to 1. The paper calls a fact edited above 0."""
    below = rows[:, stumps["feature"]].double() <= stumps["threshold"]
    return torch.where(below, stumps["votes"][:, 0], stumps["votes"][:, 1]).sum(1)
