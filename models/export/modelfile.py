"""Ollama's Modelfile for a patched GGUF file."""

from collections.abc import Sequence
from pathlib import Path

from factpatch.models.lm.forms import in_chat
from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.visible import visible

_MARK = "\ue002"


def write_modelfile(lm: LanguageModel, facts: Sequence[WrittenFact], weights: Path) -> list[str]:
    """Beside the weights, with the system prompt under which the facts were proved. Returns warnings."""
    prompts = {fact.system_prompt or _own_system_prompt(lm) for fact in facts if in_chat(lm, fact)}
    lines, warnings = [f"FROM ./{weights.name}", "PARAMETER temperature 0"], []
    if len(prompts) > 1:
        warnings.append("The facts have different system prompts, so the Modelfile sets none.")
    elif system := next(iter(prompts), None):
        # A Modelfile has no escapes, so what followed such quotes would be read as instructions.
        if '"""' in f'""{system}""' or visible(system, keep="\n\t") != system:
            warnings.append("A Modelfile cannot hold the facts' system prompt. Send it with each request.")
        else:
            lines.append(f'SYSTEM """{system}"""')
    weights.with_name("Modelfile").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return warnings


def _own_system_prompt(lm: LanguageModel) -> str | None:
    """The one that the chat template puts in where a request has none. Ollama's own templates do not."""
    start, _, end = lm.tokenizer.question("Hello", _MARK).text.partition(_MARK)
    usual = lm.tokenizer.question("Hello").text
    has_one = usual.startswith(start) and usual.endswith(end)
    return usual[len(start) : len(usual) - len(end)] or None if has_one else None
