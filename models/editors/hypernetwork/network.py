"""The hypernetwork: [k, g] is normalised, passes two residual low-rank blocks, and splits into k̃ and g̃."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from factpatch.models.editors.hypernetwork.design import Design
from factpatch.models.editors.hypernetwork.signals import Signal
from factpatch.models.revision import Revision
from factpatch.models.statistics.keys import whitener

_BLOCKS = 2
_RUNNING = ("count", "mean", "variance", "size")


class Prediction(NamedTuple):
    """One matrix's, with a row for each token. Keys are whitened where the design says so."""

    keys: Tensor
    new_keys: Tensor  # k̃
    new_gradients: Tensor  # g̃
    rate: Tensor  # α or η
    ridge: Tensor  # λ
    whitener: Tensor | None  # L⁻¹, [in, in]


class Hypernetwork:
    """Plain named tensors. Matrices of one shape and kind share the low-rank factors, and nothing else."""

    def __init__(self, revision: Revision, design: Design, tensors: Mapping[str, Tensor]) -> None:
        device = revision.lm.device
        self.design = design
        self.tensors = {name: tensor.to(device, copy=True) for name, tensor in tensors.items()}
        statistics = revision.supplies.get(design.statistics) if design.statistics else None
        self._whiteners = [
            whitener(statistics, m.layer, device) if statistics else None for m in design.matrices
        ]

    @staticmethod
    def fresh(revision: Revision, design: Design, seed: int) -> "Hypernetwork":
        """The identity, since each block's second factor is zero."""
        generator = torch.Generator("cpu").manual_seed(seed)
        tensors: dict[str, Tensor] = {}
        with torch.device("cpu"):
            for index, matrix in enumerate(design.matrices):
                outputs, inputs = revision.lm.projections[matrix.name].matrix.shape
                size = inputs + outputs
                own = {"count": torch.zeros(()), "mean": torch.zeros(size), "variance": torch.zeros(size)}
                own |= {"size": torch.zeros(()), "log_ridge": torch.zeros(())}
                own |= (
                    {"rate": torch.tensor(matrix.rate)}
                    if design.plain_rates
                    else {"log_rate": torch.zeros(())}
                )
                for block in range(_BLOCKS):
                    own |= {f"scale{block}": torch.ones(size), f"shift{block}": torch.zeros(size)}
                    first = torch.randn(size, design.rank, generator=generator) / outputs**0.5
                    # The key's many coordinates would drown out the gradient, which says what to write.
                    first[:inputs] *= 0.25 * (outputs / inputs) ** 0.5
                    shared = f"{matrix.tokens}-{inputs}-{outputs}/{block}"
                    tensors |= {f"{shared}/first": first, f"{shared}/second": torch.zeros(design.rank, size)}
                    tensors[f"{shared}/bias"] = torch.zeros(size)
                tensors |= {f"{index}/{name}": tensor for name, tensor in own.items()}
        return Hypernetwork(revision, design, tensors)

    def learning_rates(self) -> dict[str, float]:
        """For each tensor that is trained."""
        base, scalar = self.design.learning_rate, self.design.rate_learning_rate
        special = dict.fromkeys(("rate", "log_rate", "log_ridge"), scalar)
        # A step of the first factor is summed over many more coordinates than one of the second.
        special["first"] = base if self.design.plain_rates else base / 10
        kinds = {name: name.rpartition("/")[2] for name in sorted(self.tensors)}
        return {name: special.get(kind, base) for name, kind in kinds.items() if kind not in _RUNNING}

    @torch.no_grad()
    def observe(self, signals: list[Signal]) -> None:
        """Add to the normaliser's running statistics. Only training does."""
        for index, signal in enumerate(signals):
            rows = torch.cat([self._whiten(index, signal.keys), signal.gradients], dim=1)
            count, mean, variance, size = (self.tensors[f"{index}/{name}"] for name in _RUNNING)
            count += len(rows)
            share, gap = len(rows) / count, rows.mean(0) - mean
            variance.lerp_(rows.var(0, correction=0) + (1 - share) * gap**2, share)
            mean += share * gap
            size.lerp_(signal.sizes.mean(), share)

    def predict(self, index: int, signal: Signal) -> Prediction:
        matrix, tensors = self.design.matrices[index], self.tensors
        keys = self._whiten(index, signal.keys)
        inputs, outputs = keys.shape[1], signal.gradients.shape[1]
        mean = tensors[f"{index}/mean"]
        # A floor for each half, or a coordinate that has not varied yet would be blown up.
        halves = zip(
            tensors[f"{index}/variance"].split([inputs, outputs]), mean.split([inputs, outputs]), strict=True
        )
        spread = torch.cat([(v + 1e-3 * (v + m**2).mean() + 1e-30).sqrt() for v, m in halves])
        y = (torch.cat([keys, signal.gradients], dim=1) - mean) / spread
        for block in range(_BLOCKS):
            shared = f"{matrix.tokens}-{inputs}-{outputs}/{block}"
            inner = y @ tensors[f"{shared}/first"] @ tensors[f"{shared}/second"] + tensors[f"{shared}/bias"]
            scale, shift = tensors[f"{index}/scale{block}"], tensors[f"{index}/shift{block}"]
            # clamp, unlike ReLU, has a gradient at exactly zero, which is where the network starts.
            if self.design.variant.scales_first:
                y = y + (scale * inner + shift).clamp(min=-self.design.lift)
            else:
                y = y + scale * inner.clamp(min=-self.design.lift) + shift
        new_keys, new_gradients = y.split([inputs, outputs], dim=1)
        plain, ridge = self.design.plain_rates, tensors[f"{index}/log_ridge"].exp()
        rate = tensors[f"{index}/rate"] if plain else matrix.rate * tensors[f"{index}/log_rate"].exp()
        if self._whiteners[index] is not None:
            new_keys = new_keys * spread[:inputs] + mean[:inputs]
            rate, ridge = rate * tensors[f"{index}/size"], ridge * 0.1 * inputs
        return Prediction(keys, new_keys, new_gradients, rate, ridge, self._whiteners[index])

    def _whiten(self, index: int, keys: Tensor) -> Tensor:
        inverse = self._whiteners[index]
        return keys if inverse is None else keys @ inverse.T
