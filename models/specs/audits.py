"""An audit's request, and what the detectors report."""

from typing import Annotated, Literal

from pydantic import Field

from factpatch.models.specs.base import Spec
from factpatch.models.specs.facts import Query

DetectorKind = Literal["deed"]
FeatureSet = Literal["hs", "pd", "hs+pd"]
Verdict = Literal["edited", "unedited", "inconclusive"]
CONTROLS = 1000


class AuditSpec(Spec):
    facts: Annotated[list[Query], Field(min_length=1)]
    detector: Literal["auto"] | DetectorKind = "auto"
    false_alarm_rate: Annotated[float, Field(ge=1 / CONTROLS, le=0.5)] = 0.01
    """The share of unedited facts that may be flagged. 1,000 control facts support no less than 0.001."""
    features: FeatureSet = "hs+pd"
    """What DEED reads: the hidden state, the next-token probabilities, or both."""
    answer_tokens: Annotated[int, Field(ge=1, le=512)] = 8
    """How much of the model's answer to show."""


class Evidence(Spec):
    source: DetectorKind
    verdict: Verdict
    score: float
    p_value: float
    """(1 + control facts that score as high) / (1 + control facts), given length and confidence."""
    recall: float
    """The share of held-out rehearsed edits that were caught at this false alarm rate."""


class Finding(Spec):
    """What the detectors make of one fact. They never see the ledger."""

    prompt: str
    subject: str | None
    ref: str | None
    answer: str
    verdict: Verdict
    p_value: float
    recall: float
    evidence: list[Evidence]


class AuditReport(Spec):
    facts: list[Finding]
    controls: int
    versions: dict[str, str]
