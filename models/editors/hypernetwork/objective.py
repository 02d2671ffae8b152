"""A hypernetwork's loss: the targets' NLL on paraphrases, plus KL(before ‖ after) on other prompts."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.hypernetwork.changes import Change, applied
from factpatch.models.editors.hypernetwork.network import Hypernetwork
from factpatch.models.editors.hypernetwork.updates import updates
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import Example, predicting
from factpatch.models.lm.tree import Tree
from factpatch.models.specs.facts import WrittenFact

# The tokens of ordinary text at which KL is taken.
_SCORED = (-1, -3, -5)


class Episode(NamedTuple):
    fact: WrittenFact
    paraphrase: Example
    unrelated: Sequence[int]
    ordinary: Sequence[int]


class Losses(NamedTuple):
    edit: float
    locality: float


def run_episodes(lm: LanguageModel, network: Hypernetwork, episodes: Sequence[Episode]) -> Losses:
    """The mean losses. With gradients enabled, the network observes, and theirs are added to its tensors.

    The updates stay factored and are applied by hook. They are cut from the network's graph while the
    model runs, so that the model's graph can be built and freed a batch at a time.
    """
    learning, facts = torch.is_grad_enabled(), [episode.fact for episode in episodes]
    # MEND's facts are each edited alone, though they run side by side. MALMEN's are edited together.
    predicted = updates(lm, network, facts, alone=not network.design.variant.jointly, observing=learning)
    cut = [change.detached(learning=learning) for change in predicted]
    leaves = [factor for change in cut for factor in change.factors]
    totals = [torch.zeros_like(leaf) for leaf in leaves]

    def work(batch: list[int]) -> list[tuple[float, float]]:
        nll, kl = _losses(lm, network, {i: episodes[i] for i in batch}, cut)
        if learning:
            loss = (nll.sum() + network.design.locality_weight * kl.sum()) / len(episodes)
            for total, gradient in zip(totals, torch.autograd.grad(loss, leaves), strict=True):
                total += gradient
        return list(zip(nll.tolist(), kl.tolist(), strict=True))

    def size(index: int) -> int:
        _, paraphrase, unrelated, ordinary = episodes[index]
        return len(paraphrase.inputs) + len(unrelated) + len(ordinary)

    results = in_batches(range(len(episodes)), work, size=size, budget=lm.budget(gradients=True))
    if learning:
        torch.autograd.backward([factor for change in predicted for factor in change.factors], totals)
    return Losses(*(sum(column) / len(episodes) for column in zip(*results, strict=True)))


def _losses(
    lm: LanguageModel,
    network: Hypernetwork,
    episodes: dict[int, Episode],
    changes: Sequence[Change],
) -> tuple[Tensor, Tensor]:
    examples = [episode.paraphrase for episode in episodes.values()]
    count, weight = len(examples), network.design.drift_weight
    rows = [*(e.inputs for e in examples), *(episode.unrelated for episode in episodes.values())]
    rows += [episode.ordinary for episode in episodes.values() if weight]
    owners = None if network.design.variant.jointly else [*episodes] * (len(rows) // count)
    tree = Tree(rows, [{0: owner} for owner in owners or ()])
    forward = lm.forward(tree)
    ends = [path[-1] for path in tree.paths[count : 2 * count]]
    ends += [path[back % len(path)] for back in _SCORED for path in tree.paths[2 * count :]]

    first = min(matrix.layer for matrix in network.design.matrices)
    with torch.no_grad():
        entering = forward.run(stop=first)
        original = lm.forward(tree, tree.paths[len(examples) :])
        unedited = original.run(entering[forward.at(original.nodes)], first)
        before = lm.logits(unedited[original.at(ends)]).log_softmax(-1)
    with applied(changes, forward, tree, owners):
        table = lm.logits(forward.run(entering, first)[forward.at([*predicting(tree, examples), *ends])])
    labels = lm.index([label for example in examples for label in example.labels])
    token_losses = F.cross_entropy(table[: len(labels)], labels, reduction="none")
    nll = torch.stack([losses.mean() for losses in token_losses.split([len(e.labels) for e in examples])])
    rise = table[len(labels) :].log_softmax(-1) - before
    leak = rise.gather(1, lm.index([example.labels[:1] for example in examples]))[:, 0].clamp(min=0)
    kl = -(before.exp() * rise).sum(-1).view(-1, count)
    return nll, kl[0] + network.design.leak_weight * leak + weight * kl[1:].sum(0) / len(_SCORED)
