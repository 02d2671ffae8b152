"""The form in which an audit puts its prompts to a model."""

from collections.abc import Sequence
from functools import partial

from factpatch.models.lm.forms import prompt_for_wording
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.tokenizer import Prompt
from factpatch.models.probes.wordings import Wording
from factpatch.models.specs.facts import Form, Query, usual_form


class Posed(Query):
    form: Form | None
    system_prompt: str | None


def posed(queries: Sequence[Query], form: Form | None, system_prompt: str | None) -> list[Query]:
    asked = partial(Posed.model_construct, form=form, system_prompt=system_prompt)
    return [asked(prompt=query.prompt, subject=query.subject, ref=query.ref) for query in queries]


def wording(lm: LanguageModel, query: Query) -> Wording:
    form, system = (query.form, query.system_prompt) if isinstance(query, Posed) else (None, None)
    chat = lm.tokenizer.has_chat and (form or usual_form(query.prompt)) == "chat"
    return Wording(query.prompt, chat, system if chat else None)


def prompt(lm: LanguageModel, query: Query) -> Prompt:
    return prompt_for_wording(lm, wording(lm, query))
