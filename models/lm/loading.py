"""Checkpoints from the hub or a folder, pinned by digests. No code or pickle in them is ever run."""

import errno
import hashlib
import json
import logging
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from huggingface_hub.errors import GatedRepoError, HFValidationError
from huggingface_hub.utils.tqdm import disable_progress_bars
from safetensors import safe_open
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from factpatch.models.lm.architectures import Architecture
from factpatch.models.lm.devices import choose_device, choose_dtype
from factpatch.models.lm.model import LanguageModel, Origin
from factpatch.models.lm.structure import context_of, outline_of, screen_config
from factpatch.models.specs import pinning
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.checkpoints import CheckpointInfo, Digests, Fit, ForwardPass
from factpatch.models.specs.pinning import read_json, reading, weight_files

log = logging.getLogger(__name__)

_LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
_DOWNLOADED = [
    *pinning.CONFIG_FILES,
    *pinning.TOKENIZER_FILES,
    pinning.TEMPLATE,
    pinning.INDEX,
    "model*.safetensors",
]
# With these, transformers would read other files than those that are pinned, wherever they lie.
_REDIRECTS = {
    "config.json": ["transformers_weights", "configuration_files"],
    "tokenizer_config.json": [
        "fast_tokenizer_files",
        "gguf_file",
        "init_inputs",
        "vocab",
        "vocab_file",
        "merges",
        "merges_file",
    ],
}


def download(
    repo: str, commit: str | None = None, demand_room: Callable[[Path, int], None] | None = None
) -> Path:
    """The folder of a hub model. Its config comes first, so that an unsupported one costs no weights.

    `demand_room` is told where the files will go and how many bytes they have, and may raise.
    """
    folder = download_config(repo, commit)
    skeleton(folder)
    with _asking_the_hub(repo):
        wanted: dict[str, Any] = {"revision": folder.name, "allow_patterns": _DOWNLOADED}
        if demand_room and not _has_weights(folder):
            files = huggingface_hub.snapshot_download(repo, dry_run=True, **wanted)
            demand_room(folder, sum(file.file_size or 0 for file in files if file.will_download))
        try:
            everything: dict[str, Any] = wanted | {"allow_patterns": [*_DOWNLOADED, *pinning.COMPANIONS]}
            return Path(huggingface_hub.snapshot_download(repo, dry_run=False, **everything))
        except OSError:
            # A model that was downloaded without them must still load while the hub is out of reach.
            folder = Path(huggingface_hub.snapshot_download(repo, dry_run=False, **wanted))
            log.warning(
                "The hub did not give the licence and processor files of %s. Exports lack them.", repo
            )
            return folder


def download_config(repo: str, commit: str | None = None) -> Path:
    """The folder of a hub model, which may hold no more than its config."""
    disable_progress_bars()
    with _asking_the_hub(repo):
        return Path(huggingface_hub.hf_hub_download(repo, "config.json", revision=commit)).parent


def skeleton(folder: Path) -> Any:
    """The model on the meta device, from the config alone. Refuses one whose structure cannot be edited."""
    _screen(folder)
    with reading(folder), torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(folder, **_LOCAL)
        model = _auto_class(folder).from_config(
            config,
            trust_remote_code=False,
            attn_implementation="eager",
        )
    outline_of(model)
    return model


def count_parameters(folder: Path) -> int:
    """As loaded, from the config alone. The files may hold more: masks, and a tied head twice."""
    return sum(parameter.numel() for parameter in skeleton(folder).parameters())


def fit_of(architecture: Architecture, depth: int, forward: ForwardPass | None = None) -> Fit:
    if depth < 2:
        architecture = architecture.refusing("It has only one layer. Use the method memit.", "precise")
    usual: ForwardPass = "packed" if architecture.packs else "plain"
    return Fit(forward=forward or usual, refused=dict(architecture.refused))


def tried(folder: Path) -> CheckpointInfo:
    """As `inspect`, with the pass that gives transformers' logits. The weights are mapped, and not copied."""
    info, architecture = inspect(folder), outline_of(skeleton(folder)).architecture
    if architecture.known and not architecture.packs:
        return info
    lm = LanguageModel(_mapped(folder, "auto"), _tokenizer(folder))
    return info.model_copy(update={"fit": fit_of(lm.architecture, lm.depth, lm.forward_pass)})


def inspect(folder: Path, checksums: Mapping[str, str] | None = None) -> CheckpointInfo:
    """Check that the checkpoint can be edited, and describe it, without loading its weights."""
    model = skeleton(folder)
    (architecture, shape, _), files = outline_of(model), weight_files(folder)
    parameters, dtypes = 0, dict[str, int]()
    with reading(folder):
        for path in files:
            with safe_open(path, "pt") as tensors:
                for piece in map(tensors.get_slice, tensors.keys()):
                    count = math.prod(piece.get_shape())
                    parameters += count
                    dtypes[piece.get_dtype()] = dtypes.get(piece.get_dtype(), 0) + count
        dtype = max(dtypes, key=dtypes.__getitem__)
    names = {"F32": "float32", "BF16": "bfloat16", "F16": "float16"}
    if dtype not in names:
        message = f"The weights are stored as {dtype}, which is quantised. Edit a full-precision checkpoint."
        raise Refusal("quantised-checkpoint", message, field="source")
    template = _tokenizer(folder).chat_template
    digests = Digests(
        **pinning.file_digests(folder, checksums),
        chat_template=hashlib.sha256(json.dumps(template).encode()).hexdigest() if template else None,
    )
    return CheckpointInfo(
        digests=digests,
        hub_commit=folder.name if folder.parent.name == "snapshots" else None,
        architecture=read_json(folder / "config.json")["model_type"],
        layers=shape.depth,
        context=context_of(model),
        parameters=parameters,
        dtype=names[dtype],
        chat=bool(template),
        fit=fit_of(architecture, shape.depth),
    )


