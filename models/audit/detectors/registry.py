"""Every detector, by name. Each also has a row in `specs.audits.DETECTOR_NEEDS`."""

from collections.abc import Iterable, Sequence

from factpatch.models.audit.detectors import deed, shift, trace, weights
from factpatch.models.audit.detectors.base import Detector
from factpatch.models.audit.features.observations import Observations
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.audits import DetectorKind
from factpatch.models.specs.facts import Query

DETECTORS: dict[DetectorKind, Detector] = {
    detector.name: detector
    for detector in (
        deed.DETECTOR,
        trace.DETECTOR,
        weights.DETECTOR,
        shift.DETECTOR,
    )
}


def available(*, with_reference: bool) -> list[DetectorKind]:
    return [name for name, each in DETECTORS.items() if with_reference or "reference" not in each.needs]


def deciding(kinds: Sequence[DetectorKind]) -> list[DetectorKind]:
    return [kind for kind in kinds if DETECTORS[kind].compares_answers] or list(kinds)


def with_measurements(
    seen: Observations,
    revision: Revision,
    reference: Revision | None,
    queries: Sequence[Query],
    progress: Progress,
    kinds: Iterable[DetectorKind] | None = None,
) -> Observations:
    """`seen`, with what these detectors measure for themselves. By default, all that are available."""
    kinds = available(with_reference=reference is not None) if kinds is None else kinds
    return seen._replace(
        measured={
            kind: measure(revision, reference, queries, progress)
            for kind in kinds
            if (measure := DETECTORS[kind].measure)
        }
    )
