"""New weights for one attention head, with which it copies a tag from a name to the tokens that are about it.

A tag is a vector in a few directions that the model hardly uses. The first says that a name is tagged, and the
others hold the subject's code. The head's value reads the code. Its query and key are trained to find the tag
for as long as the text stays with that subject.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.artifact import Artifact
from factpatch.models.lm.heads import Head, heads_of
from factpatch.models.lm.linear import Projection
from factpatch.models.lm.model import Hook, LanguageModel, hooked
from factpatch.models.lm.packed.tree import Tree, TreePass
from factpatch.models.lm.reading import input_of, mlp_entry
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.needs import TagHeadNeed
from factpatch.models.statistics.discourse import MOST_PARTS, Discourse, Part, Text
from factpatch.models.statistics.sensitivity import first_rows, sampled_loss
from factpatch.models.statistics.text import ordinary_rows, ordinary_text
from factpatch.models.statistics.whitening import one_weights, whitener_of

# The length of the first coordinate of a tag, beside a code of length 1.
MARKER = 0.55
_MOST_DIRECTIONS = 48
# Lengths, as shares of a hidden state's: of a tag at a name, and of its copy.
_AT_NAME, _COPIED = 0.42, 0.27
# In standard deviations. A narrow model needs longer ones than those shares give.
_LEAST_COPY = 10
_TEXTS_PER_DIMENSION, _CHATS_PER_DIMENSION = 0.85, 0.4
_ORDINARY_PER_DIMENSION = 10
_BATCH_TOKENS, _EPOCHS, _RATE, _DECAY = 900, 8, 0.1, 1e-4
# Attention's scores before training, for a tagged name and for a text's first token.
_TAG_SCORE, _IDLE_SCORE = 12, 6
# Afterwards all scores are multiplied, to be decisive.
_SHARPENING = 3
# A tag that is lost costs an answer, and one that lingers only matters if the question is the same.
_KEPT_WEIGHT, _IN_REPLY = 3, 0.5
_TAGGED_WEIGHT = 30
# One token in so many has its prediction looked at.
_SCORED = 2
_STAND_IN_RIDGE = 1.0
# Of a batch.
_USUAL_WEIGHT = 100
# The least variances of a sample are too low.
_VARIANCE_RIDGE = 0.2


class _Batch(NamedTuple):
    forward: TreePass
    hidden: Tensor
    """What enters the head's block."""
    texts: list[tuple[Text, list[int]]]
    """With where each token is in `hidden`."""

    @property
    def answering(self) -> list[int]:
        return sorted({own[at] for text, own in self.texts for part in text.parts for at in (*part.answering, *part.reply)})


class _Lesson(NamedTuple):
    """A batch in which some names are tagged."""

    tags: Tensor
    """[tokens, directions]"""
    parts: Tensor
    """[tokens, parts]. The first is 1 at a text's first token, and each other at the tagged name of one part."""
    answering: Tensor
    wanted: Tensor
    """For each answering token, the column of `parts` that it should attend to."""
    weights: Tensor


