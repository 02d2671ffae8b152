"""A patch from another installation, proved before it is trusted."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import Owners, Patch, Sites
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.verify.answers import ask
from factpatch.models.verify.gates import gate_perplexity


def check_bundle(
    base: Revision, content: bytes, facts: Sequence[WrittenFact], progress: Progress
) -> tuple[list[bool], float]:
    """Whether each fact holds with the patch, and perplexity as a multiple of the base's."""
    revision = replace(base, patches=[_read(base.lm, content)])
    try:
        ratio = gate_perplexity(revision) / gate_perplexity(base)
        if not (math.isfinite(ratio) and revision.load().weights.are_finite()):
            raise Refusal(
                "bad-bundle", "The bundle's patch makes the weights, or what they compute, not finite."
            )
        return [answer.holds for answer in ask(revision.load(), facts, None, progress)], ratio
    finally:
        base.load()


def _read(lm: LanguageModel, content: bytes) -> Patch:
    try:
        patch = Patch.from_bytes(content)
        fits = patch.names and _changes_fit(lm, patch) and _neurons_fit(lm, patch.neurons)
        fits = fits and all(_sites_fit(lm, each) for each in patch.sites)
    except (KeyError, ValueError, TypeError, IndexError):
        fits = False
    if not fits:
        raise Refusal(
            "bad-bundle", "The bundle's patch does not fit this model. Export it again.", field="file"
        )
    return patch


def _changes_fit(lm: LanguageModel, patch: Patch) -> bool:
    tensors = [*patch.dense.values(), *(factor for pair in patch.low_rank.values() for factor in pair)]
    return all(tensor.dtype == torch.float32 for tensor in tensors) and all(
        (b.shape, a.shape) == ((outputs, len(a)), (len(a), inputs))
        for name, (b, a) in patch.low_rank.items()
        for outputs, inputs in [lm.projections[name].matrix.shape]
    )


def _neurons_fit(lm: LanguageModel, neurons: Owners) -> bool:
    return all(
        type(layer) is type(index) is int
        and 0 <= layer < lm.depth
        and 0 <= index < lm.key_width_at(layer)
        and all(isinstance(fact, str) for fact in facts)
        for (layer, index), facts in neurons.items()
    )


def _sites_fit(lm: LanguageModel, sites: Sites) -> bool:
    rows = len(sites.facts)
    return (
        all(isinstance(fact, str) for facts in sites.facts for fact in facts)
        and sites.values.shape == (rows, lm.width)
        and all(
            0 <= layer < lm.depth and keys.shape == (rows, lm.key_width_at(layer)) and keys.isfinite().all()
            for layer, keys in sites.keys.items()
        )
    )
