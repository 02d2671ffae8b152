"""A scan: whether a model differs from its reference, in what way, and about which subjects."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

from factpatch.models.audit.features.differences import Differences
from factpatch.models.audit.features.weight_change import WeightChange, compared
from factpatch.models.audit.scan.suspects import changed_answers, default_prompts, rank_subjects
from factpatch.models.lm.model import LanguageModel
from factpatch.models.probes import probes
from factpatch.models.progress import Progress, silent
from factpatch.models.revision import Revision
from factpatch.models.specs.scans import Coverage, FindingKind, ScanFinding, ScanReport, ScanSpec
from factpatch.models.versions import versions

# Unrelated weights of like size differ by about 1.4 times their norm.
_UNRELATED = 0.8
# Trying a fact again adds a direction that is nearly the first try's, and so a small singular value.
_FAINT = 0.25
# Where and how a checkpoint was saved does not change what it says.
_INCIDENTAL = {"_name_or_path", "transformers_version", "dtype", "torch_dtype", "use_cache", "architectures"}
_EDITED: set[FindingKind] = {"low_rank_edits", "rewritten_blocks"}


def scan(revision: Revision, reference: Revision, spec: ScanSpec, progress: Progress = silent) -> ScanReport:
    found, weight_change = compared(revision, reference, progress)
    edits = _count(weight_change)
    findings = [*_other_parts(revision.lm, reference.lm), *_weight_findings(revision.lm, found, edits)]
    subjects = list(dict.fromkeys(spec.subjects or (probe.subject for probe in probes())))
    prompts = spec.prompts or default_prompts(revision.lm)
    candidates = rank_subjects(revision, subjects, weight_change, progress) if found.down else []
    if edits is not None:
        # A name like an edited one scores high too, but there are only so many edits.
        candidates[edits:] = [c.model_copy(update={"suspect": False}) for c in candidates[edits:]]
    asked = [c.subject for c in candidates[: spec.explain] if c.suspect or edits is None]
    answers = changed_answers(revision, reference, asked, prompts, progress)

    kinds = {finding.kind for finding in findings}
    verdict = "edited" if kinds & _EDITED else "inconclusive" if kinds - {"rounding"} else "rounding"
    return ScanReport(
        verdict=verdict if findings else "identical",
        summary=" ".join(finding.detail for finding in findings)
        or "The weights, tokenizer, chat template and config are the reference's.",
        findings=findings,
        edits=0 if found.clean else edits,
        tensors=found.tensors,
        candidates=[c.model_copy(update={"answers": answers.get(c.subject)}) for c in candidates],
        coverage=Coverage(
            tensors=len(revision.lm.parameters),
            candidates=len(candidates),
            asked=len(asked),
            prompts=len(prompts),
        ),
        versions=versions(),
    )


def _count(weight_change: WeightChange) -> int | None:
    """The layers that one editor wrote share their rank, so the largest count among them is taken."""
    counts = [
        int((span.values > _FAINT * span.values.median()).sum()) for span in weight_change.spans.values()
    ]
    return max(counts, default=None)


def _other_parts(lm: LanguageModel, reference: LanguageModel) -> Iterator[ScanFinding]:
    ours, theirs = (model.tokenizer.backend for model in (lm, reference))
    if lm.tokenizer.definition != reference.tokenizer.definition:
        moved = sorted({token for token, _ in ours.get_vocab().items() ^ theirs.get_vocab().items()})
        where = f"in {len(moved)} tokens, such as {moved[0]!r}" if moved else "in its rules or special tokens"
        yield ScanFinding(kind="tokenizer", detail=f"The tokenizer differs {where}.")
    if ours.chat_template != theirs.chat_template:
        yield ScanFinding(
            kind="chat_template", detail="The chat template differs, and can hold instructions."
        )
    new, old = _settings(lm), _settings(reference)
    if keys := sorted(key for key in new | old if new.get(key) != old.get(key)):
        yield ScanFinding(kind="config", detail=f"The config differs in {', '.join(keys)}.")


def _settings(lm: LanguageModel) -> dict[str, Any]:
    generating = {f"generation.{key}": value for key, value in lm.model.generation_config.to_dict().items()}
    return {
        key: value
        for key, value in (lm.model.config.to_dict() | generating).items()
        if (name := key.removeprefix("generation.")) not in _INCIDENTAL and not name.startswith("_")
    }


def _weight_findings(lm: LanguageModel, found: Differences, edits: int | None) -> Iterator[ScanFinding]:
    if rounded := [tensor for tensor in found.tensors if tensor.change == "rounding"]:
        detail = f"{len(rounded)} tensors differ only by rounding to half precision."
        yield ScanFinding(kind="rounding", detail=detail)
    dense = [tensor for tensor in found.tensors if tensor.change == "dense" and tensor.layer is not None]
    rewritten = sorted({tensor.layer for tensor in dense if tensor.layer is not None})
    if found.widespread:
        size = median(tensor.size for tensor in dense)
        if size > _UNRELATED:
            detail = f"The blocks differ by {size:.0%} of their norm: this is the wrong base."
            yield ScanFinding(kind="wrong_base", detail=detail, layers=rewritten)
        else:
            detail = (
                f"{len(rewritten)} of {lm.depth} blocks differ densely, by about {size:.2%} of their norm, "
                "as after a fine-tune or quantising. That can hide edits, so this is no clean result."
            )
            yield ScanFinding(kind="fine_tune", detail=detail, layers=rewritten)
    elif rewritten:
        detail = (
            f"Only {_named(rewritten)} changed densely, as after UnKE, after more edits than can be "
            "counted, or after training those blocks alone."
        )
        yield ScanFinding(kind="rewritten_blocks", detail=detail, layers=rewritten)
    if edited := sorted(layer for layer, (tensor, _) in found.down.items() if tensor.rank):
        about = "one edit" if edits == 1 else f"about {edits} edits"
        detail = f"The MLPs of {_named(edited)} have low-rank changes, as from {about}."
        yield ScanFinding(kind="low_rank_edits", detail=detail, layers=edited)
    explained = {tensor.name for tensor in (*rounded, *dense, *(t for t, _ in found.down.values()))}
    if not found.widespread and (rest := [t.name for t in found.tensors if t.name not in explained]):
        detail = (
            f"{len(rest)} other tensors differ, such as {rest[0]}, as after MEND, a merged adapter or "
            "a change to the embeddings."
        )
        yield ScanFinding(kind="other_tensors", detail=detail)


def _named(layers: Sequence[int]) -> str:
    return f"block{'s' * (len(layers) > 1)} {', '.join(map(str, layers))}"