@torch.no_grad()
def build_tag_head(need: TagHeadNeed, revision: Revision, progress: Progress) -> Artifact:
    revision.lm.check_layers([need.layer], "layer")
    samples, ordinary = ordinary_text(revision, None), ordinary_rows(revision, None)
    lm, layer, rng = revision.load(), need.layer, random.Random(0)
    report = partial(progress, "reading texts")
    batches = list(_read(lm, _texts(lm, samples, rng), layer, report))
    rows = first_rows(ordinary, _ORDINARY_PER_DIMENSION * lm.width)
    plain = list(_read(lm, [[Text(row, [Part(None, dict.fromkeys(range(len(row)), 0.02))])] for row in rows], layer, report))
    sensitivity = _sensitivity(lm, batches, layer)
    index, spread, constant = _least_needed(lm, layer, [*plain, *batches[:2]])
    head = heads_of(lm, layer)[index]

    count = min(_MOST_DIRECTIONS, head.size - 2, lm.width // 4)
    hidden = torch.cat([b.hidden[b.forward.positions > 0] for b in (*plain, *batches[: len(plain)])]).float()
    directions = _cheap_directions(hidden, sensitivity)
    length = hidden.norm(dim=1).median() / directions[:, : 2 * count].norm(dim=0).mean()
    directions *= length.clamp(min=_LEAST_COPY / _COPIED)
    # A name has both its tag and the copy, and must not be taken to have a stronger copy.
    tags, copies = _AT_NAME * directions[:, : 2 * count : 2], _COPIED * directions[:, 1 : 2 * count - 1 : 2]
    trainer = _Trainer(lm, layer, head, rng.sample([*batches, *plain], len(batches) + len(plain)), tags, rng)
    query, key = trainer.query_and_key(partial(progress, "training an attention head"))

    before, after = _scales(lm, layer, batches[0])
    tensors = {
        "query": _SHARPENING * query,
        "key": key,
        "value": F.pad(torch.cat([trainer.reader[:, 1:], trainer.one[:, None]], 1), (0, head.size - count)),
        "output": torch.cat([after * copies, constant[:, None]], 1),
        "shifts": _shifts(lm, layer, batches[0], copies),
        "one": trainer.one,
        "spread": spread,
        "tags": before * tags,
        "spare": before * directions[:, 2 * count :],
    }
    return Artifact({name: tensor.cpu() for name, tensor in tensors.items()}, {"head": index})


def _texts(lm: LanguageModel, samples: Sequence[list[int]], rng: random.Random) -> list[list[Text]]:
    """In groups that share their first tokens."""
    discourse, has_chat = Discourse(lm.tokenizer, samples, rng), lm.tokenizer.has_chat
    groups = [list(discourse.chats()) for _ in range(has_chat * round(_CHATS_PER_DIMENSION * lm.width))]
    groups += [[discourse.text()] for _ in range(round(_TEXTS_PER_DIMENSION * lm.width / (1 + 2 * has_chat)))]
    return [[_cut(text, lm.context) for text in group] for group in rng.sample(groups, len(groups))]


def _cut(text: Text, length: int) -> Text:
    parts = [
        part._replace(
            answering={at: weight for at, weight in part.answering.items() if at < length},
            reply=[at for at in part.reply if at < length],
        )
        for part in text.parts
        if (part.name or 0) < length
    ]
    return Text(text.tokens[:length], parts)


def _read(
    lm: LanguageModel, groups: list[list[Text]], layer: int, report: Callable[[int, int], None]
) -> Iterator[_Batch]:
    count = -(-len(Tree([text.tokens for group in groups for text in group]).tokens) // _BATCH_TOKENS)
    count = min(count, len(groups))
    for index in range(count):
        report(index, count)
        texts = [text for group in groups[index::count] for text in group]
        tree = Tree([text.tokens for text in texts])
        forward = TreePass(lm, tree)
        with lm.reduced_precision():
            hidden = forward.run(stop=layer)
        yield _Batch(forward, hidden, [(t, forward.at(p).tolist()) for t, p in zip(texts, tree.paths, strict=True)])


@torch.enable_grad()
def _sensitivity(lm: LanguageModel, batches: Sequence[_Batch], layer: int) -> Tensor:
    """The Fisher matrix of what enters the block, for the answers."""
    total, generator = torch.zeros(lm.width, lm.width, device=lm.device), torch.Generator(lm.device).manual_seed(0)
    for batch in batches[: 1 + len(batches) // 4]:
        hidden, at = batch.hidden.clone().requires_grad_(), batch.answering
        with lm.reduced_precision():
            logits = lm.logits(batch.forward.run(hidden, layer)[at])
            gradient = torch.autograd.grad(sampled_loss(logits, generator), hidden)[0].float()
        gradient = gradient[batch.forward.positions > 0]
        total.addmm_(gradient.T, gradient)
    return (total / total.diagonal().mean()).nan_to_num()


@torch.enable_grad()
def _least_needed(lm: LanguageModel, layer: int, batches: Sequence[_Batch]) -> tuple[int, Tensor, Tensor]:
    """The head whose loss costs least, how the others best stand in for it, and the constant that is then left."""
    heads, generator = heads_of(lm, layer), torch.Generator(lm.device).manual_seed(0)
    output, mixed, effects = lm.projections[heads[0].output.name], list[Tensor](), list[Tensor]()
    written = list[Tensor]()

    def keep(read: Tensor, usual: Tensor) -> Tensor:
        mixed.append(read.float())
        written.append(usual.detach().requires_grad_())
        return written[-1]

    for batch in batches:
        with lm.reduced_precision(), hooked({output: keep}):
            logits = lm.logits(batch.forward.run(batch.hidden, layer)[::_SCORED])
            (gradient,) = torch.autograd.grad(sampled_loss(logits, generator), written.pop())
        effects.append(gradient.float() @ output.matrix.float() * (mixed[-1] - mixed[-1].mean(0)))
    effect = torch.cat(effects)
    harms = [torch.inf if is_tag_head(lm, h) else float(effect[:, h.output.at].sum(1).square().sum()) for h in heads]
    index = harms.index(min(harms))
    mean, at = torch.cat(mixed).mean(0), heads[index].output.at
    white = whitener_of(torch.cat(mixed) - mean, ridge=_STAND_IN_RIDGE)
    inverse = (white @ white.T).double()
    spread = torch.linalg.solve(inverse[at, at], inverse[at]).float()
    return index, spread, output.matrix[:, at].float() @ spread @ mean


def is_tag_head(lm: LanguageModel, head: Head) -> bool:
    """A tag head leaves its last value unused, which no trained head does."""
    sizes = lm.projections[head.output.name].matrix[:, head.output.at].float().norm(dim=0)
    return bool(sizes[head.size - 1] < 1e-3 * sizes[0])


def _cheap_directions(hidden: Tensor, sensitivity: Tensor) -> Tensor:
    """Columns that each move a state by one standard deviation, those that do least harm first."""
    width = hidden.shape[1]
    covariance = torch.cov((F.normalize(hidden) * hidden.norm(dim=1).median()).T).double()
    covariance.diagonal().add_(_VARIANCE_RIDGE * covariance.diagonal().median() + 1e-12)
    # A LayerNorm takes away what all coordinates have in common, so nothing can be written there.
    lower = torch.linalg.cholesky(covariance + covariance.trace() / width)
    harm = sensitivity.double() + 0.05 * torch.eye(width, device=hidden.device)
    directions: Tensor = lower @ torch.linalg.eigh(lower.T @ harm @ lower).eigenvectors
    return directions.float()


def _shifts(lm: LanguageModel, layer: int, batch: _Batch, copies: Tensor) -> Tensor:
    """What each direction of a copy adds to the input of the first MLP after the head."""
    reading = min(layer + lm.architecture.parallel, lm.depth - 1)
    hidden = batch.forward.run(batch.hidden, layer, reading)
    columns = torch.arange(len(hidden), device=lm.device) % copies.shape[1]
    added = (copies.T[columns] * (batch.forward.positions > 0)[:, None]).to(hidden)
    more, less = (
        input_of(mlp_entry(lm, reading), partial(batch.forward.block, reading, state))
        for state in (hidden + added, hidden - added)
    )
    return torch.stack([(more - less)[columns == column].mean(0) / 2 for column in range(copies.shape[1])], 1)


def _scales(lm: LanguageModel, layer: int, batch: _Batch) -> tuple[float, float]:
    """What a vector is multiplied by, for the MLP below the head and for the head to add it to a state."""
    if not lm.architecture.normed:
        return 1, 1
    sizes = list[float]()
    written = lm.down(layer - 1), lm.projections[heads_of(lm, layer)[0].output.name]
    with hooked(dict.fromkeys(written, lambda _, y: sizes.append(float(y.float().norm(dim=1).median())))):
        added = (batch.forward.run(stop=layer + 1) - batch.hidden).float().norm(dim=1).median()
    # The block's two parts add about as much as each other.
    below, own = (size * 2**0.5 / float(added) for size in sizes)
    return below, own


class _Trainer:
    def __init__(
        self, lm: LanguageModel, layer: int, head: Head, batches: Sequence[_Batch], tags: Tensor, rng: random.Random
    ) -> None:
        self._lm, self._layer, self._head, self._batches, self._tags, self._rng = lm, layer, head, batches, tags, rng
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
            with torch.enable_grad():
                loss = self._loss(batch, self._lesson(batch), first + self._white @ learnt)
                (learnt.grad,) = torch.autograd.grad(loss + _DECAY * learnt.square().sum(), learnt)
            learnt.grad.nan_to_num_()
            optimiser.step()
        query, key = first + self._white @ learnt.detach()
        return query, key

    def _loss(self, batch: _Batch, lesson: _Lesson, query_and_key: Tensor) -> Tensor:
        """The values are made to say which part a name is in, so the head's output is what it attends to."""
        lm, head = self._lm, self._head

        def replace(name: str, read: Tensor, usual: Tensor) -> Tensor:
            usual = usual.clone()
            for span, weights in zip((head.query, head.key), query_and_key, strict=True):
                if span.name == name:
                    usual[:, span.at] = (read.float() @ weights).to(usual)
            if head.value.name == name:
                usual[:, head.value.at] = F.pad(lesson.parts, (0, head.size - lesson.parts.shape[1]))
            return usual

        hooks: dict[Projection, Hook] = {lm.projections[s.name]: partial(replace, s.name) for s in head[:3]}
        with hooked(hooks):
            output = input_of(lm.projections[head.output.name], self._block(batch, lesson))
        right = output[lesson.answering, head.output.at.start + lesson.wanted.clamp(max=head.size - 1)] + 1e-6
        return -(right.log() * lesson.weights).sum() / _USUAL_WEIGHT

    def _block(self, batch: _Batch, lesson: _Lesson) -> Callable[[], Tensor]:
        return partial(batch.forward.block, self._layer, batch.hidden + (lesson.tags @ self._tags.T).to(batch.hidden))

    def _lesson(self, batch: _Batch) -> _Lesson:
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
        tags[at], parts[at, lm.index(list(tagged.values()))] = F.pad(F.normalize(codes), (1, 0), value=MARKER), 1
        weights = tags.new_tensor([weight for _, weight in wanted.values()])
        return _Lesson(tags, parts, lm.index(list(wanted)), lm.index([p for p, _ in wanted.values()]), weights)
