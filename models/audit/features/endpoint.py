"""Answers of a model of which only text and the top log-probabilities can be seen."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from factpatch.models.audit.features.answers import CHAT_TOKENS, PLAIN_TOKENS, Answer, row_of, runs_over
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import Example
from factpatch.models.probes.wordings import Wording
from factpatch.models.specs.base import Refusal

Spelled = Sequence[tuple[str, float]]
"""Tokens as text, with their log-probabilities."""


class Reply(NamedTuple):
    answer: str
    rivals: Spelled = ()
    """The likeliest first tokens, in any order."""
    tokens: Spelled = ()
    """Those of the answer."""


Ask = Callable[[Sequence[Wording], int, int], Sequence[Reply]]
"""From prompts, how many log-probabilities are wanted, and how many tokens of answer, to the replies."""


class FromEndpoint:
    """`lm` has the endpoint's tokenizer. Its weights are not used."""

    def __init__(self, lm: LanguageModel, ask: Ask, top: int) -> None:
        self._lm, self._ask, self._top = lm, ask, top
        self._heard: dict[Wording, Reply] = {}

    def replies(self, wordings: Sequence[Wording], tokens: int) -> Sequence[Reply]:
        """An endpoint merges tokens that read alike, so a list of rivals may be a little short."""
        replies = self._ask(wordings, self._top, tokens) if wordings else []
        if 2 * (given := min((len(reply.rivals) for reply in replies), default=self._top)) < self._top:
            message = f"The endpoint gave {given} log-probabilities of the {self._top} asked for."
            raise Refusal("too-few-probabilities", f"{message} Lower its top_k.")
        self._heard.update(zip(wordings, replies, strict=True))
        return replies

    def rivals(self, wordings: Sequence[Wording]) -> list[Spelled]:
        self.replies([each for each in dict.fromkeys(wordings) if each not in self._heard], 1)
        return [self._heard[each].rivals for each in wordings]

    def answers(self, wordings: Sequence[Wording]) -> list[Answer]:
        for chat, tokens in ((False, PLAIN_TOKENS), (True, CHAT_TOKENS)):
            self.replies([each for each in wordings if each.chat == chat], tokens)
        return [self._answer(each) for each in wordings]

    def chances(self, examples: Sequence[Example], otherwise: Sequence[Tensor]) -> list[Tensor]:
        """A label that is not listed is no likelier than the last one that is."""
        texts = [
            self._lm.tokenizer.backend.decode([*prompt, *labels[:stop]][len(self._lm.tokenizer.opening) :])
            for prompt, labels in examples
            for stop in range(len(labels))
        ]
        listed = iter(self.rivals([Wording(text) for text in texts]))

        def chance(label: int, guess: float) -> float:
            rivals = next(listed)
            bound = min(guess, *(value for _, value in rivals))
            return max((value for text, value in rivals if self._ids.get(text) == label), default=bound)

        return [
            torch.tensor([*map(chance, example.labels, guesses.tolist())], device="cpu")
            for example, guesses in zip(examples, otherwise, strict=True)
        ]

    def _answer(self, wording: Wording) -> Answer:
        """It stops at a token that cannot be told from its text, such as half a character."""
        row, labels, chances, said = row_of(self._lm, wording), list[int](), list[float](), ""
        for text, chance in self._heard[wording].tokens[: self._lm.context - len(row) + 1]:
            if text not in self._ids or runs_over(said := said + text, chat=wording.chat):
                break
            labels.append(self._ids[text])
            chances.append(chance)
        return Answer(Example(row, labels), chances)

    @cached_property
    def _ids(self) -> dict[str, int]:
        """By text. Of two tokens that read alike, the later is the word, and the earlier its byte."""
        tokenizer = self._lm.tokenizer
        before = tokenizer.plain("a").tokens
        ids = {tokenizer.text_after(before, [token]): token for token in range(len(tokenizer.backend))}
        return {text: token for text, token in ids.items() if text and "\ufffd" not in text}
