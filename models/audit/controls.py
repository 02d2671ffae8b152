"""Control facts: prompts that are taken to be unedited, and what the audited model shows on them."""

from factpatch.models.artifact import Artifact
from factpatch.models.audit.detectors.registry import with_measurements
from factpatch.models.audit.features.baseline import mlp_baseline
from factpatch.models.audit.features.observations import observe
from factpatch.models.audit.features.posing import posed
from factpatch.models.audit.features.weight_change import compared
from factpatch.models.audit.wordings import Wordings
from factpatch.models.probes import probes
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import Query
from factpatch.models.specs.needs import ControlsNeed

_OBSCURED = 0.3


def control_queries(revision: Revision) -> list[Query]:
    words = Wordings(revision, "controls")
    return words.of(words.obscured(probes("control"), _OBSCURED, probes("control")))


def build_controls(
    need: ControlsNeed, revision: Revision, reference: Revision | None, progress: Progress
) -> Artifact:
    baseline, queries = (
        mlp_baseline(revision),
        posed(control_queries(revision), need.form, need.system_prompt),
    )
    weight_change = None if reference is None else compared(revision, reference, progress)[1]
    seen = observe(revision.load(), queries, baseline, [need.layer], weight_change, progress)
    seen = with_measurements(seen, revision, reference, queries, progress)
    return Artifact(seen.columns(), {"facts": len(queries)})
