import hashlib
from typing import get_args

import pytest

from factpatch.models.artifact import Artifact
from factpatch.models.local import LocalSupplies
from factpatch.models.specs.audits import DETECTOR_NEEDS
from factpatch.models.specs.needs import (
    BaselineNeed,
    CalibrationNeed,
    ControlsNeed,
    DetectorNeed,
    HypernetworkNeed,
    LabelledDetectorNeed,
    Need,
    NeuronsNeed,
    PreparationNeed,
    RehearsalNeed,
    SamplesNeed,
    SensitivityNeed,
    StatisticsNeed,
    TagHeadNeed,
    WordingsNeed,
)
from tests.library.helpers import tiny

NEEDS = [
    SamplesNeed(),
    StatisticsNeed(layers=[1]),
    SensitivityNeed(layers=[1]),
    NeuronsNeed(layers=[1]),
    TagHeadNeed(layer=1),
    WordingsNeed(layer=1, form="plain"),
    PreparationNeed(),
    CalibrationNeed(),
    BaselineNeed(),
    RehearsalNeed(editor="rome"),
    DetectorNeed(),
    LabelledDetectorNeed(edited=[{"prompt": "a"}] * 20, unedited=[{"prompt": "b"}] * 20),
    ControlsNeed(layer=1),
    HypernetworkNeed(method="mend"),
]


def test_each_recipe_has_a_key_of_its_own_and_the_first_has_that_of_format_1(monkeypatch):
    assert {type(need) for need in NEEDS} == set(get_args(get_args(Need)[0]))
    for name in list(DETECTOR_NEEDS)[3:]:
        monkeypatch.delitem(DETECTOR_NEEDS, name)
    for need in NEEDS:
        keys = []
        for recipe in (1, 2, 3):
            monkeypatch.setattr(type(need), "recipe", recipe)
            keys.append(need.key)
        assert keys[0] == hashlib.sha256(need.model_dump_json().encode()).hexdigest()
        assert len(set(keys)) == 3


def test_a_new_detector_changes_the_keys_of_what_detectors_are_stored_in(monkeypatch):
    keys = [need.key for need in NEEDS]
    monkeypatch.setitem(DETECTOR_NEEDS, "later", {"activations"})
    changed = {need.kind for need, key in zip(NEEDS, keys, strict=True) if need.key != key}
    assert changed == {"rehearsal", "detector", "labelled_detector", "controls"}


@pytest.mark.parametrize("need", [SamplesNeed(), HypernetworkNeed(method="mend")], ids=lambda need: need.kind)
def test_a_new_recipe_builds_anew_and_the_old_artifact_keeps_its_id(need, tmp_path, monkeypatch):
    lm = tiny(taught=False).lm
    monkeypatch.setattr("factpatch.models.local.build", lambda *_, **__: Artifact({}, {"by": need.recipe}))
    old, earlier = LocalSupplies(lm, tmp_path).get(need), LocalSupplies(lm).id(need)
    monkeypatch.setattr(type(need), "recipe", need.recipe + 1)
    upgraded = LocalSupplies(lm, tmp_path)
    assert upgraded.get(need).summary == {"by": old.summary["by"] + 1}
    assert upgraded.trained(earlier).summary == old.summary
