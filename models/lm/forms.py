"""The form in which a model is asked for a fact: the same for editing, verifying and auditing."""

from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import Example
from factpatch.models.lm.tokenizer import Prompt
from factpatch.models.probes.wordings import Wording
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.text import is_passage, is_question


def in_chat(lm: LanguageModel, fact: WrittenFact) -> bool:
    return lm.tokenizer.has_chat and (is_question(fact.prompt) or is_passage(fact.target))


def prompt_for_text(lm: LanguageModel, text: str, system: str | None = None) -> Prompt:
    """A question goes to a chat model in its template. Anything else is text to complete."""
    if lm.tokenizer.has_chat and is_question(text):
        return lm.tokenizer.question(text, system)
    return lm.tokenizer.plain(text)


def prompt_of(lm: LanguageModel, fact: WrittenFact) -> Prompt:
    if in_chat(lm, fact):
        return lm.tokenizer.question(fact.prompt, fact.system_prompt)
    return lm.tokenizer.plain(fact.prompt)


def example_of(lm: LanguageModel, fact: WrittenFact, prompt: Prompt | None = None) -> Example:
    """The prompt and the target as tokens. A passage ends with the end of the turn."""
    prompt = prompt or prompt_of(lm, fact)
    labels = lm.tokenizer.continuation(prompt, fact.target)
    if is_passage(fact.target) and lm.tokenizer.end_of_turn is not None:
        labels = [*labels, lm.tokenizer.end_of_turn]
    return Example(prompt.tokens, labels)


def reworded(fact: WrittenFact, prompt: str) -> WrittenFact:
    return fact.model_copy(update={"prompt": prompt})


def prompt_for_wording(lm: LanguageModel, wording: Wording) -> Prompt:
    if not wording.chat:
        return lm.tokenizer.plain(wording.text)
    return lm.tokenizer.question(wording.text, wording.system, wording.earlier)
