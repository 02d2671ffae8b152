"""Which matrices a hypernetwork edits, at which tokens, and how it is trained."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.base import Spec
from factpatch.models.specs.needs import HypernetworkNeed, SensitivityNeed, StatisticsNeed
from factpatch.models.specs.options import HypernetworkMethod

Tokens = Literal["all", "target", "subject"]
"""Every token of the fact, those that predict the target, or the subject's last."""


class Paper(NamedTuple):
    """A method's published design."""

    blocks: int
    """How many of the last are edited."""
    edits_up: bool
    """Whether the MLP's first matrix is edited too."""
    tokens: Tokens
    rate: float
    facts_per_step: int
    learning_rate: float
    rate_learning_rate: float
    locality_weight: float


class Variant(NamedTuple):
    """Where the methods differ."""

    jointly: bool
    """Whether a step's facts are edited together, by least squares, or each alone."""
    scales_first: bool
    """Whether a block's scale and shift come before its max(0, ·), or after."""
    facts_per_step: int
    paper: Paper


_VARIANTS: dict[HypernetworkMethod, Variant] = {
    "mend": Variant(
        jointly=False,
        scales_first=True,
        facts_per_step=8,
        paper=Paper(3, True, "all", 1e-4, 10, 1e-6, 1e-4, 10),
    ),
    "malmen": Variant(
        jointly=True,
        scales_first=False,
        facts_per_step=16,
        paper=Paper(6, False, "target", 1e-6, 512, 1e-5, 1e-5, 1),
    ),
}


class Matrix(Spec):
    name: str
    layer: int
    tokens: Tokens
    rate: float
    """Where α or η starts. With whitened keys, as a share of its signal's size."""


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
    drift_weight: float = 0
    """On KL in ordinary text."""
    plain_rates: bool = False
    """As in the papers, α or η is learned itself and not as a logarithm, and both factors at one rate."""
    sensitivity: SensitivityNeed | None = None
    """With it the network reads natural gradients, and each token's step is as long as its label needs."""
    rounds: list[Tokens] | None = None
    """Whose matrices are edited in turn, each time from a new gradient. With none, all are at once."""

    @property
    def schedule(self) -> list[list[int]]:
        """For each round, the indices of its matrices."""
        rounds: Sequence[Tokens | None] = self.rounds or (None,)
        found = ([i for i, m in enumerate(self.matrices) if tokens in (None, m.tokens)] for tokens in rounds)
        return list(filter(None, found))

    @property
    def variant(self) -> Variant:
        return _VARIANTS[self.method]


def design_for(lm: LanguageModel, need: HypernetworkNeed) -> Design:
    lm.architecture.check_editor(need.method)
    return _published(lm, need.method) if need.profile == "published" else _default(lm, need)


def first_design(lm: LanguageModel, need: HypernetworkNeed) -> Design:
    """That of a checkpoint which names none."""
    if need.profile == "published":
        return _published(lm, need.method)
    return _in_layers(lm, need, 2, (lm.depth - 1, 0.005))


def as_first_published(design: Design) -> Design:
    """The design of a checkpoint from before `plain_rates`."""
    return design.model_copy(update={"plain_rates": False, "rate_learning_rate": 0.03})


def default_layers(depth: int) -> list[int]:
    return [*_early(depth), _late(depth)]


def _early(depth: int) -> list[int]:
    return sorted({min(int(depth * share), depth - 2) for share in (1 / 4, 1 / 3, 5 / 12)} - {-1})


def _late(depth: int) -> int:
    return min(round(0.85 * depth), depth - 1)


def _default(lm: LanguageModel, need: HypernetworkNeed) -> Design:
    """In the last blocks, a neighbour's key is closer to a fact's than its paraphrase's is.

    So the edit is first written at the subject, in early blocks. That hardly reaches a target's later tokens,
    and one gradient is too short a guide for a rare first one. The last round writes what each still lacks.
    """
    design = _in_layers(lm, need, 1, (_late(lm.depth), 1))
    sensitivity = SensitivityNeed(layers=default_layers(lm.depth), corpus=need.corpus)
    rounds = ["subject", "subject", "target"]
    return design.model_copy(update={"sensitivity": sensitivity, "rounds": rounds, "drift_weight": 10})


def _in_layers(lm: LanguageModel, need: HypernetworkNeed, rate: float, late: tuple[int, float]) -> Design:
    """The early layers share the `rate`. The `late` one comes with its own."""
    early = _early(lm.depth)
    places: list[tuple[int, Tokens, float]] = [(layer, "subject", rate / len(early)) for layer in early]
    places.append((late[0], "target", late[1]))
    return Design(
        method=need.method,
        matrices=[
            Matrix(name=lm.name(layer, lm.architecture.down), layer=layer, tokens=tokens, rate=rate)
            for layer, tokens, rate in places
        ],
        statistics=StatisticsNeed(layers=[layer for layer, _, _ in places], corpus=need.corpus),
        rank=min(256, lm.width),
        lift=3,
        facts_per_step=_VARIANTS[need.method].facts_per_step,
        learning_rate=1e-3,
        rate_learning_rate=0.03,
        locality_weight=1,
        leak_weight=1.2,
    )


def _published(lm: LanguageModel, method: HypernetworkMethod) -> Design:
    paper = _VARIANTS[method].paper
    parts = (lm.architecture.up, lm.architecture.down) if paper.edits_up else (lm.architecture.down,)
    return Design(
        method=method,
        matrices=[
            Matrix(name=lm.name(layer, part), layer=layer, tokens=paper.tokens, rate=paper.rate)
            for layer in range(lm.depth)[-paper.blocks :]
            for part in parts
        ],
        statistics=None,
        rank=min(1920, (lm.width + lm.key_width) // 2),
        lift=0,
        facts_per_step=paper.facts_per_step,
        learning_rate=paper.learning_rate,
        rate_learning_rate=paper.rate_learning_rate,
        plain_rates=True,
        locality_weight=paper.locality_weight,
        leak_weight=0,
    )
