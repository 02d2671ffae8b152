"""C = E[kkᵀ], the second moment of a layer's keys: what an update must leave alone."""

import random
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, cycle

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.editors.samples import ordinary_text
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.forms import asking
from factpatch.models.lm.model import LanguageModel, hooked
from factpatch.models.lm.packing import Tree, TreePass
from factpatch.models.probes import lines, probes
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.needs import StatisticsNeed
from factpatch.models.supplies import Progress, Revision

RIDGE = 0.04
_CORPUS_TOKENS_PER_DIMENSION = 30
_LENGTHS = (1024, 256, 512, 128)
_REPEATED = 6


def build_statistics(need: StatisticsNeed, revision: Revision, progress: Progress) -> Artifact:
    revision.lm.check_layers(need.layers, "options.layers")
    rows = ordinary_rows(revision, need.corpus)
    lm = revision.load()
    moments, tokens = second_moments(lm, rows, need.layers, progress)
    return Artifact({str(layer): moment for layer, moment in moments.items()}, {"tokens": tokens})


def ordinary_rows(revision: Revision, corpus: str | None, *, long: bool = True) -> list[list[int]]:
    """The user's corpus or, with none, the model's own text and answers and some prompts about names."""
    lm, rows = revision.lm, ordinary_text(revision, corpus)
    if corpus is not None:
        return _joined(lm, _spread(rows, lm.key_width))
    answers = ordinary_text(revision, None, chat=True) if lm.tokenizer.has_chat else []
    return (_joined(lm, rows) if long else rows) + answers + fact_prompts(lm)


def _joined(lm: LanguageModel, rows: Sequence[list[int]]) -> list[list[int]]:
    """The texts run together into long rows, in which phrases come back as they do in a document.

    Short texts alone leave late positions unprotected: in GPT-2, edits then do seven times the harm there.
    """
    rng, opening = random.Random(0), len(lm.tokenizer.opening)
    lengths = cycle(min(length, lm.context) for length in _LENGTHS)
    joined, length = [list(rows[0])], next(lengths)
    for row in rows[1:]:
        if len(joined[-1]) + len(row) > length:
            joined.append(list(row))
            length = next(lengths)
            continue
        start = rng.randrange(opening, len(joined[-1]))
        joined[-1] += row[opening:] + joined[-1][start : start + _REPEATED]
        del joined[-1][length:]
    return joined


def fact_prompts(lm: LanguageModel) -> list[list[int]]:
    """Sampled text holds few names, and names are what an edit at a name is likeliest to disturb."""
    rng = random.Random(0)
    rows = []
    for probe in probes("background"):
        prompt = probe.prompts(rng, questions=lm.tokenizer.has_chat and rng.random() < 0.5)[0]
        rows.append(asking(lm, prompt).tokens)
        rows.append(lm.tokenizer.plain(f"{rng.choice(lines('lead-ins'))} {probe.subject}").tokens)
        rows.append(lm.tokenizer.plain(probe.subject).tokens)
    return [row[: lm.context] for row in rows]


def _spread(rows: list[list[int]], key_width: int) -> list[list[int]]:
    """As much of a corpus as is of use, from all over it."""
    tokens = sum(len(row) - 1 for row in rows)
    if tokens < key_width:
        raise Refusal(
            "corpus-too-small",
            f"The corpus has {tokens} tokens. This model's statistics need {key_width}, and are best "
            f"from {10 * key_width} on. Give more text, or no corpus, and the model will sample its own.",
            field="options.corpus",
        )
    shuffled = random.Random(0).sample(rows, len(rows))
    wanted = _CORPUS_TOKENS_PER_DIMENSION * key_width
    return [
        row for row, total in zip(shuffled, accumulate(map(len, shuffled)), strict=True) if total <= wanted
    ]


@torch.no_grad()
def second_moments(
    lm: LanguageModel, rows: Sequence[Sequence[int]], layers: Sequence[int], progress: Progress
) -> tuple[dict[int, Tensor], int]:
    """Each layer's C, and the number of tokens behind it. Position 0 is abnormal, and left out."""
    sums = {layer: torch.zeros(lm.key_width, lm.key_width, device=lm.device) for layer in layers}
    # One tree over all rows tells which tokens an earlier row has counted already.
    counted: set[int] = set()
    fresh = []
    for path in Tree(rows).paths:
        fresh.append(max(1, sum(node in counted for node in path)))
        counted.update(path)

    def work(batch: list[int]) -> list[int]:
        tree = Tree([rows[index] for index in batch])
        forward = TreePass(lm, tree)
        tails = [path[fresh[index] :] for index, path in zip(batch, tree.paths, strict=True)]
        at = forward.at(node for tail in tails for node in tail)
        keys: list[Tensor] = []
        with hooked({lm.down(layer): lambda key, _: keys.append(key[at]) for layer in layers}):
            forward.run(stop=max(layers) + 1)
        for layer, key in zip(sorted(layers), keys, strict=True):
            _add_upper_product(sums[layer], key.float())
        return [len(tail) for tail in tails]

    report = partial(progress, "collecting key statistics")
    tokens = sum(
        in_batches(range(len(rows)), work, size=lambda i: len(rows[i]), budget=lm.budget(), report=report)
    )
    return {layer: ((s.triu() + s.triu(1).T) / tokens).cpu() for layer, s in sums.items()}, tokens


def _add_upper_product(total: Tensor, keys: Tensor) -> None:
    """Add KᵀK on and above the diagonal, which is little more than half of the work."""
    step = -(-len(total) // 6)
    for start in range(0, len(total), step):
        total[start : start + step, start:].addmm_(keys[:, start : start + step].T, keys[:, start:])


def cholesky(statistics: Artifact, layer: int, device: torch.device) -> Tensor:
    """L, with LLᵀ = C plus a ridge. Without one, a neuron that never fires makes C singular."""
    moment = statistics.tensors[str(layer)].to(device, torch.float64)
    moment.diagonal().add_(RIDGE * moment.diagonal().mean())
    lower: Tensor
    lower, failed = torch.linalg.cholesky_ex(moment)
    if failed:
        raise Refusal("dead-layer", f"Layer {layer}'s keys are all zero or not finite. Edit another layer.")
    return lower.float()


def whitener(statistics: Artifact, layer: int, device: torch.device) -> Tensor:
    """L⁻¹. Ordinary keys times its transpose are uncorrelated, and of unit size."""

    def invert() -> Tensor:
        lower = cholesky(statistics, layer, device)
        inverse: Tensor = torch.linalg.solve_triangular(
            lower, torch.eye(len(lower), device=device), upper=False
        )
        return inverse

    return statistics.derive(("whitener", layer, device), invert)


def whiten(keys: Tensor, white: Tensor) -> Tensor:
    """`keys @ white.T`, without most of the triangle of zeros."""
    step = -(-len(white) // 6)
    stops = range(step, len(white) + step, step)
    return torch.cat([keys[:, :stop] @ white[stop - step : stop, :stop].T for stop in stops], dim=1)
