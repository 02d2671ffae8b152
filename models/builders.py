"""How each kind of need is met."""

from factpatch.models.artifact import Artifact
from factpatch.models.audit.controls import build_controls
from factpatch.models.audit.rehearsal import build_detector
from factpatch.models.editors.calibration import build_calibration
from factpatch.models.editors.learned.training import train_hypernetwork
from factpatch.models.editors.samples import build_samples
from factpatch.models.editors.statistics import build_statistics
from factpatch.models.specs.needs import (
    CalibrationNeed,
    ControlsNeed,
    DetectorNeed,
    HypernetworkNeed,
    Need,
    SamplesNeed,
    StatisticsNeed,
)
from factpatch.models.supplies import Checkpoints, Progress, Revision, silent


def build(
    need: Need, revision: Revision, progress: Progress = silent, checkpoints: Checkpoints | None = None
) -> Artifact:
    """`revision` is revision 0, unless the need is per revision."""
    try:
        match need:
            case SamplesNeed():
                return build_samples(need, revision, progress)
            case StatisticsNeed():
                return build_statistics(need, revision, progress)
            case CalibrationNeed():
                return build_calibration(revision, progress)
            case DetectorNeed():
                return build_detector(need, revision, progress)
            case ControlsNeed():
                return build_controls(revision, progress)
            case HypernetworkNeed():
                return train_hypernetwork(need, revision, progress, checkpoints)
    finally:
        revision.load()
