"""Which editor writes each fact, and at which subject."""

from collections.abc import Sequence

from factpatch.models.editors.base import Editor
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.facts import Fact, WrittenFact
from factpatch.models.specs.options import Options
from factpatch.models.specs.subjects import infer_subject
from factpatch.models.specs.text import is_passage


def route(
    facts: Sequence[Fact],
    editor: Editor | None,
    system_prompt: str | None,
    *,
    has_chat: bool = True,
    options: Options | None = None,
) -> list[WrittenFact]:
    """With no editor, short facts with a subject go to MEMIT or where `options` say, and others to UnKE."""
    routed = []
    for index, fact in enumerate(facts):
        subject = fact.subject or infer_subject(fact.prompt)
        if editor is not None and editor.needs_subject and subject is None:
            raise Refusal(
                "no-subject",
                f"Fact {index} has no subject, and none could be inferred from {fact.prompt!r}. "
                f"{editor.name} needs one: give it, or use the method auto.",
                field=f"facts.{index}.subject",
            )
        written = fact.written(editor.name if editor else "unke", system_prompt, has_chat=has_chat)
        is_short = editor is None and subject is not None and not is_passage(fact.target)
        method = (options or Options()).editor_for(written) if is_short else written.method
        routed.append(written.model_copy(update={"subject": subject, "method": method}))
    return routed
