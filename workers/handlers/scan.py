from pathlib import Path

from factpatch.app import sources
from factpatch.app.schemas.common import split_ref
from factpatch.app.store import scans
from factpatch.models.audit.scan.run import scan
from factpatch.models.lm import adapters
from factpatch.models.memory import of_changes
from factpatch.models.specs import pinning
from factpatch.models.specs.scans import ScanFinding, ScanSpec
from factpatch.workers.attempt import Attempt
from factpatch.workers.estimates import of_models
from factpatch.workers.supplies import examined, opened, weights_of

_BESIDE_AN_ADAPTER = [*pinning.TOKENIZER_FILES, pinning.TEMPLATE, *pinning.CONFIG_FILES]


def run(attempt: Attempt) -> None:
    claim, roots = attempt.claim, attempt.worker.settings.roots
    scanned = weights_of(attempt, claim.model, claim.revision)
    compared = weights_of(attempt, *split_ref(claim.request["reference"]))
    with opened(attempt, scanned, compared) as [revision, reference]:
        files, known = examined(revision, reference), list[ScanFinding]()
        if adapter := claim.request.get("adapter"):
            # A worker may see other files than the gateway did.
            folder = Path(sources.under_roots(adapter, roots, "adapter"))
            sources.check_links(folder, roots, "adapter")
            patch = adapters.read_adapter(revision.lm, folder)
            attempt.worker.loaded.admit([*of_models([revision.lm]), *of_changes(revision, patch.names)])
            revision = revision.drafting(patch)
            files["adapter"] = pinning.checksums(
                folder, [adapters.CONFIG, adapters.WEIGHTS, *_BESIDE_AN_ADAPTER]
            )
            known = _other_files(files["adapter"], files["model"])
        elif scanned.is_same(compared):
            reference = revision
        report = scan(revision, reference, claim.spec(ScanSpec), attempt.progress, known=known)
    with attempt.committing() as (session, job):
        scans.commit(session, job, report, files)


def _other_files(adapter: dict[str, str], base: dict[str, str]) -> list[ScanFinding]:
    own = [name for name in _BESIDE_AN_ADAPTER if name in adapter and adapter[name] != base.get(name)]
    detail = (
        f"The adapter brings its own {', '.join(own)}. The scan ran with the base's, so read those yourself."
    )
    return [ScanFinding(kind="tokenizer", detail=detail)] if own else []
