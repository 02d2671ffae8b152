"""Supplies for work without a service: artifacts are built on the spot, and kept in memory or in a folder."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from factpatch.models.artifact import Artifact
from factpatch.models.builders import build
from factpatch.models.history import advance
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import Patch
from factpatch.models.progress import Progress, silent
from factpatch.models.revision import Revision, Suite
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.edits import EditReport
from factpatch.models.specs.facts import Fact
from factpatch.models.specs.needs import Need
from factpatch.models.specs.options import Options


@dataclass(frozen=True)
class LocalSupplies:
    lm: LanguageModel
    folder: Path | None = None
    progress: Progress = silent
    patches: Sequence[Patch] = ()
    artifacts: dict[str, Artifact] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    fact_lists: dict[str, Sequence[Fact]] = field(default_factory=dict)

    def revision(self, patches: Sequence[Patch] = ()) -> Revision:
        return Revision(self.lm, replace(self, patches=patches), patches)

    def after(
        self, parent: Revision, report: EditReport, patch: Patch, options: Options | None = None
    ) -> Revision:
        """The revision that an edit makes, with supplies for its own artifacts."""
        revision = advance(parent, report, patch, options)
        return replace(revision, supplies=replace(self, patches=revision.patches))

    @property
    def name(self) -> str:
        return _digest("".join([self.lm.fingerprint, *(patch.digest for patch in self.patches)]))

    def id(self, need: Need) -> str:
        digests = [patch.digest for patch in self.patches] if need.per_revision else []
        return f"{need.kind}-{_digest(''.join([need.key, *digests]))}"

    def get(self, need: Need, reference: Revision | None = None) -> Artifact:
        name = self.id(need)
        if self._find(name) is None:
            revision = self.revision(self.patches if need.per_revision else ())
            self.artifacts[name] = build(need, revision, self.progress, reference=reference)
            if path := self._path(name):
                path.parent.mkdir(parents=True, exist_ok=True)
                self.artifacts[name].save(path.with_suffix(".part"))
                path.with_suffix(".part").replace(path)
        return self.artifacts[name]

    def has(self, need: Need) -> bool:
        return self._find(self.id(need)) is not None

    def trained(self, id: str) -> Artifact:
        if (artifact := self._find(id)) is None:
            raise Refusal("not-found", f"Nothing with the id {id!r} was trained for these weights.")
        return artifact

    def add_text(self, text: str) -> str:
        self.texts[name := _digest(text)] = text
        return name

    def add_facts(self, facts: Sequence[Fact]) -> str:
        self.fact_lists[name := _digest("".join(fact.model_dump_json() for fact in facts))] = facts
        return name

    def text(self, dataset: str) -> str:
        if dataset not in self.texts:
            raise Refusal("not-found", f"There is no corpus {dataset[:80]!r}.", field="options.corpus")
        return self.texts[dataset]

    def facts(self, dataset: str) -> Sequence[Fact]:
        return self.fact_lists[dataset]

    def suite(self, name: str) -> Suite:
        message = "Test suites are kept by the service. Leave `checks.suites` out, or edit through it."
        raise Refusal("not-found", message, field="checks.suites")

    def _path(self, name: str) -> Path | None:
        return self.folder and self.folder / self.lm.fingerprint / f"{name}.safetensors"

    def _find(self, name: str) -> Artifact | None:
        if name not in self.artifacts and (path := self._path(name)) and path.is_file():
            self.artifacts[name] = Artifact.from_file(path)
        return self.artifacts.get(name)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
