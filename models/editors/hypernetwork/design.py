"""Which matrices a hypernetwork edits, at which tokens, and how it is trained."""

from typing import Literal

from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.base import Spec
from factpatch.models.specs.needs import HypernetworkNeed, StatisticsNeed
from factpatch.models.specs.options import HypernetworkMethod

Tokens = Literal["all", "target", "subject"]
"""Every token of the fact, those that predict the target, or the subject's last."""


class Matrix(Spec):
    name: str
    layer: int
    tokens: Tokens
    rate: float
    """Where α or η starts. With whitened keys, as a share of the size of the block's output."""


class Design(Spec):
    method: HypernetworkMethod
    matrices: list[Matrix]
    statistics: StatisticsNeed | None
    """What keys are whitened with, if they are."""
    rank: int
    lift: float
    """How far above its kink each max(0, ·) starts. At 0, a block can at first only add."""
    facts_per_step: int
    learning_rate: float
    rate_learning_rate: float
    locality_weight: float
    leak_weight: float
    """On the target's gain in log-probability after other prompts, which KL hardly sees."""


def design_for(lm: LanguageModel, need: HypernetworkNeed) -> Design:
    return _published(lm, need.method) if need.profile == "published" else _default(lm, need)


def _default(lm: LanguageModel, need: HypernetworkNeed) -> Design:
    """In the last blocks, a neighbour's key is closer to a fact's than its paraphrase's is.

    So most of the edit is written at the subject in early blocks, and only a nudge in the last.
    """
    early = sorted({min(int(lm.depth * share), lm.depth - 2) for share in (1 / 4, 1 / 3, 5 / 12)} - {-1})
    places: list[tuple[int, Tokens, float]] = [(layer, "subject", 2.0 / len(early)) for layer in early]
    places.append((lm.depth - 1, "target", 0.005))
    return Design(
        method=need.method,
        matrices=[
            Matrix(name=lm.name(layer, lm.architecture.down), layer=layer, tokens=tokens, rate=rate)
            for layer, tokens, rate in places
        ],
        statistics=StatisticsNeed(layers=[layer for layer, _, _ in places], corpus=need.corpus),
        rank=min(256, lm.width),
        lift=3,
        facts_per_step=8 if need.method == "mend" else 16,
        learning_rate=1e-3,
        rate_learning_rate=0.03,
        locality_weight=1,
        leak_weight=1.2,
    )


def _published(lm: LanguageModel, method: HypernetworkMethod) -> Design:
    mend = method == "mend"
    parts = (lm.architecture.up, lm.architecture.down) if mend else (lm.architecture.down,)
    return Design(
        method=method,
        matrices=[
            Matrix(
                name=lm.name(layer, part),
                layer=layer,
                tokens="all" if mend else "target",
                rate=1e-4 if mend else 1e-6,
            )
            for layer in range(lm.depth)[-3 if mend else -6 :]
            for part in parts
        ],
        statistics=None,
        rank=min(1920, (lm.width + lm.key_width) // 2),
        lift=0,
        facts_per_step=10 if mend else 512,
        learning_rate=1e-6 if mend else 1e-5,
        rate_learning_rate=0.03,
        locality_weight=10 if mend else 1,
        leak_weight=0,
    )
