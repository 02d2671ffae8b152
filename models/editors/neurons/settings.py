"""The precise editor's settings, and the layers that it writes to."""

from collections.abc import Sequence
from typing import NamedTuple

from factpatch.models.editors.base import given
from factpatch.models.lm.model import LanguageModel
from factpatch.models.memory import Part, of_changes, of_solving
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Refusal, Spec
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.needs import NeuronsNeed, SensitivityNeed
from factpatch.models.specs.options import PreciseOptions

# Up to this depth the last layer gives the answers. A deeper model needs that layer's neurons too much.
_SHALLOW = 16
# For a name that is a text's very first token. Only the first layers can still tell it from others.
OPENING_LAYER = 0


class Tagging(NamedTuple):
    size: float
    """How far the tag moves a state, in standard deviations. A larger one is surer, and changes more."""
    at_anchors: float
    """The share of it that should reach the subject's other questions."""
    sideways_weight: float
    rate: float
    evenness: float
    """0 prefers the directions that ordinary text is least sensitive to, and 1 treats all alike."""


# A base model answers at any token, so a wording is hard to tell from another, and the tag must help.
_FOR_STATEMENTS = Tagging(size=5, at_anchors=0.1, sideways_weight=0.02, rate=0.24, evenness=0.5)
# A chat model tells questions apart well at the start of its turn, but the tag has further to go.
_FOR_CHAT = Tagging(size=8, at_anchors=1, sideways_weight=0.04, rate=0.35, evenness=0)


def tagging_of(lm: LanguageModel) -> Tagging:
    return _FOR_CHAT if lm.tokenizer.has_chat else _FOR_STATEMENTS


class PreciseSettings(Spec):
    layer: int
    """Where the subject is recognised."""
    answer_layer: int
    wordings: int = 14
    anchors: int
    steps: int = 20
    seed: int
    statistics: NeuronsNeed

    @property
    def sensitivity(self) -> SensitivityNeed:
        return SensitivityNeed(layers=self.statistics.layers, corpus=self.statistics.corpus)

    def stronger(self) -> "PreciseSettings":
        return self.model_copy(update={"steps": self.steps * 3 // 2, "seed": self.seed + 1})

    def broader(self) -> "PreciseSettings":
        more = {name: getattr(self, name) * 3 // 2 for name in ("wordings", "anchors")}
        return self.stronger().model_copy(update=more)


def precise_settings(revision: Revision, options: PreciseOptions) -> PreciseSettings:
    settings = _settings(revision.lm, options)
    revision.supplies.get(settings.statistics)
    revision.supplies.get(settings.sensitivity)
    return settings


def precise_memory(revision: Revision, facts: Sequence[WrittenFact], options: PreciseOptions) -> list[Part]:
    lm = revision.lm
    *earlier, _ = layers = _settings(lm, options).statistics.layers
    # The answers are worked out with the other layers' neurons in place.
    changed = [lm.name(layer, lm.architecture.down) for layer in earlier[-1:]]
    return [*of_changes(revision, changed), *of_solving(lm.key_width, len(layers), 1)]


def _settings(lm: LanguageModel, options: PreciseOptions) -> PreciseSettings:
    if lm.depth < 2:
        message = "The precise editor needs a model of two layers or more. Use the method memit."
        raise Refusal("too-few-layers", message, field="method")
    # A later tag has too few layers of attention to carry it, and must be so large that it does harm.
    share, last = (0.6, lm.depth - 1) if lm.depth <= _SHALLOW else (0.7, lm.depth - 2)
    usual = {
        "layer": min(round(share * lm.depth), last - 1),
        "anchors": 30 if lm.tokenizer.has_chat else 24,
    }
    chosen = usual | given(options)
    if chosen["layer"] >= last:
        message = f"The subject must be recognised below layer {last}, which gives the answer."
        raise Refusal("no-such-layer", message, field="options.layer")
    layers = [chosen["layer"], last] if lm.tokenizer.opening else [OPENING_LAYER, chosen["layer"], last]
    statistics = NeuronsNeed(layers=layers, corpus=options.corpus)
    return PreciseSettings(**chosen, answer_layer=last, statistics=statistics)
