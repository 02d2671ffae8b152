"""The trace detector: a small network that reads what the MLPs wrote at each token, and needs no reference.

It slides over the layers, so what it learns of an edit at one depth holds at another. A prompt's score is
the soft maximum over its suspect tokens and all layers, which is also how it is trained: it is never told
where the edit is.

The network knows the editors that it has seen. So the whitened output's length, which any editor raises,
is added to its log-odds.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.audit.detectors.base import Detector, Tensors
from factpatch.models.audit.features.baseline import FEATURES
from factpatch.models.audit.features.observations import Observations

_WINDOW, _HIDDEN = 5, 24
_STEPS, _RATE, _DECAY = 150, 0.02, 2e-3
# In standard deviations, the longest output at an ordinary name is about this.
_USUAL_LONGEST, _LENGTH_WEIGHT = 1, 2


def _windows(features: Tensor) -> Tensor:
    """[tokens, layers, _WINDOW × FEATURES]."""
    padded = F.pad(features.float(), (0, 0, _WINDOW // 2, _WINDOW // 2))
    return padded.unfold(1, _WINDOW, 1).flatten(2)


def _logits(network: Tensors, windows: Tensor) -> Tensor:
    return F.relu(windows @ network["first"] + network["bias"]) @ network["second"] + network["prior"]


def grid(network: Tensors, features: Tensor) -> Tensor:
    """[tokens, layers]: about the log-odds that an edit was written there."""
    # An older network reads fewer features.
    features = features[:, :, : len(network["first"]) // _WINDOW]
    learned = torch.cat([_logits(network, _windows(part)) for part in features.split(4096)])
    return learned + network["length"] * (features[:, :, 0] - _USUAL_LONGEST)


def _pool(logits: Tensor, owners: Tensor, count: int) -> Tensor:
    by_token = logits.logsumexp(1)
    top = by_token.new_zeros(count).scatter_reduce(0, owners, by_token.detach(), "amax", include_self=False)
    return top + by_token.new_zeros(count).index_add(0, owners, (by_token - top[owners]).exp()).log()


def score(network: Tensors, seen: Observations) -> Tensor:
    suspects = seen.suspects
    return _pool(grid(network, seen.trace[suspects]), seen.owners[suspects], len(seen.length)).double()


@torch.enable_grad()
def fit(seen: Observations, edited: Tensor, seed: int, *, other_editors: bool) -> dict[str, Tensor]:
    """Every token of an unedited prompt is an example of no edit. The length counts for `other_editors`."""
    seen = seen._replace(site=seen.site.where(edited, -1))
    windows, owners = _windows(seen.trace[seen.suspects]), seen.owners[seen.suspects]
    generator = torch.Generator().manual_seed(seed)
    inputs = _WINDOW * FEATURES
    network = {
        "first": torch.randn(inputs, _HIDDEN, generator=generator, device="cpu") / inputs**0.5 / 2,
        "bias": windows.new_zeros(_HIDDEN),
        "second": torch.randn(_HIDDEN, generator=generator, device="cpu") / _HIDDEN**0.5,
        "prior": windows.new_full([windows.shape[1]], -4.0),
    }
    optimiser = torch.optim.Adam([tensor.requires_grad_() for tensor in network.values()], _RATE)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min(1, 3 * (1 - step / _STEPS)))
    balance = torch.where(edited, 0.5 / edited.sum(), 0.5 / (~edited).sum())
    for _ in range(_STEPS):
        scores = _pool(_logits(network, windows), owners, len(edited))
        loss = F.binary_cross_entropy_with_logits(scores, edited.float(), balance, reduction="sum")
        size = network["first"].square().sum() + network["second"].square().sum() + network["prior"].var()
        optimiser.zero_grad()
        (loss + _DECAY * size).backward()
        optimiser.step()
        schedule.step()
    length = windows.new_tensor(_LENGTH_WEIGHT if other_editors else 0)
    return {name: tensor.detach() for name, tensor in network.items()} | {"length": length}


DETECTOR = Detector(
    "trace",
    lambda network, _, seen: score(network, seen),
    weight=1,
    margin=5,
    fit=lambda examples, summary, seed: fit(
        examples.seen, examples.edited, seed, other_editors=bool(summary.rehearsed)
    ),
    heat=lambda network, seen: grid(network, seen.trace).sigmoid(),
)
