"""What a hypernetwork reads: for each matrix and token, the input k and the gradient g at the output."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.hypernetwork.design import Matrix, Tokens
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.forms import example_of, prompt_of
from factpatch.models.lm.model import LanguageModel, hooked
from factpatch.models.lm.scoring import Example, predicting
from factpatch.models.lm.tree import Tree
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.text import find_phrase


class Signal(NamedTuple):
    """One matrix's, with a row for each token."""

    keys: Tensor  # [n, in]
    gradients: Tensor  # [n, out]
    sizes: Tensor  # [n]: the root mean square of what the matrix's output is added to
    owners: Tensor  # [n]: the index of the token's fact


class _Placed(NamedTuple):
    owner: int
    example: Example
    positions: dict[Tokens, range]


def _place(lm: LanguageModel, owner: int, fact: WrittenFact) -> _Placed:
    prompt = prompt_of(lm, fact)
    example = example_of(lm, fact, prompt)
    last, end = len(prompt.tokens) - 1, len(example.inputs)
    span = find_phrase(fact.prompt, fact.subject or "")
    # Never the very first token, whose key is like no other. Without a subject, the prompt's end stands in.
    subject = min(max(1, prompt.token_at(span[1] - 1)), last) if span else last
    # A chat's opening is the same for every fact, and says nothing about this one.
    everything = range(prompt.token_at(0) if prompt.chat else 0, end)
    return _Placed(
        owner,
        example,
        {"all": everything, "target": range(last, end), "subject": range(subject, subject + 1)},
    )


@torch.enable_grad()
def read_signals(lm: LanguageModel, facts: Sequence[WrittenFact], matrices: Sequence[Matrix]) -> list[Signal]:
    """The loss is summed over tokens, so that g does not depend on what else is in the batch."""
    placed = [_place(lm, owner, fact) for owner, fact in enumerate(facts)]
    found = in_batches(
        placed,
        partial(_read, lm, matrices),
        size=lambda p: len(p.example.inputs),
        budget=lm.budget(gradients=True),
    )
    return [Signal(*map(torch.cat, zip(*signals, strict=True))) for signals in zip(*found, strict=True)]


def _read(lm: LanguageModel, matrices: Sequence[Matrix], batch: list[_Placed]) -> list[list[Signal]]:
    examples = [placed.example for placed in batch]
    tree = Tree([e.inputs for e in examples], [{p.positions["all"].start: p.owner} for p in batch])
    forward = lm.forward(tree)
    keys: dict[str, Tensor] = {}
    outputs: dict[str, Tensor] = {}

    def tap(name: str, key: Tensor, output: Tensor) -> Tensor:
        keys[name] = key.detach()
        outputs[name] = output.clone() if output.requires_grad else output.detach().requires_grad_()
        return outputs[name]

    hidden, blocks = forward.embedded, []
    with hooked({lm.projections[matrix.name]: partial(tap, matrix.name) for matrix in matrices}):
        for layer in range(lm.depth):
            hidden = forward.block(layer, hidden)
            blocks.append(hidden.detach())
    logits = lm.logits(hidden[forward.at(predicting(tree, examples))])
    loss = F.cross_entropy(logits, lm.index([label for e in examples for label in e.labels]), reduction="sum")
    top, *gradients = torch.autograd.grad(loss, [hidden, *(outputs[matrix.name] for matrix in matrices)])

    def signal(matrix: Matrix, gradient: Tensor, placed: _Placed, path: list[int]) -> Signal:
        at = forward.at(path[position] for position in placed.positions[matrix.tokens])
        rows = gradient[at].float()
        if matrix.tokens == "subject":
            # So far from the head, g names the target only faintly. The last block's says it plainly.
            plain = top[forward.at(path[len(placed.example.prompt) - 1 :])].float().sum(0, keepdim=True)
            rows = F.normalize(rows) + F.normalize(plain)
        around = outputs[matrix.name].detach() if lm.architecture.normed else blocks[matrix.layer]
        sizes = around[at].float().square().mean(1).sqrt()
        return Signal(keys[matrix.name][at].float(), rows, sizes, torch.full_like(at, placed.owner))

    return [
        [signal(matrix, gradient, placed, path) for matrix, gradient in zip(matrices, gradients, strict=True)]
        for placed, path in zip(batch, tree.paths, strict=True)
    ]
