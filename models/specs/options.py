"""Each editor's options. A field left at None comes from the model's preset or calibration."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from factpatch.models.specs.base import Spec, Text
from factpatch.models.specs.facts import WrittenFact

Steps = Annotated[int, Field(ge=1, le=10_000)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Layers = Annotated[list[NonNegativeInt], Field(min_length=1), AfterValidator(lambda v: sorted(set(v)))]
Profile = Literal["default", "published"]
TunedModules = Literal["down", "mlp", "attention", "all"]
HypernetworkMethod = Literal["mend", "malmen"]


class Options(Spec):
    """What every editor takes. An editor of your own extends it."""

    profile: Profile = "default"
    """`published` takes the paper's settings, with no retries. Warnings name what still differs."""
    retries: Annotated[int, Field(ge=0, le=8)] | None = None
    """Further tries for facts that miss: 2, or none as published. 0 also leaves earlier facts unmended."""
    seed: Seed = 0
    corpus: Text | None = None
    """The id of a text dataset that stands for ordinary text. By default the model samples its own."""

    def editor_for(self, short: WrittenFact) -> str:
        """The one that `auto` gives a short fact with a subject to."""
        return "memit"

    def of(self, method: str) -> "Options":
        """The options for one of the editors that the request runs."""
        return self


class SearchOptions(Options):
    """The search for the vector δ that makes the model say the target."""

    steps: Steps | None = None
    learning_rate: PositiveFloat | None = None
    """Adam's rate. For ROME and MEMIT, giving one chooses the papers' Adam over natural steps."""
    clamp: PositiveFloat | None = None
    """δ stays within this multiple of the norm of the vector that it is added to."""
    weight_decay: NonNegativeFloat | None = None
    stop_loss: NonNegativeFloat | None = None
    """A fact leaves the search once its target's mean negative log-likelihood is below this."""


class LocateEditOptions(SearchOptions):
    contexts: Annotated[int, Field(ge=1, le=64)] | None = None
    """The bare prompt, and the prompt behind this many prefixes less one."""
    kl_weight: NonNegativeFloat | None = None
    preservation: PositiveFloat | None = None
    """λ: how many tokens of ordinary text weigh against each edited key."""


class RomeOptions(LocateEditOptions):
    layer: NonNegativeInt | None = None


class MemitOptions(LocateEditOptions):
    layers: Layers | None = None


class UnkeOptions(SearchOptions):
    layer: NonNegativeInt | None = None
    """The block that is trained. By default a later one than the paper's, unless `form` is `single`."""
    form: Literal["chunked", "single"] | None = None
    """`single` is the paper's one vector at the question's end. `chunked` has one before each chunk."""
    chunk: Annotated[int, Field(ge=1)] | None = None
    """The number of the answer's tokens in a chunk."""
    modules: Literal["all", "mlp", "attention"] | None = None
    """The part of the block that is trained."""
    block_steps: Steps | None = None
    """How often the block is shown each fact."""
    block_rate: PositiveFloat | None = None
    """The block's learning rate, as a share of each tensor's root mean square."""
    preservation_weight: NonNegativeFloat | None = None
    """The weight of the key preservation loss. 0 leaves it out."""
    causal_weight: NonNegativeFloat | None = None
    """The weight of the key causal loss. 0 leaves it out."""
    preservation_samples: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """How many ordinary texts the block must treat as before."""
    rewordings: Annotated[int, Field(ge=0, le=64)] | None = None
    """How many roughened copies of each question the block also learns from."""
    questions: Annotated[int, Field(ge=0, le=256)] | None = None
    """How many questions are made for each of up to 16 sentences, if a passage has several."""


class HypernetworkOptions(Options):
    hypernetwork: Text | None = None
    """The id of a trained hypernetwork. By default the newest for these weights and profile, or a new one."""
    batch: Annotated[int, Field(ge=1, le=10_000)] = 512
    """How many facts go into one update. Further batches are written on top of it."""
    strength: PositiveFloat | None = None
    """What the predicted update is multiplied by."""


class PreciseOptions(Options):
    layer: NonNegativeInt | None = None
    """Where the subject is recognised. It must be below the layer that gives the answer."""
    wordings: Annotated[int, Field(ge=1, le=256)] | None = None
    """How many wordings of each fact are made and trained on."""
    anchors: Annotated[int, Field(ge=5, le=256)] | None = None
    """How many other prompts about each subject are made, whose answers must stay."""
    steps: Steps | None = None


class TuningOptions(Options):
    layers: Layers | None = None
    """The blocks that are trained. By default all for `lora`, and one for `finetune`."""
    modules: TunedModules | None = None
    """Which of their matrices. By default `down`, the MLP's output."""
    epochs: Steps | None = None
    """How often each fact is shown, at most."""
    learning_rate: PositiveFloat | None = None
    """Adam's rate."""
    stop_loss: NonNegativeFloat | None = None
    """Training ends once every target's mean negative log-likelihood is below this."""
    preservation_weight: NonNegativeFloat | None = None
    """The weight of the divergence from the unedited model, on other text. 0 leaves it out."""


class LoraOptions(TuningOptions):
    rank: Annotated[int, Field(ge=1, le=512)] | None = None


class AutoOptions(Options):
    precise: PreciseOptions = PreciseOptions()
    """For short facts."""
    memit: MemitOptions = MemitOptions()
    """Giving any, or the profile `published`, sends the short facts to MEMIT."""
    unke: UnkeOptions = UnkeOptions()
    """For passages, and for facts with no subject."""

    def editor_for(self, short: WrittenFact) -> str:
        return "memit" if self.memit != MemitOptions() or self.profile == "published" else "precise"

    def of(self, method: str) -> Options:
        """One editor's options, with the shared ones wherever its own are at their defaults."""
        own: Options = getattr(self, method, Options())
        shared = self.model_dump(include=set(Options.model_fields))
        return own.model_copy(update=shared | own.model_dump(exclude_defaults=True))


OPTIONS: dict[str, type[Options]] = {
    "auto": AutoOptions,
    "rome": RomeOptions,
    "memit": MemitOptions,
    "mend": HypernetworkOptions,
    "malmen": HypernetworkOptions,
    "unke": UnkeOptions,
    "precise": PreciseOptions,
    "lora": LoraOptions,
    "finetune": TuningOptions,
}
EDITOR_NAMES = tuple(name for name, options in OPTIONS.items() if options is not AutoOptions)

# A type checker cannot follow types that are made from a table.
if TYPE_CHECKING:
    EditorName = str
    Method = str
    AnyOptions = Options
else:
    EditorName = Literal[EDITOR_NAMES]
    Method = Literal[tuple(OPTIONS)]
    AnyOptions = reduce(or_, OPTIONS.values())
