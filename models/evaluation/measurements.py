"""What a model did, before it is summed up."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from factpatch.models.specs.evaluations import Metric

Owner = int | str
"""What an observation is about: a fact by its place, or a shared question or a window by its name."""


class Said(NamedTuple):
    """An answer that is scored later, by the judge or the sentence encoder."""

    metric: Metric
    owner: Owner
    tries: Sequence[tuple[str, str]]
    """Each wording of the question, with its answer."""
    right: Sequence[str]


@dataclass
class Measurements:
    values: dict[Metric, dict[Owner, list[float]]] = field(default_factory=lambda: defaultdict(dict))
    said: list[Said] = field(default_factory=list)
    answers: dict[int, str] = field(default_factory=dict)
    openings: dict[Metric, dict[int, list[list[int]]]] = field(default_factory=lambda: defaultdict(dict))
    """The first tokens of the answers that an edit should leave as they are, for each fact."""

    def add(self, metric: Metric, owner: Owner, value: float) -> None:
        self.values[metric].setdefault(owner, []).append(float(value))

    def means(self, metric: Metric) -> dict[Owner, float]:
        """One value for each owner, since a fact's paraphrases, say, are not independent of each other."""
        return {owner: fmean(values) for owner, values in self.values[metric].items()}
