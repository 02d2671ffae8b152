"""Log-probabilities of given text."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.tree import Tree


class Example(NamedTuple):
    prompt: Sequence[int]
    labels: Sequence[int]

    @property
    def inputs(self) -> list[int]:
        """The last label predicts nothing, so it is not run."""
        return [*self.prompt, *self.labels[:-1]]


def predicting(tree: Tree, examples: Sequence[Example]) -> list[int]:
    """The node that predicts each label of each example, for a tree of their inputs."""
    pairs = zip(examples, tree.paths, strict=False)
    return [node for example, path in pairs for node in path[len(example.prompt) - 1 :]]


@torch.no_grad()
def log_probabilities(lm: LanguageModel, examples: Sequence[Example]) -> list[Tensor]:
    """For each example, the log-probability of each label given all that comes before it."""

    def work(batch: list[Example]) -> Sequence[Tensor]:
        tree = Tree([example.inputs for example in batch])
        forward = lm.forward(tree)
        nodes, rows = forward.at(predicting(tree, batch)).unique(return_inverse=True)
        table = lm.logits(forward.run()[nodes]).log_softmax(-1)
        labels = lm.index([label for example in batch for label in example.labels])
        return torch.split(table[rows, labels].cpu(), [len(example.labels) for example in batch])

    return in_batches(examples, work, size=lambda example: len(example.inputs), budget=lm.budget())


def windows(lm: LanguageModel, text: str, length: int) -> list[list[int]]:
    """The text's tokens in rows of at most `length`, each opened as the tokenizer opens a text."""
    opening = lm.tokenizer.opening
    tokens = lm.tokenizer.plain(text).tokens[len(opening) :]
    step = min(length, lm.context) - len(opening)
    rows = [opening + tokens[start : start + step] for start in range(0, len(tokens), step)]
    return [row for row in rows if len(row) > 1]


def perplexity(lm: LanguageModel, rows: Sequence[Sequence[int]]) -> float:
    scores = log_probabilities(lm, [Example(row[:1], row[1:]) for row in rows])
    loss = -float(torch.cat(scores).double().mean())
    return math.exp(min(loss, 700.0))
