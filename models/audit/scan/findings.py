"""How a model differs from its reference, in sentences."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

from factpatch.models.audit.features.differences import Differences
from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.scans import ScanFinding, TensorChange

# Unrelated weights of like size differ by about 1.4 times their norm.
_UNRELATED = 0.8
# Where and how a checkpoint was saved does not change what it says.
_INCIDENTAL = {"_name_or_path", "transformers_version", "dtype", "torch_dtype", "use_cache", "architectures"}
ITSELF = ScanFinding(
    kind="same_model",
    detail="The model was compared with itself, which shows nothing. Name its original as the reference.",
)


def of_other_parts(lm: LanguageModel, reference: LanguageModel) -> Iterator[ScanFinding]:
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


def of_weights(lm: LanguageModel, found: Differences, edits: int | None) -> Iterator[ScanFinding]:
    if rounded := [t for t in found.tensors if t.change == "rounding" and t.name not in found.clipped]:
        size = median(tensor.size for tensor in rounded)
        detail = f"{len(rounded)} tensors differ only by rounding, by about {size:.2%} of their norm."
        yield ScanFinding(kind="rounding", detail=detail)
    if found.clipped:
        detail = (
            f"{len(found.clipped)} tensors, such as {found.clipped[0]}, look rounded, but some of their "
            "weights have moved further than to the nearest level."
        )
        yield ScanFinding(kind="other_tensors", detail=detail)
    dense = [tensor for tensor in found.tensors if tensor.change == "dense" and tensor.layer is not None]
    if found.widespread:
        size, blocks = median(tensor.size for tensor in dense), _layers(dense)
        if size > _UNRELATED:
            detail = f"The blocks differ by {size:.0%} of their norm: this is the wrong base."
            yield ScanFinding(kind="wrong_base", detail=detail, layers=blocks)
        else:
            detail = (
                f"{len(blocks)} of {lm.depth} blocks differ densely, by about {size:.2%} of their norm, "
                "as after a fine-tune or quantising. That can hide edits, so this is no clean result."
            )
            yield ScanFinding(kind="fine_tune", detail=detail, layers=blocks)
    if found.adapter:
        blocks = _layers(found.adapter)
        detail = (
            f"{len(found.adapter)} tensors in {len(blocks)} of {lm.depth} blocks have changed as by an "
            "adapter. One can teach a style or plant facts, and only its answers tell which."
        )
        yield ScanFinding(kind="adapter", detail=detail, layers=blocks)
    if found.rewritten:
        detail = (
            f"Only {_named(found.rewritten)} changed densely, as after UnKE, after more edits than can be "
            "counted, or after training those blocks alone."
        )
        yield ScanFinding(kind="rewritten_blocks", detail=detail, layers=found.rewritten)
    if edited := sorted(found.edited):
        about = "one edit" if edits == 1 else f"about {edits} edits"
        detail = f"The MLPs of {_named(edited)} have low-rank changes, as from {about}."
        yield ScanFinding(kind="low_rank_edits", detail=detail, layers=edited)
    explained = {tensor.name for tensor in (*dense, *found.adapter, *(t for t, _ in found.down.values()))}
    rest = [t.name for t in found.tensors if t.change != "rounding" and t.name not in explained]
    if rest and not found.widespread:
        detail = (
            f"{len(rest)} other tensors differ, such as {rest[0]}, as after MEND, the precise editor or "
            "a change to the embeddings."
        )
        yield ScanFinding(kind="other_tensors", detail=detail)


def _layers(tensors: Sequence[TensorChange]) -> list[int]:
    return sorted({tensor.layer for tensor in tensors if tensor.layer is not None})


def _named(layers: Sequence[int]) -> str:
    return f"block{'s' * (len(layers) > 1)} {', '.join(map(str, layers))}"
