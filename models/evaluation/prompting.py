"""The baseline `prompt`: no edit, and the facts ahead of whatever the model is asked."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace

from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.tokenizer import Prompt, Tokenizer
from factpatch.models.specs.facts import Fact, WrittenFact
from factpatch.models.specs.text import is_unspaced, separator


def facts_prompt(facts: Iterable[Fact | WrittenFact], system_prompt: str | None = None) -> str:
    """The system prompt that states the facts, one on each line. Of two with one prompt, the later counts."""
    latest = {fact.identity: fact for fact in facts}
    return _joined(system_prompt, "\n".join(["These facts are true:", *map(_stated, latest.values())]))


def prompted(lm: LanguageModel, facts: Iterable[Fact | WrittenFact]) -> LanguageModel:
    """The same weights, reading the facts in each chat's system prompt, and ahead of each plain text."""
    twin = copy.copy(lm)
    twin.tokenizer = _Prompting(lm.tokenizer, facts_prompt(facts))
    return twin


def _stated(fact: Fact | WrittenFact) -> str:
    ended = not fact.target[-1].isalnum() or is_unspaced(fact.target[-1])
    return fact.prompt + separator(fact.prompt, fact.target) + fact.target + ("" if ended else ".")


def _joined(first: str | None, second: str) -> str:
    return f"{first}\n\n{second}" if first else second


class _Prompting(Tokenizer):
    def __init__(self, bare: Tokenizer, facts: str) -> None:
        super().__init__(bare.backend, None)
        self.stops = bare.stops
        self._bare, self._facts = bare, facts

    def plain(self, text: str) -> Prompt:
        whole = _joined(self._facts, text)
        return replace(self._bare.plain(whole), offset=len(whole) - len(text))

    def question(self, text: str, system: str | None = None, earlier: Sequence[str] = ()) -> Prompt:
        return self._bare.question(text, _joined(system, self._facts), earlier)

    def continuation(self, prompt: Prompt, target: str) -> list[int]:
        return self._bare.continuation(prompt, target)
