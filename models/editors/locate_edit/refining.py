"""Refining: with the key factor A fixed, R is trained through the patched model.

The search adds δ at one token of one layer, and the solver gives back only part of it, at a mean key.
What is trained here is the update itself, so a fact that falls short gets just the little more that it needs.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.locate_edit.reader import Reader
from factpatch.models.editors.locate_edit.subjects import Subject, gather_subjects, same_subject_facts
from factpatch.models.editors.locate_edit.update import (
    LocateEditSettings,
    basis_of,
    layer_patch,
    sites_patch,
    solve_key_factor,
)
from factpatch.models.editors.search.descent import descend
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.model import LanguageModel, hooked
from factpatch.models.lm.patch import Patch
from factpatch.models.lm.scoring import predicting
from factpatch.models.lm.tree import Tree
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import WrittenFact

_SHARE_OF_CLAMP = 0.4
_STOP_LOSS = 0.25


class _Residuals:
    """The subjects' loss as a function of R: a row for each subject and layer, the subject's together."""

    def __init__(
        self, lm: LanguageModel, subjects: Sequence[Subject], factors: Mapping[int, Tensor], norms: Tensor
    ) -> None:
        self._lm, self._subjects, self._factors = lm, subjects, factors
        self.width = lm.width
        self.norms = norms.repeat_interleave(len(factors)) / len(factors)
        self.owners = torch.arange(len(subjects), device=lm.device).repeat_interleave(len(factors))
        self._focus(set(range(len(subjects))))

    def advance(self, short: set[int]) -> set[int]:
        if short and short != self._active:
            self._focus(short)
        return short

    @torch.no_grad()
    def _focus(self, goals: set[int]) -> None:
        lm, self._active = self._lm, goals
        rows = [(goal, row.example) for goal in sorted(goals) for row in self._subjects[goal].rows]
        examples = [example for _, example in rows]
        tree = Tree([example.inputs for example in examples])
        self._pass = lm.forward(tree)
        self._input = self._pass.run(stop=min(self._factors))
        self._read = self._pass.at(predicting(tree, examples))
        self._labels = lm.index([label for example in examples for label in example.labels])
        self._goals = lm.index([goal for goal, example in rows for _ in example.labels])

    def __call__(self, deltas: Tensor) -> tuple[Tensor, Tensor]:
        """A subject stops by its least likely label, since greedy decoding needs every one."""
        lm = self._lm

        def add(a: Tensor, r: Tensor, keys: Tensor, output: Tensor) -> Tensor:
            return output + (keys.float() @ a.T @ r).to(output.dtype)

        by_layer = deltas.view(len(self._subjects), len(self._factors), -1).unbind(1)
        pairs = zip(self._factors.items(), by_layer, strict=True)
        with hooked({lm.down(layer): partial(add, a, r) for (layer, a), r in pairs}):
            hidden = self._pass.run(self._input, min(self._factors))
        losses = F.cross_entropy(lm.logits(hidden[self._read]), self._labels, reduction="none")
        zeros = losses.new_zeros(len(self._subjects))
        worst = zeros.scatter_reduce(0, self._goals, losses.detach(), "amax")
        return worst[self.owners], zeros.index_add(0, self._goals, losses)


def refine(
    revision: Revision, facts: Sequence[WrittenFact], settings: LocateEditSettings, progress: Progress
) -> Patch:
    """A further patch for facts that are nearly there: those that missed, and earlier ones that slipped."""
    coordinates = basis_of(revision, settings, settings.layers)
    lm, layers = revision.load(), settings.layers
    subjects = gather_subjects(
        lm, [*facts, *same_subject_facts(revision, facts)], settings.contexts, settings.seed
    )
    reader = Reader(revision.lm, subjects)
    keys, outputs = reader.read(layers, layers[-1])
    factors = {
        layer: solve_key_factor(revision, settings, subjects, layer, keys[layer], exact=False)
        for layer in layers
    }
    rate = settings.learning_rate and settings.learning_rate * _SHARE_OF_CLAMP / len(layers)
    gently = settings.model_copy(
        update={"clamp": _SHARE_OF_CLAMP * settings.clamp, "learning_rate": rate, "stop_loss": _STOP_LOSS}
    )
    finished = 0

    def work(rows: list[int]) -> Sequence[Tensor]:
        nonlocal finished
        at = lm.index(rows)
        with lm.reduced_precision():
            own = {layer: a[at] for layer, a in factors.items()}
            problem = _Residuals(lm, [subjects[row] for row in rows], own, outputs[at].norm(dim=1))
            found = descend(
                problem, gently, coordinates, lambda n: progress("refining", finished + n, len(subjects))
            )
        finished += len(rows)
        return found.view(len(rows), len(layers), -1).unbind()

    def size(row: int) -> int:
        return sum(len(each.example.inputs) for each in subjects[row].rows)

    residuals = torch.stack(
        in_batches(range(len(subjects)), work, size=size, budget=lm.budget(gradients=True))
    )
    patch = Patch()
    for index, layer in enumerate(layers):
        patch += layer_patch(revision, layer, residuals[:, index], factors[layer])
    revision.drafting(patch).load()
    _, values = reader.read([], layers[-1])
    return patch + sites_patch(subjects, keys, values)
