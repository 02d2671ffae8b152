"""A pass can give wrong logits and raise nothing, so it is compared with transformers' own call."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from factpatch.models.lm.architectures import Architecture
from factpatch.models.lm.decoders import PlainDecoder
from factpatch.models.lm.devices import is_device_fault, is_out_of_memory
from factpatch.models.lm.linear import input_of
from factpatch.models.lm.structure import unsupported
from factpatch.models.lm.tree import Tree
from factpatch.models.specs.base import Refusal

if TYPE_CHECKING:
    from factpatch.models.lm.model import LanguageModel

# As shares of the logits' spread. Rounding gives GPT-2 0.00002 in float32, and 0.07 in bfloat16.
_FULL_PRECISION, _HALF_PRECISION = 0.003, 0.15
_TEXT = "The river that runs through the old town is wide, and it freezes over in most winters."


@torch.no_grad()
def packs(lm: "LanguageModel", reference: Any) -> bool:
    rows = _rows(lm)
    expected = _expected(lm, reference, rows)
    try:
        return _agree(lm, _through_a_pass(lm, rows), torch.cat(expected))
    except Exception as error:
        if is_out_of_memory(error) or is_device_fault(error):
            raise
        return False


@torch.no_grad()
def require_plain(lm: "LanguageModel", reference: Any) -> None:
    """Both a whole pass, and a step of decoding on padded rows."""
    rows = _rows(lm)
    expected, decoder = _expected(lm, reference, rows), PlainDecoder(lm)
    decoder.begin([row[:-1] for row in rows], [()] * len(rows))
    stepped = decoder.step(lm.index([row[-1] for row in rows]), lm.index([len(row) - 1 for row in rows]))
    pairs = (
        (_through_a_pass(lm, rows), torch.cat(expected)),
        (stepped, torch.stack([e[-1] for e in expected])),
    )
    if not all(_agree(lm, *pair) for pair in pairs):
        unsupported(f"{_no_row(lm)} Run by its structure, it does not give transformers' logits.")


@contextmanager
def trying(lm: "LanguageModel") -> Iterator[None]:
    """An unknown type may fail in any way."""
    try:
        yield
    except Exception as error:
        if isinstance(error, Refusal) or is_out_of_memory(error) or is_device_fault(error):
            raise
        unsupported(f"{_no_row(lm)} Run by its structure, it fails with {type(error).__name__}: {error}")


@torch.no_grad()
def gives_tuples(lm: "LanguageModel") -> bool:
    """Whether a block gives more than its output."""
    outputs: list[object] = []
    with lm.blocks[0].register_forward_hook(lambda _, __, output: outputs.append(output)):
        lm.whole(input_ids=lm.index(_rows(lm)[:1]), use_cache=False)
    return not isinstance(outputs[0], Tensor)


@torch.no_grad()
def examined(lm: "LanguageModel") -> Architecture:
    """The architecture, with what a change of W's and of attention's output shows of the last block."""
    parts, forward, layer = lm.architecture, lm.forward(Tree(_rows(lm)[:1])), lm.head_layers[-1]
    entering = forward.run(stop=layer)

    def run() -> Tensor:
        return forward.block(layer, entering).float()

    usual = run()
    push = usual.roll(1, 1)

    def pushed(_: object, __: object, output: Tensor) -> Tensor:
        return output + push.to(output)

    with lm.down(layer).register_forward_hook(pushed):
        moved = (run() - usual) / lm.residual_scale
    parts = replace(parts, normed=bool((moved - push).norm() > 0.1 * push.norm()))
    if parts.routed:
        return parts
    read, output = input_of(lm.up(layer), run), f"{parts.attention}.{parts.attention_output}"
    with lm.projections[lm.name(layer, output)].register_forward_hook(pushed):
        return replace(parts, parallel=torch.equal(input_of(lm.up(layer), run), read))


def _no_row(lm: "LanguageModel") -> str:
    return f"The type {lm.config.model_type!r} has no row in factpatch."


def _rows(lm: "LanguageModel") -> list[list[int]]:
    """Of three lengths. Two share their start."""
    text = [token % lm.vocabulary for token in lm.tokenizer.plain(_TEXT).tokens][: min(12, lm.context - 1)]
    other = random.Random(0).sample(text, len(text))
    return [text[:7], [*text[:3], *other[3:]], other[:5]]


def _expected(lm: "LanguageModel", reference: Any, rows: list[list[int]]) -> list[Tensor]:
    return [reference(input_ids=lm.index([row]), use_cache=False).logits[0].float() for row in rows]


def _through_a_pass(lm: "LanguageModel", rows: list[list[int]]) -> Tensor:
    tree = Tree(rows)
    forward = lm.forward(tree)
    return lm.logits(forward.run()[forward.at(node for path in tree.paths for node in path)])


def _agree(lm: "LanguageModel", found: Tensor, expected: Tensor) -> bool:
    """Weights that are not finite are no fault of a pass, and a gate reports them."""
    error = ((found - expected).std(1) / expected.std(1).clamp(min=1e-6)).mean()
    limit = _FULL_PRECISION if lm.dtype == torch.float32 else _HALF_PRECISION
    return bool(error <= limit) or not expected.isfinite().all()
