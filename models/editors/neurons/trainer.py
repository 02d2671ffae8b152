"""The steps of the precise editor for a batch of subjects. The model is only read, never trained."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.neurons.answers import Observed, Trigger, triggers
from factpatch.models.editors.neurons.classifier import InputSpace, input_space
from factpatch.models.editors.neurons.head import hint_directions
from factpatch.models.editors.neurons.names import Placed, hinting, tagging
from factpatch.models.editors.neurons.rewiring import Neuron, simulated
from factpatch.models.editors.neurons.rows import Row, Subject
from factpatch.models.editors.neurons.settings import OPENING_LAYER, PreciseSettings
from factpatch.models.editors.neurons.shipped import shipped_wordings
from factpatch.models.lm.forms import in_chat
from factpatch.models.lm.forward import Pass
from factpatch.models.lm.model import hooked
from factpatch.models.lm.reading import input_of, mlp_entry
from factpatch.models.lm.scoring import Example, log_probabilities
from factpatch.models.lm.tree import Tree
from factpatch.models.revision import Revision
from factpatch.models.statistics.tags.training import MARKER

# A later token of a target that is this likely needs no neuron.
_SURE = 0.85
# A hint's length, as a share of a hidden state's, and what it needs more to last through all layers.
_HINT, _FADING = 0.14, 0.25


class Trained(NamedTuple):
    """What one subject needs."""

    neurons: list[Neuron]
    """Those that recognise and tag its name."""
    triggers: list[Trigger]


class Trainer:
    def __init__(self, revision: Revision, settings: PreciseSettings, codes: Mapping[str, Tensor]) -> None:
        """The revision must have the tag head. The codes are by subject."""
        self._revision, self._settings, self._codes = revision, settings, codes
        self._statistics = revision.supplies.get(settings.statistics)
        self._tags = revision.supplies.get(settings.tag_head).tensors["tags"].to(revision.lm.device)
        self._hints = hint_directions(revision, settings)

    def train(self, subjects: list[Subject]) -> list[Trained]:
        settings, lm = self._settings, self._revision.load()
        with lm.reduced_precision():
            hints = self._hinting(subjects)
            tags, observed = self._tagging(subjects, hints)
            places = self._places(subjects)
        forms = {in_chat(lm, fact) for subject in subjects for fact in subject.facts}
        by_form = {chat: shipped_wordings(self._revision, settings, chat=chat) for chat in forms}
        trained = []
        for subject, own, seen in zip(subjects, map(list.__add__, hints, tags), observed, strict=True):
            found: list[Trigger] = []
            for fact in subject.facts:
                shipped = by_form[in_chat(lm, fact)]
                found += triggers(subject, fact, self._codes[subject.name], seen, next(places), shipped)
            trained.append(Trained(own, found))
        return trained

    def _hinting(self, subjects: list[Subject]) -> list[list[Neuron]]:
        """For each subject a neuron, and another if its name can be a text's first token."""
        lm, settings, hints = self._revision.load(), self._settings, [list[Neuron]() for _ in subjects]
        if settings.layer == settings.tag_layer:
            return hints
        forward, placed = self._place([[row.up_to_name() for row in each.rows] for each in subjects])
        for layer, opening in ((settings.layer, False), (OPENING_LAYER, True)):
            named = [any(row.site and row.opening == opening for row in each.rows) for each in subjects]
            if not any(named):
                continue
            space = self._space(layer)
            states = input_of(mlp_entry(lm, layer), forward.run) @ space.white
            for index in (index for index, is_named in enumerate(named) if is_named):
                others = [each for other, own in enumerate(placed) if other != index for each in own]
                weights = hinting(states, space, placed[index], others, opening=opening)
                length = _HINT + _FADING * (settings.tag_layer - layer) / lm.depth
                output = length * self._hints @ self._codes[subjects[index].name]
                hints[index].append(_neuron(subjects[index], layer, space, weights, output))
        return hints

    def _tagging(
        self, subjects: list[Subject], hints: list[list[Neuron]]
    ) -> tuple[list[list[Neuron]], list[list[Observed]]]:
        """For each subject its pair of neurons, and what the answering MLP reads without and with them."""
        lm, layer = self._revision.load(), self._settings.tag_layer
        asking = [[row for row in each.rows if row.asks] for each in subjects]
        names = [[row for row in each.rows if row.role == "name"] for each in subjects]
        forward, placed = self._place(asking + 2 * names, apart=len(subjects))
        asked, hinted, unhinted = (placed[i * len(subjects) : (i + 1) * len(subjects)] for i in range(3))
        live = torch.ones(len(forward.embedded), device=lm.device)
        live[[node for own in unhinted for _, path in own for node in path]] = 0
        strengths: dict[Neuron, Tensor] = {}
        with hooked(simulated(lm, [each for own in hints for each in own], live, strengths)):
            hidden = forward.run(stop=layer)
        space = self._space(layer)
        states = input_of(mlp_entry(lm, layer), partial(forward.block, layer, hidden)) @ space.white

        pairs = []
        for index, subject in enumerate(subjects):
            with_hint, without = (_sites(own[index]) for own in (hinted, unhinted))
            strength = sum((strengths[neuron] for neuron in hints[index]), 0 * live)
            others = strength == 0
            others[[*with_hint, *without, *_sites(asked[index])]] = False
            weights = tagging(states[with_hint], states[without], strength[with_hint], states[others], space)
            output = self._tags @ F.pad(self._codes[subject.name], (1, 0), value=MARKER)
            one = space.one_at(states[[*with_hint, *_sites(asked[index])]])
            pairs.append(_neuron(subject, layer, replace(space, one=one), weights, output).saturating(1))

        read = partial(
            input_of, mlp_entry(lm, self._settings.answer_layer), partial(forward.run, hidden, layer)
        )
        untagged = read()
        with hooked(simulated(lm, [each for pair in pairs for each in pair], live, {})):
            tagged = read()
        return pairs, [[_observed(each, untagged, tagged) for each in own] for own in asked]

    def _places(self, subjects: list[Subject]) -> Iterator[list[int]]:
        """For each fact, which of its labels get a neuron."""
        rows = [
            next(row for row in each.rows if row.fact is fact) for each in subjects for fact in each.facts
        ]
        examples = [Example(row.tokens[: row.last + 1], row.labels) for row in rows]
        least = torch.inf if self._settings.every_token else _SURE
        return iter(
            [place for place, chance in enumerate(scores.exp().tolist()) if not place or chance < least]
            for scores in log_probabilities(self._revision.load(), examples)
        )

    def _place(self, rows: Sequence[Sequence[Row]], apart: int = 0) -> tuple[Pass, list[list[Placed]]]:
        """The rows of the last `apart` groups share no token with the others."""
        every = [row for own in rows for row in own]
        marks = [{0: index >= len(rows) - apart} for index, own in enumerate(rows) for _ in own]
        tree = Tree([row.tokens for row in every], marks)
        forward = self._revision.load().forward(tree)
        placed = (Placed(row, forward.at(path).tolist()) for row, path in zip(every, tree.paths, strict=True))
        return forward, [list(islice(placed, len(own))) for own in rows]

    def _space(self, layer: int) -> InputSpace:
        return input_space(self._statistics, layer, self._revision.lm.device)


def _neuron(subject: Subject, layer: int, space: InputSpace, weights: Tensor, output: Tensor) -> Neuron:
    facts = [fact.identity for fact in subject.facts]
    return Neuron(layer, space.white @ weights, space.white @ space.one, output, facts)


def _sites(rows: Sequence[Placed]) -> list[int]:
    return [path[row.site] for row, path in rows if row.site]


def _observed(placed: Placed, untagged: Tensor, tagged: Tensor) -> Observed:
    row, path = placed
    answering = path[row.last :]
    return Observed(
        row, untagged[answering], tagged[answering], tagged[path[row.site or row.last : row.last]]
    )
