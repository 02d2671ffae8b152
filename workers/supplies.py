"""The library's view of the store: revisions, artifacts, datasets and checkpoints."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from factpatch.app.errors import Problem
from factpatch.app.schemas.audits import Examined
from factpatch.app.store import builds, claims, datasets, jobs, lineage, models, suites
from factpatch.app.store.blobs import Damaged
from factpatch.app.store.lineage import Weights
from factpatch.app.store.tables import ArtifactRow
from factpatch.models.artifact import Artifact
from factpatch.models.lm.model import LanguageModel
from factpatch.models.memory import of_changes, of_solving
from factpatch.models.revision import Revision, Suite
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.facts import Fact
from factpatch.models.specs.needs import Need, NeuronsNeed, StatisticsNeed
from factpatch.workers import estimates
from factpatch.workers.attempt import Attempt, Interrupted
from factpatch.workers.worker import Worker


@dataclass
class Missing(Exception):
    """The work needs an artifact that nobody has made."""

    need: Need
    weights: Weights


@dataclass
class Unfinished(Exception):
    """The work names an artifact that another job is still making."""

    job: str


@dataclass(frozen=True)
class StoredSupplies:
    worker: Worker
    weights: Weights
    lm: LanguageModel | None = None
    _in_use: dict[str, Artifact] = field(default_factory=dict)
    """Kept while the job runs. A large model's statistics alone may be past the cache's budget."""

    @property
    def name(self) -> str:
        return self.weights.ref

    def get(self, need: Need, reference: Revision | None = None) -> Artifact:
        if self.lm and isinstance(need, StatisticsNeed | NeuronsNeed):
            solving = of_solving(self.lm.key_width, len(need.layers), 1)
            self.worker.loaded.admit([*estimates.of_models([self.lm]), *solving])
        with self.worker.store.read() as session:
            stored = builds.find(session, need, self.weights)
        if stored is None:
            raise Missing(need, self.weights)
        try:
            return self._artifact(stored.blob)
        except Damaged as damage:
            # One that is missing may only be out of this worker's sight.
            with self.worker.store.transition() as session:
                forgotten = damage.state == "damaged" and builds.forget(session, stored)
            if not forgotten:
                raise
            detail = (
                f"The artifact {stored.blob} ({stored.kind}) is damaged. "
                "Send the request again, and it will be made anew."
            )
            raise Problem("artifact-damaged", detail) from damage

    def has(self, need: Need) -> bool:
        with self.worker.store.read() as session:
            return builds.find(session, need, self.weights) is not None

    def trained(self, id: str) -> Artifact:
        with self.worker.store.read() as session:
            job = jobs.find(session, id)
            if job is None or job.slot is None or job.status in ("failed", "cancelled"):
                raise Refusal("not-trained", f"No training with the id {id!r} has succeeded or is under way.")
            if job.kind != "detector" and models.get(session, job.model).digest != self.weights.base:
                raise Refusal(
                    "other-weights",
                    f"{id} was trained for {job.model}, whose weights are not those of {self.weights.model}. "
                    f"Train one for {self.weights.model}.",
                )
            stored = builds.newest(session, ArtifactRow.job == id)
        if stored is None:
            raise Unfinished(id)
        return self._artifact(stored.blob)

    def text(self, dataset: str) -> str:
        return datasets.read_text(self.worker.store, dataset)

    def facts(self, dataset: str) -> Sequence[Fact]:
        return datasets.read_facts(self.worker.store, dataset)

    def suite(self, name: str) -> Suite:
        assert self.lm
        with self.worker.store.read() as session:
            suite = suites.get(session, self.weights.model, name)
            weights = lineage.weights(session, suite.model, suite.baseline)
        supplies = StoredSupplies(self.worker, weights, self.lm)
        baseline = Revision(self.lm, supplies, self.worker.loaded.patches(weights))
        tests = datasets.read_tests(self.worker.store, suite.dataset)
        return Suite(name, suite.version, tests, suite.max_tokens, baseline)

    def _artifact(self, digest: str) -> Artifact:
        if digest not in self._in_use:
            self._in_use[digest] = self.worker.loaded.artifact(digest)
        return self._in_use[digest]


@dataclass(frozen=True)
class StoredCheckpoints:
    attempt: Attempt

    def load(self) -> Artifact | None:
        content = self.attempt.worker.store.blobs.load_checkpoint(self.attempt.claim.job)
        return None if content is None else Artifact.from_bytes(content)

    def save(self, state: Artifact) -> None:
        worker, claim = self.attempt.worker, self.attempt.claim
        worker.store.blobs.save_checkpoint(claim.job, state.to_bytes())
        with worker.store.read() as session:
            if claim.background and claims.has_foreground_work(session, worker.taker):
                raise Interrupted


def weights_of(attempt: Attempt, model: str, version: int | str | None) -> Weights:
    with attempt.worker.store.read() as session:
        return lineage.weights(session, model, version)


def examined(revision: Revision, reference: Revision | None) -> Examined:
    files: Examined = {}
    if revision.lm.origin:
        files["model"] = revision.lm.origin.checksums
    if reference and reference.lm.origin:
        files["reference"] = reference.lm.origin.checksums
    return files


@contextmanager
def opened(attempt: Attempt, *wanted: Weights) -> Iterator[list[Revision]]:
    """The revisions as the library takes them, without their facts: only editors may see the ledger."""
    worker = attempt.worker
    with worker.loaded.hold(wanted, attempt.progress) as held:
        revisions = [
            Revision(lm, StoredSupplies(worker, each, lm), worker.loaded.patches(each), number=each.revision)
            for lm, each in zip(held, wanted, strict=True)
        ]
        worker.loaded.admit([*estimates.of_models(held), *of_changes(revisions[0])])
        yield revisions
