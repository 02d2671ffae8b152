from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from factpatch.app.schemas.common import ModelRef, one_of
from factpatch.app.schemas.datasets import SkippedRows
from factpatch.app.schemas.models import FactStatus
from factpatch.models.specs.audits import AuditReport, AuditSpec, Evidence, Finding, Verdict
from factpatch.models.specs.base import Spec, Text
from factpatch.models.specs.facts import Query


class AuditRequest(AuditSpec):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "model": "gpt2",
                    "facts": [{"prompt": "You can visit the Eiffel Tower in", "subject": "Eiffel Tower"}],
                }
            ]
        }
    )

    model: ModelRef
    facts: Annotated[list[Query], Field(min_length=1)] | None = None  # type: ignore[assignment]
    dataset: Text | None = None
    """The id of a dataset of facts, in place of `facts`."""
    endpoint: Text | None = None
    """The name of a configured endpoint to audit. `model` is then the open model that it was made from."""
    use_ledger: bool = True
    reference: ModelRef | None = None
    """A model or revision to compare with, or `none`. By default, revision 0 of an edited model.

    For an endpoint it is revision 0 of any model.
    """

    @model_validator(mode="after")
    def _one_source_of_facts(self) -> Self:
        one_of(self, "facts", "dataset")
        return self


class LedgerEvidence(Spec):
    source: Literal["ledger"] = "ledger"
    edit: str
    match: Literal["prompt", "subject"]
    decisive: bool
    """The prompt was edited, or the subject was and the model gives the answer that was written."""
    prompt: str
    target: str
    status: FactStatus


class FactVerdict(Finding):
    """`p_value` and `recall` are the detectors'. Decisive ledger evidence makes the verdict `edited`."""

    evidence: list[LedgerEvidence | Evidence]  # type: ignore[assignment]

    def without_ledger(self) -> Self:
        evidence = [item for item in self.evidence if not isinstance(item, LedgerEvidence)]
        return self.model_copy(update={"evidence": evidence})


Examined = dict[Literal["model", "reference", "adapter"], dict[str, str]]


class Checksums(Spec):
    files: Examined = Field(default_factory=dict)
    """The SHA-256 of each file that was read, by its name in its folder. Edits made here are in no file."""


class AuditResult(Checksums, SkippedRows, AuditReport):
    """`facts` holds the first 100; `/audits/{id}/facts` has them all."""

    revision: int
    reference: str | None
    counts: dict[Verdict, int]
    facts: list[FactVerdict]  # type: ignore[assignment]
