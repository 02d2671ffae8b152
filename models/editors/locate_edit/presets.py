"""Layers and scales that suit a model. They depend on its activations, so they do not carry over."""

from collections.abc import Mapping
from typing import Any

from factpatch.models.lm.model import Shape

Tuning = Mapping[str, Mapping[str, Any]]
"""Settings by method."""


def _published(rome: int, memit: range, weight: int, clamp: float, decay: float, steps: int) -> Tuning:
    shared = {"preservation": weight, "weight_decay": decay, "steps": steps, "learning_rate": 0.5}
    return {
        "rome": shared | {"layers": [rome], "clamp": 4, "relative_to": "mlp"},
        "memit": shared | {"layers": list(memit), "clamp": clamp},
    }


# Five layers disturb neighbours less than three, since each layer's errors are its own.
_GPT2: Tuning = {
    "rome": {"layers": [3], "preservation": 700, "clamp": 0.9},
    "memit": {"layers": [1, 2, 3, 4, 5], "preservation": 700, "clamp": 0.6},
}

# A model is known by its shape, never by its name.
PUBLISHED: dict[Shape, Tuning] = {
    Shape("gpt2", 48, 1600, 6400, 50257): _published(17, range(13, 18), 20_000, 0.75, 0.5, 20),
    Shape("gptj", 28, 4096, 16384, 50400): _published(5, range(3, 9), 15_000, 0.75, 0.5, 25),
    Shape("llama", 32, 4096, 11008, 32000): _published(5, range(4, 9), 15_000, 4, 0.001, 25),
}
PRESETS = {Shape("gpt2", 12, 768, 3072, 50257): _GPT2} | PUBLISHED
