"""Slow, reusable artifacts that work may need, each described by all that decides its content."""

import hashlib
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from factpatch.models.specs.audits import DETECTOR_NEEDS, FeatureSet
from factpatch.models.specs.base import Spec, Text
from factpatch.models.specs.facts import Form, Query
from factpatch.models.specs.options import EDITOR_NAMES, EditorName, HypernetworkMethod, Layers, Profile, Seed

FEWEST_LABELLED = 20
# Those of format 1, whose keys name none.
_FIRST_DETECTORS = 3


class BaseNeed(Spec):
    per_revision: ClassVar[bool] = False
    """Whether the artifact describes one revision. The others describe the base weights."""
    recipe: ClassVar[int] = 1
    """Raise a kind's when a change to its builder, to the probe set or to another kind alters its content.

    What is stored is then made anew. What a user trained is asked for by its id, and must stay readable.
    """
    for_each_detector: ClassVar[bool] = False
    """Whether the artifact may hold something of every detector's, so that a new one has it made anew."""

    @property
    def key(self) -> str:
        """Names the artifact among those of one base, or of one revision."""
        parts = [self.model_dump_json()]
        if self.recipe > 1:
            parts.append(f"recipe {self.recipe}")
        if self.for_each_detector:
            parts += list(DETECTOR_NEEDS)[_FIRST_DETECTORS:]
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()


class SamplesNeed(BaseNeed):
    """Text that the model writes itself."""

    kind: Literal["samples"] = "samples"
    form: Literal["plain", "chat"] = "plain"


class StatisticsNeed(BaseNeed):
    """The second moment of each layer's keys on ordinary text."""

    kind: Literal["statistics"] = "statistics"
    layers: Layers
    corpus: Text | None = None


class SensitivityNeed(BaseNeed):
    """How much each direction of each layer's output changes the model's predictions on ordinary text."""

    kind: Literal["sensitivity"] = "sensitivity"
    layers: Layers
    corpus: Text | None = None


class NeuronsNeed(BaseNeed):
    """The second moment of each layer's neurons on ordinary text, and a sample of what they read."""

    kind: Literal["neurons"] = "neurons"
    layers: Layers
    corpus: Text | None = None


class TagHeadNeed(BaseNeed):
    """New weights for an attention head, with which it copies a tag from a name to the tokens about it."""

    kind: Literal["tag_head"] = "tag_head"
    layer: PositiveInt


class WordingsNeed(BaseNeed):
    """What a layer's MLP reads at the end of the shipped wordings of each relation."""

    kind: Literal["wordings"] = "wordings"
    layer: NonNegativeInt
    form: Literal["plain", "chat"]


class PreparationNeed(BaseNeed):
    """Nothing of its own: it is met once the default editor has all its artifacts."""

    kind: Literal["preparation"] = "preparation"


class CalibrationNeed(BaseNeed):
    """Layers and scales for a model that has no preset."""

    kind: Literal["calibration"] = "calibration"


class BaselineNeed(BaseNeed):
    """What each MLP writes on ordinary text."""

    kind: Literal["baseline"] = "baseline"


class RehearsalNeed(BaseNeed):
    """What the model shows after one editor has written probe facts into a scratch copy."""

    for_each_detector: ClassVar[bool] = True
    recipe: ClassVar[int] = 2
    kind: Literal["rehearsal"] = "rehearsal"
    editor: EditorName
    seed: Seed = 0


class DetectorOptions(BaseNeed):
    for_each_detector: ClassVar[bool] = True
    features: FeatureSet = "hs+pd"
    """What DEED reads: the hidden state, the next-token probabilities, or both."""
    layer: NonNegativeInt | None = None
    """The block whose output is DEED's hidden state. By default the last."""
    top_k: Annotated[int, Field(ge=5, le=1000)] = 1000
    """How many of the largest next-token probabilities DEED reads."""
    seed: Seed = 0


class DetectorNeed(DetectorOptions):
    """A detector that learns by rehearsal."""

    recipe: ClassVar[int] = 2
    kind: Literal["detector"] = "detector"
    editors: Annotated[list[EditorName], Field(min_length=1), AfterValidator(lambda v: sorted(set(v)))] = (
        Field(default=sorted(EDITOR_NAMES))
    )


class LabelledDetectorNeed(DetectorOptions):
    """A detector that learns from facts that are known to be edited, or not, in one revision."""

    per_revision: ClassVar[bool] = True
    kind: Literal["labelled_detector"] = "labelled_detector"
    edited: Annotated[list[Query], Field(min_length=FEWEST_LABELLED)]
    unedited: Annotated[list[Query], Field(min_length=FEWEST_LABELLED)]

    @model_validator(mode="after")
    def _labels_agree(self) -> Self:
        edited = {fact.identity for fact in self.edited}
        if both := [fact.prompt for fact in self.unedited if fact.identity in edited]:
            raise ValueError(f"the prompt {both[0]!r} is labelled both edited and unedited; keep one")
        return self


class ControlsNeed(BaseNeed):
    """What the audited revision shows on facts that are taken to be unedited."""

    per_revision: ClassVar[bool] = True
    for_each_detector: ClassVar[bool] = True
    recipe: ClassVar[int] = 2
    kind: Literal["controls"] = "controls"
    layer: NonNegativeInt
    """The block whose output is kept."""
    reference: Text | None = None
    """The `Supplies.name` of the revision that it is compared with."""
    form: Form | None = None
    system_prompt: Text | None = None


class HypernetworkNeed(BaseNeed):
    recipe: ClassVar[int] = 2
    kind: Literal["hypernetwork"] = "hypernetwork"
    method: HypernetworkMethod
    dataset: Text | None = None
    """The id of a dataset of facts to train on. By default, the probe set."""
    corpus: Text | None = None
    """The id of a text dataset for the key statistics. By default the model samples its own."""
    minutes: Annotated[PositiveFloat, Field(le=7 * 24 * 60)] = 10
    """The time budget for training."""
    steps: PositiveInt | None = None
    """Stop after this many steps, if the time lasts. The result then hardly depends on the machine."""
    profile: Profile = "default"
    """`published` has the paper's matrices, tokens, rank and rates, and needs hours on a GPU."""
    seed: Seed = 0


Need = Annotated[
    SamplesNeed
    | StatisticsNeed
    | SensitivityNeed
    | NeuronsNeed
    | TagHeadNeed
    | WordingsNeed
    | PreparationNeed
    | CalibrationNeed
    | BaselineNeed
    | RehearsalNeed
    | DetectorNeed
    | LabelledDetectorNeed
    | ControlsNeed
    | HypernetworkNeed,
    Field(discriminator="kind"),
]
