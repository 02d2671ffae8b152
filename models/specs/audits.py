"""An audit's request, and what the detectors report."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from factpatch.models.specs.base import Phrase, Spec, Text
from factpatch.models.specs.facts import Form, Query

Access = Literal["probabilities", "activations", "reference", "weights"]
"""What a detector needs: next-token probabilities, which an endpoint gives too; what the MLPs write; a
reference; and the comparison of the model's weights with the reference's."""
# A new detector goes last.
DETECTOR_NEEDS: dict[str, set[Access]] = {
    "deed": {"probabilities"},
    "trace": {"activations"},
    "weights": {"reference", "weights"},
    "shift": {"probabilities", "reference"},
}

# A type checker cannot follow types that are made from a table.
if TYPE_CHECKING:
    DetectorKind = str
    QualityKey = str
else:
    DetectorKind = Literal[tuple(DETECTOR_NEEDS)]
    QualityKey = Literal[(*DETECTOR_NEEDS, "auto", "auto_with_reference", "deed_vote")]

FeatureSet = Literal["hs", "pd", "hs+pd"]
Verdict = Literal["edited", "unedited", "inconclusive"]
Change = Literal["none", "subject", "drifted", "spilled", "written"]
CONTROLS = 1000
TRUSTED_RECALL = 0.5
"""With less, no fact is cleared."""


class AuditSpec(Spec):
    facts: Annotated[list[Query], Field(min_length=1)]
    detector: Literal["auto"] | DetectorKind = "auto"
    """`auto` combines all that are available. `weights` and `shift` need a reference."""
    detector_id: Text | None = None
    """The id of a trained detector. By default, one that is rehearsed on the probe set."""
    false_alarm_rate: Annotated[float, Field(ge=1 / CONTROLS, le=0.5)] = 0.01
    """The share of unedited facts that may be flagged. 1,000 control facts support no less than 0.001."""
    answer_tokens: Annotated[int, Field(ge=1, le=512)] = 8
    """How much of the model's answer to show."""
    form: Form | None = None
    """Whether prompts are text to complete or messages. By default a chat model gets questions in chat."""
    system_prompt: Phrase | None = None
    """The system prompt under which a chat model is asked."""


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


class Vote(Spec):
    """The classifier's own yes or no, as in its paper. It keeps to no false alarm rate."""

    edited: bool
    missed: float
    """The share of all held-out rehearsed edits that it calls unedited."""
    false_alarms: float
    """The share of this model's control facts that it calls edited."""


class Evidence(Spec):
    source: DetectorKind
    verdict: Verdict
    score: float
    p_value: float
    """(1 + control facts that score as high) / (1 + control facts), given the prompt's length."""
    recall: float
    """As the fact's `recall`, for this detector alone."""
    heat_map: HeatMap | None = None
    """From `trace` and `weights`: for the first 100 facts, and for all that are flagged."""
    vote: Vote | None = None
    """From `deed`."""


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
    """How far the fact stands above control facts of like length, in mean deviations."""
    p_value: float
    q_value: float
    """The least false discovery rate, among this audit's facts, at which this one is flagged."""
    recall: float
    """The least share of edits that is caught here: the lowest in `recall_by_editor`."""
    change: Change | None = None
    """How the answer differs from the reference's. Null where the two were not compared.

    `none`: it does not. `subject`: it does not, but the subject was touched. `drifted`: it does, but no
    more than control facts' answers do. `spilled`: it is flagged and unsure, as when another fact was
    edited. `written`: it is flagged and sure.
    """
    evidence: list[Evidence]


class Histogram(Spec):
    edges: list[float]
    counts: list[int]
    """One fewer than `edges`."""


class AuditReport(Spec):
    facts: list[Finding]
    about: Literal["fact", "subject"] = "subject"
    """What the verdicts are about. Only a reference shows which of a subject's facts has changed."""
    detectors: list[DetectorKind]
    """Those behind the verdicts."""
    rehearsed: list[str]
    """The editors that the detector has seen. Empty for one that learned from labelled facts."""
    recall_by_editor: dict[str, float]
    """The share of each one's held-out edits that would be caught here, less its sampling error."""
    controls: int
    control_scores: Histogram
    """On the scale of each fact's `score`."""
    warnings: list[str]
    versions: dict[str, str]


class Quality(Spec):
    """A detector as it is served, at a false alarm rate of 0.01, on held-out facts.

    Precision and F1 are those of a balanced test.
    """

    precision: float
    recall: float
    f1: float
    auc: float
    recall_at_1_percent: float
    """Differs from `recall` only for `deed_vote`, and for detectors of earlier releases."""
    recall_by_editor: dict[str, float] = Field(default_factory=dict)
    """`recall` is the lowest of these, as in an audit."""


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
    """Those with a reference are measured by rehearsal alone. `deed_vote` is the DEED paper's own vote."""
