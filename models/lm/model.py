"""A transformers model, opened up so that any range of its blocks can run on a tree of tokens."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from factpatch.models.lm import checking
from factpatch.models.lm.devices import cpu_has_bfloat16, tokens_that_fit
from factpatch.models.lm.forward import Memory, Pass, Paths
from factpatch.models.lm.linear import Gain, Projection, is_matrix, reduced_precision
from factpatch.models.lm.packed import attention
from factpatch.models.lm.packed.tree import TreePass
from factpatch.models.lm.patch import Patch
from factpatch.models.lm.plain import PlainPass
from factpatch.models.lm.structure import Shape as Shape
from factpatch.models.lm.structure import context_of, outline_of
from factpatch.models.lm.tokenizer import Tokenizer
from factpatch.models.lm.tree import Tree
from factpatch.models.lm.weights import Weights
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.checkpoints import Digests, ForwardPass

Call = tuple[tuple[Any, ...], dict[str, Any]]
Hook = Callable[[Tensor, Tensor], Tensor | None]
# Faster kernels cost up to two more copies of the weights, which only small models can spare.
_COPIES_UP_TO = 2 * 2**30
# Hooks divide by a gate, which must not overflow in half precision.
_LEAST_GATE = 1e-3


class Origin(NamedTuple):
    folder: Path
    digests: Digests | None
    """What its files were found to be when they were loaded, if they were looked at."""
    checksums: dict[str, str]
    """Then also each file's SHA-256."""


class _Recorder(nn.Module):
    """Takes a block's place, to note what the model would have called it with."""

    def __init__(self, block: nn.Module, calls: list[Call]) -> None:
        super().__init__()
        # Some models read a block's settings to choose its mask.
        vars(self).update({name: value for name, value in vars(block).items() if not name.startswith("_")})
        self._calls = calls
        self.gives_tuple = False

    def forward(self, hidden: Tensor, *args: Any, **kwargs: Any) -> Any:
        self._calls.append((args, kwargs))
        return (hidden, None) if self.gives_tuple else hidden


def _twin(model: nn.Module, replaced: dict[int, Any] | None = None) -> Any:
    """The same modules again on the same storage: ours to rearrange, while the owner's stay as they are."""
    shared: dict[int, Any] = {id(p): nn.Parameter(p.data, requires_grad=False) for p in model.parameters()}
    shared |= {id(buffer): buffer for buffer in model.buffers()}
    return copy.deepcopy(model, shared | (replaced or {})).eval()


def _eager(model: PreTrainedModel) -> Any:
    twin = _twin(model)
    twin.config._attn_implementation = "eager"
    return twin


def _stand_ins(twin: nn.Module, *, copies: bool) -> dict[str, Projection]:
    """Puts faster modules in, and gives the matrices by their parameters' names."""
    projections: dict[str, Projection] = {}
    for name, module in list[tuple[str, Any]](twin.named_modules()):
        if is_matrix(module):
            transposed = isinstance(module, Conv1D)
            projection = Projection(module.weight, module.bias, transposed=transposed, copies=copies)
            twin.set_submodule(name, projections.setdefault(f"{name}.weight", projection))
        elif isinstance(module, NewGELUActivation):
            twin.set_submodule(name, nn.GELU("tanh"))
    return projections


