"""A change of weights, with the record of where each fact was written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact

Owners = Mapping[tuple[int, int], Sequence[str]]
"""By layer and index, the facts that a neuron was taken over for. It is free again when there are none."""


class LowRank(NamedTuple):
    """ΔW = b·a, for W as [out, in] however the module stores it."""

    b: Tensor  # [out, rank]
    a: Tensor  # [rank, in]


@dataclass(frozen=True, eq=False)
class Sites:
    """The keys at which one solve wrote its facts, a row for each subject."""

    facts: list[list[str]]
    """The identities of the facts that share each row."""
    keys: Mapping[int, Tensor]  # by layer, [rows, d_k]
    values: Tensor  # [rows, d]: what the last layer was meant to give


@dataclass(frozen=True, eq=False)
class Patch:
    """Changes by parameter name, in float32. A parameter may have both kinds."""

    low_rank: Mapping[str, LowRank] = field(default_factory=dict)
    dense: Mapping[str, Tensor] = field(default_factory=dict)
    sites: tuple[Sites, ...] = ()
    neurons: Owners = field(default_factory=dict)

    def __add__(self, later: "Patch") -> "Patch":
        low_rank, dense = {**self.low_rank, **later.low_rank}, {**self.dense, **later.dense}
        for name in self.low_rank.keys() & later.low_rank.keys():
            first, second = self.low_rank[name], later.low_rank[name]
            low_rank[name] = LowRank(torch.cat([first.b, second.b], 1), torch.cat([first.a, second.a]))
        for name in self.dense.keys() & later.dense.keys():
            dense[name] = self.dense[name] + later.dense[name]
        return Patch(low_rank, dense, self.sites + later.sites, {**self.neurons, **later.neurons})

    @property
    def names(self) -> set[str]:
        return {*self.low_rank, *self.dense}

    @cached_property
    def digest(self) -> str:
        return self.artifact().digest

    def to_bytes(self) -> bytes:
        return self.artifact().to_bytes()

    def artifact(self) -> Artifact:
        tensors = {f"dense/{name}": change for name, change in self.dense.items()}
        for name, (b, a) in self.low_rank.items():
            tensors |= {f"b/{name}": b, f"a/{name}": a}
        for index, sites in enumerate(self.sites):
            tensors[f"values/{index}"] = sites.values
            tensors |= {f"keys/{index}/{layer}": keys for layer, keys in sites.keys.items()}
        neurons = [[*place, list(facts)] for place, facts in sorted(self.neurons.items())]
        # Left out where there are none, so that older patches keep their digests.
        extra = {"neurons": neurons} if neurons else {}
        return Artifact(tensors, {"sites": [sites.facts for sites in self.sites], **extra})

    @staticmethod
    def from_bytes(data: bytes, digest: str | None = None) -> "Patch":
        """A caller that has checked the data's SHA-256 gives it, to spare computing it again."""
        return Patch.from_artifact(Artifact.from_bytes(data), digest)

    @staticmethod
    def from_artifact(stored: Artifact, digest: str | None = None) -> "Patch":
        folders: dict[str, dict[str, Tensor]] = {"a": {}, "b": {}, "dense": {}}
        for path, tensor in stored.tensors.items():
            folder, _, name = path.rpartition("/")
            folders.setdefault(folder, {})[name] = tensor
        sites = tuple(
            Sites(
                facts,
                {int(layer): keys for layer, keys in folders[f"keys/{index}"].items()},
                folders["values"][str(index)],
            )
            for index, facts in enumerate(stored.summary["sites"])
        )
        low_rank = {name: LowRank(b, folders["a"][name]) for name, b in folders["b"].items()}
        neurons = {(layer, index): tuple(facts) for layer, index, facts in stored.summary.get("neurons", ())}
        patch = Patch(low_rank, folders["dense"], sites, neurons)
        if digest:
            vars(patch)["digest"] = digest
        return patch
