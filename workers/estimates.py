"""What work needs in memory. Only what must be held at one time is counted, so none that fits is refused.

Activations are left out, since batches shrink to the room that there is.
"""

from collections.abc import Iterable, Sequence

from factpatch.app.errors import Invalid
from factpatch.app.sizes import readable
from factpatch.models.editing.auto import UNABLE
from factpatch.models.editing.routing import route
from factpatch.models.editors.registry import EDITORS
from factpatch.models.lm.model import LanguageModel
from factpatch.models.memory import Part, of_solving, statistics_size
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.edits import EditSpec
from factpatch.workers.capacity import Capacity


class DoesNotFit(Invalid):
    """Another worker may have the room."""


def pools(capacity: Capacity, parts: Sequence[Part]) -> list[tuple[str, float, list[Part]]]:
    """Each kind of memory, with its size and the parts that lie in it."""
    main = [part for part in parts if capacity.gpu is None or not part.on_device]
    found = [("memory", capacity.memory + capacity.swap, main)]
    if capacity.gpu is not None:
        found.insert(0, ("GPU memory", capacity.gpu, [part for part in parts if part.on_device]))
    return found


def demand(capacity: Capacity, parts: Sequence[Part]) -> None:
    for kind, limit, held in pools(capacity, parts):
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


def of_collecting(key_width: int, layers: int) -> list[list[Part]]:
    """Its two peaks: the sums, and the result beside one layer's C and L in float64."""
    size = statistics_size(key_width, layers)
    return [[Part("running sums", size)], of_solving(key_width, layers, 0)]


def of_edit(revision: Revision, spec: EditSpec) -> list[list[Part]]:
    """The peak of each editor that will run."""
    has_chat = revision.lm.tokenizer.has_chat
    facts = route(spec.facts, EDITORS.get(spec.method), None, has_chat=has_chat, options=spec.options)
    peaks = []
    for name in sorted({fact.method for fact in facts}):
        try:
            own = [fact for fact in facts if fact.method == name]
            peaks.append(EDITORS[name].memory(revision, own, spec.options.of(name)))
        except Refusal as refusal:
            # `auto` goes on to another editor, whose statistics are admitted when it asks for them.
            if spec.method != "auto" or refusal.code not in UNABLE:
                raise
    return peaks
