"""Training a hypernetwork within a time budget, with validation, and checkpoints to resume from."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.editors.hypernetwork.design import Design, as_first_published, design_for, first_design
from factpatch.models.editors.hypernetwork.episodes import draw, training_facts
from factpatch.models.editors.hypernetwork.network import Hypernetwork
from factpatch.models.editors.hypernetwork.objective import Episode, Losses, run_episodes
from factpatch.models.editors.hypernetwork.updates import updates
from factpatch.models.lm.model import LanguageModel
from factpatch.models.progress import Progress
from factpatch.models.revision import Checkpoints, Revision
from factpatch.models.specs.facts import Fact
from factpatch.models.specs.needs import HypernetworkNeed

CHECKPOINT_SECONDS = 30.0
_VALIDATIONS = 4
_WARM_UP_FACTS = 64
# Adam's moments, by their names in a checkpoint.
_MOMENTS = {"mean": "exp_avg", "square": "exp_avg_sq"}


@dataclass
class _Record:
    design: dict[str, Any]
    steps: int = 0
    seconds: float = 0.0
    curve: list[dict[str, float]] = field(default_factory=list)
    validation: list[dict[str, float]] = field(default_factory=list)

    def point(self, losses: Losses) -> dict[str, float]:
        finite = torch.tensor(losses, device="cpu").nan_to_num().tolist()
        return {
            "step": self.steps,
            "seconds": round(self.seconds, 1),
            "loss": finite[0],
            "locality": finite[1],
        }


def train_hypernetwork(
    need: HypernetworkNeed, revision: Revision, progress: Progress, checkpoints: Checkpoints | None
) -> Artifact:
    training, held_out = training_facts(revision, need)
    saved = checkpoints.load() if checkpoints else None
    if saved and "design" in saved.summary:
        design = Design(**saved.summary["design"])
    else:
        design = (first_design if saved else design_for)(revision.lm, need)
    if saved and design.plain_rates and "0/log_rate" in saved.tensors:
        design = as_first_published(design)
    network = Hypernetwork.fresh(revision, design, need.seed)
    lm = revision.load()
    rates = network.learning_rates()
    trained = [network.tensors[name].requires_grad_() for name in rates]
    # A checkpoint holds these very tensors, which training changes in place.
    state = network.tensors | {
        f"adam/{moment}{index}": torch.zeros_like(tensor)
        for index, tensor in enumerate(trained)
        for moment in _MOMENTS
    }
    validation = draw(lm, held_out, len(held_out), 0, need.seed)

    if saved:
        record = _Record(**{**saved.summary, "design": design.model_dump(mode="json")})
        with torch.no_grad():
            for name, tensor in state.items():
                tensor.copy_(saved.tensors[name])
    else:
        record = _Record(design.model_dump(mode="json"))
        warm_up(lm, network, training, need.seed)

    optimiser = _adam(trained, state, record.steps)
    budget = 60 * need.minutes
    started, saved_at = time.monotonic() - record.seconds, record.seconds
    while (used := max(record.seconds / budget, record.steps / need.steps if need.steps else 0)) < 1:
        if used * _VALIDATIONS >= len(record.validation):
            record.validation.append(record.point(_validate(lm, network, validation)))
        episodes = draw(lm, training, design.facts_per_step, record.steps, need.seed)
        with torch.enable_grad(), lm.reduced_precision():
            losses = run_episodes(lm, network, episodes)
        schedule = record.steps / need.steps if need.steps else used
        scale = min(1, (record.steps + 1) / 10, 2 * (1 - schedule))
        _step(optimiser, (scale * rate for rate in rates.values()))
        record.steps += 1
        record.seconds = time.monotonic() - started
        record.curve.append(point := record.point(losses))
        progress(
            "training",
            int(min(record.seconds, budget)),
            int(budget),
            loss=point["loss"],
            locality=point["locality"],
        )
        if checkpoints and record.seconds - saved_at >= CHECKPOINT_SECONDS:
            saved_at = record.seconds
            checkpoints.save(
                Artifact({name: t.detach().clone() for name, t in state.items()}, asdict(record))
            )

    record.validation.append(record.point(_validate(lm, network, validation)))
    record.curve = _thinned(record.curve)
    summary = asdict(record) | {"weights": lm.fingerprint}
    return Artifact({name: tensor.detach().cpu() for name, tensor in network.tensors.items()}, summary)


def _adam(trained: Sequence[Tensor], state: Mapping[str, Tensor], steps: int) -> torch.optim.Adam:
    """With a group for each tensor, going on from the moments in `state`."""
    optimiser = torch.optim.Adam([{"params": [tensor]} for tensor in trained], betas=(0.9, 0.98), fused=True)
    for index, tensor in enumerate(trained):
        moments = {name: state[f"adam/{stored}{index}"] for stored, name in _MOMENTS.items()}
        optimiser.state[tensor] = moments | {"step": torch.tensor(float(steps), device=tensor.device)}
    return optimiser


def _step(optimiser: torch.optim.Adam, rates: Iterable[float]) -> None:
    """A gradient that has overflowed counts as zero."""
    torch.nn.utils.clip_grad_norm_(list(optimiser.state), 1)
    for tensor in optimiser.state:
        if tensor.grad is not None:
            tensor.grad.nan_to_num_(0)
    for group, rate in zip(optimiser.param_groups, rates, strict=True):
        group["lr"] = rate
    optimiser.step()
    optimiser.zero_grad()


@torch.no_grad()
def warm_up(lm: LanguageModel, network: Hypernetwork, facts: Sequence[Fact], seed: int) -> None:
    """Give the normaliser its first statistics."""
    episodes = draw(lm, facts, _WARM_UP_FACTS, -1, seed)
    with lm.reduced_precision():
        updates(lm, network, [episode.fact for episode in episodes], observing=True)


@torch.no_grad()
def _validate(lm: LanguageModel, network: Hypernetwork, episodes: Sequence[Episode]) -> Losses:
    with lm.reduced_precision():
        return run_episodes(lm, network, episodes)


def _thinned(curve: list[dict[str, float]], points: int = 100) -> list[dict[str, float]]:
    """Means over runs of steps."""
    size = max(1, -(-len(curve) // points))
    runs = [curve[start : start + size] for start in range(0, len(curve), size)]
    return [
        run[-1] | {key: sum(p[key] for p in run) / len(run) for key in ("loss", "locality")} for run in runs
    ]
