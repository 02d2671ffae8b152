"""The attention head that all of the precise editor's facts share, and the codes that it copies."""

import random

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.neurons.rewiring import inherited, owners, with_rows
from factpatch.models.editors.neurons.settings import PreciseSettings
from factpatch.models.lm.heads import OPEN_GATE, heads_of
from factpatch.models.lm.patch import LowRank, Patch
from factpatch.models.revision import Revision
from factpatch.models.statistics.tags.head import is_tag_head

_RIDGE = 0.05
_STEPS, _RATE, _STEEPNESS = 40, 0.25, 20


def head_taken_over(revision: Revision, settings: PreciseSettings) -> Patch:
    """The patch that makes the tag head. It is empty if the revision has that head already."""
    artifact = revision.supplies.get(settings.tag_head)
    lm = revision.load()
    new = {name: tensor.to(lm.device) for name, tensor in artifact.tensors.items()}
    head = heads_of(lm, settings.tag_head.layer)[artifact.summary["head"]]
    matrix, at = lm.projections[head.output.name].matrix.float(), head.output.at
    outputs = F.pad(new["output"], (0, at.stop - at.start - new["output"].shape[1]))
    if (matrix[:, at] - outputs).norm() < 0.02 * outputs.norm():
        return Patch()
    own = torch.eye(matrix.shape[1], device=lm.device)[at]
    # What the old heads wrote is left to the others, as far as they can tell it.
    spread = own if is_tag_head(lm, head) else new["spread"].clone()
    spread[:, at] = own[:, at]
    change = LowRank(torch.cat([-matrix[:, at], outputs], 1).cpu(), torch.cat([spread, own]).cpu())
    patch = Patch({head.output.name: change})
    wanted = {part: new[part].T for part in ("query", "key", "value")}
    if head.gate:
        wanted["gate"] = OPEN_GATE * new["one"].expand(head.size, -1)
    for part, weights in wanted.items():
        span = getattr(head, part)
        rows = lm.index(range(span.at.start, span.at.stop))
        patch += with_rows(lm, span.name, rows, weights, new["one"])
    return patch


def has_tag_head(revision: Revision, settings: PreciseSettings) -> bool:
    lm = revision.load()
    return any(is_tag_head(lm, head) for head in heads_of(lm, settings.tag_head.layer))


def hint_directions(revision: Revision, settings: PreciseSettings) -> Tensor:
    """[d, directions − 1]. Of those that no tag uses, the ones that do least harm where a hint is written."""
    head, sensitivity = (revision.supplies.get(need) for need in (settings.tag_head, settings.sensitivity))

    def choose() -> Tensor:
        spare, harm = (
            t.to(revision.lm.device)
            for t in (head.tensors["spare"], sensitivity.tensors[str(settings.layer)])
        )
        cheapest = torch.linalg.eigh(spare.T @ (harm @ spare + _RIDGE * spare)).eigenvectors
        directions: Tensor = spare @ cheapest[:, : head.tensors["shifts"].shape[1]]
        return directions

    return sensitivity.derive((head.digest, settings.layer, revision.lm.device), choose)


def new_codes(revision: Revision, settings: PreciseSettings, count: int) -> Tensor:
    """Unit vectors, [count, directions − 1], each as unlike as may be to the others and to those in use."""
    tags = revision.supplies.get(settings.tag_head).tensors["tags"]
    lm = revision.load()
    used = [index for (at, index), facts in owners(revision).items() if at == settings.tag_layer and facts]
    written = torch.linalg.pinv(tags) @ lm.down(settings.tag_layer).matrix.float().cpu()
    # The second neuron of a pair writes the first one's tag, negated.
    used = [index for index in used if written[0, index] > 0]
    known = F.normalize(written.T[used + inherited(revision, settings.tag_layer), 1:])
    seed = random.Random(f"{settings.seed} {len(known)}").getrandbits(32)
    generator = torch.Generator("cpu").manual_seed(seed)
    codes = F.normalize(torch.randn(count, known.shape[1], generator=generator, device="cpu"))
    for step in range(_STEPS if len(known) + count > 1 else 0):
        every = torch.cat([codes, known])
        nearness = (_STEEPNESS * codes @ every.T).fill_diagonal_(-torch.inf).softmax(1)
        codes = F.normalize(codes - _RATE * (1 - step / _STEPS) * F.normalize(nearness @ every))
    return codes.to(lm.device)
