"""The subjects of low-rank edits, spelled out from the weights alone.

A subject's key lies in the span of the change, and depends most on the name's last token. So each token of
the vocabulary is tried as that one, and the best is grown into a name, a token at a time. The name's
direction is then taken out of the span, and the next is looked for.
"""

import math
import random
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.audit.features.weight_change import Span, WeightChange
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.linear import product
from factpatch.models.lm.model import LanguageModel, hooked
from factpatch.models.lm.scoring import Example, predicting
from factpatch.models.lm.tree import Tree
from factpatch.models.probes import lines, statement_starts
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision

Name = tuple[int, ...]

_CONTEXT = "It is known."
_OTHER_CONTEXTS = 6
_SPARE_TRIES = 8
_STEPS, _PATIENCE, _LONGEST = 12, 4, 9
# For each place in a name: random tokens that stand there for the gradient, and tokens that are then tried.
_STAND_INS, _BY_GRADIENT, _BY_LIKELIHOOD = 4, 16, 6
_GAPS_AGAIN = 3
# Of each step's names, those whose likelihood is worth a pass through the whole model.
_READ_WHOLE = 12
# What the key's fit counts for beside the name's log-probability. Any further word fits a little better, so
# a cautious spelling and a bold one are both kept.
_SEARCHING, _CAUTIOUS, _BOLD = 80, 20, 40
_LEAST_FIT, _FULL_FIT = 0.2, 0.93
# It begins a word, and has no end of a sentence in it.
_WHOLE_NAME = re.compile(r" (?!.*\w{3}[.,:!?] )\w.*")


@torch.no_grad()
def edited_names(revision: Revision, weight_change: WeightChange, most: int, progress: Progress) -> list[str]:
    """Up to two spellings for each of the `most` subjects."""
    spans = weight_change.most_edited
    if not (most := min(most, *(len(span.basis) for span in spans.values()))):
        return []
    search = _Search(revision.load(), spans, progress)
    found = list[list[str]]()
    for _ in range(most + _SPARE_TRIES):
        progress("spelling subjects", len(found), most)
        found += filter(None, [search.next_subject()])
        if len(found) == most:
            break
    return [spelling for own in found for spelling in own]


