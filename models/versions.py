"""The versions of everything that a result depends on."""

from functools import cache
from importlib.metadata import version


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in ("factpatch", "torch", "transformers", "scikit-learn")}
