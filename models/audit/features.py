"""What a model shows as it reads a prompt."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.forms import asking
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.packing import Tree, TreePass
from factpatch.models.supplies import Progress, silent

TOP_K = 1000


class Observations(NamedTuple):
    """A row for each prompt, on the CPU."""

    hidden: Tensor  # [n, d]: the last block's output at the last token (DEED's HS)
    probabilities: Tensor  # [n, k]: the largest next-token probabilities, in falling order (DEED's PD)
    token: Tensor  # [n]: the likeliest next token
    length: Tensor  # [n]: the prompt's number of tokens

    def take(self, rows: Sequence[int] | slice) -> "Observations":
        return Observations(*(column[rows] for column in self))

    @staticmethod
    def join(parts: Sequence["Observations"]) -> "Observations":
        return Observations(*map(torch.cat, zip(*parts, strict=True)))


@torch.no_grad()
def observe(lm: LanguageModel, prompts: Sequence[str], progress: Progress = silent) -> Observations:
    def work(rows: list[list[int]]) -> list[Observations]:
        tree = Tree(rows)
        forward = TreePass(lm, tree)
        hidden = forward.run()[forward.at(path[-1] for path in tree.paths)]
        top = lm.logits(hidden).softmax(-1).topk(min(TOP_K, lm.vocabulary))
        columns = hidden.float(), top.values, top.indices[:, 0], lm.index([len(row) for row in rows])
        batch = Observations(*(column.cpu() for column in columns))
        return [batch.take(slice(i, i + 1)) for i in range(len(rows))]

    rows = [asking(lm, prompt).tokens[-lm.context :] for prompt in prompts]
    report = partial(progress, "reading prompts")
    return Observations.join(in_batches(rows, work, size=len, budget=lm.budget(), report=report))
