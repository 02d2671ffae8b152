"""Whether a worker on this machine could edit a model, from its config alone.

It prints a `Diagnosis` or a problem as JSON. The command runs it apart, since `app` may not import torch.
"""

import sys
from pathlib import Path
from typing import Any

from huggingface_hub.constants import HF_HUB_CACHE

from factpatch.app.errors import Invalid
from factpatch.app.schemas.doctor import Demand, Diagnosis
from factpatch.app.schemas.models import Support
from factpatch.app.settings import Settings
from factpatch.app.store.folder import free_bytes
from factpatch.models.editing.calibration import SPAN, calibrated_statistics
from factpatch.models.editors.locate_edit.presets import PRESETS
from factpatch.models.editors.locate_edit.settings import statistics_for
from factpatch.models.lm import loading
from factpatch.models.lm.architectures import ROUTED
from factpatch.models.lm.devices import DTYPES, choose_device, choose_dtype, why_no_cuda
from factpatch.models.lm.structure import Outline, outline_of
from factpatch.models.memory import FLOAT, Part, of_solving, statistics_size
from factpatch.models.specs.base import Refusal
from factpatch.workers.capacity import Capacity, measure
from factpatch.workers.estimates import pools
from factpatch.workers.failures import explain

# The layers whose statistics the precise editor and the hypernetworks read.
_FEW_LAYERS = 4


def diagnose(source: str, settings: Settings, capacity: Capacity) -> Diagnosis:
    is_local = Path(source).is_dir()
    if not is_local and Path(source).is_absolute():
        raise Invalid("no-such-folder", f"There is no folder {source}.", field="source", value=source)
    model = loading.skeleton(Path(source) if is_local else loading.download_config(source))
    outline, device = outline_of(model), choose_device(settings.device)
    support = Support.of(loading.fit_of(outline.architecture, outline.shape.depth))
    parameters = sum(parameter.numel() for parameter in model.parameters())
    # The skeleton has the dtype that the config declares.
    stored, chosen = model.dtype, choose_dtype(settings.dtype, device)
    dtype = DTYPES.get(str(chosen).removeprefix("torch."), stored)
    weights, layers = Part("weights", parameters * dtype.itemsize), _statistics_layers(outline, support)
    peaks = {"serving": list[Part]()} | {
        name: _peak(name, outline, layers, on_gpu=capacity.gpu is not None) for name in support.editors
    }
    demands = [
        Demand(work=work, resource=kind, needed=sum(part.size for part in held), available=int(limit))
        for work, parts in peaks.items()
        for kind, limit, held in pools(capacity, [weights, *parts])
        if held
    ]
    # MEMIT's, the precise editor's and a hypernetwork's.
    on_disk = statistics_size(outline.shape.key_width, layers + 2 * _FEW_LAYERS if layers else 0)
    files = [] if is_local else [("download", parameters * stored.itemsize, Path(HF_HUB_CACHE))]
    for work, size, path in [*files, ("statistics", on_disk, settings.artifacts_folder.resolve())]:
        demands.append(Demand(work=work, resource="disk", needed=size, available=free_bytes(path)))
    notes = []
    if not outline.architecture.known:
        notes.append(
            "This type has no row in factpatch. Registration tries it by its structure, and may refuse it."
        )
    if device.type == "cpu" and settings.device == "auto":
        notes.append(f"No GPU was found. {why_no_cuda()}")
    if dtype.itemsize == FLOAT and not all(demand.fits for demand in demands if demand.resource != "disk"):
        notes.append("FACTPATCH_DTYPE=bfloat16 halves the weights.")
    return Diagnosis(
        source=source,
        architecture=outline.shape.type,
        known=outline.architecture.known,
        parameters=parameters,
        device=str(device),
        dtype=str(dtype).removeprefix("torch."),
        support=support,
        demands=demands,
        notes=notes,
    )


def _statistics_layers(outline: Outline, support: Support) -> int:
    if "memit" not in support.editors:
        return 0
    preset = PRESETS.get(outline.shape)
    return len((statistics_for(preset, ()) if preset else calibrated_statistics(outline.shape.depth)).layers)


def _peak(editor: str, outline: Outline, layers: int, *, on_gpu: bool) -> list[Part]:
    """With default options, beside the weights. A GPU also holds all the statistics while they are summed."""
    width = outline.shape.key_width
    if editor == "unke":
        sizes = (
            p.numel() * (1 if ROUTED.search(name) else 4) for name, p in outline.block.named_parameters()
        )
        return [Part("block in training", sum(sizes) * FLOAT)]
    if editor in ("lora", "finetune"):
        # A float32 copy of every block's W, or of one with its gradient and Adam's two moments.
        copies = outline.shape.depth if editor == "lora" else 4
        return [Part("matrices in training", copies * outline.shape.width * width * FLOAT)]
    stored = layers if editor in ("rome", "memit") else min(_FEW_LAYERS, outline.shape.depth)
    solved = {"rome": 1, "precise": 1, "memit": min(SPAN, stored)}.get(editor, stored)
    statistics, solver = of_solving(width, stored, solved)
    return [statistics, solver._replace(size=max(solver.size, statistics.size * on_gpu))]


def main(source: str) -> int:
    found: Any
    try:
        settings = Settings()
        found = diagnose(source, settings, measure(settings.device))
    except (Refusal, Invalid) as error:
        found = explain(error)
    print(found.model_dump_json())
    return int(not isinstance(found, Diagnosis))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