class _Search:
    def __init__(self, lm: LanguageModel, spans: dict[int, Span], progress: Progress) -> None:
        self._lm, self._spans, self._rng = lm, dict(spans), random.Random(0)
        self._context = lm.tokenizer.plain(_CONTEXT).tokens
        self._taken = {layer: span.basis[:0] for layer, span in spans.items()}
        """Each span's directions that belong to the names that are found. `_spans` keeps the others."""
        self._views = {layer: (span.basis, 0) for layer, span in spans.items()}
        """Orthonormal rows, and how many of the first are left out of a key. The rest are the span."""
        known = range(min(lm.vocabulary, len(lm.tokenizer.backend)))
        self._tokens = sorted(set(known) - set(lm.tokenizer.backend.all_special_ids))
        batches = [
            self._tokens[start : start + lm.budget()] for start in range(0, len(self._tokens), lm.budget())
        ]
        report = partial(progress, "reading the vocabulary")
        read = in_batches(
            batches, lambda own: [*map(self._read_alone, own)], size=len, budget=1, report=report
        )
        self._embedded, self._states, self._alone = map(torch.cat, zip(*read, strict=True))
        self._untried = torch.ones(len(self._tokens), device=lm.device)
        self._whole = spans[min(spans)].basis

    def next_subject(self) -> list[str]:
        """A best-first search from the best last token. It gives nothing if that leads to no name."""
        left = self._alone @ (self._whole @ self._spans[min(self._spans)].basis.T)
        seed = int((left.square().sum(1) * self._untried).argmax())
        self._untried[seed] = 0
        name: Name = (self._tokens[seed],)
        read, expanded = dict(zip([name], self._read_whole([name]), strict=True)), list[Name]()
        fits = dict[Name, float]()

        def merit(weight: float, name: Name) -> float:
            return read[name][0] - weight * math.log(max(1 - fits[name], 1e-3))

        for _ in range(_STEPS):
            expanded.append(name)
            self._leave_out_contexts(name)
            fits = dict(zip(read, self._fit_of([*read]), strict=True))
            near = self._neighbours(name, read[name][1], fits) - read.keys()
            best = sorted(near, key=lambda each: (-fits[each], each))[:_READ_WHOLE]
            read.update(zip(best, self._read_whole(best), strict=True))
            if max(fits.values()) < _LEAST_FIT:
                return []
            ranked = sorted(read, key=partial(merit, _SEARCHING), reverse=True)
            settled = expanded if fits[ranked[0]] > _FULL_FIT else expanded[: 1 - _PATIENCE]
            if ranked[0] in settled or set(ranked) == set(expanded):
                break
            name = next(each for each in ranked if each not in expanded)

        self._leave_out_contexts(ranked[0])
        fits = dict(zip(read, self._fit_of([*read]), strict=True))
        texts = {name: self._lm.tokenizer.text_after(self._context, name) for name in read}
        whole = [name for name, text in texts.items() if _WHOLE_NAME.fullmatch(text)] or [*read]
        cautious = max(whole, key=partial(merit, _CAUTIOUS))
        rivals = [each for each in whole if fits[each] > fits[cautious] or len(each) < len(cautious)]
        bold = max(rivals, key=partial(merit, _BOLD), default=cautious)
        self._take(ranked[0])
        return [text for name in dict.fromkeys([cautious, bold]) if (text := texts[name].strip())]

    def _leave_out_contexts(self, name: Name) -> None:
        """The edit's prompt is unknown. What other words before the name would change must not count."""
        tokenizer = self._lm.tokenizer
        before = [
            *self._rng.sample(lines("lead-ins"), _OTHER_CONTEXTS),
            *self._rng.sample(statement_starts(), _OTHER_CONTEXTS),
        ]
        rows = [[*tokenizer.plain(text).tokens, *name] for text in (_CONTEXT, *before)]
        # A text's first token has a key like no other.
        if len(bare := tokenizer.plain(tokenizer.text_after(self._context, name).strip()).tokens) > 1:
            rows.append(bare)
        for layer, keys in self._keys(rows).items():
            ignored = torch.cat([self._taken[layer], keys[1:] - keys[0]])
            rows_of_both = torch.linalg.qr(torch.cat([ignored, self._spans[layer].basis]).T).Q.T
            self._views[layer] = rows_of_both, len(ignored)

    def _neighbours(self, name: Name, likeliest: list[list[int]], fits: dict[Name, float]) -> set[Name]:
        """With one token more, less or other, each entered in `fits`. `likeliest` is by place."""
        gaps = [(name[:at], name[at:]) for at in range(len(name))] * (len(name) < _LONGEST)
        gaps += [(name[:at], name[at + 1 :]) for at in range(len(name) - 1)]
        first = min(self._spans)
        left = self._spans[first].basis
        alike = self._alone @ (
            self._whole @ (left.T @ (left @ self._keys([[*self._context, *name]])[first][0]))
        )
        near = {(*name[:-1], self._tokens[at]) for at in alike.topk(_BY_LIKELIHOOD).indices.tolist()}
        near.update(before + after for before, after in gaps)
        tried = {gap: set(likeliest[len(gap[0])]) for gap in gaps}
        stand_ins = {gap: self._rng.sample(self._tokens, _STAND_INS) for gap in gaps}
        for _ in range(2):
            for gap, tokens in zip(stand_ins, self._by_gradient(stand_ins), strict=True):
                tried[gap].update(tokens)
            near.update((*before, token, *after) for (before, after), own in tried.items() for token in own)
            new = sorted(near - fits.keys())
            fits.update(zip(new, self._fit_of(new), strict=True))
            # The gradient is taken again where the best tokens so far stand, in the best gaps.
            ranked = {
                gap: sorted(((fits[(*gap[0], token, *gap[1])], token) for token in own), reverse=True)
                for gap, own in tried.items()
            }
            best = sorted(ranked, key=ranked.__getitem__, reverse=True)[:_GAPS_AGAIN]
            stand_ins = {gap: [token for _, token in ranked[gap][:_STAND_INS]] for gap in best}
        return near

    @torch.enable_grad()
    def _by_gradient(self, gaps: dict[tuple[Name, Name], list[int]]) -> Iterator[list[int]]:
        """For each gap, the tokens whose state after the first block points where the fit rises.

        The embedding alone says little, since that block all but replaces it.
        """
        lm = self._lm
        names = [(*before, token, *after) for (before, after), tokens in gaps.items() for token in tokens]
        places = [len(self._context) + len(before) for before, _ in gaps for _ in range(_STAND_INS)]
        tree = Tree([[*self._context, *name] for name in names], [{at: row} for row, at in enumerate(places)])
        forward = lm.forward(tree)
        slots = forward.at(path[at] for path, at in zip(tree.paths, places, strict=True))
        embedded = forward.embedded.detach().requires_grad_()
        with self._noting(forward.at(path[-1] for path in tree.paths)) as keys:
            hidden = forward.block(0, embedded)
            states = hidden.detach()[slots].requires_grad_()
            forward.run(hidden.index_copy(0, slots, states), 1, max(self._spans) + 1)
        by_embedding, by_state = torch.autograd.grad(
            self._fit(keys).sum(), [embedded, states], materialize_grads=True
        )

        def rises(table: Tensor, at: Tensor, gradient: Tensor) -> Tensor:
            mean = (gradient * at.detach().norm(dim=1, keepdim=True)).view(len(gaps), -1, lm.width).mean(1)
            return torch.mm(mean.to(table), table.T)

        deep = rises(self._states, states, by_state)
        both = deep + rises(self._embedded, embedded[slots], by_embedding[slots])
        best = torch.cat([each.topk(_BY_GRADIENT).indices for each in (deep, both)], 1)
        return ([self._tokens[at] for at in own] for own in best.tolist())

    def _read_alone(self, tokens: list[int]) -> tuple[Tensor, Tensor, Tensor]:
        """Each token's direction before and after the first block, and its key in the first span."""
        tree, first = Tree([[*self._context, token] for token in tokens]), min(self._spans)
        forward = self._lm.forward(tree)
        last = forward.at(path[-1] for path in tree.paths)
        with self._noting(last) as keys:
            hidden = forward.run(stop=1)
            forward.run(hidden, 1, first + 1)
        before, after = (
            F.normalize(x[last] - x[last].mean(1, keepdim=True)) for x in (forward.embedded, hidden)
        )
        return before, after, keys[first] @ self._spans[first].basis.T

    def _read_whole(self, names: Sequence[Name]) -> list[tuple[float, list[list[int]]]]:
        """Each name's log-probability, and the likeliest tokens at each of its places."""
        examples = [Example(self._context, name) for name in names]
        tree = Tree([example.inputs for example in examples])
        forward = self._lm.forward(tree)
        nodes, rows = forward.at(predicting(tree, examples)).unique(return_inverse=True)
        table = self._lm.logits(forward.run()[nodes]).log_softmax(-1)
        likeliest = table.topk(_BY_LIKELIHOOD).indices
        return [
            (float(table[own, self._lm.index(name)].sum()), likeliest[own].tolist())
            for name, own in zip(names, rows.split([len(name) for name in names]), strict=True)
        ]

    def _fit_of(self, names: Sequence[Name]) -> list[float]:
        def work(batch: list[Name]) -> list[float]:
            return self._fit(self._keys([[*self._context, *name] for name in batch])).tolist()

        return in_batches(names, work, size=len, budget=self._lm.budget())

    def _fit(self, keys: dict[int, Tensor]) -> Tensor:
        """The share in the span, of the part of each key that is not left out."""
        shares = []
        for layer, (rows, ignored) in self._views.items():
            parts = (keys[layer] @ rows.T).square()
            shares.append(parts[:, ignored:].sum(1) / (1 - parts[:, :ignored].sum(1)).clamp(min=1e-3))
        return torch.stack(shares).mean(0)

    def _take(self, name: Name) -> None:
        for layer, keys in self._keys([[*self._context, *name]]).items():
            span = self._spans[layer]
            turned = torch.linalg.qr(span.basis @ keys.T, mode="complete").Q.T @ span.basis
            self._taken[layer] = torch.cat([self._taken[layer], turned[:1]])
            self._spans[layer] = span._replace(basis=turned[1:])

    def _keys(self, rows: Sequence[list[int]]) -> dict[int, Tensor]:
        """By layer, the whitened key of each row's last token, at length 1."""
        tree = Tree(rows)
        forward = self._lm.forward(tree)
        with self._noting(forward.at(path[-1] for path in tree.paths)) as keys:
            forward.run(stop=max(self._spans) + 1)
        return keys

    @contextmanager
    def _noting(self, at: Tensor) -> Iterator[dict[int, Tensor]]:
        noted = dict[int, Tensor]()

        def note(layer: int, keys: Tensor, _: Tensor) -> None:
            noted[layer] = F.normalize(product(keys[at].float(), self._spans[layer].white))

        with hooked({self._lm.down(layer): partial(note, layer) for layer in self._spans}):
            yield noted
