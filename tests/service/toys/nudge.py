"""A toy editor: at each prompt's last token, the last MLP adds the head's row for the target's first."""

import torch

from factpatch.models.editors.base import Editor, Rehearsal
from factpatch.models.lm.patch import LowRank, Patch
from factpatch.models.specs.options import NudgeOptions


@torch.no_grad()
def nudge(revision, facts, options, progress):
    lm = revision.load()
    name = lm.name(lm.depth - 1, lm.architecture.down)
    keys, changes = [], []
    matrix = lm.model.get_submodule(name.removesuffix(".weight"))
    with matrix.register_forward_pre_hook(lambda _, inputs: keys.append(inputs[0][0, -1])):
        for fact in facts:
            prompt = lm.tokenizer.plain(fact.prompt)
            lm.model(lm.index([prompt.tokens]))
            changes.append(options.push * lm.head.matrix[lm.tokenizer.continuation(prompt, fact.target)[0]])
    return Patch({name: LowRank(torch.stack(changes, dim=1), torch.linalg.pinv(torch.stack(keys)).T)})


EDITOR = Editor("nudge", nudge, options=NudgeOptions, rehearsal=Rehearsal(edits=4))
