"""The form in which a model is asked for a fact: the same for editing, verifying and auditing."""

from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import Example
from factpatch.models.lm.tokenizer import Prompt
from factpatch.models.probes.wordings import Wording
from factpatch.models.specs.facts import Form, WrittenFact, usual_form
from factpatch.models.specs.text import has_question_mark, is_passage

END = "\n"
"""After a target, it stands for the end of the reply, or of a plain text's line."""


def in_chat(lm: LanguageModel, fact: WrittenFact) -> bool:
    if fact.form is None:
        return lm.tokenizer.has_chat and (has_question_mark(fact.prompt) or is_passage(fact.target))
    return lm.tokenizer.has_chat and fact.form == "chat"


def prompt_for_text(
    lm: LanguageModel, text: str, system: str | None = None, form: Form | None = None
) -> Prompt:
    """With no `form`, a question goes to a chat model in its template, and all else is text to complete."""
    if lm.tokenizer.has_chat and (form or usual_form(text)) == "chat":
        return lm.tokenizer.question(text, system)
    return lm.tokenizer.plain(text)


def prompt_of(lm: LanguageModel, fact: WrittenFact) -> Prompt:
    return prompt_for_wording(lm, wording_of(lm, fact))


def example_of(lm: LanguageModel, fact: WrittenFact, prompt: Prompt | None = None) -> Example:
    """The prompt and the target as tokens. A passage ends with the end of the turn."""
    prompt = prompt or prompt_of(lm, fact)
    target = fact.target.removesuffix(END) if prompt.chat else fact.target
    labels = lm.tokenizer.continuation(prompt, target)
    if (is_passage(target) or target != fact.target) and lm.tokenizer.end_of_turn is not None:
        labels = [*labels, lm.tokenizer.end_of_turn]
    return Example(prompt.tokens, labels)


def reworded(fact: WrittenFact, prompt: str) -> WrittenFact:
    """The new prompt has its own form, unless the fact stated one."""
    form = fact.form if fact.form_stated or fact.form is None else usual_form(prompt, fact.target)
    return fact.model_copy(update={"prompt": prompt, "form": form})


def wording_of(lm: LanguageModel, fact: WrittenFact) -> Wording:
    return Wording(fact.prompt, in_chat(lm, fact), fact.system_prompt)


def prompt_for_wording(lm: LanguageModel, wording: Wording) -> Prompt:
    if not wording.chat:
        return lm.tokenizer.plain(wording.text)
    return lm.tokenizer.question(wording.text, wording.system, wording.earlier)
