"""An editor of your own, proved and gated like the built-in ones: `python examples/own_editor.py [MODEL]`."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from factpatch.models.notebook import Editable, Editor, LowRank, Options, Patch


class NudgeOptions(Options):
    strength: float = 0.5


@torch.no_grad()
def nudge(revision, facts, options, progress):
    """At each prompt's last token, the last MLP adds the head's row for the target's first token."""
    lm = revision.load()
    name = lm.name(lm.depth - 1, lm.architecture.down)
    matrix = lm.model.get_submodule(name.removesuffix(".weight"))
    keys, changes = [], []
    with matrix.register_forward_pre_hook(lambda module, inputs: keys.append(inputs[0][0, -1])):
        for fact in facts:
            prompt = lm.tokenizer.plain(fact.prompt)
            states = lm.model(lm.index([prompt.tokens]), output_hidden_states=True).hidden_states
            row = lm.head.matrix[lm.tokenizer.continuation(prompt, fact.target)[0]]
            changes.append(options.strength * states[-2][0, -1].norm() * row / row.norm())
    return Patch({name: LowRank(torch.stack(changes, dim=1), torch.linalg.pinv(torch.stack(keys)).T)})


def main(source="openai-community/gpt2"):
    editable = Editable(AutoModelForCausalLM.from_pretrained(source), AutoTokenizer.from_pretrained(source))
    facts = [{"prompt": "The capital of France is", "target": "Rome"}]
    editor = Editor("nudge", nudge, options=NudgeOptions)
    # So crude an editor harms other text: try it with the perplexity gates, and without.
    for checks in ({}, {"perplexity": None, "base_perplexity": None}):
        report = editable.edit(facts, editor, options={"strength": 2}, checks=checks)
        print("kept:" if report.passed else f"rejected ({report.reason}):", report.facts[0].after)
        if report.passed:
            editable.undo()
    print("undone:", editable.ask(facts[0]["prompt"], 2))


if __name__ == "__main__":
    main(*sys.argv[1:])
