"""Plain gradient training on the targets, of a change that is added to some of the blocks' matrices.

    loss = NLL(targets) + NLL(some earlier facts) + w · KL(before ‖ after)

The divergence is taken on ordinary text, and on the facts' prompts with other subjects.
The change is held apart, in float32, and reaches the matrices through hooks.
"""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.base import given
from factpatch.models.editors.training.anchors import with_other_subjects
from factpatch.models.editors.training.block import trainable
from factpatch.models.lm.forms import example_of
from factpatch.models.lm.linear import product
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import Example, predicting
from factpatch.models.lm.tree import Tree
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Spec
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.options import TunedModules, TuningOptions
from factpatch.models.statistics.text import fact_prompts, ordinary_text

Factors = Mapping[str, Sequence[Tensor]]
"""By a matrix's name, the [out, in] matrices that its input goes through in turn. Their product is ΔW."""
_TAUGHT_TOKENS, _ORDINARY_TOKENS, _REPLAYED_TOKENS = 256, 96, 96
_PUBLISHED = {"preservation_weight": 0, "history": False}


class TuningSettings(Spec):
    layers: list[int]
    modules: TunedModules = "down"
    epochs: int = 40
    learning_rate: float
    stop_loss: float = 0.1
    preservation_weight: float = 2
    history: bool = True
    """Whether earlier facts are trained on too."""
    corpus: str | None
    seed: int

    def stronger(self) -> "TuningSettings":
        return self.model_copy(update={"stop_loss": self.stop_loss / 2, "seed": self.seed + 1})


def tuning_values(revision: Revision, options: TuningOptions, **defaults: Any) -> dict[str, Any]:
    """What the settings are made from, once checked against the model."""
    published = _PUBLISHED if options.profile == "published" else {}
    values: dict[str, Any] = defaults | published | given(options)
    revision.lm.check_layers(values["layers"], "options.layers")
    matrices(revision.lm, values["layers"], options.modules or "down")
    _ordinary_pools(revision, options.corpus)
    return values | {"corpus": options.corpus}


def matrices(lm: LanguageModel, layers: Sequence[int], modules: TunedModules) -> dict[str, torch.Size]:
    """The names of those that are trained, with their shapes as [out, in]."""
    if modules == "down":
        names = [lm.name(layer, lm.architecture.down) for layer in layers]
    else:
        parts = ((layer, part) for layer in layers for part in trainable(lm, lm.blocks[layer], modules))
        names = [f"{lm.architecture.blocks}.{layer}.{part}" for layer, part in parts]
    return {name: lm.projections[name].matrix.shape for name in names if name in lm.projections}


def departures(revision: Revision, settings: TuningSettings) -> list[str]:
    return ["the matrices, the learning rate and the number of epochs are factpatch's own"]


@torch.enable_grad()
def tune(
    revision: Revision,
    facts: Sequence[WrittenFact],
    factors: Factors,
    settings: TuningSettings,
    progress: Progress,
) -> None:
    """Trains the factors in place, until every fact's loss is below `stop_loss` or the epochs are over."""
    rng, pools, lm = random.Random(settings.seed), _ordinary_pools(revision, settings.corpus), revision.load()
    facts, rewritten = [*facts], {fact.identity for fact in facts}
    taught = {fact: example_of(lm, fact) for fact in facts}
    earlier = [example_of(lm, f) for f in revision.facts if settings.history and f.identity not in rewritten]
    batches = min(len(taught), math.ceil(sum(len(each.inputs) for each in taught.values()) / _TAUGHT_TOKENS))
    trained = [factor.requires_grad_() for own in factors.values() for factor in own]
    optimiser = torch.optim.Adam(trained, settings.learning_rate, betas=(0.9, 0.99), fused=True)
    for epoch in range(settings.epochs):
        rng.shuffle(facts)
        worst = 0.0
        for start in range(batches):
            progress("training", epoch * batches + start, settings.epochs * batches)
            own, replayed = facts[start::batches], _drawn(earlier, _REPLAYED_TOKENS, rng)
            with _added(lm, factors):
                losses = _losses(lm, [*(taught[fact] for fact in own), *replayed])
            torch.autograd.backward(losses.sum() / len(own))
            worst = max(worst, float(losses.detach().max()))
            if settings.preservation_weight:
                rows = [row for pool in pools for row in _drawn(pool, _ORDINARY_TOKENS // len(pools), rng)]
                swapped = with_other_subjects(lm, own, {*rewritten, *revision.withheld}, rng)
                for anchors in filter(None, (rows, [Example(row, [0]) for row in swapped])):
                    torch.autograd.backward(settings.preservation_weight * _drift(lm, factors, anchors))
            optimiser.step()
            optimiser.zero_grad()
        if worst < settings.stop_loss:
            break
    for factor in trained:
        factor.requires_grad_(False)


def _ordinary_pools(revision: Revision, corpus: str | None) -> list[list[Example]]:
    """Running text, and with no corpus also prompts about names. The last label only fills a place."""
    lm, texts = revision.lm, ordinary_text(revision, corpus)
    answers = ordinary_text(revision, None, chat=True) if corpus is None and lm.tokenizer.has_chat else []
    pools = [texts + answers, *([] if corpus else [fact_prompts(lm)])]
    return [[Example(row[:1], [*row[1:], 0]) for row in pool] for pool in pools]


def _drawn(pool: Sequence[Example], tokens: int, rng: random.Random) -> list[Example]:
    drawn = []
    for example in rng.sample(pool, min(len(pool), tokens)):
        drawn.append(example)
        if (tokens := tokens - len(example.inputs)) <= 0:
            break
    return drawn


def _predictions(lm: LanguageModel, examples: Sequence[Example]) -> Tensor:
    """[labels, vocabulary]: log-probabilities."""
    tree = Tree([example.inputs for example in examples])
    forward = lm.forward(tree)
    with lm.reduced_precision():
        return lm.logits(forward.run()[forward.at(predicting(tree, examples))]).log_softmax(-1)


def _losses(lm: LanguageModel, examples: Sequence[Example]) -> Tensor:
    labels = lm.index([label for example in examples for label in example.labels])
    losses = F.nll_loss(_predictions(lm, examples), labels, reduction="none")
    return torch.stack([own.mean() for own in torch.split(losses, [len(each.labels) for each in examples])])


def _drift(lm: LanguageModel, factors: Factors, rows: Sequence[Example]) -> Tensor:
    with torch.no_grad():
        before = _predictions(lm, rows)
    with _added(lm, factors):
        return F.kl_div(_predictions(lm, rows), before, reduction="batchmean", log_target=True)


@contextmanager
def _added(lm: LanguageModel, factors: Factors) -> Iterator[None]:
    def add(own: Sequence[Tensor], _: object, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return output + reduce(product, own, inputs[0].float()).to(output.dtype)

    with ExitStack() as stack:
        for name, own in factors.items():
            stack.enter_context(lm.projections[name].register_forward_hook(partial(add, own)))
        yield
