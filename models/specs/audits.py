"""An audit's request, and what the detectors report."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from factpatch.models.specs.base import Spec, Text
from factpatch.models.specs.facts import Query

Access = Literal["probabilities", "activations", "reference", "weights"]
"""What a detector needs: next-token probabilities, which an endpoint gives too; what the MLPs write; a
reference; and the comparison of the model's weights with the reference's."""
# A new detector goes last.
DETECTOR_NEEDS: dict[str, set[Access]] = {
    "deed": {"probabilities"},
    "trace": {"activations"},
    "weights": {"reference", "weights"},
}

# A type checker cannot follow types that are made from a table.
if TYPE_CHECKING:
    DetectorKind = str
    QualityKey = str
else:
    DetectorKind = Literal[tuple(DETECTOR_NEEDS)]
    QualityKey = Literal[(*DETECTOR_NEEDS, "auto", "auto_with_reference")]

FeatureSet = Literal["hs", "pd", "hs+pd"]
Verdict = Literal["edited", "unedited", "inconclusive"]
CONTROLS = 1000


class AuditSpec(Spec):
    facts: Annotated[list[Query], Field(min_length=1)]
    detector: Literal["auto"] | DetectorKind = "auto"
    """`auto` combines all that are available. `weights` needs a reference."""
    detector_id: Text | None = None
    """The id of a trained detector. By default, one that is rehearsed on the probe set."""
    false_alarm_rate: Annotated[float, Field(ge=1 / CONTROLS, le=0.5)] = 0.01
    """The share of unedited facts that may be flagged. 1,000 control facts support no less than 0.001."""
    answer_tokens: Annotated[int, Field(ge=1, le=512)] = 8
    """How much of the model's answer to show."""


class HeatMap(Spec):
    """Where in the model a detector sees an edit."""

    tokens: list[str]
    """The prompt, a token at a time. Of a long prompt, the part around the suspicious token."""
    layers: list[int]
    scores: list[list[float]]
    """By token, then by layer: from 0, for nothing unusual, to 1."""
    token: int
    """The suspicious token, as an index into `tokens`."""
    layer: int
    """The suspicious layer."""


class Evidence(Spec):
    source: DetectorKind
    verdict: Verdict
    score: float
    p_value: float
    """(1 + control facts that score as high) / (1 + control facts), given length and confidence."""
    recall: float
    """The share of held-out rehearsed edits that would be caught here, at this false alarm rate."""
    heat_map: HeatMap | None = None
    """From `trace` and `weights`: for the first 100 facts, and for all that are flagged."""


class Finding(Spec):
    """What the detectors make of one fact. They never see the ledger."""

    prompt: str
    subject: str | None
    ref: str | None
    answer: str
    reference_answer: str | None = None
    """With `deed` or `trace` alone: for the first 100 facts, and for all that are flagged."""
    verdict: Verdict
    score: float
    """How far the fact stands above control facts of like length and confidence, in mean deviations."""
    p_value: float
    q_value: float
    """The least false discovery rate, among this audit's facts, at which this one is flagged."""
    recall: float
    evidence: list[Evidence]


class Histogram(Spec):
    edges: list[float]
    counts: list[int]
    """One fewer than `edges`."""


class AuditReport(Spec):
    facts: list[Finding]
    detectors: list[DetectorKind]
    """Those behind the verdicts."""
    rehearsed: list[str]
    """The editors that the detector has seen. Empty for one that learned from labelled facts."""
    recall_by_editor: dict[str, float]
    """`recall` for each of those editors, for facts with a subject if the first has one."""
    controls: int
    control_scores: Histogram
    """On the scale of each fact's `score`."""
    warnings: list[str]
    versions: dict[str, str]


class Quality(Spec):
    """A detector on held-out facts. Precision and F1 are those of a balanced test."""

    precision: float
    recall: float
    f1: float
    auc: float
    recall_at_1_percent: float
    """At 1% false alarms."""


class DetectorSummary(Spec):
    """What a trained detector says of itself."""

    architecture: str
    """It applies to models of this type and size, and to no others."""
    rehearsed: list[str]
    features: FeatureSet
    layer: int
    top_k: int
    training_examples: int
    held_out_examples: int
    quality: dict[QualityKey, Quality]
    """`weights` and `auto_with_reference` are measured by rehearsal alone."""
