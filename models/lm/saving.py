"""A model's weights as they are now, in the files of the checkpoint that it was loaded from."""

import json
import os
import shutil
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs import pinning
from factpatch.models.specs.base import Refusal


def save(lm: LanguageModel, names: set[str], folder: Path) -> None:
    """`names` are the parameters that have changed. All else is copied, also what was never loaded.

    The changed tensors keep the dtype in which they were proved, whatever the config declares.
    """
    if lm.origin is None:
        lm.model.save_pretrained(folder)
        lm.tokenizer.backend.save_pretrained(folder)
        return
    base, digests, _ = lm.origin
    if digests and not pinning.file_digests(base).items() <= digests.model_dump().items():
        message = "The base's files have changed since it was registered. Restore them, and export again."
        raise Refusal("checkpoint-changed", message)
    shards = {path: _names_in(path) for path in pinning.weight_files(base)}
    changed, grown = _as_stored(lm, names, set().union(*shards.values())), 0
    for name, path in pinning.files(base).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if own := {key: changed[key] for key in changed.keys() & shards.get(path, ())}:
            grown += _rewrite(path, own, folder / name)
        else:
            shutil.copyfile(path, folder / name)
    if grown and (index := folder / pinning.INDEX).is_file():
        listed = pinning.read_json(index)
        if "total_size" in listed.get("metadata", {}):
            listed["metadata"]["total_size"] += grown
        index.write_text(json.dumps(listed, indent=2), encoding="utf-8")


def _names_in(shard: Path) -> set[str]:
    with safe_open(shard, "pt") as tensors:
        return set(tensors.keys())


def _as_stored(lm: LanguageModel, names: set[str], stored: set[str]) -> dict[str, Tensor]:
    """By the files' own names. They may have a tied matrix twice, and lack or add the model's prefix."""
    changed, state, prefix = dict[str, Tensor](), lm.model.state_dict(), f"{lm.model.base_model_prefix}."
    for name in names:
        tied = {key: t for key, t in state.items() if t.data_ptr() == lm.parameters[name].data_ptr()}
        found = {
            spelling: tensor
            for key, tensor in (tied | revert_weight_conversion(lm.model, tied)).items()
            for spelling in stored & {key, key.removeprefix(prefix), prefix + key}
        }
        if not found:
            message = f"{name} has changed, and the base's files have no tensor for it. Export a bundle."
            raise Refusal("bad-checkpoint", message, field="format")
        changed |= found
    return changed


def _rewrite(shard: Path, changed: dict[str, Tensor], path: Path) -> int:
    """Gives the bytes by which its tensors have grown."""
    with safe_open(shard, "pt") as stored:
        tensors = {key: stored.get_tensor(key) for key in stored.offset_keys()}
        new = {key: tensor.contiguous().to("cpu", copy=True) for key, tensor in changed.items()}
        if all((t.dtype, t.shape) == (tensors[key].dtype, tensors[key].shape) for key, t in new.items()):
            _overwrite(shutil.copyfile(shard, path), tensors, new)
        else:
            save_file(tensors | new, path, stored.metadata())
    return sum(tensor.nbytes - tensors[key].nbytes for key, tensor in new.items())


def _overwrite(path: Path, tensors: dict[str, Tensor], new: dict[str, Tensor]) -> None:
    """Saving anew would page the whole shard in. Its `tensors` end the file, in order and with no gaps."""
    with path.open("r+b") as file:
        file.seek(-sum(tensor.nbytes for tensor in tensors.values()), os.SEEK_END)
        for key, tensor in tensors.items():
            if key in new:
                file.write(new[key].detach().flatten().view(torch.uint8).numpy().data)
            else:
                file.seek(tensor.nbytes, os.SEEK_CUR)
