"""From a user's options to a full set of settings: options, then the preset or calibration, then defaults."""

from collections.abc import Collection
from typing import Any

from factpatch.models.editors.base import given
from factpatch.models.editors.locate_edit.presets import PRESETS, Tuning
from factpatch.models.editors.locate_edit.update import LocateEditSettings
from factpatch.models.revision import Revision
from factpatch.models.specs.needs import CalibrationNeed, SensitivityNeed, StatisticsNeed
from factpatch.models.specs.options import LocateEditOptions

DEFAULTS: dict[str, Any] = {
    "steps": 10,
    "weight_decay": 0,
    "stop_loss": 0.05,
    "kl_weight": 0.0625,
    "contexts": 3,
}
_TUNED = {"layers", "preservation", "clamp"}


def statistics_for(tuning: Tuning, layers: Collection[int], corpus: str | None = None) -> StatisticsNeed:
    """The editors and the weights detector share one set of statistics, unless the layers lie outside it."""
    usual = {layer for part in tuning.values() for layer in part["layers"]}
    return StatisticsNeed(layers=list(usual if usual.issuperset(layers) else layers), corpus=corpus)


def locate_edit_settings(
    method: str, revision: Revision, options: LocateEditOptions, *, paper_contexts: int, rough_steps: int = 0
) -> LocateEditSettings:
    """`method` names the row of the preset or calibration."""
    chosen = given(options)
    field = "options.layer" if "layer" in chosen else "options.layers"
    if "layer" in chosen:
        chosen["layers"] = [chosen.pop("layer")]
    if "layers" in chosen:
        revision.lm.check_layers(chosen["layers"], field)
    tuning: Tuning = PRESETS.get(revision.lm.shape, {})
    if not tuning and not chosen.keys() >= _TUNED:
        tuning = revision.supplies.get(CalibrationNeed()).summary["choice"]
    published = options.profile == "published"
    steps = max(20, tuning.get(method, {}).get("steps", 0))
    paper = {"learning_rate": 0.5, "contexts": paper_contexts, "steps": steps} if published else {}
    decay = {"weight_decay": 0.5} if published else {}
    values = {**DEFAULTS, **decay, **tuning.get(method, {}), **paper, **chosen}

    statistics = statistics_for(tuning, values["layers"], options.corpus)
    revision.supplies.get(statistics)
    descent = "adam" if "learning_rate" in values else "natural"
    if descent == "natural":
        revision.supplies.get(SensitivityNeed(layers=statistics.layers, corpus=options.corpus))
    rough = 0 if published else min(rough_steps, values["steps"] // 2)
    return LocateEditSettings(
        **values, descent=descent, rough_steps=rough, history=not published, statistics=statistics
    )
