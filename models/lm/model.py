"""A transformers model, opened up so that any range of its blocks can run on packed tokens."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from factpatch.models.lm.architectures import architecture_of
from factpatch.models.lm.devices import cpu_has_bfloat16, tokens_that_fit
from factpatch.models.lm.forward import Memory, Pass, Paths
from factpatch.models.lm.linear import Projection, reduced_precision
from factpatch.models.lm.packed import attention
from factpatch.models.lm.packed.tree import TreePass
from factpatch.models.lm.patch import Patch
from factpatch.models.lm.tokenizer import Tokenizer
from factpatch.models.lm.tree import Tree
from factpatch.models.lm.weights import Weights
from factpatch.models.specs.base import Refusal

Call = tuple[tuple[Any, ...], dict[str, Any]]
Hook = Callable[[Tensor, Tensor], Tensor | None]
# Faster kernels cost up to two more copies of the weights, which only small models can spare.
_COPIES_UP_TO = 2 * 2**30


class Shape(NamedTuple):
    type: str
    depth: int
    width: int
    key_width: int
    vocabulary: int

    def __str__(self) -> str:
        return "{} ({} layers, width {}, MLP width {}, {} tokens)".format(*self)


class _Recorder(nn.Module):
    """Takes a block's place, to note what the model would have called it with."""

    def forward(self, hidden: Tensor, *args: Any, calls: list[Call], **kwargs: Any) -> Tensor:
        calls.append((args, kwargs))
        return hidden


def _twin(model: PreTrainedModel) -> Any:
    """The same modules again on the same storage: ours to rearrange, while the owner's stay as they are."""
    shared: dict[int, Any] = {id(p): nn.Parameter(p.data, requires_grad=False) for p in model.parameters()}
    shared |= {id(buffer): buffer for buffer in model.buffers()}
    twin = copy.deepcopy(model, shared).eval()
    attention.register()
    twin.config._attn_implementation = attention.IMPLEMENTATION
    return twin


