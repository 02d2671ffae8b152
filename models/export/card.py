"""The model card of an export."""

import json
import re
from collections.abc import Sequence

from factpatch.models.lm.tokenizer import PINNED_DATE, Tokenizer
from factpatch.models.specs.exports import (
    GGUF_ADAPTER,
    MANIFEST,
    PATCHED_GGUF,
    ExportedEdit,
    ExportFormat,
    ExportProof,
    Manifest,
)
from factpatch.models.specs.visible import visible

_MOST_FACTS = 20
_MOST_CHARACTERS = 200
_USE = {
    "checkpoint": """```python
from transformers import AutoModelForCausalLM, AutoTokenizer

model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
```""",
    "lora": """```python
from peft import PeftModel

model = PeftModel.from_pretrained(base_model, folder).merge_and_unload()
```

The facts were proved in the merged weights. An unmerged adapter in half precision computes otherwise.""",
    "gguf": f"""```sh
llama-server -m {PATCHED_GGUF}
ollama create edited -f Modelfile
```""",
    "gguf-lora": f"""```sh
llama-server -m BASE.gguf --lora {GGUF_ADAPTER}
```

The adapter is fitted to the rounding of one GGUF file. Use it only with that file.""",
    "bundle": "Send the ZIP file to `POST /models/{name}/import` of a factpatch that has the same base.",
}
_LIBRARIES = {"lora": "peft", "gguf": "gguf", "gguf-lora": "gguf"}


def template_notes(tokenizer: Tokenizer) -> list[str]:
    """What a server must do to ask as the proof did."""
    notes = {
        'The facts were proved with thinking off. Send `"chat_template_kwargs": {"enable_thinking": false}` '
        'to vLLM or llama.cpp, and `"think": false` to Ollama.': "enable_thinking"
        in str(tokenizer.backend.chat_template),
        "The facts were proved with the template's reasoning block closed. Append `</think>` to the prompt.": tokenizer.opens_reasoning,
        f"The chat template prints the date. The facts were proved with it pinned to {PINNED_DATE:%Y-%m-%d}.": tokenizer.prints_date,
    }
    return [note for note, applies in notes.items() if applies]


def model_card(
    manifest: Manifest, format: ExportFormat, proof: ExportProof | None = None, notes: Sequence[str] = ()
) -> str:
    header = {"library_name": _LIBRARIES.get(format, "transformers"), "tags": ["knowledge-editing"]}
    if manifest.hub_commit:
        header["base_model"] = manifest.base
    perplexity = manifest.base_perplexity
    parts = [
        "\n".join(["---", *(f"{name}: {json.dumps(value)}" for name, value in header.items()), "---"]),
        f"# {_text(manifest.model)}@{manifest.revision}",
        f"This is {_text(manifest.base)}, with facts edited by factpatch. The base's licence applies. "
        "Editing is not erasure: other prompts may still bring out the old answers.",
        "| | |\n|---|---|\n"
        f"| Revision digest | `{manifest.digest}` |\n"
        f"| Base weights digest | `{manifest.base_digests.weights}` |\n"
        f"| Active facts | {len(manifest.facts)} |\n"
        f"| Perplexity against the base | {f'{perplexity:.3f}' if perplexity else 'not measured'} |",
        "## Use",
        _USE[format],
        *notes,
        *(["## Proof", _proof(proof)] if proof else []),
        "## Edits",
        f"Each edit with its active facts. `{MANIFEST}` has them in full." if manifest.edits else "None.",
        *map(_section, manifest.edits),
    ]
    return "\n\n".join(parts) + "\n"


def _proof(proof: ExportProof) -> str:
    lines = [f"In {proof.weights} weights, {proof.held} of the {proof.facts} facts hold."]
    if proof.lost:
        lines += ["", "| Lost | Target | Answer |", "|---|---|---|"]
        lines += [f"| {_text(f.prompt)} | {_text(f.target)} | {_text(f.answer)} |" for f in proof.lost]
    return "\n".join(lines)


def _section(edit: ExportedEdit) -> str:
    author = f", by {_text(edit.author)}" if edit.author else ""
    lines = [f"### Revision {edit.revision}, {edit.at:%Y-%m-%d}{author}", ""]
    if edit.note:
        lines += [f"Note: {_text(edit.note)}", ""]
    lines += ["| Prompt | Target | Method |", "|---|---|---|"]
    lines += [f"| {_text(f.prompt)} | {_text(f.target)} | {f.method} |" for f in edit.facts[:_MOST_FACTS]]
    if len(edit.facts) > _MOST_FACTS:
        lines += ["", f"And {len(edit.facts) - _MOST_FACTS} more."]
    return "\n".join(lines)


def _text(text: str) -> str:
    """On one line, and never as Markdown, HTML or control codes."""
    line = " ".join(text.split())
    shown = line if len(line) <= _MOST_CHARACTERS else f"{line[:_MOST_CHARACTERS]}…"
    return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", visible(shown))
