"""The hypernetwork: [k, g] is normalised, passes two residual low-rank blocks, and splits into k̃ and g̃."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.editors.hypernetwork.design import Design
from factpatch.models.editors.hypernetwork.signals import Signal
from factpatch.models.lm.linear import Projection, product
from factpatch.models.lm.model import LanguageModel
from factpatch.models.revision import Revision
from factpatch.models.statistics.keys import whitener
from factpatch.models.statistics.sensitivity import basis

_BLOCKS = 2
_RUNNING = ("count", "mean", "variance", "size")


class Prediction(NamedTuple):
    """One matrix's, with a row for each token. Keys are whitened where the design says so."""

    keys: Tensor
    new_keys: Tensor  # k̃
    new_gradients: Tensor  # g̃
    rate: Tensor  # α or η
    ridge: Tensor  # λ
    plain: Projection | None  # from weights for whitened keys to weights for the keys themselves


class _Whitening(NamedTuple):
    """L⁻¹ and its transpose, on the model's own kernels."""

    keys: Projection
    weights: Projection

    @staticmethod
    def of(statistics: Artifact, layer: int, lm: LanguageModel) -> "_Whitening":
        both = partial(Projection, whitener(statistics, layer, lm.device), None, copies=lm.head.copies)
        key = "whitening", layer, lm.device, lm.head.copies
        return statistics.derive(key, lambda: _Whitening(both(transposed=False), both(transposed=True)))


class Hypernetwork:
    """Plain named tensors. Matrices of one shape and kind share the low-rank factors, and nothing else."""

    def __init__(self, revision: Revision, design: Design, tensors: Mapping[str, Tensor]) -> None:
        device = revision.lm.device
        self.design = design
        self.tensors = {name: tensor.to(device, copy=True) for name, tensor in tensors.items()}
        statistics = revision.supplies.get(design.statistics) if design.statistics else None
        self._whiteners = [
            _Whitening.of(statistics, m.layer, revision.lm) if statistics else None for m in design.matrices
        ]
        self.bases: dict[str, Tensor] = {}
        """By matrix, the coordinates of its gradients. See `statistics.sensitivity`."""
        if design.sensitivity:
            sensitivity = revision.supplies.get(design.sensitivity)
            self.bases = {m.name: basis(sensitivity, [m.layer], device) for m in design.matrices}

    @staticmethod
    def fresh(revision: Revision, design: Design, seed: int) -> "Hypernetwork":
        """The identity, since each block's second factor is zero."""
        generator = torch.Generator("cpu").manual_seed(seed)
        tensors: dict[str, Tensor] = {}
        with torch.device("cpu"):
            for index, matrix in enumerate(design.matrices):
                outputs, inputs = revision.lm.projections[matrix.name].matrix.shape
                size = inputs + outputs
                own = {"count": torch.zeros(()), "mean": torch.zeros(size), "variance": torch.ones(size)}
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
    def observe(self, index: int, signal: Signal) -> None:
        """Add to the normaliser's running statistics. Only training does."""
        rows = torch.cat([self._whiten(index, signal.keys), signal.gradients], dim=1)
        count, mean, variance, size = (self.tensors[f"{index}/{name}"] for name in _RUNNING)
        count += len(rows)
        share, gap = len(rows) / count, rows.mean(0) - mean
        variance.lerp_(rows.var(0, correction=0) + (1 - share) * gap**2, share)
        mean += share * gap
        size.lerp_(signal.sizes.mean(), share)

    def predict(self, index: int, signal: Signal) -> Prediction:
        matrix, tensors, whitening = self.design.matrices[index], self.tensors, self._whiteners[index]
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
            inner = (
                product(product(y, tensors[f"{shared}/first"].T), tensors[f"{shared}/second"].T)
                + tensors[f"{shared}/bias"]
            )
            scale, shift = tensors[f"{index}/scale{block}"], tensors[f"{index}/shift{block}"]
            # clamp, unlike ReLU, has a gradient at exactly zero, which is where the network starts.
            if self.design.variant.scales_first:
                y = y + (scale * inner + shift).clamp(min=-self.design.lift)
            else:
                y = y + scale * inner.clamp(min=-self.design.lift) + shift
        new_keys, new_gradients = y.split([inputs, outputs], dim=1)
        plain, ridge = self.design.plain_rates, tensors[f"{index}/log_ridge"].exp()
        rate = tensors[f"{index}/rate"] if plain else matrix.rate * tensors[f"{index}/log_rate"].exp()
        if whitening:
            new_keys = new_keys * spread[:inputs] + mean[:inputs]
            ridge = ridge * 0.1 * inputs
        if self.bases:
            steps = (new_gradients * spread[inputs:] + mean[inputs:]) * signal.sizes[:, None]
            new_gradients = steps @ self.bases[matrix.name].T
        elif whitening:
            rate = rate * tensors[f"{index}/size"]
        return Prediction(keys, new_keys, new_gradients, rate, ridge, whitening and whitening.weights)

    def _whiten(self, index: int, keys: Tensor) -> Tensor:
        whitening = self._whiteners[index]
        return whitening.keys.forward(keys) if whitening else keys
