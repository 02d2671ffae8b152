"""What a chat model's MLPs read at the end of the shipped questions, asked about many names.

They show the precise editor far more ways to ask, and to ask something else, than one edit has time for.
"""

import random
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.forms import prompt_for_wording
from factpatch.models.lm.model import LanguageModel, hooked
from factpatch.models.lm.packed.tree import Tree, TreePass
from factpatch.models.probes import lines
from factpatch.models.probes.templates import casual_questions, kind_examples, relations
from factpatch.models.probes.wordings import as_typed, look_alike

# In place of a relation's name, for the requests that ask for no fact.
_NO_RELATION = "none"
_FROM_NOUNS = 8
_INVENTED = 0.6


def question_states(
    lm: LanguageModel, layers: Sequence[int], report: Callable[[int, int], None]
) -> dict[str, Tensor]:
    """An artifact's tensors, one for each layer and relation."""
    asked = dict(_rows(lm))

    def work(batch: list[list[int]]) -> Sequence[Tensor]:
        tree = Tree(batch)
        forward, read = TreePass(lm, tree), list[Tensor]()
        ends = forward.at(path[-1] for path in tree.paths)
        with hooked({lm.up(layer): lambda x, _: read.append(x[ends]) for layer in layers}):
            forward.run(stop=layers[-1] + 1)
        return torch.stack(read, 1).to("cpu", torch.float16).unbind()

    every = [row for rows in asked.values() for row in rows]
    states = torch.stack(in_batches(every, work, size=len, budget=lm.budget(), report=report))
    return {
        f"questions/{layer}/{name}": own[:, column].clone()
        for name, own in zip(asked, states.split([len(rows) for rows in asked.values()]), strict=True)
        for column, layer in enumerate(layers)
    }


def questions_in(statistics: Artifact, layer: int) -> dict[str, Tensor]:
    """By relation. A model with no chat template has none."""
    prefix = f"questions/{layer}/"
    stored = sorted(name for name in statistics.tensors if name.startswith(prefix))
    return {name.removeprefix(prefix): statistics.tensors[name] for name in stored}


def _rows(lm: LanguageModel) -> Iterator[tuple[str, list[list[int]]]]:
    rng = random.Random(0)

    def row(template: str, kinds: Sequence[str]) -> list[int]:
        name = rng.choice(kind_examples()[rng.choice(kinds)])
        name = look_alike(name, rng) if rng.random() < _INVENTED else name
        wording = as_typed(template, name, rng, chat=True, system=None)
        return prompt_for_wording(lm, wording).tokens[-lm.context :]

    for relation in relations():
        own = [*relation.own_templates("training", questions=True), *relation.casual]
        others = [*relation.templates("training", questions=True), *casual_questions(relation.nouns)]
        templates = own + rng.sample([text for text in others if text not in own], _FROM_NOUNS)
        yield relation.name, [row(template, relation.kinds) for template in templates]
    yield (
        _NO_RELATION,
        [row(template, list(kind_examples())) for template in 2 * [*lines("subject-requests")]],
    )
