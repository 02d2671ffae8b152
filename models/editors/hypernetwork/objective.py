"""A hypernetwork's loss: the targets' NLL on paraphrases, plus KL(before ‖ after) on other prompts."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.hypernetwork.network import Hypernetwork
from factpatch.models.editors.hypernetwork.signals import Signal
from factpatch.models.editors.hypernetwork.updates import updates
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.model import LanguageModel, hooked
from factpatch.models.lm.patch import LowRank
from factpatch.models.lm.scoring import Example, predicting
from factpatch.models.lm.tree import Tree
from factpatch.models.specs.facts import WrittenFact


class Episode(NamedTuple):
    fact: WrittenFact
    paraphrase: Example
    unrelated: Sequence[int]


class Losses(NamedTuple):
    edit: float
    locality: float


def run_episodes(
    lm: LanguageModel, network: Hypernetwork, episodes: Sequence[Episode], signals: Sequence[Signal]
) -> Losses:
    """The mean losses. With gradients enabled, theirs are added to the network's tensors.

    The updates stay factored and are applied by hook. They are cut from the network's graph while the
    model runs, so that the model's graph can be built and freed a batch at a time.
    """
    predicted = updates(network, signals)
    learning = torch.is_grad_enabled()
    cut = {
        name: LowRank(*(f.detach().requires_grad_(learning) for f in pair))
        for name, pair in predicted.items()
    }
    leaves = [factor for pair in cut.values() for factor in pair]
    totals = [torch.zeros_like(leaf) for leaf in leaves]

    def work(batch: list[int]) -> list[tuple[float, float]]:
        nll, kl = _losses(lm, network, {i: episodes[i] for i in batch}, cut, signals)
        if learning:
            loss = (nll.sum() + network.design.locality_weight * kl.sum()) / len(episodes)
            for total, gradient in zip(totals, torch.autograd.grad(loss, leaves), strict=True):
                total += gradient
        return list(zip(nll.tolist(), kl.tolist(), strict=True))

    def size(index: int) -> int:
        return len(episodes[index].paraphrase.inputs) + len(episodes[index].unrelated)

    results = in_batches(range(len(episodes)), work, size=size, budget=lm.budget(gradients=True))
    if learning:
        torch.autograd.backward([factor for pair in predicted.values() for factor in pair], totals)
    return Losses(*(sum(column) / len(episodes) for column in zip(*results, strict=True)))


def _losses(
    lm: LanguageModel,
    network: Hypernetwork,
    episodes: dict[int, Episode],
    changes: dict[str, LowRank],
    signals: Sequence[Signal],
) -> tuple[Tensor, Tensor]:
    examples = [episode.paraphrase for episode in episodes.values()]
    rows = [*(e.inputs for e in examples), *(episode.unrelated for episode in episodes.values())]
    row_owners = [*episodes, *episodes]
    # MEND's facts are each edited alone, though they run side by side. MALMEN's are edited together.
    alone = not network.design.variant.jointly
    tree = Tree(rows, [{0: owner} for owner in row_owners] if alone else None)
    forward = lm.forward(tree)
    owner_of = {node: owner for owner, path in zip(row_owners, tree.paths, strict=True) for node in path}
    owners = lm.index([owner_of[node] for node in forward.nodes])
    ends = [path[-1] for path in tree.paths[len(examples) :]]

    def shift(change: LowRank, signal: Signal, key: Tensor, output: Tensor) -> Tensor:
        amounts = key.float() @ change.a.T
        if alone:
            amounts = amounts * (owners[:, None] == signal.owners)
        return output + (amounts @ change.b.T).to(output.dtype)

    first = min(matrix.layer for matrix in network.design.matrices)
    with torch.no_grad():
        entering = forward.run(stop=first)
        original = lm.forward(tree, tree.paths[len(examples) :])
        unedited = original.run(entering[forward.at(original.nodes)], first)
        before = lm.logits(unedited[original.at(ends)]).log_softmax(-1)
    pairs = zip(changes.items(), signals, strict=True)
    with hooked({lm.projections[name]: partial(shift, change, signal) for (name, change), signal in pairs}):
        table = lm.logits(forward.run(entering, first)[forward.at([*predicting(tree, examples), *ends])])
    labels = lm.index([label for example in examples for label in example.labels])
    token_losses = F.cross_entropy(table[: len(labels)], labels, reduction="none")
    nll = torch.stack([losses.mean() for losses in token_losses.split([len(e.labels) for e in examples])])
    rise = table[len(labels) :].log_softmax(-1) - before
    leak = rise.gather(1, lm.index([example.labels[:1] for example in examples]))[:, 0].clamp(min=0)
    return nll, -(before.exp() * rise).sum(-1) + network.design.leak_weight * leak
