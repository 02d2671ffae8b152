"""What a hypernetwork reads: for each matrix and token, the input k and the gradient g at the output."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.hypernetwork.changes import Change, applied
from factpatch.models.editors.hypernetwork.design import Matrix, Tokens
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.forms import example_of, prompt_of
from factpatch.models.lm.model import LanguageModel, hooked
from factpatch.models.lm.scoring import Example, predicting
from factpatch.models.lm.tree import Tree
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.text import find_phrase

# In log-odds: by how much a label should win, and the gap from which a step at the subject is whole.
_MARGIN, _FAR = 2, 6
# In the gradient at the subject: the weight of a later label, and of the last block's gradient.
_LATER, _PLAIN = 0.3, 0.5


class Signal(NamedTuple):
    """One matrix's, with a row for each token."""

    keys: Tensor  # [n, in]
    gradients: Tensor  # [n, out]
    sizes: Tensor  # [n]: a natural step's length, or else the root mean square of what it is added to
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
    subject = min(max(1, prompt.subject_token(*span)), last) if span else last
    # A chat's opening is the same for every fact, and says nothing about this one.
    everything = range(prompt.token_at(0) if prompt.chat else 0, end)
    return _Placed(
        owner,
        example,
        {"all": everything, "target": range(last, end), "subject": range(subject, subject + 1)},
    )


@torch.enable_grad()
def read_signals(
    lm: LanguageModel,
    facts: Sequence[WrittenFact],
    matrices: Sequence[Matrix],
    bases: Mapping[str, Tensor] | None = None,
    earlier: Sequence[Change] = (),
    *,
    alone: bool = False,
) -> list[Signal]:
    """The loss is summed over tokens, so that g does not depend on what else is in the batch.

    With `bases`, by matrix, g is a unit vector in that basis. The `earlier` changes are in place meanwhile:
    for a fact that is `alone`, only its own.
    """
    placed = [_place(lm, owner, fact) for owner, fact in enumerate(facts)]
    found = in_batches(
        placed,
        partial(_read, lm, matrices, bases, [change.detached() for change in earlier], alone),
        size=lambda p: len(p.example.inputs),
        budget=lm.budget(gradients=True),
    )
    return [Signal(*map(torch.cat, zip(*signals, strict=True))) for signals in zip(*found, strict=True)]


def _read(
    lm: LanguageModel,
    matrices: Sequence[Matrix],
    bases: Mapping[str, Tensor] | None,
    earlier: Sequence[Change],
    alone: bool,
    batch: list[_Placed],
) -> list[list[Signal]]:
    examples = [placed.example for placed in batch]
    marks = [{0 if alone else p.positions["all"].start: p.owner} for p in batch]
    tree = Tree([example.inputs for example in examples], marks)
    forward = lm.forward(tree)
    keys: dict[str, Tensor] = {}
    outputs: dict[str, Tensor] = {}

    def tap(name: str, key: Tensor, output: Tensor) -> Tensor:
        keys[name] = key.detach()
        outputs[name] = output.clone() if output.requires_grad else output.detach().requires_grad_()
        return outputs[name]

    hidden, blocks = forward.embedded, []
    with (
        applied(earlier, forward, tree, [placed.owner for placed in batch] if alone else None),
        hooked({lm.projections[matrix.name]: partial(tap, matrix.name) for matrix in matrices}),
    ):
        for layer in range(lm.depth):
            hidden = forward.block(layer, hidden)
            blocks.append(hidden.detach())
    labelled, counts = forward.at(predicting(tree, examples)), [len(e.labels) for e in examples]
    logits, labels = lm.logits(hidden[labelled]), lm.index([[label] for e in examples for label in e.labels])
    against = logits.scatter(1, labels, -torch.inf).logsumexp(1) - logits.gather(1, labels)[:, 0]
    if not bases:
        loss = F.softplus(against).sum()
    elif matrices[0].tokens == "subject":
        loss = F.softplus(against) @ logits.new_tensor([_LATER if i else 1 for n in counts for i in range(n)])
    else:
        loss = against.sum()
    top, *gradients = torch.autograd.grad(loss, [hidden, *(outputs[matrix.name] for matrix in matrices)])
    gaps = torch.split(F.softplus(against.detach() + _MARGIN), counts)
    # So far from the head as a subject is, g names the target only faintly. The last block's says it plainly.
    plain = torch.stack([own.sum(0) for own in top[labelled].float().split(counts)])

    def by_fact(matrix: Matrix, gradient: Tensor) -> list[Signal]:
        places = [
            [path[i] for i in p.positions[matrix.tokens]] for p, path in zip(batch, tree.paths, strict=True)
        ]
        at = forward.at(node for own in places for node in own)
        around = outputs[matrix.name].detach() if lm.architecture.normed else blocks[matrix.layer]
        rows, sizes = gradient[at].float(), around[at].float().norm(dim=1)
        if not bases:
            rows = F.normalize(rows) + F.normalize(plain) if matrix.tokens == "subject" else rows
            sizes = sizes / around.shape[1] ** 0.5
        elif matrix.tokens == "subject":
            rows, named = (F.normalize(each @ bases[matrix.name]) for each in (rows, plain))
            rows = F.normalize(rows + _PLAIN * named)
            sizes = sizes * (torch.stack([gap[0] for gap in gaps]) / _FAR).clamp(max=1)
        else:
            # Polyak's step, which would just close the gap if the rest of the model were linear.
            rows = rows @ bases[matrix.name]
            rows, sizes = (
                F.normalize(rows),
                sizes.minimum(torch.cat(gaps) / rows.norm(dim=1).clamp(min=1e-12)),
            )
        owners = lm.index([placed.owner for placed, own in zip(batch, places, strict=True) for _ in own])
        columns = (c.split([*map(len, places)]) for c in (keys[matrix.name][at].float(), rows, sizes, owners))
        return list(map(Signal, *columns))

    return [list(own) for own in zip(*map(by_fact, matrices, gradients), strict=True)]
