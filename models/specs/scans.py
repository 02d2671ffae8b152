"""A scan's request, and what it finds by comparing a model with its reference."""

from typing import Annotated, Literal

from pydantic import Field

from factpatch.models.specs.base import Phrase, Spec

Change = Literal["rounding", "low_rank", "dense"]
FindingKind = Literal[
    "tokenizer",
    "chat_template",
    "config",
    "rounding",
    "fine_tune",
    "wrong_base",
    "low_rank_edits",
    "rewritten_blocks",
    "other_tensors",
    "adapter",
    "same_model",
]


class ScanSpec(Spec):
    subjects: Annotated[list[Phrase], Field(min_length=1)] | None = None
    """The candidates to rank. With none, the scan searches for subjects itself."""
    prompts: Annotated[list[Phrase], Field(min_length=1, max_length=200)] | None = None
    """What to ask both models about each suspect, with `{}` for the subject. By default, 36 relations."""
    explain: Annotated[int, Field(ge=0, le=1000)] = 60
    """The most subjects that are searched for, and for which both models are asked."""


class TensorChange(Spec):
    name: str
    layer: int | None
    change: Change
    size: float
    """The norm of the difference, as a share of the reference's."""
    rank: int | None = None
    """Where there is a gap in the singular values, how many lie above it."""
    singular_values: list[float] = Field(default_factory=list)
    """The largest, in falling order, of an MLP's down-projection."""


class ScanFinding(Spec):
    kind: FindingKind
    detail: str
    """In a sentence."""
    layers: list[int] = Field(default_factory=list)


class ChangedAnswer(Spec):
    prompt: str
    answer: str
    reference_answer: str
    shift: float
    """How much probability the model's first token has gained over the reference, from 0 to 1."""


class Candidate(Spec):
    subject: str
    score: float
    """Higher is more suspicious. It orders the candidates of one scan, and is no probability."""
    suspect: bool
    """Much of its key lies where edits act. Where none can be counted, an answer about it has turned."""
    layer: int
    answers: list[ChangedAnswer] | None
    """Null where the models were not asked."""


class Coverage(Spec):
    tensors: int
    """How many were compared: all that the model has."""
    candidates: int
    asked: int
    """The candidates for which both models were asked."""
    prompts: int
    """For each of those."""
    searched: bool = False
    """Whether the candidates are those that the scan found itself, and the probe set's subjects."""


class ScanReport(Spec):
    verdict: Literal["identical", "rounding", "edited", "inconclusive"]
    """Only the first two are clean. A fine-tune or an adapter is `inconclusive`, since it can plant facts."""
    summary: str
    findings: list[ScanFinding]
    edits: int | None
    """About how many subjects were edited. Null where the change does not allow a count."""
    tensors: list[TensorChange]
    """Those that differ."""
    candidates: list[Candidate]
    """The most suspicious first."""
    coverage: Coverage
    versions: dict[str, str]
