import math

import pytest

from factpatch.models.editing import calibration
from factpatch.models.progress import silent
from tests.library.helpers import tiny


@pytest.fixture(scope="module")
def base():
    return tiny().revision()


def calibrated(base, monkeypatch, good_enough):
    monkeypatch.setattr(calibration, "_GOOD_ENOUGH", good_enough)
    monkeypatch.setattr(calibration, "FACTS", 4)
    return calibration.build_calibration(base, silent).summary


def test_calibration_ends_with_the_first_trial_that_is_good_enough(base, monkeypatch):
    whole = calibrated(base, monkeypatch, math.inf)
    best = max(whole["trials"], key=lambda trial: trial["merit"])
    assert len(whole["trials"]) > 3 and whole["choice"]["memit"] == best["settings"]

    first = whole["trials"][0]
    short = calibrated(base, monkeypatch, first["merit"] - 1e-3)
    assert [trial["settings"] for trial in short["trials"]] == [first["settings"]]
    assert short["choice"]["memit"] == first["settings"]
