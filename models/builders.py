"""How each kind of need is met."""

from factpatch.models.artifact import Artifact
from factpatch.models.audit.controls import build_controls
from factpatch.models.audit.features.baseline import build_baseline
from factpatch.models.audit.rehearsal import build_rehearsal
from factpatch.models.audit.training import build_detector, build_labelled_detector
from factpatch.models.editing.auto import prepare
from factpatch.models.editing.calibration import build_calibration
from factpatch.models.editors.hypernetwork.training import train_hypernetwork
from factpatch.models.lm.devices import return_free_memory
from factpatch.models.progress import Progress, silent
from factpatch.models.revision import Checkpoints, Revision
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
from factpatch.models.statistics.keys import build_statistics
from factpatch.models.statistics.neurons import build_neurons
from factpatch.models.statistics.sensitivity import build_sensitivity
from factpatch.models.statistics.tags.head import build_tag_head
from factpatch.models.statistics.text import build_samples
from factpatch.models.statistics.wordings import build_wordings


def build(
    need: Need,
    revision: Revision,
    progress: Progress = silent,
    checkpoints: Checkpoints | None = None,
    *,
    reference: Revision | None = None,
) -> Artifact:
    """`revision` is revision 0, unless the need is per revision."""
    try:
        match need:
            case SamplesNeed():
                return build_samples(need, revision, progress)
            case StatisticsNeed():
                return build_statistics(need, revision, progress)
            case SensitivityNeed():
                return build_sensitivity(need, revision, progress)
            case NeuronsNeed():
                return build_neurons(need, revision, progress)
            case TagHeadNeed():
                return build_tag_head(need, revision, progress)
            case WordingsNeed():
                return build_wordings(need, revision, progress)
            case PreparationNeed():
                return prepare(revision)
            case CalibrationNeed():
                return build_calibration(revision, progress)
            case BaselineNeed():
                return build_baseline(revision, progress)
            case RehearsalNeed():
                return build_rehearsal(need, revision, progress)
            case DetectorNeed():
                return build_detector(need, revision, progress)
            case LabelledDetectorNeed():
                return build_labelled_detector(need, revision, progress)
            case ControlsNeed():
                return build_controls(need, revision, reference, progress)
            case HypernetworkNeed():
                return train_hypernetwork(need, revision, progress, checkpoints)
    finally:
        revision.load()
        return_free_memory()
