"""The value of a tag head, which reads a tag, and its query and key, which find the current subject's."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.lm.heads import OPEN_GATE, Head
from factpatch.models.lm.linear import Projection
from factpatch.models.lm.model import Hook, LanguageModel, hooked
from factpatch.models.lm.reading import input_of
from factpatch.models.statistics.tags.discourse import MOST_PARTS
from factpatch.models.statistics.tags.texts import Batch
from factpatch.models.statistics.whitening import one_weights, whitener_of

# The length of a tag's first coordinate, beside a code of length 1.
MARKER = 0.55
_EPOCHS, _RATE, _DECAY = 8, 0.1, 1e-4
# Attention's scores before training, for a tagged name and for a text's first token.
_TAG_SCORE, _IDLE_SCORE = 12, 6
# Afterwards all scores are multiplied, to be decisive.
_SHARPENING = 3
# A tag that is lost costs an answer, and one that lingers only matters if the question is the same.
_KEPT_WEIGHT, _IN_REPLY = 3, 0.5
# Tagged names and first tokens are few, and count this much more when the value is fitted.
_TAGGED_WEIGHT = 30
# Of all the answering tokens in a batch.
_USUAL_WEIGHT = 100


class _Lesson(NamedTuple):
    """A batch in which some names are tagged."""

    tags: Tensor
    """[tokens, directions]"""
    parts: Tensor
    """[tokens, 1 + parts]. The first is 1 at a text's first token, and the others at tagged names."""
    answering: Tensor
    wanted: Tensor
    """For each answering token, the column of `parts` that it should attend to."""
    weights: Tensor


class HeadTrainer:
    def __init__(
        self,
        lm: LanguageModel,
        layer: int,
        head: Head,
        batches: Sequence[Batch],
        tags: Tensor,
        rng: random.Random,
    ) -> None:
        self._lm, self._layer, self._head = lm, layer, head
        self._batches, self._tags, self._rng = batches, tags, rng
        self._generator = torch.Generator(lm.device).manual_seed(0)
        lessons = [(batch, self._lesson(batch)) for batch in batches[: 1 + len(batches) // 2]]
        query = lm.projections[head.query.name]
        states = torch.cat([input_of(query, self._block(*pair)) for pair in lessons])
        written = torch.cat([torch.cat([lesson.tags, lesson.parts[:, :1]], 1) for _, lesson in lessons])
        self._white = whitener_of(states, ridge=0.3)
        first = states[torch.cat([batch.forward.positions == 0 for batch, _ in lessons])]
        self.one = one_weights(torch.cat([states, *[first] * _TAGGED_WEIGHT]))

        # A head that finds nothing attends to a text's first token, whose value must therefore be 0.
        weights = torch.where(written.any(1), _TAGGED_WEIGHT, 1.0)[:, None]
        white = states @ self._white
        moment = (white * weights).T @ white
        moment.diagonal().add_(0.01 * len(white))
        readers = self._white @ torch.linalg.solve(moment, (white * weights).T @ written)
        self.reader: Tensor = readers[:, :-1]
        """[d, directions]. From what attention reads to the tag in it."""
        self._first_key = _TAG_SCORE / MARKER * readers[:, 0] + _IDLE_SCORE * readers[:, -1]

    def query_and_key(self, report: Callable[[int, int], None]) -> tuple[Tensor, Tensor]:
        """[d, size] each."""
        lm, size = self._lm, self._head.size
        # The last coordinate is the one that rotary positions turn least.
        first = torch.zeros(2, lm.width, size, device=lm.device)
        first[0, :, -1], first[1, :, -1] = size**0.5 * self.one, self._first_key
        learnt = torch.randn(first.shape, generator=self._generator, device=lm.device) / 4 / lm.width**0.5
        optimiser = torch.optim.Adam([learnt.requires_grad_()], betas=(0.9, 0.98))
        steps = _EPOCHS * len(self._batches)
        for step in range(steps):
            report(step, steps)
            optimiser.param_groups[0]["lr"] = _RATE / lm.width**0.5 * min(1, 2 * (1 - step / steps))
            batch = self._batches[step % len(self._batches)]
            with torch.enable_grad(), lm.reduced_precision():
                loss = self._loss(batch, self._lesson(batch), first + self._white @ learnt)
                (learnt.grad,) = torch.autograd.grad(loss + _DECAY * learnt.square().sum(), learnt)
            learnt.grad.nan_to_num_()
            optimiser.step()
        query, key = first + self._white @ learnt.detach()
        return _SHARPENING * query, key

    def _loss(self, batch: Batch, lesson: _Lesson, query_and_key: Tensor) -> Tensor:
        """The values are made to say which part a name is in, so the head's output is what it attends to."""
        lm, head = self._lm, self._head

        def replace(name: str, read: Tensor, usual: Tensor) -> Tensor:
            usual = usual.clone()
            for span, weights in zip((head.query, head.key), query_and_key, strict=True):
                if span.name == name:
                    usual[:, span.at] = (read.float() @ weights).to(usual)
            if head.gate and head.gate.name == name:
                usual[:, head.gate.at] = OPEN_GATE
            if head.value.name == name:
                usual[:, head.value.at] = F.pad(lesson.parts, (0, head.size - lesson.parts.shape[1]))
            return usual

        hooks: dict[Projection, Hook] = {lm.projections[s.name]: partial(replace, s.name) for s in head[:3]}
        with hooked(hooks):
            output = input_of(lm.projections[head.output.name], self._block(batch, lesson))
        right = output[lesson.answering, head.output.at.start + lesson.wanted.clamp(max=head.size - 1)] + 1e-6
        return -(right.log() * lesson.weights).sum() / _USUAL_WEIGHT

    def _block(self, batch: Batch, lesson: _Lesson) -> Callable[[], Tensor]:
        return partial(
            batch.forward.block, self._layer, batch.hidden + (lesson.tags @ self._tags.T).to(batch.hidden)
        )

    def _lesson(self, batch: Batch) -> _Lesson:
        lm, tagged, wanted = self._lm, dict[int, int](), dict[int, tuple[int, float]]()
        for text, own in batch.texts:
            current = latest = 0
            for index, part in enumerate(text.parts, 1):
                if part.name is not None:
                    is_tagged = self._rng.random() < (0.3 if latest else 0.75)
                    current = tagged.setdefault(own[part.name], index if is_tagged else 0)
                elif not part.refers_back:
                    current = 0
                latest = current or latest
                share = _KEPT_WEIGHT if current else 1 if latest else 0.3
                wanted |= {own[at]: (current, share * weight) for at, weight in part.answering.items()}
                # Inside a reply it no longer shows whom the question named, and a begun answer must go on.
                wanted |= {own[at]: (latest, _IN_REPLY) for at in part.reply}
        tagged = {at: part for at, part in tagged.items() if part}
        at, count = lm.index(list(tagged)), self._tags.shape[1]
        tags, parts = (torch.zeros(len(batch.hidden), n, device=lm.device) for n in (count, 1 + MOST_PARTS))
        parts[:, 0] = batch.forward.positions == 0
        codes = torch.randn(len(at), count - 1, generator=self._generator, device=lm.device)
        tags[at] = F.pad(F.normalize(codes), (1, 0), value=MARKER)
        parts[at, lm.index(list(tagged.values()))] = 1
        weights = tags.new_tensor([weight for _, weight in wanted.values()])
        return _Lesson(
            tags, parts, lm.index(list(wanted)), lm.index([p for p, _ in wanted.values()]), weights
        )
