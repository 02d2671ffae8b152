"""A scan: whether a model differs from its reference, in what way, and about which subjects."""

from collections.abc import Sequence

from factpatch.models.audit.features.differences import Differences
from factpatch.models.audit.features.weight_change import WeightChange, compared
from factpatch.models.audit.scan import findings
from factpatch.models.audit.scan.answers import changed_answers, default_prompts
from factpatch.models.audit.scan.memorised import memorised_prompts
from factpatch.models.audit.scan.names import edited_names
from factpatch.models.audit.scan.suspects import rank_subjects
from factpatch.models.probes import probes
from factpatch.models.progress import Progress, silent
from factpatch.models.revision import Revision
from factpatch.models.specs.scans import (
    Candidate,
    ChangedAnswer,
    Coverage,
    FindingKind,
    ScanFinding,
    ScanReport,
    ScanSpec,
)
from factpatch.models.versions import versions

# Trying a fact again adds a direction that is nearly the first try's, and so a small singular value.
_FAINT = 0.25
_SUSPECT_SHIFT = 0.5
_EDITED: set[FindingKind] = {"low_rank_edits", "rewritten_blocks"}


def scan(
    revision: Revision,
    reference: Revision,
    spec: ScanSpec,
    progress: Progress = silent,
    *,
    known: Sequence[ScanFinding] = (),
) -> ScanReport:
    """`known` are findings about files that neither model was loaded from."""
    found, weight_change = compared(revision, reference, progress)
    edits = _count(found, weight_change)
    stated = [findings.ITSELF] * (revision is reference) + [*known]
    stated += findings.of_other_parts(revision.lm, reference.lm)
    stated += findings.of_weights(revision.lm, found, edits)
    templates = spec.prompts or default_prompts(revision.lm)
    candidates = list[Candidate]()
    if any(tensor.change != "rounding" for tensor in found.tensors):
        candidates = _candidates(revision, reference, weight_change, spec, templates, edits, progress)

    kinds = {finding.kind for finding in stated}
    verdict = "edited" if kinds & _EDITED else "inconclusive" if kinds - {"rounding"} else "rounding"
    return ScanReport(
        verdict=verdict if stated else "identical",
        summary=" ".join(finding.detail for finding in stated)
        or "The weights, tokenizer, chat template and config are the reference's.",
        findings=stated,
        edits=0 if found.clean and revision is not reference else edits,
        tensors=found.tensors,
        candidates=candidates,
        coverage=Coverage(
            tensors=len(revision.lm.parameters),
            candidates=len(candidates),
            asked=sum(candidate.answers is not None for candidate in candidates),
            prompts=len(templates),
            searched=bool(candidates) and spec.subjects is None,
        ),
        versions=versions(),
    )


def _count(found: Differences, weight_change: WeightChange) -> int | None:
    """The layers that one editor wrote share their rank, so the largest count among them is taken."""
    counts = [
        min(found.edited[layer], int((span.values > _FAINT * span.values.median()).sum()))
        for layer, span in weight_change.spans.items()
    ]
    return max(counts, default=None)


def _candidates(
    revision: Revision,
    reference: Revision,
    weight_change: WeightChange,
    spec: ScanSpec,
    templates: Sequence[str],
    edits: int | None,
    progress: Progress,
) -> list[Candidate]:
    subjects, own = spec.subjects or [probe.subject for probe in probes()], dict[str, list[str]]()
    if spec.subjects is None and edits is None:
        own = memorised_prompts(revision, reference, spec.explain, progress)
    elif spec.subjects is None and edits:
        subjects = [*edited_names(revision, weight_change, min(edits, spec.explain), progress), *subjects]
    ranked = rank_subjects(revision, list(dict.fromkeys([*own, *subjects])), weight_change, progress)
    likeliest = [*own, *(each.subject for each in ranked if each.suspect or edits is None)]
    prompts = {
        subject: [*own.get(subject, ()), *(template.replace("{}", subject) for template in templates)]
        for subject in list(dict.fromkeys(likeliest))[: spec.explain]
    }
    answers = changed_answers(revision, reference, prompts, progress)
    ranked = [each.model_copy(update={"answers": answers.get(each.subject)}) for each in ranked]
    if edits is None:
        ranked = [_by_answers(each, each.answers or ()) for each in ranked]
    return sorted(ranked, key=lambda each: (not each.suspect, -each.score))


def _by_answers(candidate: Candidate, answers: Sequence[ChangedAnswer]) -> Candidate:
    """A change that is spread over all keys says little about one subject, so its answers decide."""
    shift = max((answer.shift for answer in answers), default=0)
    return candidate.model_copy(update={"score": candidate.score + shift, "suspect": shift >= _SUSPECT_SHIFT})
