"""Slow, reusable artifacts that work may need, each described by all that decides its content."""

import hashlib
from typing import Annotated, ClassVar, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from factpatch.models.specs.audits import DetectorKind, FeatureSet
from factpatch.models.specs.base import Spec, Text
from factpatch.models.specs.options import Layers, LearnedMethod, Profile, Seed


class BaseNeed(Spec):
    per_revision: ClassVar[bool] = False
    """Whether the artifact describes one revision. The others describe the base weights."""

    @property
    def key(self) -> str:
        """Names the artifact among those of one base, or of one revision."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


class SamplesNeed(BaseNeed):
    """Text that the model writes itself."""

    kind: Literal["samples"] = "samples"
    form: Literal["plain", "chat"] = "plain"


class StatisticsNeed(BaseNeed):
    """The second moment of each layer's keys on ordinary text."""

    kind: Literal["statistics"] = "statistics"
    layers: Layers
    corpus: Text | None = None


class CalibrationNeed(BaseNeed):
    """Layers and scales for a model that has no preset."""

    kind: Literal["calibration"] = "calibration"


class DetectorNeed(BaseNeed):
    kind: Literal["detector"] = "detector"
    detector: DetectorKind = "deed"
    features: FeatureSet = "hs+pd"


class ControlsNeed(BaseNeed):
    """What the audited revision shows on facts that are taken to be unedited."""

    per_revision: ClassVar[bool] = True
    kind: Literal["controls"] = "controls"


class HypernetworkNeed(BaseNeed):
    kind: Literal["hypernetwork"] = "hypernetwork"
    method: LearnedMethod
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
    SamplesNeed | StatisticsNeed | CalibrationNeed | DetectorNeed | ControlsNeed | HypernetworkNeed,
    Field(discriminator="kind"),
]
