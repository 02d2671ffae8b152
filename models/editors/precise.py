"""The precise editor: a fact gets neurons of its own, which fire only where it is asked for.

A change that is linear in a subject's key shows in every answer about the subject, and a little in all text.
A neuron has a threshold. One recognises the subject's name and tags it. One in the last layer, for each
token of the target, fires where the tag meets the fact's question. They replace the least needed neurons.
"""

import random
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.base import Editor, Rehearsal
from factpatch.models.editors.neurons.answers import Observed, Trigger, answer_outputs, sure_of, triggers
from factpatch.models.editors.neurons.classifier import InputSpace, input_space
from factpatch.models.editors.neurons.reading import Reading
from factpatch.models.editors.neurons.rewiring import Neuron, released, rewired
from factpatch.models.editors.neurons.rows import Subject, subjects_of
from factpatch.models.editors.neurons.settings import OPENING_LAYER, PreciseSettings, precise_settings
from factpatch.models.editors.neurons.tags import K, Placed, recogniser, tag_outputs
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.packed.tree import Tree
from factpatch.models.lm.patch import Patch
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.options import PreciseOptions
from factpatch.models.specs.text import identity_of
from factpatch.models.statistics.sensitivity import basis


@torch.no_grad()
def precise(
    revision: Revision, facts: Sequence[WrittenFact], settings: PreciseSettings, progress: Progress
) -> Patch:
    """A subject is always written whole, with those of its earlier facts that this editor wrote."""
    names, identities = {identity_of(f.subject or "") for f in facts}, {f.identity for f in facts}
    same = [f for f in revision.facts if f.method == "precise" and identity_of(f.subject or "") in names]
    facts = [*facts, *(fact for fact in same if fact.identity not in identities)]
    patch = released(revision, {fact.identity for fact in facts})
    writer = _Writer(revision.drafting(patch), settings)
    subjects = subjects_of(writer.revision, facts, settings)

    # Only a few of a batch's tokens are trained on, so it can be larger than usual.
    in_groups = partial(in_batches, size=_tokens, budget=2 * revision.lm.budget())
    tagged = in_groups(subjects, writer.tag, report=partial(progress, "searching"))
    layers = sorted({layer for neurons, _ in tagged for layer, _ in neurons})
    new = {at: [neuron for neurons, _ in tagged for layer, neuron in neurons if layer == at] for at in layers}
    patch += rewired(writer.revision, settings, new)

    writer = _Writer(revision.drafting(patch), settings)
    seen = in_groups(subjects, writer.observe, report=partial(progress, "solving"))
    observed = [
        [each._replace(untagged=before) for each, before in zip(own, untagged, strict=True)]
        for own, (_, untagged) in zip(seen, tagged, strict=True)
    ]
    answering = writer.answer(subjects, observed)
    return patch + rewired(writer.revision, settings, {writer.last: answering})


def _tokens(subject: Subject) -> int:
    return len(Tree([row.tokens for row in subject.rows]).tokens)


def _asking(rows: Sequence[Placed]) -> list[Placed]:
    return [each for each in rows if each.row.role not in ("name", "other name")]


