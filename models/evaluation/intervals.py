"""A mean with its 95% confidence interval."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev

from scipy.special import stdtrit

from factpatch.models.specs.evaluations import Estimate, Unit

_Z = NormalDist().inv_cdf(0.975)
# Perplexity is observed as its logarithm.
_RANGES: dict[Unit, tuple[float, float]] = {
    "share": (0, 1),
    "cosine": (-1, 1),
    "bits": (0, math.inf),
    "perplexity": (0, 700),
}


def estimate(values: Sequence[float], unit: Unit) -> Estimate:
    """Wilson's interval where each value is a yes or a no, and Student's otherwise."""
    n, mean = len(values), fmean(values)
    if unit == "share" and set(values) <= {0, 1}:
        middle = (n * mean + _Z**2 / 2) / (n + _Z**2)
        half = _Z * math.sqrt(n * mean * (1 - mean) + _Z**2 / 4) / (n + _Z**2)
        low, high = max(0, min(mean, middle - half)), min(1, max(mean, middle + half))
        return Estimate(value=mean, low=low, high=high, interval="wilson", n=n)

    def shown(value: float) -> float:
        value = min(max(value, _RANGES[unit][0]), _RANGES[unit][1])
        return math.exp(value) if unit == "perplexity" else value

    if n == 1:
        return Estimate(value=shown(mean), low=None, high=None, interval="t", n=n)
    half = float(stdtrit(n - 1, 0.975)) * stdev(values) / math.sqrt(n)
    return Estimate(value=shown(mean), low=shown(mean - half), high=shown(mean + half), interval="t", n=n)
