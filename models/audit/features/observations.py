"""What a model shows as it reads a prompt: all that the detectors need, from one forward pass."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.audit.features import posing
from factpatch.models.audit.features.baseline import MlpBaseline, answer_directions, walk
from factpatch.models.audit.features.weight_change import WeightChange
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.tree import Tree
from factpatch.models.progress import Progress, silent
from factpatch.models.specs.facts import Query
from factpatch.models.specs.subjects import infer_subject
from factpatch.models.specs.text import find_phrase

TOP_K = 1000
_BY_TOKEN = ("trace", "change", "pooled")


class Observations(NamedTuple):
    """A row for each prompt, and in three columns a row for each of their tokens. On the CPU."""

    hidden: Tensor  # [n, kept layers, d]: blocks' outputs at the last token (DEED's HS)
    probabilities: Tensor  # [n, k]: the largest next-token probabilities, in falling order (DEED's PD)
    token: Tensor  # [n]: the likeliest next token
    length: Tensor  # [n]: the prompt's number of tokens
    site: Tensor  # [n]: the position of the subject's last token, or -1
    trace: Tensor  # [tokens, layers, features]: see `MlpBaseline`
    change: Tensor  # [tokens, layers]: see `WeightChange.read`
    pooled: Tensor  # [tokens]: see `WeightChange.pool`
    measured: Mapping[str, Mapping[str, Tensor]] = {}  # by detector, each [n, ...]: see `Detector.measure`

    @property
    def owners(self) -> Tensor:
        """[tokens]: each token's prompt."""
        return torch.repeat_interleave(self.length)

    @property
    def starts(self) -> Tensor:
        """[n]: the row of each prompt's first token."""
        return self.length.cumsum(0) - self.length

    @property
    def suspects(self) -> Tensor:
        """[tokens]: whether an editor may have written there: at the subject, or where the answer begins."""
        owners = self.owners
        positions = torch.arange(len(owners), device="cpu") - self.starts[owners]
        site, last = self.site[owners], positions == self.length[owners] - 1
        # No editor can write at position 0, so a subject there is written at the next token.
        return last | torch.where(site < 0, positions > 0, positions == site.clamp(min=1))

    def highest(self, values: Tensor) -> Tensor:
        """From [tokens] to [n]: each prompt's highest value at a suspect token."""
        suspects = self.suspects
        empty = values.new_zeros(len(self.length))
        return empty.scatter_reduce(0, self.owners[suspects], values[suspects], "amax", include_self=False)

    def without_subjects(self) -> "Observations":
        return self._replace(site=torch.full_like(self.site, -1))

    def take(self, rows: Sequence[int] | Tensor) -> "Observations":
        rows = torch.as_tensor(rows, dtype=torch.long, device="cpu")
        lengths = self.length[rows]
        shifts = torch.repeat_interleave(self.starts[rows] - (lengths.cumsum(0) - lengths), lengths)
        tokens = torch.arange(len(shifts), device="cpu") + shifts
        columns = self.columns().items()
        return _of_columns({name: column[tokens if name in _BY_TOKEN else rows] for name, column in columns})

    def columns(self, prefix: str = "") -> dict[str, Tensor]:
        """Its tensors, by the names under which they are stored."""
        named = self._asdict()
        for kind, tensors in named.pop("measured").items():
            named |= {f"measured/{kind}/{name}": tensor for name, tensor in tensors.items()}
        return {prefix + name: column for name, column in named.items()}

    @staticmethod
    def join(parts: Sequence["Observations"]) -> "Observations":
        tables = [part.columns() for part in parts]
        return _of_columns({name: torch.cat([table[name] for table in tables]) for name in tables[0]})

    @staticmethod
    def stored_in(artifact: Artifact, prefix: str = "") -> "Observations":
        tensors = artifact.tensors.items()
        return _of_columns({name.removeprefix(prefix): t for name, t in tensors if name.startswith(prefix)})


def _of_columns(columns: Mapping[str, Tensor]) -> Observations:
    measured: dict[str, dict[str, Tensor]] = {}
    for path, column in columns.items():
        if path.startswith("measured/"):
            _, kind, name = path.split("/", 2)
            measured.setdefault(kind, {})[name] = column
    return Observations._make([*(columns[name] for name in Observations._fields[:-1]), measured])


def encode(lm: LanguageModel, query: Query) -> tuple[list[int], int]:
    """The prompt's tokens, as many as the model reads, and the position of its subject or -1."""
    prompt = posing.prompt(lm, query)
    span = find_phrase(query.prompt, query.subject or infer_subject(query.prompt) or "")
    cut = max(0, len(prompt.tokens) - lm.context)
    return prompt.tokens[cut:], max(-1, prompt.subject_token(*span) - cut) if span else -1


@torch.no_grad()
def observe(
    lm: LanguageModel,
    queries: Sequence[Query],
    baseline: MlpBaseline | None,
    layers: Sequence[int],
    weight_change: WeightChange | None = None,
    progress: Progress = silent,
) -> Observations:
    """`layers` are those whose hidden state is kept. With no `baseline`, `trace` has no features."""

    def work(batch: list[tuple[list[int], int]]) -> list[tuple[Tensor, ...]]:
        tree = Tree([row for row, _ in batch])
        forward = lm.forward(tree)
        last = forward.at(path[-1] for path in tree.paths)
        change = torch.zeros(len(forward.nodes), lm.depth, device=lm.device)
        hidden, readings = [], []
        for layer, block in enumerate(walk(forward)):
            hidden.append(block.leaving[last])
            if baseline is not None:
                readings.append(baseline.read(layer, block))
            if weight_change is not None:
                change[:, layer] = weight_change.read(layer, block.keys)
        logits, answers = (
            (lm.logits(hidden[-1]), None) if baseline is None else answer_directions(lm, hidden[-1])
        )
        top = logits.softmax(-1).topk(min(TOP_K, lm.vocabulary))
        kept = torch.stack(hidden, 1)[:, lm.index(list(layers))].float()
        by_prompt = kept, top.values, top.indices[:, 0], *lm.index([(len(r), s) for r, s in batch]).T
        tokens, sizes = forward.at(node for path in tree.paths for node in path), list(map(len, tree.paths))
        pooled = change[:, 0] if weight_change is None else weight_change.pool(change)
        features = change.new_zeros(len(tokens), lm.depth, 0)
        if baseline is not None and answers is not None:
            towards = baseline.towards(readings, tokens, answers.repeat_interleave(lm.index(sizes), 0))
            features = torch.cat([baseline.features(readings)[tokens], towards[..., None]], 2)
        by_token = features.half(), change[tokens], pooled[tokens]
        columns = [c.cpu().split(1) for c in by_prompt] + [c.cpu().split(sizes) for c in by_token]
        return list(zip(*columns, strict=True))

    rows = [encode(lm, query) for query in queries]
    report = partial(progress, "reading prompts")
    found = in_batches(rows, work, size=lambda row: len(row[0]), budget=lm.budget(), report=report)
    return Observations._make([*map(torch.cat, zip(*found, strict=True)), {}])
