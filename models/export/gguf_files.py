"""A revision for llama.cpp: the user's file with the changed tensors rewritten, or an adapter for it."""

import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import gguf
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import one_hot

from factpatch.models.export.gguf_base import GgufFile, Slot
from factpatch.models.history import merged
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import LowRank, Patch
from factpatch.models.progress import Progress
from factpatch.models.specs.base import Refusal

_F16, _F32 = gguf.GGMLQuantizationType.F16, gguf.GGMLQuantizationType.F32
# A row or a column that changes by this share of its norm has been replaced, unless nearly all of them do.
_REPLACED, _NEARLY_ALL = 0.5, 0.9


def _slot(base: GgufFile, slots: Mapping[str, Slot], name: str) -> Slot:
    if name not in slots:
        message = f"{base.name} has no tensor for {name}. Export a checkpoint and convert that."
        raise Refusal("bad-gguf", message, field="gguf")
    return slots[name]


def write_patched(
    lm: LanguageModel, base: GgufFile, slots: Mapping[str, Slot], path: Path, progress: Progress
) -> None:
    """With the weights that are loaded. The metadata and the other tensors are copied byte for byte.

    A changed tensor is the revision's own, in 16 bits or more. On the file's 4-bit grid most of a small
    change would snap back, and a neuron that was taken over would multiply the old one's rounding error.
    """
    tensors, alignment = base.reader.tensors, int(base.reader.alignment)
    changed = {_slot(base, slots, name).name: name for name in lm.weights.changes()}
    types = {at: _stored_type(base.tensors[at], lm.parameters[name]) for at, name in changed.items()}

    def content(tensor: gguf.ReaderTensor) -> NDArray[Any]:
        if (name := changed.get(tensor.name)) is None:
            return tensor.data
        return gguf.quantize(slots[name].stored(lm.parameters[name]).contiguous().numpy(), types[tensor.name])

    with path.open("wb") as file:
        file.write(base.reader.data[: tensors[0].field.offset].data)
        offset = 0
        for tensor in tensors:
            kind = types.get(tensor.name, tensor.tensor_type)
            file.writelines(part.data for part in tensor.field.parts[:-2])
            file.write(struct.pack("<IQ", kind, offset))
            weights, size = gguf.GGML_QUANT_SIZES[kind]
            offset += gguf.GGUFWriter.ggml_pad(tensor.n_elements // weights * size, alignment)
        _pad(file, alignment)
        for done, tensor in enumerate(tensors):
            progress("writing", done, len(tensors))
            file.write(content(tensor).data)
            _pad(file, alignment)


def _stored_type(old: gguf.ReaderTensor, value: Tensor) -> gguf.GGMLQuantizationType:
    return _F16 if old.tensor_type != _F32 and value.half().isfinite().all() else _F32


def _pad(file: BinaryIO, alignment: int) -> None:
    file.write(bytes(-file.tell() % alignment))


def write_gguf_adapter(
    lm: LanguageModel, base: GgufFile, slots: Mapping[str, Slot], patch: Patch, path: Path
) -> int:
    """Returns the highest rank. `patch` is low-rank."""
    writer, ranks = gguf.GGUFWriter(path, base.field("general.architecture")), []
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    # With no alpha, llama.cpp scales by 1, so each matrix can keep its own rank.
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 0)
    for name, (b, a) in sorted(patch.low_rank.items()):
        slot = _slot(base, slots, name)
        change = LowRank(b[slot.rows], a)
        repairs = _repairs(slot.stored(lm.weights.base(name)), base.unpacked(slot.name), change)
        b, a = merged(Patch({name: each}) for each in (change, *repairs)).low_rank[name]
        writer.add_tensor(f"{slot.name}.lora_a", a.contiguous().numpy())
        writer.add_tensor(f"{slot.name}.lora_b", b.contiguous().numpy())
        ranks.append(len(a))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return max(ranks)


def _repairs(exact: Tensor, coarse: Tensor, change: LowRank) -> Iterator[LowRank]:
    """They take the file's rounding error out of the rows and columns that the change replaces.

    A change cancels the exact weights of a neuron or a head that it takes over, and not the rounded ones.
    """
    error, whole = exact - coarse, change.b @ change.a
    rows, columns = (whole.norm(dim=dim) > _REPLACED * exact.norm(dim=dim) for dim in (1, 0))
    all_rows, all_columns = (each.float().mean() > _NEARLY_ALL for each in (rows, columns))
    if all_columns or not all_rows:
        at = (rows & error.any(1)).nonzero()[:, 0]
        yield LowRank(one_hot(at, len(rows)).float().T, error[at])
        error[at] = 0
    if not all_columns:
        at = (columns & error.any(0)).nonzero()[:, 0]
        yield LowRank(error[:, at], one_hot(at, len(columns)).float())


def adapted_values(
    lm: LanguageModel, base: GgufFile, slots: Mapping[str, Slot], adapter: GgufFile
) -> Iterator[tuple[str, Tensor]]:
    for name, slot in slots.items():
        stored = base.unpacked(slot.name)
        if f"{slot.name}.lora_a" in adapter.tensors:
            stored = torch.addmm(stored, *(adapter.unpacked(f"{slot.name}.lora_{each}") for each in "ba"))
        yield name, slot.restored(stored, lm.parameters[name])
