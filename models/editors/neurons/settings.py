"""The precise editor's settings, and the layers that it writes to."""

from collections.abc import Sequence

from factpatch.models.editors.base import given
from factpatch.models.lm.model import LanguageModel
from factpatch.models.memory import Part, of_changes, of_solving
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Refusal, Spec
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.needs import NeuronsNeed, SensitivityNeed, TagHeadNeed, WordingsNeed
from factpatch.models.specs.options import PreciseOptions

# A name's tokens have been read together by this layer, and similar names have not yet been blurred.
_NAME_LAYER = 9
# The share of the depth at which it is clearest what a wording asks.
_ANSWER_DEPTH = 0.79
# For a name that is a text's very first token. Only the first layer can still tell it from others.
OPENING_LAYER = 0


class PreciseSettings(Spec):
    layer: int
    """Where the subject is recognised."""
    tag_layer: int
    """Where its name is tagged. The next layer's attention copies the tag."""
    answer_layer: int
    wordings: int = 14
    anchors: int = 24
    steps: int = 8
    seed: int
    every_token: bool = False
    """Whether a target's tokens get neurons even if the model would say them anyway."""
    statistics: NeuronsNeed

    @property
    def sensitivity(self) -> SensitivityNeed:
        return SensitivityNeed(layers=self.statistics.layers, corpus=self.statistics.corpus)

    @property
    def tag_head(self) -> TagHeadNeed:
        return TagHeadNeed(layer=self.tag_layer + 1)

    def shipped_wordings(self, *, chat: bool) -> WordingsNeed:
        return WordingsNeed(layer=self.answer_layer, form="chat" if chat else "plain")

    def stronger(self) -> "PreciseSettings":
        return self.model_copy(
            update={"steps": self.steps * 3 // 2, "seed": self.seed + 1, "every_token": True}
        )

    def broader(self) -> "PreciseSettings":
        more = {name: getattr(self, name) * 3 // 2 for name in ("wordings", "anchors")}
        return self.model_copy(update=more | {"seed": self.seed + 1})


def precise_settings(revision: Revision, options: PreciseOptions) -> PreciseSettings:
    settings = placed(revision.lm, options)
    usual = settings.shipped_wordings(chat=revision.lm.tokenizer.has_chat)
    for need in (settings.statistics, settings.sensitivity, settings.tag_head, usual):
        revision.supplies.get(need)
    return settings


def precise_memory(revision: Revision, facts: Sequence[WrittenFact], options: PreciseOptions) -> list[Part]:
    lm = revision.lm
    *earlier, _ = layers = placed(lm, options).statistics.layers
    # The answers are worked out with the other layers' neurons in place.
    changed = [lm.name(layer, lm.architecture.down) for layer in earlier[-2:]]
    return [*of_changes(revision, changed), *of_solving(lm.key_width, len(layers), 1)]


def placed(lm: LanguageModel, options: PreciseOptions) -> PreciseSettings:
    """The settings, without asking for their artifacts."""
    lm.architecture.check_editor("precise")
    if not any(lm.head_layers):
        message = "The precise editor needs attention above the first layer. Use the method memit."
        raise Refusal("too-few-layers", message, field="method")
    chosen = {"layer": _NAME_LAYER} | given(options)
    if options.layer is not None and options.layer >= lm.depth - 1:
        message = f"The subject must be recognised below layer {lm.depth - 1}, which is the last."
        raise Refusal("no-such-layer", message, field="options.layer")
    depth, later = min(round(_ANSWER_DEPTH * lm.depth), lm.depth - 1), lm.architecture.parallel
    # A hybrid model has heads in only some of its layers.
    head = min(filter(None, lm.head_layers), key=lambda layer: abs(layer + later - depth))
    tag, answer = head - 1, min(head + later, lm.depth - 1)
    chosen["layer"] = max(0, min(chosen["layer"], tag - 1))
    layers = {chosen["layer"], tag, answer, *([] if lm.tokenizer.opening else [OPENING_LAYER])}
    statistics = NeuronsNeed(layers=sorted(layers), corpus=options.corpus)
    return PreciseSettings(**chosen, tag_layer=tag, answer_layer=answer, statistics=statistics)
