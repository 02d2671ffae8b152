"""Which changes of the blocks look like edits, and which like an adapter or a fine-tune.

An editor writes to a few blocks. Training changes the same matrices in nearly all, and an adapter changes
them at one rank. An edit on top of it shows as further rank in a few down-projections.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.scans import TensorChange

_NEARLY_ALL = 0.75
# Noise hides more of an adapter's rank in some matrices than in others.
_UNCERTAIN = 2


@dataclass(frozen=True)
class Attribution:
    widespread: bool
    """Whether dense change reaches most blocks, as after a fine-tune."""
    adapter: list[TensorChange]
    """The tensors that have changed as by a merged adapter."""
    edited: dict[int, int]
    """By layer, the rank of a down-projection's change that neither of those explains."""
    rewritten: list[int]
    """The few blocks that have changed densely, as after UnKE."""


def attribute(lm: LanguageModel, tensors: Collection[TensorChange], exact: Collection[str]) -> Attribution:
    """`exact` names those whose rank is certain."""
    changed = {t.name: (t.layer, t) for t in tensors if t.layer is not None and t.change != "rounding"}
    widespread = 2 * len({layer for layer, t in changed.values() if t.change == "dense"}) > lm.depth
    downs = {layer: t for name, (layer, t) in changed.items() if name == lm.name(layer, lm.architecture.down)}
    trained = _trained(lm, [t for _, t in changed.values()])
    mixers = tuple(f"{part}." for part in (lm.architecture.attention, lm.architecture.other_mixer))
    # An adapter on some blocks alone still has attention beside each of its down-projections.
    mixed = {
        layer
        for layer, t in changed.values()
        if t.rank and t is not downs.get(layer) and _role(lm, t.name).startswith(mixers)
    }
    if mixed and mixed == downs.keys():
        trained += [t for _, t in changed.values() if t.rank and t not in trained]

    ranked = sorted((t for t in downs.values() if t in trained), key=lambda t: t.rank or 0)
    # The down-projections of highest rank may hold edits too, so they do not say what is usual.
    usual = _usual_rank([t for t in trained if t not in ranked[(len(ranked) + 1) // 2 :]], exact)
    explained = {layer: usual if t in trained else 0 for layer, t in downs.items()}
    edited = {
        layer: t.rank - explained[layer] for layer, t in downs.items() if t.rank and t.rank > explained[layer]
    }
    dense = {layer for layer, t in changed.values() if t.change == "dense" and t not in trained}
    return Attribution(widespread, [] if widespread else trained, edited, [] if widespread else sorted(dense))


def _role(lm: LanguageModel, name: str) -> str:
    """A tensor's name within its block."""
    return name.removeprefix(f"{lm.architecture.blocks}.").partition(".")[2]


def _trained(lm: LanguageModel, changed: Sequence[TensorChange]) -> list[TensorChange]:
    """Those of a role that has changed in nearly all blocks, or at one rank in most."""
    blocks = Counter(
        _role(lm, name) for name in lm.parameters if name.startswith(f"{lm.architecture.blocks}.")
    )
    by_role = defaultdict[str, list[TensorChange]](list)
    for tensor in changed:
        by_role[_role(lm, tensor.name)].append(tensor)
    found = []
    for role, own in by_role.items():
        alike = max(Counter(t.rank for t in own if t.rank).values(), default=0)
        if len(own) > max(1, _NEARLY_ALL * blocks[role]) or alike > max(1, blocks[role] / 2):
            found += own
    return found


def _usual_rank(trained: Sequence[TensorChange], exact: Collection[str]) -> int:
    """The most that training alone would give a matrix."""
    certain = Counter(t.rank for t in trained if t.rank and t.name in exact)
    ranks = [t.rank for t in trained if t.rank]
    shared = [rank for rank, count in certain.items() if 2 * count > len(ranks)]
    return shared[0] if shared else _UNCERTAIN * max(ranks, default=0)
