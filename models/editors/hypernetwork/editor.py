"""Editing with a trained hypernetwork: a few gradients, and no search."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch

from factpatch.models.artifact import Artifact
from factpatch.models.editors.base import Editor, Rehearsal
from factpatch.models.editors.hypernetwork.design import Design, design_for
from factpatch.models.editors.hypernetwork.network import Hypernetwork
from factpatch.models.editors.hypernetwork.updates import updates
from factpatch.models.lm.patch import LowRank, Patch
from factpatch.models.memory import Part, of_changes, of_solving
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Refusal, Spec
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.needs import HypernetworkNeed
from factpatch.models.specs.options import HypernetworkMethod, HypernetworkOptions


class HypernetworkSettings(Spec):
    hypernetwork: str | HypernetworkNeed
    digest: str
    """Tells which one it was, where the newest was taken."""
    batch: int
    strength: float
    trained_steps: int

    def stronger(self) -> "HypernetworkSettings":
        """Another gradient, from where the last one led, is the only way to push harder."""
        return self


def _find(revision: Revision, which: str | HypernetworkNeed) -> Artifact:
    return revision.supplies.trained(which) if isinstance(which, str) else revision.supplies.get(which)


def hypernetwork_editor(method: HypernetworkMethod, *, strength: float, rehearsal: Rehearsal) -> Editor:
    """`strength` is for stored networks of the first default design, which overshoots."""
    return Editor(
        method,
        predict_patch,
        options=HypernetworkOptions,
        resolve=partial(_resolve, method, strength),
        stronger=HypernetworkSettings.stronger,
        needs_training=True,
        rehearsal=replace(rehearsal, untrained=partial(_untrained, method)),
        memory=partial(_memory, method),
        departures=_departures,
        warnings=_warnings,
    )


def _chosen(
    method: HypernetworkMethod, revision: Revision, options: HypernetworkOptions
) -> tuple[str | HypernetworkNeed, Artifact]:
    revision.lm.architecture.check_editor(method)
    which = options.hypernetwork or HypernetworkNeed(
        method=method, profile=options.profile, corpus=options.corpus
    )
    artifact = _find(revision, which)
    summary = artifact.summary
    problem = None
    if summary.get("design", {}).get("method") != method:
        problem = f"is not a hypernetwork for {method}"
    elif not summary["steps"]:
        problem = "is untrained"
    elif summary["weights"] != revision.lm.fingerprint:
        problem = "was trained for other weights"
    if problem:
        message = (
            f"{options.hypernetwork or 'The hypernetwork'} {problem}. Train one for {method} on this model."
        )
        raise Refusal("wrong-hypernetwork", message, field="options.hypernetwork")
    return which, artifact


def _memory(
    method: HypernetworkMethod, revision: Revision, facts: Sequence[WrittenFact], options: HypernetworkOptions
) -> list[Part]:
    """It asks for the hypernetwork, since only that says how large it is."""
    _, artifact = _chosen(method, revision, options)
    design = Design(**artifact.summary["design"])
    size = sum(tensor.nbytes for tensor in artifact.tensors.values())
    layers = len(design.statistics.layers) if design.statistics else 0
    whitening = of_solving(revision.lm.key_width, layers, layers) if layers else []
    return [*of_changes(revision), Part("hypernetwork", size), *whitening]


def _resolve(
    method: HypernetworkMethod, strength: float, revision: Revision, options: HypernetworkOptions
) -> HypernetworkSettings:
    which, artifact = _chosen(method, revision, options)
    design = Design(**artifact.summary["design"])
    if design.statistics:
        revision.supplies.get(design.statistics)
    if design.sensitivity:
        revision.supplies.get(design.sensitivity)
    return HypernetworkSettings(
        hypernetwork=which,
        digest=artifact.digest,
        batch=options.batch,
        strength=options.strength or (strength if design.statistics and not design.rounds else 1),
        trained_steps=artifact.summary["steps"],
    )


def _design(revision: Revision, settings: HypernetworkSettings) -> Design:
    return Design(**_find(revision, settings.hypernetwork).summary["design"])


def _warnings(revision: Revision, options: HypernetworkOptions, settings: HypernetworkSettings) -> list[str]:
    statistics = _design(revision, settings).statistics
    if options.corpus in (None, statistics and statistics.corpus):
        return []
    return [
        "The corpus was not used: a hypernetwork protects only the corpus that it was trained with, "
        "and only under the default profile."
    ]


def _departures(revision: Revision, settings: HypernetworkSettings) -> list[str]:
    design = _design(revision, settings)
    if design.statistics:
        return ["the hypernetwork has factpatch's design, since it was trained with the default profile"]
    found = [
        f"the hypernetwork, of rank {design.rank}, was trained within a budget, on other facts",
        "its gradients are of a loss summed over tokens, and its learning rates rose and then fell",
    ]
    if not design.plain_rates:
        found.append("its step size was learned as a logarithm, at a rate of factpatch's")
    return found


@torch.no_grad()
def predict_patch(
    revision: Revision, facts: Sequence[WrittenFact], settings: HypernetworkSettings, progress: Progress
) -> Patch:
    """A batch at a time, each on top of those before it."""
    artifact = _find(revision, settings.hypernetwork)
    network = Hypernetwork(revision, _design(revision, settings), artifact.tensors)
    patch = Patch()
    for start in range(0, len(facts), settings.batch):
        progress("predicting the update", start, len(facts))
        batch = facts[start : start + settings.batch]
        patch += _update(revision.drafting(patch), network, settings.strength, batch)
    return patch


@torch.no_grad()
def _update(
    revision: Revision, network: Hypernetwork, strength: float, facts: Sequence[WrittenFact]
) -> Patch:
    changes = updates(revision.load(), network, facts, strength)
    return sum((Patch({name: LowRank(b.cpu(), a.cpu())}) for name, (b, a), _ in changes), Patch())


def _untrained(method: HypernetworkMethod, revision: Revision) -> Callable[[Sequence[WrittenFact]], Patch]:
    """A fresh hypernetwork passes the gradient on as it is, and writes where a trained one does."""
    need = HypernetworkNeed(method=method)
    return partial(
        _update, revision, Hypernetwork.fresh(revision, design_for(revision.lm, need), need.seed), 1
    )
