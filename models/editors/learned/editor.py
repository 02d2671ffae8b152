"""Editing with a trained hypernetwork: one gradient, and no search."""

from collections.abc import Sequence

import torch

from factpatch.models.artifact import Artifact
from factpatch.models.editors.learned.design import Design
from factpatch.models.editors.learned.network import Hypernetwork
from factpatch.models.editors.learned.signals import read_signals
from factpatch.models.editors.learned.updates import updates
from factpatch.models.lm.patch import LowRank, Patch
from factpatch.models.specs.base import Refusal, Spec
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.needs import HypernetworkNeed
from factpatch.models.specs.options import HypernetworkOptions, LearnedMethod
from factpatch.models.supplies import Progress, Revision


class LearnedSettings(Spec):
    hypernetwork: str | HypernetworkNeed
    digest: str
    """Tells which one it was, where the newest was taken."""
    batch: int
    trained_steps: int

    def artifact(self, revision: Revision) -> Artifact:
        return _find(revision, self.hypernetwork)

    def stronger(self) -> "LearnedSettings":
        """Another gradient, from where the last one led, is the only way to push harder."""
        return self


def _find(revision: Revision, which: str | HypernetworkNeed) -> Artifact:
    return revision.supplies.trained(which) if isinstance(which, str) else revision.supplies.get(which)


def learned_settings(
    method: LearnedMethod, revision: Revision, options: HypernetworkOptions
) -> LearnedSettings:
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
    if statistics := Design(**summary["design"]).statistics:
        revision.supplies.get(statistics)
    return LearnedSettings(
        hypernetwork=which, digest=artifact.digest, batch=options.batch, trained_steps=summary["steps"]
    )


def learned(
    revision: Revision, facts: Sequence[WrittenFact], settings: LearnedSettings, progress: Progress
) -> Patch:
    artifact = settings.artifact(revision)
    network = Hypernetwork(revision, Design(**artifact.summary["design"]), artifact.tensors)
    return predict_patch(revision, facts, network, settings.batch, progress)


@torch.no_grad()
def predict_patch(
    revision: Revision, facts: Sequence[WrittenFact], network: Hypernetwork, batch: int, progress: Progress
) -> Patch:
    """A batch at a time, each on top of those before it."""
    patch = Patch()
    for start in range(0, len(facts), batch):
        progress("predicting the update", start, len(facts))
        lm = revision.drafting(patch).load()
        changes = updates(network, read_signals(lm, facts[start : start + batch], network.design.matrices))
        patch += Patch({name: LowRank(b.cpu(), a.cpu()) for name, (b, a) in changes.items()})
    return patch
