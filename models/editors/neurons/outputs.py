"""What an answering neuron writes: a short vector that makes its token win."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.neurons.answers import Trigger
from factpatch.models.lm.model import LanguageModel, hooked
from factpatch.models.lm.tree import Tree

# So many times what the fact's own prompt needs, since other wordings may need more.
_RESERVE = 2
_RATE = 0.15


@torch.enable_grad()
def answer_outputs(
    lm: LanguageModel, wanted: Sequence[Trigger], layer: int, basis: Tensor, steps: int
) -> Tensor:
    """For each trigger an output, [n, d], that works whether the neuron fires weakly or in full."""
    rows = [each.row.tokens[: each.row.last + each.place + 1] for each in wanted]
    # The marks keep a row's last token from being shared with any other row.
    tree = Tree(rows, [{len(row) - 1: index} for index, row in enumerate(rows)])
    whole = lm.forward(tree, remember=True)
    ends, written = [path[-1] for path in tree.paths], list[Tensor]()
    with torch.no_grad(), lm.reduced_precision():
        entering = whole.run(stop=layer)
        with hooked({lm.down(layer): lambda _, output: written.append(output)}):
            whole.run(entering, layer)
    last = lm.forward(tree, past=whole.memory.without(set(ends)))
    entering, labels = entering[whole.at(ends)], lm.index([each.row.labels[each.place] for each in wanted])

    added_to = written[0][whole.at(ends)] if lm.architecture.normed else entering
    sizes = added_to.float().norm(dim=1, keepdim=True)
    coordinates = torch.zeros(len(wanted), lm.width, device=lm.device, requires_grad=True)
    for step in range(steps):
        gain = 3 * _RESERVE if step % 3 == 2 else 1
        outputs = gain * sizes * coordinates @ basis.T
        with lm.reduced_precision(), hooked({lm.down(layer): lambda _, usual: usual + outputs.to(usual)}):  # noqa: B023
            losses = F.cross_entropy(lm.logits(last.run(entering, layer)), labels, reduction="none")
        (gradient,) = torch.autograd.grad(losses.sum(), coordinates)
        # The first step is taken even by a token that wins already, since it may lose in other wordings.
        lengths = losses.detach().clamp(max=1) if step else torch.ones_like(losses)
        coordinates.data -= _RATE / gain * lengths[:, None] * F.normalize(gradient.nan_to_num())
    found: Tensor = sizes * coordinates.detach() @ basis.T
    return _RESERVE * found
