"""Checkpoints from the hub or a folder, pinned by digests. No code or pickle in them is ever run."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
import transformers
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils.tqdm import disable_progress_bars
from safetensors import safe_open

from factpatch.models.lm.architectures import architecture_of
from factpatch.models.lm.devices import choose_device, choose_dtype
from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.checkpoints import CheckpointInfo, Digests

_CONFIG_FILES = ["config.json", "generation_config.json"]
_TOKENIZER_FILES = [
    "added_tokens.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
]
_INDEX = "model.safetensors.index.json"
_LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


def download(repo: str, commit: str | None = None) -> Path:
    """The folder of a hub model. Its config comes first, so that an unsupported one costs no weights."""
    patterns = [*_CONFIG_FILES, *_TOKENIZER_FILES, "chat_template.jinja", "model*.safetensors", _INDEX]
    disable_progress_bars()
    try:
        config = Path(huggingface_hub.hf_hub_download(repo, "config.json", revision=commit))
        architecture_of(_read_json(config))
        return Path(
            huggingface_hub.snapshot_download(repo, revision=config.parent.name, allow_patterns=patterns)
        )
    except (OSError, HFValidationError) as error:
        cause = str(error).strip().splitlines()[0]
        message = f"{repo!r} is no folder here, and the hub did not give it: {cause}"
        raise Refusal("no-such-model", message, field="source") from error


def inspect(folder: Path) -> CheckpointInfo:
    """Check that the checkpoint can be edited, and describe it, without loading its weights."""
    declared = _read_json(folder / "config.json")
    architecture_of(declared)
    if declared.get("transformers_weights"):
        raise Refusal(
            "bad-checkpoint", "config.json redirects to other weights. Remove transformers_weights."
        )
    files = _weight_files(folder)
    parameters, dtypes = 0, dict[str, int]()
    with _reading(folder):
        for path in files:
            with safe_open(path, "pt") as tensors:
                for piece in map(tensors.get_slice, tensors.keys()):
                    count = math.prod(piece.get_shape())
                    parameters += count
                    dtypes[piece.get_dtype()] = dtypes.get(piece.get_dtype(), 0) + count
        dtype = max(dtypes, key=dtypes.__getitem__)
        config = transformers.AutoConfig.from_pretrained(folder, **_LOCAL)
    names = {"F32": "float32", "BF16": "bfloat16", "F16": "float16"}
    if dtype not in names:
        message = f"The weights are stored as {dtype}, which is quantised. Edit a full-precision checkpoint."
        raise Refusal("quantised-checkpoint", message, field="source")
    template = _tokenizer(folder).chat_template
    digests = Digests(
        weights=_digest([*files, folder / _INDEX]),
        config=_digest(folder / name for name in _CONFIG_FILES),
        tokenizer=_digest(folder / name for name in _TOKENIZER_FILES),
        chat_template=hashlib.sha256(json.dumps(template).encode()).hexdigest() if template else None,
    )
    return CheckpointInfo(
        digests=digests,
        hub_commit=folder.name if folder.parent.name == "snapshots" else None,
        architecture=config.model_type,
        layers=config.num_hidden_layers,
        context=config.max_position_embeddings,
        parameters=parameters,
        dtype=names[dtype],
        chat=bool(template),
    )


def load(
    folder: Path, *, expected: Digests | None = None, device: str = "auto", dtype: str = "auto"
) -> LanguageModel:
    if expected is not None:
        found = inspect(folder).digests
        if changed := [part for part, digest in expected if getattr(found, part) != digest]:
            raise Refusal(
                "checkpoint-changed",
                f"The checkpoint's {' and '.join(changed)} changed since it was registered. "
                "Restore its files, or register it under a new name.",
            )
    architecture_of(_read_json(folder / "config.json"))
    place = choose_device(device)
    precision = choose_dtype(dtype, place)
    transformers.logging.disable_progress_bar()
    with _reading(folder):
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=precision,
            use_safetensors=True,
            attn_implementation="eager",
            output_loading_info=True,
            **_LOCAL,
        )
    model, notes = loaded
    if missing := sorted(notes["missing_keys"]):
        message = f"The checkpoint lacks {len(missing)} of the model's tensors, such as {missing[0]}."
        raise Refusal("bad-checkpoint", message, field="source")
    for parameter in model.parameters():
        # A copy, because the loader maps the file: a later change on disk would reach the weights.
        parameter.data = parameter.data.to(place, copy=True)
    return LanguageModel(model.to(place), _tokenizer(folder))


def _tokenizer(folder: Path) -> Any:
    if not any((folder / name).is_file() for name in ("tokenizer.json", "tokenizer.model", "vocab.json")):
        message = f"{folder.name} has no tokenizer. Save the model's tokenizer beside its weights."
        raise Refusal("bad-checkpoint", message, field="source")
    with _reading(folder):
        return transformers.AutoTokenizer.from_pretrained(folder, **_LOCAL)


def _weight_files(folder: Path) -> list[Path]:
    names = {"model.safetensors"}
    if not (folder / "model.safetensors").is_file() and (folder / _INDEX).is_file():
        with _reading(folder):
            names = set(_read_json(folder / _INDEX)["weight_map"].values())
    for name in names:
        if Path(name).name != name or not name.endswith(".safetensors") or not (folder / name).is_file():
            raise Refusal(
                "bad-checkpoint",
                f"{folder.name} has no {name}. Only safetensors are read, since a pickle can run code.",
                field="source",
            )
    return [folder / name for name in sorted(names)]


def _digest(paths: Iterable[Path]) -> str:
    total = hashlib.sha256()
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            total.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def _read_json(path: Path) -> dict[str, Any]:
    with _reading(path):
        return dict(json.loads(path.read_bytes()))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # The readers raise many types, and tokenizers a bare Exception.
        raise Refusal("bad-checkpoint", f"{path.name} cannot be read: {error}", field="source") from error