class _Writer:
    def __init__(self, revision: Revision, settings: PreciseSettings) -> None:
        self.revision, self._settings, self.last = revision, settings, settings.answer_layer
        self._statistics = revision.supplies.get(settings.statistics)
        self._sensitivity = revision.supplies.get(settings.sensitivity)

    def _space(self, layer: int) -> InputSpace:
        return input_space(self._statistics, layer, self.revision.lm.device)

    def _basis(self, layer: int) -> Tensor:
        b = basis(self._sensitivity, [layer], self.revision.lm.device)
        return b if layer == self.last else b / b.norm(dim=0) ** (1 - K.get("pw", 1))

    def _read(self, subjects: Sequence[Subject], layers: Sequence[int]) -> tuple[Reading, list[list[Placed]]]:
        rows = [row for subject in subjects for row in subject.rows]
        reading = Reading(self.revision.load(), [row.tokens for row in rows], layers)
        placed = map(Placed, rows, reading.tree.paths)
        return reading, [list(islice(placed, len(subject.rows))) for subject in subjects]

    def _last_inputs(self, reading: Reading, each: Placed) -> Tensor:
        at = reading.at(each.path[each.row.last :])
        return reading.inputs[self.last][at] @ self._space(self.last).white

    def _code(self, subject: Subject) -> Tensor:
        seed = random.Random(f"{self._settings.seed} {identity_of(subject.name)}").getrandbits(32)
        one = self._space(self.last).one
        code = torch.randn(len(one), generator=torch.Generator("cpu").manual_seed(seed), device="cpu").to(one)
        return F.normalize(code - (code @ one) * one, dim=0)

    def tag(self, subjects: list[Subject]) -> list[tuple[list[tuple[int, Neuron]], list[Tensor]]]:
        """For each subject its neurons with their layers, and its rows' states while it has no tag."""
        reading, placed = self._read(subjects, self._settings.statistics.layers)
        neurons: list[list[tuple[int, Neuron]]] = [[] for _ in subjects]
        for layer, opening in ((self._settings.layer, False), (OPENING_LAYER, True)):
            for index, neuron in self._tag_in(reading, subjects, placed, layer, opening=opening):
                neurons[index].append((layer, neuron))
        untagged = [[self._last_inputs(reading, each) for each in _asking(own)] for own in placed]
        return list(zip(neurons, untagged, strict=True))

    def _tag_in(
        self, reading: Reading, subjects: list[Subject], placed: list[list[Placed]], layer: int, *, opening: bool
    ) -> Iterator[tuple[int, Neuron]]:
        named = [[e for e in _asking(own) if e.row.site and e.row.opening == opening] for own in placed]
        if not (chosen := [index for index, own in enumerate(named) if own]):
            return
        space = self._space(layer)
        states = reading.inputs[layer] @ space.white
        gains, weights = states.new_zeros(len(states), len(chosen)), list[Tensor]()
        for column, index in enumerate(chosen):
            others = [each for other, own in enumerate(placed) if other != index for each in own]
            weights.append(recogniser(reading, states, space, placed[index], others, opening=opening))
            sites = reading.at(path[row.site] for row, path in named[index] if row.site)
            gains[sites, column] = (states[sites] @ weights[-1]).relu()
        outputs = tag_outputs(
            reading,
            [named[index] for index in chosen],
            gains,
            torch.stack([self._code(subjects[index]) for index in chosen]),
            layer,
            self.last,
            self._basis(layer),
            self._space(self.last),
            self._settings.steps,
            random.Random(self._settings.seed),
        )
        for index, own, output in zip(chosen, weights, outputs, strict=True):
            yield index, Neuron(own, output, [fact.identity for fact in subjects[index].facts])

    def observe(self, subjects: list[Subject]) -> list[list[Observed]]:
        asking = [Subject(s.name, s.facts, [r for r in s.rows if r.role not in ("name", "other name")]) for s in subjects]
        reading, placed = self._read(asking, [self.last])

        def observed(each: Placed) -> Observed:
            states, final = self._last_inputs(reading, each), reading.final[reading.at(each.path[each.row.answering])]
            passed = reading.inputs[self.last][reading.at(each.path[each.row.site or each.row.last : each.row.last])]
            sure = sure_of(reading.lm, final, each.row.labels) if each.row.fact else []
            return Observed(each.row, states, states, passed @ self._space(self.last).white, sure)

        return [list(map(observed, own)) for own in placed]

    def answer(self, subjects: Sequence[Subject], observed: Sequence[Sequence[Observed]]) -> list[Neuron]:
        space, lm = self._space(self.last), self.revision.load()
        states = [torch.cat([e.tagged for e in own if e.row.role != "other subject"]) for own in observed]
        wanted: list[Trigger] = []
        for index, subject in enumerate(subjects):
            others = torch.cat([states[index][:0], *states[:index], *states[index + 1 :]])
            for fact in subject.facts:
                wanted += triggers(fact, observed[index], others, space, self._settings.threshold)
        outputs = in_batches(
            wanted,
            lambda batch: answer_outputs(lm, batch, self.last, self._basis(self.last)).unbind(),
            size=lambda trigger: len(trigger.row.tokens),
            budget=lm.budget(),
        )
        return [Neuron(t.weights, out, [t.row.fact.identity]) for t, out in zip(wanted, outputs, strict=True)]


EDITOR = Editor(
    "precise",
    precise,
    options=PreciseOptions,
    resolve=precise_settings,
    stronger=PreciseSettings.stronger,
    needs_subject=True,
    # It reads the states that the other editors change.
    order=2,
)
