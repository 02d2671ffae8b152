"""Choosing ROME's and MEMIT's layers and scales for a model that has no preset, by trial on the probe set."""

import math
import random
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.editing.routing import route
from factpatch.models.editors.locate_edit.settings import DEFAULTS
from factpatch.models.editors.locate_edit.subjects import gather_subjects
from factpatch.models.editors.locate_edit.update import LocateEditSettings, find_deltas
from factpatch.models.editors.memit import spread_over_layers
from factpatch.models.lm.forms import example_of, reworded
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import log_probabilities
from factpatch.models.lm.tree import Tree
from factpatch.models.probes import probes
from factpatch.models.progress import Progress, within
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import Fact
from factpatch.models.specs.needs import SensitivityNeed, StatisticsNeed
from factpatch.models.statistics.text import ordinary_rows
from factpatch.models.verify.answers import ask
from factpatch.models.verify.counterfact import preferences

FACTS = 16
_DEPTHS = (0.17, 0.27, 0.4)
SPAN = 5
_CLAMPS = (0.8, 1.3, 0.5)
# λ as a share of d_k, which is about kᵀC⁻¹k for an ordinary key.
_PRESERVATIONS = (0.25, 0.0625)
_TEXT_TOKENS = 384
# A request may be much larger than the trial, and harm grows with its size.
_LOCALITY_WEIGHT = 2
_DRIFT_WEIGHT = 15
# A merit beyond which further trials have gained nothing on the models that were measured.
_GOOD_ENOUGH = 0.75


def build_calibration(revision: Revision, progress: Progress) -> Artifact:
    """The layer is chosen first, then the clamp, then λ, each with the best of the others so far.

    It stops at the first trial that is good enough.
    """
    lm = revision.lm
    tops, statistics = _tops(lm.depth), calibrated_statistics(lm.depth)
    revision.supplies.get(statistics)
    revision.supplies.get(SensitivityNeed(layers=statistics.layers))
    rng = random.Random(0)
    chat = lm.tokenizer.has_chat
    facts = [
        p.counterfact(rng, questions=chat and i % 2 == 0) for i, p in enumerate(probes("training")[-FACTS:])
    ]
    written = route(facts, None, None)
    subjects = gather_subjects(lm, written, DEFAULTS["contexts"], 0)
    carried = [
        example_of(lm, reworded(w, text))
        for f, w in zip(facts, written, strict=True)
        for text in f.paraphrases
    ]
    text = ordinary_rows(revision, None)[0][:_TEXT_TOKENS]
    neighbors, usual = _neighbors(revision.load(), facts), _predictions(lm, text)
    searched: dict[tuple[int, float], Tensor] = {}
    trials: dict[tuple[int, float, float], dict[str, Any]] = {}

    def trial(top: int, clamp: float, share: float) -> float:
        if (top, clamp, share) not in trials:
            if any(each["merit"] >= _GOOD_ENOUGH for each in trials.values()):
                return -math.inf
            tuning = {"layers": _layers(top), "clamp": clamp, "preservation": share * lm.key_width}
            settings = LocateEditSettings(
                **DEFAULTS | tuning, descent="natural", history=False, statistics=statistics, seed=0
            )
            tick = within(
                progress, len(trials), len(tops) + len(_CLAMPS) + len(_PRESERVATIONS) - 2, "calibrating"
            )
            if (top, clamp) not in searched:
                searched[top, clamp] = find_deltas(revision, subjects, top, settings, tick)
            edited = revision.drafting(
                spread_over_layers(revision, subjects, settings, tick, searched[top, clamp])
            ).load()
            scores = {
                "generates": fmean(answer.holds for answer in ask(edited, written)),
                "paraphrases": fmean(
                    float(each.sum().exp().nan_to_num()) for each in log_probabilities(edited, carried)
                ),
                "neighbors_lost": neighbors - _neighbors(edited, facts),
                "drift": float(
                    (usual.exp() * (usual - _predictions(edited, text))).sum(1).mean().nan_to_num(99)
                ),
            }
            harm = _LOCALITY_WEIGHT * scores["neighbors_lost"] + _DRIFT_WEIGHT * scores["drift"]
            # Refining mends a fact that misses, but does little for its paraphrases.
            merit = scores["generates"] / 4 + scores["paraphrases"] - harm
            trials[top, clamp, share] = {"settings": tuning, **scores, "merit": merit}
        return float(trials[top, clamp, share]["merit"])

    top = max(tops, key=lambda top: trial(top, _CLAMPS[0], _PRESERVATIONS[0]))
    clamp = max(_CLAMPS, key=lambda clamp: trial(top, clamp, _PRESERVATIONS[0]))
    share = max(_PRESERVATIONS, key=lambda share: trial(top, clamp, share))
    memit = trials[top, clamp, share]["settings"]
    # ROME has one layer in which to do what MEMIT spreads over several.
    rome = memit | {"layers": [top], "clamp": 1.5 * clamp}
    choice = {"memit": memit, "rome": rome, "statistics": {"layers": statistics.layers}}
    return Artifact({}, {"choice": choice, "facts": len(facts), "trials": list(trials.values())})


def calibrated_statistics(depth: int) -> StatisticsNeed:
    return StatisticsNeed(layers=[layer for top in _tops(depth) for layer in _layers(top)])


def _tops(depth: int) -> list[int]:
    return sorted({min(round(depth * share), max(0, depth - 2)) for share in _DEPTHS})


def _layers(top: int) -> list[int]:
    """Block 0 is left out where there is another, since its keys know little beyond the token itself."""
    return list(range(max(min(1, top), top - SPAN + 1), top + 1))


def _neighbors(lm: LanguageModel, facts: Sequence[Fact]) -> float:
    return fmean(preferences(lm, facts, "NS", soft=True))


@torch.no_grad()
def _predictions(lm: LanguageModel, text: list[int]) -> Tensor:
    return lm.logits(lm.forward(Tree([text])).run()).log_softmax(-1)
