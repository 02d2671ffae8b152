"""The precise editor's settings, and the layers that it writes to."""

from factpatch.models.editors.base import given
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Refusal, Spec
from factpatch.models.specs.needs import NeuronsNeed, SensitivityNeed
from factpatch.models.specs.options import PreciseOptions

# A tag that is written late disturbs little and is cheap to train, but names are told apart best early.
_DEPTH = 0.7
# Up to this depth the last two layers serve. A deeper model needs its last layer's neurons too much.
_SHALLOW = 16
# For a name that is a text's very first token. Only the first layers can still tell it from others.
OPENING_LAYER = 0


class PreciseSettings(Spec):
    layer: int
    """Where the subject is recognised."""
    answer_layer: int
    wordings: int = 14
    anchors: int = 20
    steps: int = 20
    threshold: float = 0.3
    seed: int
    statistics: NeuronsNeed

    @property
    def sensitivity(self) -> SensitivityNeed:
        return SensitivityNeed(layers=self.statistics.layers, corpus=self.statistics.corpus)

    def stronger(self) -> "PreciseSettings":
        return self.model_copy(update={"steps": self.steps * 3 // 2, "seed": self.seed + 1})


def precise_settings(revision: Revision, options: PreciseOptions) -> PreciseSettings:
    lm = revision.lm
    usual, last = (lm.depth - 2, lm.depth - 1) if lm.depth <= _SHALLOW else (round(_DEPTH * lm.depth), lm.depth - 2)
    chosen = {"layer": max(0, usual), "answer_layer": last} | given(options)
    if chosen["layer"] >= last:
        message = f"The subject must be recognised below layer {last}, which gives the answer."
        raise Refusal("no-such-layer", message, field="options.layer")
    layers = [chosen["layer"], last] if lm.tokenizer.opening else [OPENING_LAYER, chosen["layer"], last]
    statistics = NeuronsNeed(layers=layers, corpus=options.corpus)
    settings = PreciseSettings(**chosen, statistics=statistics)
    revision.supplies.get(statistics)
    revision.supplies.get(settings.sensitivity)
    return settings
