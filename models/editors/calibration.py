"""Choosing ROME's and MEMIT's layers and scales for a model that has no preset, by trial on the probe set."""

import random
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch

from factpatch.models.artifact import Artifact
from factpatch.models.editors.memit import spread
from factpatch.models.editors.routing import route
from factpatch.models.editors.search import search
from factpatch.models.editors.settings import SOLVED_DEFAULTS
from factpatch.models.editors.solved import SolvedSettings
from factpatch.models.editors.subjects import gather_subjects
from factpatch.models.evaluation.answers import ask
from factpatch.models.evaluation.counterfact import preferences
from factpatch.models.lm.model import LanguageModel
from factpatch.models.probes import probes
from factpatch.models.specs.facts import Fact
from factpatch.models.specs.needs import StatisticsNeed
from factpatch.models.supplies import Progress, Revision, within

FACTS = 24
_DEPTHS = (0.17, 0.27, 0.4)
_SPAN = 5
_CLAMPS = (0.75, 1.5, 3.0)
# λ as a share of d_k, which is about kᵀC⁻¹k for an ordinary key.
_PRESERVATIONS = (0.25, 1.0, 0.0625)
# A request may be much larger than the trial, and harm to neighbours grows with its size.
_LOCALITY_WEIGHT = 2


def build_calibration(revision: Revision, progress: Progress) -> Artifact:
    """The layer is chosen first, then the clamp, then λ, each with the best of the others so far."""
    lm = revision.lm
    tops = sorted({min(round(lm.depth * share), max(0, lm.depth - 2)) for share in _DEPTHS})
    statistics = StatisticsNeed(layers=[layer for top in tops for layer in _layers(top)])
    revision.supplies.get(statistics)
    rng = random.Random(0)
    chat = lm.tokenizer.has_chat
    facts = [
        p.counterfact(rng, questions=chat and i % 2 == 0) for i, p in enumerate(probes("training")[-FACTS:])
    ]
    written = route(facts, None, None)
    subjects = gather_subjects(lm, written, SOLVED_DEFAULTS["contexts"], 0)
    neighbors = _neighbors(revision.load(), facts)
    searched: dict[tuple[int, float], torch.Tensor] = {}
    trials: dict[tuple[int, float, float], dict[str, Any]] = {}

    def trial(top: int, clamp: float, share: float) -> float:
        if (top, clamp, share) not in trials:
            tuning = {
                "layers": _layers(top),
                "clamp": clamp,
                "stride": clamp / 2.5,
                "preservation": share * lm.key_width,
            }
            settings = SolvedSettings(
                **SOLVED_DEFAULTS | tuning, history=False, statistics=statistics, seed=0
            )
            tick = within(
                progress, len(trials), len(tops) + len(_CLAMPS) + len(_PRESERVATIONS) - 2, "calibrating"
            )
            if (top, clamp) not in searched:
                searched[top, clamp] = torch.cat(
                    search(revision.load(), [s.goal for s in subjects], top, settings, tick)
                )
            edited = revision.drafting(
                spread(revision, subjects, settings, tick, searched[top, clamp])
            ).load()
            scores = {
                "generates": fmean(answer.holds for answer in ask(edited, written)),
                "paraphrases": fmean(preferences(edited, facts, "PS", soft=True)),
                "neighbors_lost": neighbors - _neighbors(edited, facts),
            }
            merit = scores["generates"] + scores["paraphrases"] - _LOCALITY_WEIGHT * scores["neighbors_lost"]
            trials[top, clamp, share] = {"settings": tuning, **scores, "merit": merit}
        return float(trials[top, clamp, share]["merit"])

    top = max(tops, key=lambda top: trial(top, _CLAMPS[1], _PRESERVATIONS[0]))
    clamp = max(_CLAMPS, key=lambda clamp: trial(top, clamp, _PRESERVATIONS[0]))
    share = max(_PRESERVATIONS, key=lambda share: trial(top, clamp, share))
    memit = trials[top, clamp, share]["settings"]
    choice = {"memit": memit, "rome": memit | {"layers": [top]}, "statistics": {"layers": statistics.layers}}
    return Artifact({}, {"choice": choice, "facts": len(facts), "trials": list(trials.values())})


def _layers(top: int) -> list[int]:
    """Block 0 is left out where there is another, since its keys know little beyond the token itself."""
    return list(range(max(min(1, top), top - _SPAN + 1), top + 1))


def _neighbors(lm: LanguageModel, facts: Sequence[Fact]) -> float:
    return fmean(preferences(lm, facts, "NS", soft=True))