def load(
    folder: Path,
    *,
    expected: Digests | None = None,
    device: str = "auto",
    dtype: str = "auto",
    forward: ForwardPass | None = None,
) -> LanguageModel:
    checksums = {}
    if expected is not None:
        _screen(folder)
        checksums = pinning.checksums(folder)
        found = inspect(folder, checksums).digests
        if changed := [part for part, digest in expected if getattr(found, part) != digest]:
            raise Refusal(
                "checkpoint-changed",
                f"The checkpoint's {' and '.join(changed)} changed since it was registered. "
                "Restore its files, or register it under a new name.",
            )
    place = choose_device(device)
    model = (_read if place.type == "cpu" else _mapped)(folder, choose_dtype(dtype, place))
    lm = LanguageModel(model.to(place), _tokenizer(folder), forward)
    lm.origin = Origin(folder, expected, checksums)
    return lm


def _mapped(folder: Path, precision: torch.dtype | str) -> Any:
    """A later change on disk would reach these weights."""
    _screen(folder)
    weight_files(folder)
    with reading(folder):
        return _whole(_auto_class(folder), folder, dtype=precision, use_safetensors=True)


def _read(folder: Path, precision: torch.dtype | str) -> Any:
    """A tensor at a time. Copying mapped weights would hold them twice."""
    empty, files = skeleton(folder), weight_files(folder)
    with reading(folder), ExitStack() as stack:
        opened = [stack.enter_context(safe_open(path, "pt", backend="pread")) for path in files]
        slices = {name: file.get_slice(name) for file in opened for name in file.offset_keys()}
        model = _whole(type(empty), None, config=empty.config, state_dict=slices, dtype=precision)
        if (folder / "generation_config.json").is_file():
            model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return model


def _whole(kind: Any, folder: Path | None, **how: Any) -> Any:
    transformers.logging.disable_progress_bar()
    model, notes = kind.from_pretrained(
        folder, attn_implementation="eager", output_loading_info=True, **how, **_LOCAL
    )
    if missing := sorted(notes["missing_keys"]):
        message = f"The checkpoint lacks {len(missing)} of the model's tensors, such as {missing[0]}."
        raise Refusal("bad-checkpoint", message, field="source")
    return model


def _auto_class(folder: Path) -> Any:
    is_causal = read_json(folder / "config.json")["model_type"] in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    return transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForImageTextToText


@contextmanager
def _asking_the_hub(repo: str) -> Iterator[None]:
    try:
        yield
    except GatedRepoError as error:
        message = (
            f"{repo} is gated. Accept its licence at https://huggingface.co/{repo}, "
            "and set HF_TOKEN for the workers to a token of that account."
        )
        raise Refusal("no-such-model", message, field="source") from error
    except (OSError, HFValidationError) as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise
        cause = str(error).strip().splitlines()[0]
        message = f"{repo!r} is no folder here, and the hub did not give it: {cause}"
        raise Refusal("no-such-model", message, field="source") from error


def _tokenizer(folder: Path) -> Any:
    if not any((folder / name).is_file() for name in ("tokenizer.json", "tokenizer.model", "vocab.json")):
        message = f"{folder.name} has no tokenizer. Save the model's tokenizer beside its weights."
        raise Refusal("bad-checkpoint", message, field="source")
    with reading(folder):
        return transformers.AutoTokenizer.from_pretrained(folder, **_LOCAL)


def _has_weights(folder: Path) -> bool:
    with suppress(Refusal):
        return bool(weight_files(folder))
    return False


def _screen(folder: Path) -> None:
    """Refuses a checkpoint that names code or other files, before transformers sees it."""
    if (folder / "adapter_config.json").exists():
        message = (
            f"{folder.name} holds an adapter. Merge it into its base, or remove adapter_config.json. "
            "To examine it, register its base, and scan that with `adapter`."
        )
        raise Refusal("bad-checkpoint", message, field="source")
    config = read_json(folder / "config.json")
    screen_config(config)
    for name, keys in _REDIRECTS.items():
        declared = read_json(folder / name) if (folder / name).is_file() else {}
        if redirects := [key for key in keys if declared.get(key)]:
            message = f"{name} redirects to other files. Remove {redirects[0]}."
            raise Refusal("bad-checkpoint", message, field="source")
        if custom := [each for each in _named_code(declared) if not _is_built_in(each, config["model_type"])]:
            raise Refusal(
                "custom-code",
                f"{name} asks for the checkpoint's own code ({custom[0]}), which is never run. "
                f"If the model is a plain {config['model_type']}, remove auto_map.",
                field="source",
            )


def _named_code(declared: dict[str, Any]) -> list[str]:
    named = declared.get("auto_map") or []
    entries = named.values() if isinstance(named, dict) else [named]
    return [
        str(each) for entry in entries for each in (entry if isinstance(entry, list) else [entry]) if each
    ]


def _is_built_in(reference: str, model_type: str) -> bool:
    """Checkpoints still name code that has since moved into transformers. That is used.

    Phi-4-mini names a repository in place of a class, which transformers ignores.
    """
    module, _, name = reference.rpartition("--")[2].partition(".")
    if not name:
        return bool(re.fullmatch(r"[\w-]+/[\w-]+", reference))
    return module.endswith(f"_{model_type}") and hasattr(transformers, name)