class LanguageModel:
    """Not safe for use by two threads at once."""

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        self.architecture = architecture_of(model.config.to_dict())
        if len({p.device for p in model.parameters()}) > 1:
            raise Refusal("several-devices", "The model is spread over several devices. Load it on one.")
        self.model = model
        self.config = model.config
        self.device, self.dtype = model.device, model.dtype
        self.context: int = model.config.max_position_embeddings
        self.tokenizer = Tokenizer(tokenizer, model.generation_config.eos_token_id)
        self.memo: dict[object, Any] = {}
        """Small results that depend on these weights, keyed by all else that they depend on."""

        size = sum(p.nbytes for p in model.parameters())
        copies = self.device.type == "cpu" and self.dtype == torch.float32 and size <= _COPIES_UP_TO
        copies &= torch.backends.mkldnn.is_available()
        self.nbytes = size * (3 if copies else 1)
        self.searches_in_bfloat16 = copies and cpu_has_bfloat16()

        twin = _twin(model)
        self.projections: dict[str, Projection] = {}
        for name, module in list(twin.named_modules()):
            if isinstance(module, nn.Linear | Conv1D):
                transposed = isinstance(module, Conv1D)
                projection = Projection(module.weight, module.bias, transposed=transposed, copies=copies)
                twin.set_submodule(name, self.projections.setdefault(f"{name}.weight", projection))
            elif isinstance(module, NewGELUActivation):
                twin.set_submodule(name, nn.GELU("tanh"))
        self.parameters: dict[str, Tensor] = dict(twin.named_parameters())
        self.weights = Weights(self.parameters, self.projections.values())
        self._expected: object = None

        self._softcap: float | None = getattr(self.config, "final_logit_softcapping", None)
        self.residual_scale: float = getattr(self.config, "residual_multiplier", 1)
        """What a block multiplies its attention's and its MLP's outputs by, before it adds them."""
        self.head = self.projections["lm_head.weight"]
        self.head.feeds_softmax = self._softcap is None
        self.blocks: list[nn.Module] = list(twin.get_submodule(self.architecture.blocks))
        twin.set_submodule(self.architecture.blocks, nn.ModuleList(_Recorder() for _ in self.blocks))
        self.closing = nn.Sequential()
        modules = dict(twin.named_modules())
        for name in filter(modules.__contains__, self.architecture.closing):
            self.closing.append(modules[name])
            twin.set_submodule(name, nn.Identity())
        self._embed = twin.base_model
        self.width, self.key_width = self.down(0).matrix.shape
        self.vocabulary = self.head.matrix.shape[0]
        self.shape = Shape(self.config.model_type, self.depth, self.width, self.key_width, self.vocabulary)

    @property
    def depth(self) -> int:
        return len(self.blocks)

    @property
    def fingerprint(self) -> str:
        """A digest of the base weights as loaded, to tell whether something was trained for them."""
        if "fingerprint" not in self.memo:
            digest = hashlib.sha256()
            for name in sorted(self.parameters):
                digest.update(self.weights.base(name).detach().float().cpu().contiguous().numpy().data)
            self.memo["fingerprint"] = digest.hexdigest()
        return str(self.memo["fingerprint"])

    def holding(self, patches: Sequence[Patch], draft: Patch | None = None) -> Self:
        """Set the weights, and give a view of this model whose passes raise while it holds any others."""
        self.weights.set(patches, draft)
        view = copy.copy(self)
        view._expected = self.weights.held
        return view

    def check_weights(self) -> None:
        if self._expected is not None and self._expected != self.weights.held:
            raise RuntimeError(
                "The model has been given other weights since this revision was loaded. Load it again."
            )

    def name(self, layer: int, part: str) -> str:
        """The parameter name of a block's matrix, such as `architecture.down`."""
        return f"{self.architecture.blocks}.{layer}.{part}.weight"

    def down(self, layer: int) -> Projection:
        return self.projections[self.name(layer, self.architecture.down)]

    def up(self, layer: int) -> Projection:
        return self.projections[self.name(layer, self.architecture.up)]

    def key_width_at(self, layer: int) -> int:
        """`key_width` is the first layer's, and some models have others further up."""
        return self.down(layer).matrix.shape[1]

    @property
    def head_layers(self) -> list[int]:
        """The layers whose attention has heads with a query, a key and a value."""
        part = f"{self.architecture.attention}.{self.architecture.attention_output}"
        return [layer for layer in range(self.depth) if self.name(layer, part) in self.projections]

    def neuron_inputs(self, layer: int) -> list[tuple[str, int]]:
        """The matrices that feed an MLP's neurons, each with its first row. The activation's comes first."""
        up, gate = self.architecture.up, self.architecture.gate
        if gate is None:
            return [(self.name(layer, up), 0)]
        return [(self.name(layer, gate), 0), (self.name(layer, up), self.key_width_at(layer) * (gate == up))]

    def check_layers(self, layers: list[int], field: str) -> None:
        if max(layers) >= self.depth:
            message = f"There is no layer {max(layers)}: this model's layers are 0 to {self.depth - 1}."
            raise Refusal("no-such-layer", message, field=field)

    def check_length(self, tokens: int, what: str, field: str) -> None:
        if tokens > self.context:
            message = f"{what} has {tokens} tokens, and the model reads {self.context} at most. Shorten it."
            raise Refusal("too-long", message, field=field)

    def index(self, values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.device)

    def budget(self, *, gradients: bool = False) -> int:
        """How many tokens to run at once."""
        block = 16 * self.width + 4 * self.key_width
        kept = block * self.depth if gradients else block + 2 * self.width * self.depth
        return tokens_that_fit(self.device, kept * self.dtype.itemsize + 4 * self.vocabulary)

    def forward(
        self, tree: Tree, paths: Paths | None = None, *, past: Memory | None = None, remember: bool = False
    ) -> Pass:
        """A pass of the nodes on `paths`, less those that `past` holds. With `remember` it fills `memory`."""
        return TreePass(self, tree, paths, past=past, remember=remember)

    def embed(self, tokens: Tensor, positions: Tensor) -> tuple[Tensor, list[Call]]:
        """The first block's input, [tokens, d], and the other arguments that each block takes."""
        self.check_weights()
        calls: list[Call] = []
        output = self._embed(
            input_ids=tokens[None], position_ids=positions[None], use_cache=False, calls=calls
        )
        return output[0][0], calls

    def logits(self, hidden: Tensor) -> Tensor:
        """From the last block's output, in float32."""
        self.check_weights()
        logits: Tensor = self.head(self.closing(hidden)).float()
        return logits if self._softcap is None else torch.tanh(logits / self._softcap) * self._softcap

    @contextmanager
    def reduced_precision(self) -> Iterator[None]:
        """Multiply in bfloat16 where that is faster. For searches, never for verification."""
        token = reduced_precision.set(self.searches_in_bfloat16)
        try:
            yield
        finally:
            reduced_precision.reset(token)


@contextmanager
def hooked(hooks: dict[Projection, Hook]) -> Iterator[None]:
    """Call each hook with its matrix's input and output, as [tokens, width]. It may replace the output."""

    def adapter(module: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor | None:
        changed = hooks[module](inputs[0].flatten(0, -2), output.flatten(0, -2))
        return None if changed is None else changed.view_as(output)

    handles = [module.register_forward_hook(adapter) for module in hooks]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()
