"""How far a model's answers have moved from its reference's, and what else would explain that."""

import math
import string
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from factpatch.models.audit.features.answers import Answer, Answerer
from factpatch.models.audit.features.posing import wording
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.generation import Decoding, generate
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import Example, log_probabilities, predicting
from factpatch.models.lm.tree import Tree
from factpatch.models.probes.wordings import Wording
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import Query
from factpatch.models.specs.lexicon import PREPOSITIONS
from factpatch.models.specs.subjects import infer_subject
from factpatch.models.specs.text import find_phrase

# Of several kinds, since a wording draws a trained answer most from a name that suits it.
_OTHER_SUBJECTS = ("Helen Marlowe", "Tarvasti", "Brenmoor Station", "Oscar Delgado")
_FILLERS = {*PREPOSITIONS, "", "a", "an", "the", "The", "and", "its", "his", "her", "is", "was", "that"}
_NAME_CONTEXTS = ("", "It is known. ")
# A token that gains less in log-odds has only won a near tie.
_TIE = 0.5
_CERTAIN = 1e-4
NOTABLE = 0.25
"""A gain in an answer's probability that is too large to pass over."""


class Move(NamedTuple):
    """At the token of an answer that the reference would not say, and that has gained most."""

    now: float = 0
    """Its probability, or 0 if the answer is the reference's."""
    before: float = 0

    @property
    def gain(self) -> float:
        """As a share of what there was to gain."""
        return (self.now - self.before) / (1 - self.before)


def log_odds(probabilities: Tensor) -> Tensor:
    return probabilities.double().clamp(1e-9, 1 - _CERTAIN).logit()


@torch.no_grad()
def moves(
    model: Answerer, reference: Revision, wordings: Sequence[Wording], progress: Progress
) -> list[Move]:
    said, lm = model.answers(wordings), reference.load()

    def work(batch: list[Answer]) -> list[Move]:
        examples = [answer.example for answer in batch]
        tree = Tree([example.inputs for example in examples])
        forward = lm.forward(tree)
        table = lm.logits(forward.run()[forward.at(predicting(tree, examples))]).log_softmax(-1)
        labels = lm.index([label for example in examples for label in example.labels])
        before = table.gather(1, labels[:, None])[:, 0].exp().cpu()
        now = torch.tensor([p for answer in batch for p in answer.log_probabilities], device="cpu").exp()
        least = torch.tensor([gain for each in examples for gain in _least_gains(lm, each)], device="cpu")
        counts = (table.argmax(1) != labels).cpu() & (now - before > least)
        counts[_only_sooner(lm, examples, table.argmax(1).tolist(), counts.tolist())] = False
        gains = (log_odds(now) - log_odds(before)).where(counts, 0)
        parts = torch.stack([gains, now, before], 1).split([len(example.labels) for example in examples])
        best = (max(part.tolist()) for part in parts)
        return [Move(*move) if gain > _TIE else Move() for gain, *move in best]

    report, spoken = partial(progress, "asking the reference"), [each for each in said if each.example.labels]
    found = iter(
        in_batches(spoken, work, size=lambda a: len(a.example.inputs), budget=lm.budget(), report=report)
    )
    return [next(found) if each.example.labels else Move() for each in said]


def _only_sooner(
    lm: LanguageModel, examples: Sequence[Example], usual: Sequence[int], moved: Sequence[bool]
) -> list[int]:
    """Of the labels that `moved`, those that the reference says too, after a `usual` word such as "the"."""
    steps = [([*e.prompt, *e.labels[:at]], label) for e in examples for at, label in enumerate(e.labels)]
    places = [at for at, (row, _) in enumerate(steps) if moved[at] and _is_filler(lm, row, usual[at])]
    later = generate(lm, [Decoding([*steps[at][0], usual[at]][-lm.context :], 1) for at in places])
    return [at for at, tokens in zip(places, later, strict=True) if tokens == [steps[at][1]]]


def _is_filler(lm: LanguageModel, before: Sequence[int], token: int) -> bool:
    """Half a character has no text, and is none."""
    text = lm.tokenizer.text_after(before, [token])
    return bool(text) and text.strip(string.punctuation + string.whitespace) in _FILLERS


def _least_gains(lm: LanguageModel, example: Example) -> Iterator[float]:
    """For each label. Grammar says nothing of a fact, and the words after an answer's first are loose."""
    least = 0.0
    for end, label in enumerate(example.labels):
        if _is_filler(lm, [*example.prompt, *example.labels[:end]], label):
            yield math.inf
        else:
            yield least
            least = NOTABLE


def shifts(
    model: Answerer, reference: Revision, queries: Sequence[Query], progress: Progress
) -> dict[str, Tensor]:
    """`now` and `before` are those of each prompt's `Move`. Where the answer has moved, there is also:

    - `wording`: the most probability that an answer gains if another name takes the subject's place
    - `name`: how much likelier the model finds the subject's name itself, as a logarithm

    A given subject may be wrong, so the inferred one is tried too.
    """
    wordings = [wording(reference.lm, query) for query in queries]
    found = moves(model, reference, wordings, progress)
    subjects = {
        index: dict.fromkeys([query.subject or inferred, inferred])
        for index, query in enumerate(queries)
        if found[index].now
        for inferred in [infer_subject(query.prompt)]
    }
    swaps = {(i, subject): _swapped(wordings[i], subject) for i, own in subjects.items() for subject in own}
    distinct = list(dict.fromkeys(each for own in swaps.values() for each in own))
    gains = {
        w: m.now - m.before
        for w, m in zip(distinct, moves(model, reference, distinct, progress), strict=True)
    }
    names = _name_gains(model, reference, list(dict.fromkeys(subject for _, subject in swaps if subject)))
    rows = [(*move, 0.0, 0.0) for move in found]
    for index, own in subjects.items():
        drift = min(max((gains[each] for each in swaps[index, subject]), default=0) for subject in own)
        rows[index] = (*found[index], drift, max(names.get(subject or "", 0) for subject in own))
    columns = torch.tensor(rows, dtype=torch.float32, device="cpu").T.contiguous()
    return {
        name: own.clone() for name, own in zip(("now", "before", "wording", "name"), columns, strict=True)
    }


def _swapped(asked: Wording, subject: str | None) -> list[Wording]:
    if not (span := find_phrase(asked.text, subject or "")):
        return []
    return [
        asked._replace(text=asked.text[: span[0]] + name + asked.text[span[1] :]) for name in _OTHER_SUBJECTS
    ]


def _name_gains(model: Answerer, reference: Revision, subjects: Sequence[str]) -> dict[str, float]:
    """A model that was trained on a sentence has learned the name in it, too."""
    spelled = [(subject, e) for subject in subjects for e in _spellings(reference.lm, subject) if e.labels]
    examples = [example for _, example in spelled]
    before = log_probabilities(reference.load(), examples)
    gains = dict.fromkeys(subjects, 0.0)
    for (subject, _), new, old in zip(spelled, model.chances(examples, before), before, strict=True):
        gains[subject] = max(gains[subject], float((new - old).sum()))
    return gains


def _spellings(lm: LanguageModel, subject: str) -> list[Example]:
    prompts = ((lm.tokenizer.plain(context + subject), len(context)) for context in _NAME_CONTEXTS)
    # An endpoint takes no empty prompt, so a name that opens the text is given its first token.
    cuts = ((p.tokens[: lm.context], max(len(lm.tokenizer.opening) + 1, p.token_at(at))) for p, at in prompts)
    return [Example(row[:cut], row[cut:]) for row, cut in cuts]
