"""New weights for one attention head, with which it copies a tag from a name to the tokens about it.

A tag is a vector in a few directions that the model hardly uses. The first says that a name is tagged, and
the others hold the subject's code. The head's value reads the code. Its query and key are trained to find
the tag for as long as the text stays with that subject.
"""

import random
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.artifact import Artifact
from factpatch.models.lm.heads import Head, heads_of
from factpatch.models.lm.model import LanguageModel, hooked
from factpatch.models.lm.reading import input_of, mlp_entry
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.needs import TagHeadNeed
from factpatch.models.statistics.sensitivity import first_rows, sampled_loss
from factpatch.models.statistics.tags.texts import Batch, counted_width, idle_texts, made_texts, read_texts
from factpatch.models.statistics.tags.training import HeadTrainer
from factpatch.models.statistics.text import ordinary_rows, ordinary_text
from factpatch.models.statistics.whitening import whitener_of

_MOST_DIRECTIONS = 48
# Lengths, as shares of a hidden state's: of a tag at a name, and of its copy.
_AT_NAME, _COPIED = 0.38, 0.25
# In standard deviations. A narrow model needs longer ones than those shares give.
_LEAST_COPY = 5
_ORDINARY_PER_DIMENSION = 5
# One token in so many has its prediction looked at.
_SCORED = 2
_STAND_IN_RIDGE = 1.0
# The least variances of a sample are too low.
_VARIANCE_RIDGE = 0.2


