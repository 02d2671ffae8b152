"""A low-rank patch in place of a dense one, such as UnKE's."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from factpatch.models.history import merged
from factpatch.models.lm.patch import LowRank, Patch
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.verify.answers import Answer, ask

_FIRST_RANK = 16
# How much log-probability a target's least likely token may lose. Rounding will take more.
_SLACK = 0.1


def low_rank_fit(
    revision: Revision, patch: Patch, facts: Sequence[WrittenFact], progress: Progress
) -> tuple[Patch, list[str]]:
    """The truncated SVD of each dense change, and warnings. The rank doubles until the facts are as firm.

    `patch` is the whole of the revision. Its changes of norms and biases are left out.
    """
    if not patch.dense:
        return patch, []
    lm, parts = revision.lm, {}
    for done, (name, change) in enumerate(patch.dense.items()):
        progress("fitting", done, len(patch.dense))
        if projection := lm.projections.get(name):
            matrix = (change.T if projection.transposed else change).to(lm.device)
            left, sizes, right = torch.linalg.svd(matrix, full_matrices=False)
            parts[name] = LowRank((left * sizes).cpu(), right.cpu())
    wanted, rank = ask(revision.load(), facts, None, progress), _FIRST_RANK
    while True:
        cut = Patch({name: LowRank(b[:, :rank], a[:rank]) for name, (b, a) in parts.items()})
        fit = merged([Patch(patch.low_rank), cut])
        if all(rank >= len(a) for _, a in parts.values()):
            break
        answers = ask(
            replace(revision.base(), draft=fit).load(), facts, None, progress, give_up="when missed"
        )
        if all(map(_is_as_firm, wanted, answers)):
            break
        rank *= 2
    left_out = len(patch.dense) - len(parts)
    without = f", without those of {left_out} norms and biases" if left_out else ""
    return fit, [
        f"The adapter holds a fit of rank {rank} to the revision's dense changes{without}. "
        "Only the facts' own prompts were proved again."
    ]


def _is_as_firm(exact: Answer, fitted: Answer) -> bool:
    return not exact.holds or (fitted.holds and fitted.weakest >= exact.weakest - _SLACK)
