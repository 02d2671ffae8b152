"""What work needs in memory. Only what must be held at one time is counted, so none that fits is refused.

Activations are left out, since batches shrink to the room that there is.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

from factpatch.app.errors import Invalid
from factpatch.app.sizes import readable
from factpatch.models.editing.routing import route
from factpatch.models.editors.locate_edit.update import LocateEditSettings
from factpatch.models.editors.registry import EDITORS
from factpatch.models.lm.model import LanguageModel
from factpatch.models.revision import Revision, Supplies
from factpatch.models.specs.edits import EditSpec
from factpatch.models.specs.needs import CalibrationNeed, Need
from factpatch.models.specs.options import AutoOptions, UnkeOptions
from factpatch.models.specs.text import normalise
from factpatch.workers.capacity import Capacity

_FLOAT = 4


class DoesNotFit(Invalid):
    """Another worker may have the room."""


class Part(NamedTuple):
    name: str
    size: int
    on_device: bool = True
    """With the model. The others are in main memory, also where the model is on a GPU."""


def demand(capacity: Capacity, parts: Sequence[Part]) -> None:
    main = [part for part in parts if capacity.gpu is None or not part.on_device]
    pools = [("memory", capacity.memory + capacity.swap, main)]
    if capacity.gpu is not None:
        pools.insert(0, ("GPU memory", capacity.gpu, [part for part in parts if part.on_device]))
    for kind, limit, held in pools:
        sizes = {name: sum(part.size for part in held if part.name == name) for name, _, _ in held}
        if (total := sum(sizes.values())) > limit:
            listed = ", ".join(f"{name} {readable(size)}" for name, size in sizes.items() if size)
            raise DoesNotFit(
                "does-not-fit",
                f"This needs at least {readable(total)} of {kind} ({listed}), and the worker has "
                f"{readable(limit)}. Give a worker more, set FACTPATCH_DTYPE=bfloat16, or edit fewer layers.",
                field="model",
                value=total,
                limit=int(limit),
            )


def of_models(models: Iterable[LanguageModel]) -> list[Part]:
    distinct = {id(lm): lm for lm in models}.values()
    return [Part("weights", sum(p.nbytes for p in lm.parameters.values())) for lm in distinct]


def of_changes(lm: LanguageModel, names: Collection[str], summed: Collection[str]) -> list[Part]:
    """Each changed parameter has a pristine copy, and those of committed patches a sum in float32."""
    known = lm.parameters
    return [
        Part("pristine copies", sum(known[name].nbytes for name in known.keys() & names), on_device=False),
        Part("patches", sum(known[name].numel() * _FLOAT for name in known.keys() & summed)),
    ]


def patched(revision: Revision) -> set[str]:
    return {name for patch in revision.patches for name in patch.names}


def statistics_size(key_width: int, layers: int) -> int:
    return layers * key_width**2 * _FLOAT


def of_collecting(key_width: int, layers: int) -> list[list[Part]]:
    """Its two peaks: the sums beside the result, and the result beside its copy and its file."""
    size = statistics_size(key_width, layers)
    return [
        [Part("running sums", size), Part("statistics", size, on_device=False)],
        [Part("statistics, while they are stored", 3 * size, on_device=False)],
    ]


def of_solving(key_width: int, stored: int, solved: int) -> list[Part]:
    """Each layer keeps its L⁻¹. The peak is the last one's C and L, in float64."""
    return [
        Part("statistics", statistics_size(key_width, stored), on_device=False),
        Part("solver", statistics_size(key_width, solved) + 2 * 8 * key_width**2),
    ]


def of_edit(revision: Revision, spec: EditSpec) -> list[list[Part]]:
    """The peak of each editor that will run. It may ask for the calibration, and for no other artifact."""
    lm, summed = revision.lm, patched(revision)
    facts = route(spec.facts, EDITORS.get(spec.method), None)
    peaks = []
    for method in sorted({fact.method for fact in facts}):
        options = spec.options.of(method) if isinstance(spec.options, AutoOptions) else spec.options
        if isinstance(options, UnkeOptions):
            peaks.append(
                [*of_changes(lm, summed, summed), _of_block(lm, whole=options.modules in (None, "all"))]
            )
        elif method in ("rome", "memit"):
            planning = replace(revision, supplies=cast(Supplies, _Planning(revision.supplies)))
            settings = cast(LocateEditSettings, EDITORS[method].resolve(planning, options))
            rows = len({normalise(fact.subject or "") for fact in facts if fact.method == method})
            # The last layer is solved before its own part of the patch exists.
            *earlier, _ = names = [lm.name(layer, lm.architecture.down) for layer in settings.layers]
            patch = len(earlier) * rows * (2 * lm.key_width + lm.width) * _FLOAT
            solving = of_solving(lm.key_width, len(settings.statistics.layers), len(names))
            changes = of_changes(lm, {*summed, *earlier}, summed)
            peaks.append(
                [*changes, *solving, Part("new patch", patch * (method == "memit"), on_device=False)]
            )
    return peaks


def _of_block(lm: LanguageModel, *, whole: bool) -> Part:
    """UnKE trains a copy of one block in float32, with its gradients and Adam's two moments."""
    size = sum(parameter.numel() for parameter in lm.blocks[0].parameters()) * _FLOAT
    return Part("block in training", size * (4 if whole else 1))


@dataclass(frozen=True)
class _Planning:
    """Supplies for settling an editor's options before the artifacts that it asks for are made."""

    supplies: Supplies

    def get(self, need: Need) -> Any:
        return self.supplies.get(need) if isinstance(need, CalibrationNeed) else None