class LanguageModel:
    """Not safe for use by two threads at once."""

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, forward: ForwardPass | None = None
    ) -> None:
        """With no `forward`, the packed pass is taken if it gives transformers' own logits."""
        self.architecture, self.shape, _ = outline_of(model)
        if len({p.device for p in model.parameters()}) > 1:
            raise Refusal("several-devices", "The model is spread over several devices. Load it on one.")
        self.model = model
        self.config = model.config.get_text_config()
        self.device, self.dtype = model.device, model.dtype
        self.context = context_of(model)
        self.tokenizer = Tokenizer(tokenizer, model.generation_config.eos_token_id)
        self.origin: Origin | None = None
        self.memo: dict[object, Any] = {}
        """Small results that depend on these weights, keyed by all else that they depend on."""
        self.residual_scale: float = getattr(self.config, "residual_multiplier", 1)
        """What a block multiplies its attention's and its MLP's outputs by, before it adds them."""
        self.shares_keys = bool(getattr(self.config, "num_kv_shared_layers", 0))
        rope = getattr(self.config, "rope_parameters", None) or {}
        is_long = rope.get("rope_type") == "longrope"
        self.short_context: int = rope["original_max_position_embeddings"] if is_long else self.context
        """With LongRoPE, one row of more tokens than this changes the frequencies of all rows beside it."""

        size = sum(p.nbytes for p in model.parameters())
        copies = self.device.type == "cpu" and self.dtype == torch.float32 and size <= _COPIES_UP_TO
        copies &= torch.backends.mkldnn.is_available()
        self.nbytes = size * (3 if copies else 1)
        self.searches_in_bfloat16 = copies and cpu_has_bfloat16()

        self.whole = _twin(model)
        """The model as transformers calls it, on the same kernels as the passes."""
        self.projections = _stand_ins(self.whole, copies=copies)
        self.parameters: dict[str, Tensor] = dict(self.whole.named_parameters())
        self.weights = Weights(self.parameters, self.projections.values())
        self._expected: object = None
        self.blocks: list[nn.Module] = list(self.whole.get_submodule(self.architecture.blocks))
        self._open_ends()
        self._set_gains()
        _, _, self.width, self.key_width, self.vocabulary = self.shape

        self._take(forward or ("packed" if self.architecture.packs else "plain"))
        if self.device.type != "meta":
            self._try(trusted=forward is not None)

    def _try(self, *, trusted: bool) -> None:
        if not self.architecture.known:
            with checking.trying(self):
                gives_tuples = checking.gives_tuples(self)
                for recorder in self._recorders:
                    recorder.gives_tuple = gives_tuples
                if not trusted:
                    checking.require_plain(self, _eager(self.model))
                self.architecture = checking.examined(self)
        elif not trusted and self.forward_pass == "packed" and not checking.packs(self, _eager(self.model)):
            self._take("plain")
        # The model's owner may still write to its weights.
        for projection in self.projections.values():
            projection.forget()

    def _open_ends(self) -> None:
        """Sets apart what comes before the blocks, and what comes after them."""
        self.head: Projection = self.whole.get_output_embeddings()
        self._softcap: float | None = getattr(self.config, "final_logit_softcapping", None)
        self._divisor = getattr(self.config, "logits_scaling", 1) / (
            getattr(self.config, "logit_scale", 1) or 1
        )
        self.head.feeds_softmax = self._softcap is None
        modules = dict(self.whole.named_modules())
        self.closing = nn.Sequential(*(modules[n] for n in self.architecture.closing if n in modules))
        self._calls: list[Call] = []
        self._recorders = [_Recorder(block, self._calls) for block in self.blocks]
        text = modules[self.architecture.blocks.rpartition(".")[0]]
        kept = {id(each): each for each in (text.config, *self.projections.values())}
        recorders = {id(modules[self.architecture.blocks]): nn.ModuleList(self._recorders)}
        self._embed = _twin(text, kept | recorders | {id(each): nn.Identity() for each in self.closing})

    def _set_gains(self) -> None:
        for layer in range(self.depth):
            if gate := self.projections.get(self.name(layer, self.architecture.expert_gate or "")):
                self.down(layer).gain = Gain(self.residual_scale, gate, self.up(layer))
            elif self.residual_scale != 1:
                self.down(layer).gain = Gain(self.residual_scale)

    def _take(self, forward: ForwardPass) -> None:
        self.forward_pass = forward
        attention.register()
        # The fused kernel has no cap on scores.
        fused = self.whole._supports_sdpa and not getattr(self.config, "attn_logit_softcapping", None)
        plain = "sdpa" if fused else "eager"
        self.whole.config._attn_implementation = attention.IMPLEMENTATION if forward == "packed" else plain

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
        name, dense = f"{self.architecture.blocks}.{layer}.{part}.weight", self.architecture.dense
        return name.replace(*dense) if dense and name not in self.projections else name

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
        fit = tokens_that_fit(self.device, kept * self.dtype.itemsize + 4 * self.vocabulary)
        # So that a row which turns LongRoPE's frequencies runs alone.
        return min(fit, self.short_context) if self.short_context < self.context else fit

    def forward(
        self, tree: Tree, paths: Paths | None = None, *, past: Memory | None = None, remember: bool = False
    ) -> Pass:
        """A pass of the nodes on `paths`, less those that `past` holds. With `remember` it fills `memory`."""
        kind = TreePass if self.forward_pass == "packed" else PlainPass
        return kind(self, tree, paths, past=past, remember=remember)

    def embed(self, tokens: Tensor, positions: Tensor | None = None) -> tuple[Tensor, list[Call]]:
        """For rows of tokens, the first block's input, and the other arguments that each block takes."""
        self.check_weights()
        placed = {} if positions is None else {"position_ids": positions}
        try:
            return self._embed(input_ids=tokens, use_cache=False, **placed)[0], list(self._calls)
        finally:
            self._calls.clear()

    def logits(self, hidden: Tensor) -> Tensor:
        """From the last block's output, in float32."""
        self.check_weights()
        logits: Tensor = self.head(self.closing(hidden)).float()
        logits = logits if self._divisor == 1 else logits / self._divisor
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
    """Call each hook with its matrix's input and output, as [tokens, width]. It may replace the output.

    Both come multiplied by the matrix's gain, so that an output is what the block adds.
    """
    gates: dict[Projection, Tensor] = {}

    def note(module: Projection, gate: Projection, _: object, inputs: tuple[Tensor]) -> None:
        gates[module] = gate.forward(inputs[0].flatten(0, -2)).sigmoid().clamp(min=_LEAST_GATE)

    def adapter(module: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor | None:
        read, written = inputs[0].flatten(0, -2), output.flatten(0, -2)
        if module.gain is None:
            changed = hooks[module](read, written)
        else:
            gain = module.gain.scale * gates.pop(module, 1)
            changed = hooks[module](gain * read, gain * written)
            changed = None if changed is None else changed / gain
        return None if changed is None else changed.view_as(output)

    with ExitStack() as stack:
        for module in hooks:
            stack.enter_context(module.register_forward_hook(adapter))
            if module.gain and module.gain.gate and module.gain.beside:
                noting = partial(note, module, module.gain.gate)
                stack.enter_context(module.gain.beside.register_forward_pre_hook(noting))
        yield