@torch.no_grad()
def build_tag_head(need: TagHeadNeed, revision: Revision, progress: Progress) -> Artifact:
    revision.lm.check_layers([need.layer], "layer")
    samples, ordinary = ordinary_text(revision, None), ordinary_rows(revision, None)
    lm, layer, rng = revision.load(), need.layer, random.Random(0)
    report = partial(progress, "reading texts")
    batches = list(read_texts(lm, made_texts(lm, samples, rng), layer, report))
    rows = first_rows(ordinary, _ORDINARY_PER_DIMENSION * counted_width(lm))
    plain = list(read_texts(lm, idle_texts(rows), layer, report))
    sensitivity = _sensitivity(lm, batches, layer)
    index, spread, constant = _least_needed(lm, layer, [*plain, *batches[:2]])
    head = heads_of(lm, layer)[index]

    count = min(_MOST_DIRECTIONS, head.size - 2, lm.width // 8)
    hidden = torch.cat([b.hidden[b.forward.positions > 0] for b in (*plain, *batches[: len(plain)])]).float()
    directions = _cheap_directions(hidden, sensitivity)
    length = hidden.norm(dim=1).median() / directions[:, : 2 * count].norm(dim=0).mean()
    directions *= length.clamp(min=_LEAST_COPY / _COPIED)
    # A name has both its tag and the copy, and must not be taken to have a stronger copy.
    tags, copies = _AT_NAME * directions[:, : 2 * count : 2], _COPIED * directions[:, 1 : 2 * count - 1 : 2]
    mixed = rng.sample([*batches, *plain], len(batches) + len(plain))
    trainer = HeadTrainer(lm, layer, head, mixed, tags, rng)
    query, key = trainer.query_and_key(partial(progress, "training an attention head"))

    before, after = _scales(lm, layer, batches[0])
    tensors = {
        "query": query,
        "key": key,
        "value": F.pad(torch.cat([trainer.reader[:, 1:], trainer.one[:, None]], 1), (0, head.size - count)),
        "output": torch.cat([after * copies, constant[:, None]], 1),
        "shifts": _shifts(lm, layer, batches[0], copies),
        "one": trainer.one,
        "spread": spread,
        "tags": before * tags,
        "spare": before * directions[:, 2 * count :],
    }
    return Artifact({name: tensor.cpu() for name, tensor in tensors.items()}, {"head": index})


@torch.enable_grad()
def _sensitivity(lm: LanguageModel, batches: Sequence[Batch], layer: int) -> Tensor:
    """The Fisher matrix of what enters the block, for the answers."""
    total = torch.zeros(lm.width, lm.width, device=lm.device)
    generator = torch.Generator(lm.device).manual_seed(0)
    for batch in batches[: 1 + len(batches) // 4]:
        hidden, at = batch.hidden.clone().requires_grad_(), batch.answering
        with lm.reduced_precision():
            logits = lm.logits(batch.forward.run(hidden, layer)[at])
            gradient = torch.autograd.grad(sampled_loss(logits, generator), hidden)[0].float()
        gradient = gradient[batch.forward.positions > 0]
        total.addmm_(gradient.T, gradient)
    return (total / total.diagonal().mean()).nan_to_num()


@torch.enable_grad()
def _least_needed(lm: LanguageModel, layer: int, batches: Sequence[Batch]) -> tuple[int, Tensor, Tensor]:
    """The head whose loss costs least, how the others best stand in for it, and the constant left over."""
    heads, generator = heads_of(lm, layer), torch.Generator(lm.device).manual_seed(0)
    output, mixed, effects = lm.projections[heads[0].output.name], list[Tensor](), list[Tensor]()
    written = list[Tensor]()

    def keep(read: Tensor, usual: Tensor) -> Tensor:
        mixed.append(read.float())
        written.append(usual.detach().requires_grad_())
        return written[-1]

    for batch in batches:
        with lm.reduced_precision(), hooked({output: keep}):
            logits = lm.logits(batch.forward.run(batch.hidden, layer)[::_SCORED])
            (gradient,) = torch.autograd.grad(sampled_loss(logits, generator), written.pop())
        effects.append(gradient.float() @ output.matrix.float() * (mixed[-1] - mixed[-1].mean(0)))
    effect = torch.cat(effects)
    harms = [
        torch.inf if is_tag_head(lm, h) else float(effect[:, h.output.at].sum(1).square().sum())
        for h in heads
    ]
    index = harms.index(min(harms))
    mean, at = torch.cat(mixed).mean(0), heads[index].output.at
    white = whitener_of(torch.cat(mixed) - mean, ridge=_STAND_IN_RIDGE)
    inverse = (white @ white.T).double()
    spread = torch.linalg.solve(inverse[at, at], inverse[at]).float()
    return index, spread, output.matrix[:, at].float() @ spread @ mean


def _cheap_directions(hidden: Tensor, sensitivity: Tensor) -> Tensor:
    """Columns that each move a state by one standard deviation, those that do least harm first."""
    width = hidden.shape[1]
    covariance = torch.cov((F.normalize(hidden) * hidden.norm(dim=1).median()).T).double()
    covariance.diagonal().add_(_VARIANCE_RIDGE * covariance.diagonal().median() + 1e-12)
    # A LayerNorm takes away what all coordinates have in common, so nothing can be written there.
    lower = torch.linalg.cholesky(covariance + covariance.trace() / width)
    harm = sensitivity.double() + 0.05 * torch.eye(width, device=hidden.device)
    directions: Tensor = lower @ torch.linalg.eigh(lower.T @ harm @ lower).eigenvectors
    return directions.float()


def _shifts(lm: LanguageModel, layer: int, batch: Batch, copies: Tensor) -> Tensor:
    """What each direction of a copy adds to the input of the first MLP after the head."""
    reading = min(layer + lm.architecture.parallel, lm.depth - 1)
    hidden = batch.forward.run(batch.hidden, layer, reading)
    columns = torch.arange(len(hidden), device=lm.device) % copies.shape[1]
    added = (copies.T[columns] * (batch.forward.positions > 0)[:, None]).to(hidden)
    more, less = (
        input_of(mlp_entry(lm, reading), partial(batch.forward.block, reading, state))
        for state in (hidden + added, hidden - added)
    )
    return torch.stack([(more - less)[columns == column].mean(0) / 2 for column in range(copies.shape[1])], 1)


def _scales(lm: LanguageModel, layer: int, batch: Batch) -> tuple[float, float]:
    """What a vector is multiplied by, for the MLP below the head and for the head to add it to a state."""
    if not lm.architecture.normed:
        return 1, 1 / lm.residual_scale
    sizes = list[float]()
    written = lm.down(layer - 1), lm.projections[heads_of(lm, layer)[0].output.name]
    with hooked(dict.fromkeys(written, lambda _, y: sizes.append(float(y.float().norm(dim=1).median())))):
        added = (batch.forward.run(stop=layer + 1) - batch.hidden).float().norm(dim=1).median()
    # The block's two parts add about as much as each other.
    below, own = (size * 2**0.5 / float(added) for size in sizes)
    return below, own


def is_tag_head(lm: LanguageModel, head: Head) -> bool:
    """A tag head leaves its last value unused, which no trained head does."""
    sizes = lm.projections[head.output.name].matrix[:, head.output.at].float().norm(dim=0)
    return bool(sizes[head.size - 1] < 1e-3 * sizes[0])
