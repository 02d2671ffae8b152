"""An export's weights, written and then proved as a server will hold them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from factpatch.models.export.adapter import warnings_for, write_adapter
from factpatch.models.export.checkpoint import write_checkpoint
from factpatch.models.export.fit import low_rank_fit
from factpatch.models.export.modelfile import write_modelfile
from factpatch.models.export.proof import prove_export
from factpatch.models.lm.patch import Patch
from factpatch.models.progress import Progress, silent
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.edits import Rounding
from factpatch.models.specs.exports import GGUF_ADAPTER, PATCHED_GGUF, ExportedFact, ExportProof, Manifest
from factpatch.models.verify.rounding import rounded_values


class Written(NamedTuple):
    proof: ExportProof | None
    rank: int | None
    warnings: list[str]


@dataclass(frozen=True)
class Exporter:
    """A `patch` is all of the revision's patches in one, with no snapshot among them."""

    revision: Revision
    facts: Sequence[ExportedFact]
    folder: Path
    progress: Progress = silent

    def checkpoint(self, rounding: Rounding | None) -> Written:
        write_checkpoint(self.revision, self.folder)
        return Written(self._under(rounding, self.revision), None, [])

    def adapter(self, patch: Patch, manifest: Manifest, rounding: Rounding | None) -> Written:
        patch, warnings = low_rank_fit(self.revision, patch, self.facts, self.progress)
        rank = write_adapter(self.revision.lm, patch, manifest, self.folder)
        proof = self._under(rounding, replace(self.revision.base(), draft=patch))
        return Written(proof, rank, [*warnings, *warnings_for(rank)])

    def gguf(self, source: Path, adapter: Patch | None = None) -> Written:
        """A patched copy of the source, or with a patch an adapter for it."""
        if find_spec("gguf") is None:
            message = "The worker lacks the package gguf. Install it there: pip install 'factpatch[gguf]'."
            raise Refusal("gguf-not-installed", message, field="format")
        from factpatch.models.export import gguf_files
        from factpatch.models.export.gguf_base import GgufFile, slots_in

        base, facts, lm = GgufFile(source), self.facts, self.revision.load()
        slots, rank = slots_in(base, lm, self.progress), None
        if adapter is None:
            path = self.folder / PATCHED_GGUF
            gguf_files.write_patched(lm, base, slots, path, self.progress)
            values, warnings = GgufFile(path).values(lm, slots), write_modelfile(lm, facts, path)
        else:
            path = self.folder / GGUF_ADAPTER
            patch, warnings = low_rank_fit(self.revision, adapter, facts, self.progress)
            rank = gguf_files.write_gguf_adapter(lm, base, slots, patch, path)
            values = gguf_files.adapted_values(lm, base, slots, GgufFile(path))
        if (
            lm.tokenizer.has_chat
            and base.field("tokenizer.chat_template") != lm.tokenizer.backend.chat_template
        ):
            warnings.append(
                f"The facts were proved in the base's chat template, and {base.name} has another."
            )
        if apart := [n for n in lm.parameters if n.startswith(lm.architecture.blocks) and n not in slots]:
            warnings.append(
                f"{len(apart)} parameters, such as {apart[0]}, are stored otherwise in {base.name}. "
                "They were not compared, and the proof had them unrounded."
            )
        proof = prove_export(self.revision, facts, values, base.quantisation, self.progress)
        return Written(proof, rank, warnings)

    def _under(self, rounding: Rounding | None, revision: Revision) -> ExportProof:
        weights = rounding or str(revision.lm.dtype).removeprefix("torch.")
        values = rounded_values(revision.lm, rounding) if rounding else ()
        return prove_export(revision, self.facts, values, weights, self.progress)
