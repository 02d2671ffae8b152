"""The user's GGUF file of the base model: which tensor holds each parameter, and whether it is the same.

The file is mapped, and one tensor at a time is unpacked.
"""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import torch
from torch import Tensor

from factpatch.models.lm.model import LanguageModel
from factpatch.models.progress import Progress
from factpatch.models.specs.base import Refusal

_VOCABULARIES = ("token_embd.weight", "output.weight")
# Rounding to b bits moves a tensor by 2 to 4 times 2⁻ᵇ of its norm. An unrelated one is 1.4 away.
_STEPS_ALLOWED, _LEAST_ALLOWED, _MOST_ALLOWED = 6, 1e-3, 0.8


class Slot(NamedTuple):
    """How llama.cpp's converter stores a parameter."""

    name: str
    rows: Tensor
    """For each row in the file, the parameter's."""
    offset: int
    """Added to every value, as 1 is to Gemma's norms."""
    transposed: bool

    def stored(self, value: Tensor) -> Tensor:
        return (value.T if self.transposed else value).float().cpu()[self.rows] + self.offset

    def restored(self, stored: Tensor, like: Tensor) -> Tensor:
        """Rows that the file lacks, such as a vocabulary's padding, are those of `like`."""
        value = (like.T if self.transposed else like).to("cpu", torch.float32, copy=True)
        value[self.rows] = stored.reshape(-1, *value.shape[1:]) - self.offset
        return value.T if self.transposed else value


class GgufFile:
    def __init__(self, path: Path) -> None:
        self.name = path.name
        try:
            self.reader = gguf.GGUFReader(path)
        except OSError as error:
            raise _refusal("no-such-file", f"Cannot read {path}: {error.strerror}.") from error
        except (ValueError, IndexError, KeyError) as error:
            message = f"{path.name} is not a whole GGUF file ({error}). Download or convert it again."
            raise _refusal("bad-gguf", message) from error
        self.tensors = {tensor.name: tensor for tensor in self.reader.tensors}

    def field(self, key: str) -> Any:
        found = self.reader.get_field(key)
        return found and found.contents()

    def unpacked(self, name: str) -> Tensor:
        tensor = self.tensors[name]
        try:
            return torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
        except NotImplementedError as error:
            message = f"{self.name} has tensors of the type {tensor.tensor_type.name}, which cannot be read."
            raise _refusal("bad-gguf", f"{message} Use another quantisation.") from error

    def values(self, lm: LanguageModel, slots: dict[str, Slot]) -> Iterator[tuple[str, Tensor]]:
        for name, slot in slots.items():
            yield name, slot.restored(self.unpacked(slot.name), lm.parameters[name])

    @property
    def quantisation(self) -> str:
        names = {each.value: each.name for each in gguf.LlamaFileType}
        return names.get(self.field("general.file_type"), "GGUF").removeprefix("MOSTLY_").removeprefix("ALL_")


def slots_in(file: GgufFile, lm: LanguageModel, progress: Progress) -> dict[str, Slot]:
    """By parameter. Refuses a file whose tensors are further from the base's than their rounding explains."""
    names, slots = _tensor_names(file, lm), dict[str, Slot]()
    for done, (name, stored) in enumerate(names.items()):
        progress("comparing with the base", done, len(names))
        base, found = lm.weights.base(name), file.unpacked(stored)
        allowed = _allowed_error(file.tensors[stored], lm) * float(found.norm())
        for slot in _layouts(lm, name, stored, len(found), slots):
            expected = slot.stored(base)
            if expected.numel() == found.numel() and (expected.flatten() - found.flatten()).norm() <= allowed:
                slots[name] = slot
                break
        else:
            raise _refusal(
                "different-base",
                f"In {file.name}, {stored} is not the base's {name}. Give a GGUF file that was made from "
                "the same checkpoint, with no edits. If it was, export a checkpoint and convert that.",
            )
    return slots


def _tensor_names(file: GgufFile, lm: LanguageModel) -> dict[str, str]:
    if file.field("general.type") not in (None, "model"):
        raise _refusal("bad-gguf", f"{file.name} is of the type {file.field('general.type')}. Give a model.")
    if (file.field("split.count") or 1) > 1:
        raise _refusal(
            "bad-gguf", f"{file.name} is one of several parts. Join them: llama-gguf-split --merge."
        )
    if file.reader.endianess != gguf.GGUFEndian.LITTLE:
        raise _refusal("bad-gguf", f"{file.name} is big-endian. Convert it with gguf-convert-endian.")
    declared = file.field("general.architecture")
    architecture = {name: each for each, name in gguf.MODEL_ARCH_NAMES.items()}.get(declared)
    if architecture is None:
        raise _refusal(
            "bad-gguf", f"The package gguf does not know the architecture {declared!r}. Upgrade it."
        )
    table = gguf.get_tensor_name_map(architecture, lm.depth)
    names = {
        name: stored
        for name in lm.parameters
        if name.endswith((".weight", ".bias"))
        and (stored := table.get_name(name.replace("language_model.", ""), (".weight", ".bias")))
        and stored in file.tensors
    }
    if any(lm.name(layer, lm.architecture.down) not in names for layer in range(lm.depth)):
        layers = file.field(f"{declared}.block_count")
        message = f"{file.name} holds a {declared} model of {layers} layers, and the base is {lm.shape}."
        raise _refusal("different-base", f"{message} Give a GGUF file of the base.")
    return names


def _layouts(lm: LanguageModel, name: str, stored: str, count: int, known: dict[str, Slot]) -> Iterator[Slot]:
    """Those that the converter uses. The file shows which, so no table of architectures is needed."""
    projection, base = lm.projections.get(name), lm.parameters[name]
    size = len(projection.matrix if projection else base)
    rows = torch.arange(min(size, count) if stored in _VOCABULARIES else size)
    orders = [rows]
    if name.endswith(".bias") and (weight := known.get(f"{name.removesuffix('.bias')}.weight")):
        orders = [weight.rows]
    elif projection and "attn" in stored:
        config = lm.config
        for heads in {config.num_attention_heads, getattr(config, "num_key_value_heads", None) or 1}:
            # The two halves of a rotary head are interleaved, and NeoX's queries, keys and values parted.
            orders += [rows.view(heads, 2, -1).transpose(1, 2).flatten()] if size % (2 * heads) == 0 else []
            orders += [rows.view(heads, 3, -1).transpose(0, 1).flatten()] if size % (3 * heads) == 0 else []
    for order, offset in product(orders, (0, 1) if stored.endswith("norm.weight") else (0,)):
        yield Slot(stored, order, offset, transposed=bool(projection and projection.transposed))


def _allowed_error(tensor: gguf.ReaderTensor, lm: LanguageModel) -> float:
    """As a share of the tensor's norm. Norms are not quantised, so they tell a model from a fine-tune."""
    bits = 8 * tensor.n_bytes / tensor.n_elements
    if tensor.tensor_type == gguf.GGMLQuantizationType.BF16:
        # Most of its bits are spent on the exponent.
        bits = 10
    return min(_MOST_ALLOWED, max(_STEPS_ALLOWED * 2.0**-bits, _LEAST_ALLOWED, torch.finfo(lm.dtype).eps / 2))


def _refusal(code: str, message: str) -> Refusal:
    return Refusal(code, message, field="gguf")
