"""The steps of the precise editor on one revision, each for a batch of subjects."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.neurons.answers import Observed, Trigger, answer_outputs, sure_of, triggers
from factpatch.models.editors.neurons.classifier import InputSpace, input_space
from factpatch.models.editors.neurons.reading import Reading
from factpatch.models.editors.neurons.rewiring import Neuron
from factpatch.models.editors.neurons.rows import Row, Subject
from factpatch.models.editors.neurons.settings import OPENING_LAYER, PreciseSettings, tagging_of
from factpatch.models.editors.neurons.tags import Placed, recogniser, tag_outputs
from factpatch.models.lm.devices import in_batches
from factpatch.models.revision import Revision
from factpatch.models.specs.text import identity_of
from factpatch.models.statistics.sensitivity import basis

# How many of a request's other subjects an answer is kept silent for, so that the work grows linearly.
_NEIGHBOURS = 40


class Tag(NamedTuple):
    subject: Subject
    neurons: list[tuple[int, Neuron]]
    """With their layers."""
    untagged: list[Tensor]
    """For each row that asks something, what the answering MLP read before there was a tag."""

    @property
    def size(self) -> int:
        return self.subject.size


class Trainer:
    def __init__(self, revision: Revision, settings: PreciseSettings) -> None:
        self.revision, self._settings, self._last = revision, settings, settings.answer_layer
        self._statistics = revision.supplies.get(settings.statistics)
        self._sensitivity = revision.supplies.get(settings.sensitivity)

    def tag(self, subjects: list[Subject]) -> list[Tag]:
        reading, placed = self._read([each.rows for each in subjects], self._settings.statistics.layers)
        states = reading.inputs[self._last] @ self._space(self._last).white
        tags = [
            Tag(subject, [], [states[reading.at(path[row.last :])] for row, path in own if row.asks])
            for subject, own in zip(subjects, placed, strict=True)
        ]
        for layer, opening in ((self._settings.layer, False), (OPENING_LAYER, True)):
            for index, neuron in self._recognisers(reading, subjects, placed, layer, opening=opening):
                tags[index].neurons.append((layer, neuron))
        return tags

    def observe(self, tags: list[Tag]) -> list[list[Observed]]:
        """The revision must have the tags' neurons."""
        asking = [[row for row in tag.subject.rows if row.asks] for tag in tags]
        reading, placed = self._read(asking, [self._last])
        states = reading.inputs[self._last] @ self._space(self._last).white

        def observed(each: Placed, untagged: Tensor) -> Observed:
            row, path = each
            passed = states[reading.at(path[row.site or row.last : row.last])]
            final = reading.final[reading.at(path[row.answering])]
            sure = sure_of(reading.lm, final, row.labels) if row.fact else []
            return Observed(row, untagged, states[reading.at(path[row.last :])], passed, sure)

        with reading.lm.reduced_precision():
            return [list(map(observed, own, tag.untagged)) for own, tag in zip(placed, tags, strict=True)]

    def answer(
        self,
        subjects: Sequence[Subject],
        observed: Sequence[Sequence[Observed]],
        report: Callable[[int, int], None],
    ) -> list[Neuron]:
        space, lm = self._space(self._last), self.revision.load()
        states = [torch.cat([e.tagged for e in own if e.row.role != "other subject"]) for own in observed]
        wanted: list[Trigger] = []
        for index, subject in enumerate(subjects):
            report(index, len(subjects))
            others = torch.cat([states[index][:0], *[*states[index + 1 :], *states[:index]][:_NEIGHBOURS]])
            for fact in subject.facts:
                wanted += triggers(fact, observed[index], others, space, tagging_of(lm))
        outputs = in_batches(
            wanted,
            lambda batch: answer_outputs(lm, batch, self._last, self._basis(self._last)).unbind(),
            size=lambda trigger: len(trigger.row.tokens),
            budget=lm.budget(),
        )
        return [
            Neuron(trigger.weights, trigger.usual, output, [trigger.fact.identity])
            for trigger, output in zip(wanted, outputs, strict=True)
        ]

    def _recognisers(
        self,
        reading: Reading,
        subjects: list[Subject],
        placed: list[list[Placed]],
        layer: int,
        *,
        opening: bool,
    ) -> Iterator[tuple[int, Neuron]]:
        named = [[e for e in own if e.row.asks and e.row.site and e.row.opening == opening] for own in placed]
        if not (chosen := [index for index, own in enumerate(named) if own]):
            return
        space = self._space(layer)
        states = reading.inputs[layer] @ space.white
        gains, fitted = states.new_zeros(len(states), len(chosen)), list[tuple[Tensor, Tensor]]()
        for column, index in enumerate(chosen):
            others = [each for other, own in enumerate(placed) if other != index for each in own]
            fitted.append(recogniser(reading, states, space, placed[index], others, opening=opening))
            sites = reading.at(path[row.site] for row, path in named[index] if row.site)
            gains[sites, column] = (states[sites] @ fitted[-1][0]).relu()
        outputs = tag_outputs(
            reading,
            [named[index] for index in chosen],
            gains,
            torch.stack([self._code(subjects[index]) for index in chosen]),
            (layer, self._last),
            self._basis(layer),
            self._space(self._last),
            self._settings.steps,
            random.Random(self._settings.seed),
        )
        for index, (weights, usual), output in zip(chosen, fitted, outputs, strict=True):
            yield index, Neuron(weights, usual, output, [fact.identity for fact in subjects[index].facts])

    def _read(self, rows: list[list[Row]], layers: Sequence[int]) -> tuple[Reading, list[list[Placed]]]:
        every = [row for own in rows for row in own]
        reading = Reading(self.revision.load(), [row.tokens for row in every], layers)
        placed = map(Placed, every, reading.tree.paths)
        return reading, [list(islice(placed, len(own))) for own in rows]

    def _code(self, subject: Subject) -> Tensor:
        seed = random.Random(f"{self._settings.seed} {identity_of(subject.name)}").getrandbits(32)
        one = F.normalize(self._space(self._last).one, dim=0)
        code = torch.randn(len(one), generator=torch.Generator("cpu").manual_seed(seed), device="cpu").to(one)
        return F.normalize(code - (code @ one) * one, dim=0)

    def _space(self, layer: int) -> InputSpace:
        return input_space(self._statistics, layer, self.revision.lm.device)

    def _basis(self, layer: int) -> Tensor:
        return basis(self._sensitivity, [layer], self.revision.lm.device)
