"""Which of some subjects a change of weights is about."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.audit.features.observations import encode
from factpatch.models.audit.features.weight_change import WeightChange
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.model import hooked
from factpatch.models.lm.tree import Tree
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import Query
from factpatch.models.specs.scans import Candidate

# A subject's first token differs with and without a space before it.
_CONTEXTS = ("{}", "It is known. {}")
# An editor with other statistics than ours leaves its subjects well short of 1.
SUSPECT_SHARE = 0.2
# Of two names that stand for one direction, the weights cannot tell which was written unless it scores
# clearly higher.
_AS_LIKELY = 0.8


@torch.no_grad()
def rank_subjects(
    revision: Revision, subjects: Sequence[str], weight_change: WeightChange, progress: Progress
) -> list[Candidate]:
    lm = revision.load()
    layers, spans = weight_change.layers, weight_change.spans
    contexts = (*_CONTEXTS, "What is {}?") if lm.tokenizer.has_chat else _CONTEXTS

    def work(rows: list[list[int]]) -> Sequence[tuple[Tensor, ...]]:
        tree = Tree(rows)
        forward = lm.forward(tree)
        at = forward.at(path[-1] for path in tree.paths)
        readings, coordinates = torch.zeros(len(rows), lm.depth, device=lm.device), dict[int, Tensor]()

        def note(layer: int, keys: Tensor, _: Tensor) -> None:
            keys = keys[at] * (forward.positions[at, None] > 0)
            if layer in spans:
                coordinates[layer] = spans[layer].coordinates(keys)
            readings[:, layer] = (
                coordinates[layer].square().sum(1) if layer in spans else weight_change.read(layer, keys)
            )

        with hooked({lm.down(layer): partial(note, layer) for layer in layers}):
            forward.run(stop=max(layers, default=-1) + 1)
        return list(zip(readings.cpu(), *(coordinates[layer].cpu() for layer in spans), strict=True))

    asked = (
        Query.model_construct(prompt=text.replace("{}", s), subject=s) for s in subjects for text in contexts
    )
    rows = [row[: site + 1 or None] for row, site in (encode(lm, query) for query in asked)]
    report = partial(progress, "ranking subjects")
    read = in_batches(rows, work, size=len, budget=lm.budget(), report=report)
    readings, *coordinates = (
        torch.stack(part).unflatten(0, (len(subjects), -1)) for part in zip(*read, strict=True)
    )
    by_layer, context = readings.max(1)
    every = torch.arange(len(subjects), device="cpu")
    best = {layer: own[every, context[:, layer]] for layer, own in zip(spans, coordinates, strict=True)}
    scores, suspects = weight_change.pool(by_layer).tolist(), suspects_among(weight_change, best, lm.depth)
    ranked = [
        Candidate(
            subject=subject, score=scores[i], suspect=i in suspects, layer=int(own.argmax()), answers=None
        )
        for i, (subject, own) in enumerate(zip(subjects, by_layer, strict=True))
    ]
    return sorted(ranked, key=lambda candidate: -candidate.score)


def suspects_among(weight_change: WeightChange, coordinates: Mapping[int, Tensor], depth: int) -> set[int]:
    """In turn, each name that has a share in the directions that higher ones have left, and its equals.

    So any number of look-alikes take up one direction, and none takes the place of another edit's subject.
    """
    if not coordinates:
        return set()

    def shares(rows: Mapping[int, Tensor]) -> Tensor:
        read = {layer: own.square().sum(1) for layer, own in rows.items()}
        none = 0 * next(iter(read.values()))
        return weight_change.pool(torch.stack([read.get(layer, none) for layer in range(depth)], 1))

    scores = shares(coordinates)
    places = (scores > SUSPECT_SHARE).nonzero()[:, 0]
    left, scores = {layer: own[places] for layer, own in coordinates.items()}, scores[places]
    found, remaining = set[int](), scores
    while (is_open := remaining > SUSPECT_SHARE).any():
        first = int(scores.where(is_open, 0).argmax())
        for layer, own in left.items():
            if own[first].square().sum() > SUSPECT_SHARE:
                direction = F.normalize(own[first], dim=0)
                left[layer] = own - (own @ direction).outer(direction)
        remaining = shares(left)
        explained = is_open & (remaining <= SUSPECT_SHARE)
        found.update(places[explained & (scores >= _AS_LIKELY * scores[first])].tolist())
    return found
