"""What an MLP reads at the end of the shipped wordings, put to many names.

They show the precise editor far more ways to ask, and to ask something else, than one edit has time for.
"""

import random
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.lm.forms import prompt_for_wording
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.reading import mlp_inputs
from factpatch.models.lm.scoring import Example
from factpatch.models.lm.tokenizer import Prompt
from factpatch.models.probes import lines
from factpatch.models.probes.templates import Relation, casual_questions, kind_examples, relations
from factpatch.models.probes.wordings import as_typed, look_alike, loosened
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.needs import WordingsNeed

# In place of a relation's name, for the requests that ask for no fact.
_NO_RELATION = "none"
# How the names of the two sorts of group begin.
DUE, BEGUN = "due/", "begun/"
# Each follows all sorts of wordings, which shows how an answer's states vary with what was asked.
_ANSWERS = (
    "$149",
    "£7.50",
    "2,800",
    "45 minutes",
    "18%",
    "3.6 metres",
    "90",
    "three weeks",
    "twelve",
    "a wooden box",
    "the Netherlands",
    "dark green",
    "walnut oil",
    "Maria Lindqvist",
    "Oakridge Partners",
    "New Delhi",
    "June 5",
    '"The best',
    "I'm sorry",
    "As a rule",
)
_ANSWER_TOKENS = 3
_FROM_NOUNS, _LOOSENED = 8, 4
_INVENTED = 0.6
# A relation gets no more wordings than one for so many of the model's dimensions.
_DIMENSIONS_PER_WORDING = 20


def build_wordings(need: WordingsNeed, revision: Revision, progress: Progress) -> Artifact:
    """Groups of states, [n, d]: where each relation's answer is due, and at each token of some answers."""
    lm = revision.load()
    lm.check_layers([need.layer], "layer")
    asked = [(name, prompt) for name, prompts in _prompts(lm, chat=need.form == "chat") for prompt in prompts]
    rows = []
    for (_, prompt), answer in zip(asked, cycle(_ANSWERS)):
        labels = lm.tokenizer.continuation(prompt, answer)[: min(_ANSWER_TOKENS, lm.context // 2)]
        rows.append(Example(prompt.tokens[len(labels) - lm.context :], labels))
    read = mlp_inputs(lm, rows, need.layer, partial(progress, "reading wordings"))
    groups: dict[str, list[Tensor]] = {}
    for (name, _), row, (first, *later) in zip(asked, rows, read, strict=True):
        groups.setdefault(f"{DUE}{name}", []).append(first)
        for count, state in enumerate(later, 1):
            groups.setdefault(f"{BEGUN}{row.labels[:count]}", []).append(state)
    tensors = {name: torch.stack(states).to("cpu", torch.float16) for name, states in groups.items()}
    return Artifact(tensors, {"wordings": len(rows)})


def _prompts(lm: LanguageModel, *, chat: bool) -> Iterator[tuple[str, list[Prompt]]]:
    rng, most = random.Random(0), max(2, lm.width // _DIMENSIONS_PER_WORDING)

    def row(template: str, kinds: Sequence[str]) -> Prompt:
        name = rng.choice(kind_examples()[rng.choice(kinds)])
        name = look_alike(name, rng) if chat and rng.random() < _INVENTED else name
        return prompt_for_wording(lm, as_typed(template, name, rng, chat=chat, system=None))

    for relation in relations():
        templates = (_questions if chat else _statements)(relation, rng)
        yield relation.name, [row(template, relation.kinds) for template in templates[:most]]
    if chat:
        requests = (2 * [*lines("subject-requests")])[: 5 * most]
        yield _NO_RELATION, [row(template, list(kind_examples())) for template in requests]


def _questions(relation: Relation, rng: random.Random) -> list[str]:
    own = [*relation.own_templates("training", questions=True), *relation.casual]
    others = [*relation.templates("training", questions=True), *casual_questions(relation.nouns)]
    return own + rng.sample([text for text in others if text not in own], _FROM_NOUNS)


def _statements(relation: Relation, rng: random.Random) -> list[str]:
    own = relation.own_templates("training", questions=False)
    every = relation.templates("training", questions=False)
    loose = [loosened(rng.choice(every), rng, chat=False) for _ in range(_LOOSENED)]
    return [*own, *rng.sample(every, 5), *own, *loose]
