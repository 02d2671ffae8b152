"""From a user's options to a full set of settings: options, then the preset or calibration, then defaults."""

from collections.abc import Collection, Mapping
from typing import Any

from factpatch.models.editors.base import given
from factpatch.models.editors.locate_edit.presets import PRESETS, PUBLISHED, Tuning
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
# What the papers use for GPT-2 XL and GPT-J alike. Their layers and λ are for one model each.
_PAPERS = {"learning_rate": 0.5, "steps": 20, "weight_decay": 0.5}
_TUNED = {"layers", "preservation", "clamp"}


def statistics_for(tuning: Tuning, layers: Collection[int], corpus: str | None = None) -> StatisticsNeed:
    """The editors and the weights detector share one set of statistics, unless the layers lie outside it."""
    usual = {layer for part in tuning.values() for layer in part["layers"]}
    return StatisticsNeed(layers=list(usual if usual.issuperset(layers) else layers), corpus=corpus)


def locate_edit_settings(
    method: str,
    revision: Revision,
    options: LocateEditOptions,
    *,
    paper: Mapping[str, Any],
    rough_steps: int = 0,
) -> LocateEditSettings:
    """`method` names the row of the preset or calibration. `paper` has the method's own published values."""
    revision.lm.architecture.check_editor(method)
    chosen = given(options)
    field = "options.layer" if "layer" in chosen else "options.layers"
    if "layer" in chosen:
        chosen["layers"] = [chosen.pop("layer")]
    if "layers" in chosen:
        revision.lm.check_layers(chosen["layers"], field)
    published = options.profile == "published"
    if published:
        chosen = {**_PAPERS, **paper, **PUBLISHED.get(revision.lm.shape, {}).get(method, {}), **chosen}
    tuning: Tuning = PRESETS.get(revision.lm.shape, {})
    if not tuning and not chosen.keys() >= _TUNED:
        tuning = revision.supplies.get(CalibrationNeed()).summary["choice"]
    values = {**DEFAULTS, **tuning.get(method, {}), **chosen}

    statistics = statistics_for(tuning, values["layers"], options.corpus)
    revision.supplies.get(statistics)
    descent = "adam" if "learning_rate" in values else "natural"
    if descent == "natural":
        revision.supplies.get(SensitivityNeed(layers=statistics.layers, corpus=options.corpus))
    rough = 0 if published else min(rough_steps, values["steps"] // 2)
    return LocateEditSettings(
        **values, descent=descent, rough_steps=rough, history=not published, statistics=statistics
    )


def locate_edit_departures(revision: Revision, settings: LocateEditSettings) -> list[str]:
    found = [
        "the prefixes come from a fixed list, and are not sampled from the model",
        "facts with one subject share a target vector, and none is written at a prompt's first token",
        "the key statistics have a ridge, and come from a small corpus in place of Wikipedia",
    ]
    if revision.lm.shape not in PUBLISHED:
        found.append("the layers and `preservation` are chosen for this model, which it does not cover")
    return found
