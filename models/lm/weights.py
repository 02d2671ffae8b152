"""The one place that writes to a model's weights."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce

import torch
from torch import Tensor

from factpatch.models.lm.linear import Projection
from factpatch.models.lm.patch import Patch
from factpatch.models.specs.base import Refusal


class Weights:
    """Weights are the base plus the sum of the patches, taken in float32 in order, and cast once.

    Nothing is ever subtracted: going back starts from pristine copies, so it is exact in any dtype.
    The sum leaves the base out, so a patch that holds it stands for all the others, bit for bit.
    """

    def __init__(self, parameters: Mapping[str, Tensor], projections: Collection[Projection]) -> None:
        self._parameters = parameters
        # A tied head multiplies by the embeddings, whose name it then goes by.
        self._projections = {
            name: [projection for projection in projections if projection.weight is parameter]
            for name, parameter in parameters.items()
        }
        self._pristine: dict[str, Tensor] = {}
        self._sums: dict[str, Tensor] = {}
        self._summed: list[str] = []
        self._draft = Patch()
        # Parameters that may differ from their sum. A name leaves only after a whole write, so
        # the next call repairs whatever an error interrupted.
        self._stale: set[str] = set()
        self.held: object = None
        """Equal whenever the same patches and draft are held. None at first, and after an error."""

    def set(self, patches: Sequence[Patch], draft: Patch | None = None) -> None:
        """Hold these patches. A draft goes on top, and can be replaced without summing them again."""
        self.held = None
        patches = [patch for patch in patches if patch.names]
        digests = [patch.digest for patch in patches]
        if digests[: len(self._summed)] != self._summed:
            self._stale |= self._sums.keys()
            self._sums, self._summed = {}, []
        self.add(patches[len(self._summed) :], draft)

    @property
    def summed(self) -> list[str]:
        """The digests of the patches that `add` goes on from."""
        return list(self._summed)

    def add(self, patches: Sequence[Patch], draft: Patch | None = None) -> None:
        """Hold these on top of those that are summed."""
        self.held = None
        for patch in filter(lambda patch: patch.names, patches):
            sums = {name: self._add(name, patch) for name in patch.names}
            self._stale |= patch.names
            self._sums |= sums
            self._summed.append(patch.digest)
        draft = draft or Patch()
        self._stale |= {
            name
            for name in draft.names | self._draft.names
            if draft.low_rank.get(name) is not self._draft.low_rank.get(name)
            or draft.dense.get(name) is not self._draft.dense.get(name)
        }
        self._draft = draft
        for name in sorted(self._stale):
            if name in self._sums or name in draft.names:
                change = self._add(name, draft)
                self._write(name, self._pristine[name].to(change) + change)
            elif name in self._pristine:
                self._write(name, self._pristine[name])
            self._stale.remove(name)
        self.held = hash(tuple(self._summed)), draft if draft.names else None

    @contextmanager
    def replaced(self, values: Iterable[tuple[str, Tensor]]) -> Iterator[None]:
        """Hold these values meanwhile, such as rounded ones. Do not call `set` or `base` inside."""
        kept: dict[str, Tensor] = {}
        try:
            for name, value in values:
                kept.setdefault(name, self._parameters[name].to("cpu", copy=True))
                self._write(name, value)
            yield
        finally:
            for name, value in kept.items():
                self._write(name, value)

    def are_finite(self) -> bool:
        return all(bool(self._parameters[name].isfinite().all()) for name in self._pristine)

    def base(self, name: str) -> Tensor:
        """A parameter as it is at revision 0."""
        return self._pristine.get(name, self._parameters[name])

    def changes(self) -> dict[str, Tensor]:
        """The sum of the patches that are held, without the draft. Do not write to these tensors."""
        return dict(self._sums)

    def bytes_on(self, device: torch.device) -> int:
        """What the pristine copies and the sums take there."""
        kept = [*self._pristine.values(), *self._sums.values()]
        return sum(tensor.nbytes for tensor in kept if tensor.device == device)

    def _add(self, name: str, patch: Patch) -> Tensor:
        if name not in self._parameters:
            raise Refusal("wrong-model", f"The patch changes {name}, which this model does not have.")
        parameter = self._parameters[name]
        if name not in self._pristine:
            self._pristine[name] = parameter.to("cpu", copy=True)
        changes = [self._sums[name]] if name in self._sums else []
        if name in patch.low_rank:
            b, a = (factor.to(parameter.device).contiguous() for factor in patch.low_rank[name])
            transposed = any(projection.transposed for projection in self._projections[name])
            changes.append(a.T @ b.T if transposed else b @ a)
        if name in patch.dense:
            changes.append(patch.dense[name].to(parameter.device))
        for change in changes:
            if change.shape != parameter.shape:
                shapes = f"{list(change.shape)}, not {list(parameter.shape)}"
                raise Refusal("wrong-model", f"The patch has {name} as {shapes}.")
        return reduce(torch.add, changes)

    def _write(self, name: str, value: Tensor) -> None:
        for projection in self._projections[name]:
            projection.forget()
        self._parameters[name].copy_(value)
