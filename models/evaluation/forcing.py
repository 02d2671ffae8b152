"""Scores that need no generation."""

from collections.abc import Sequence
from string import ascii_uppercase

import torch

from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import Example, log_probabilities, predicting
from factpatch.models.lm.tree import Tree
from factpatch.models.specs.evaluations import MultipleChoice

_WORST_LOSS = 700.0


@torch.no_grad()
def token_accuracies(lm: LanguageModel, examples: Sequence[Example]) -> list[float]:
    def work(batch: list[Example]) -> list[float]:
        tree = Tree([example.inputs for example in batch])
        forward = lm.forward(tree)
        likeliest = lm.logits(forward.run()[forward.at(predicting(tree, batch))]).argmax(-1)
        right = likeliest == lm.index([label for example in batch for label in example.labels])
        return [float(part.float().mean()) for part in right.split([len(each.labels) for each in batch])]

    return in_batches(examples, work, size=lambda example: len(example.inputs), budget=lm.budget())


def right_choices(lm: LanguageModel, questions: Sequence[MultipleChoice]) -> list[bool]:
    """A question that is too long loses its start."""
    examples = []
    for question in questions:
        lines = [
            f"{letter}. {choice}" for letter, choice in zip(ascii_uppercase, question.choices, strict=False)
        ]
        prompt = lm.tokenizer.plain("\n".join([question.question, *lines, "Answer:"]))
        for letter in ascii_uppercase[: len(lines)]:
            labels = lm.tokenizer.continuation(prompt, letter)
            examples.append(Example(prompt.tokens[len(labels) - 1 - lm.context :], labels))
    totals = iter([float(scores.sum()) for scores in log_probabilities(lm, examples)])
    by_question = ([next(totals) for _ in question.choices] for question in questions)
    return [own.index(max(own)) == q.answer for own, q in zip(by_question, questions, strict=True)]


def losses(lm: LanguageModel, rows: Sequence[Sequence[int]]) -> list[float]:
    """Each row's summed loss. One that is not finite counts as the worst."""
    scores = log_probabilities(lm, [Example(row[:1], row[1:]) for row in rows])
    return [-float(each.double().nan_to_num(-_WORST_LOSS).clamp(min=-_WORST_LOSS).sum()) for each in scores]
