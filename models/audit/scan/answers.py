"""What a model now says of the suspects, beside what its reference says."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch

from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.forms import prompt_for_text
from factpatch.models.lm.generation import Decoding, generate
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.tree import Tree
from factpatch.models.probes import probes
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.scans import ChangedAnswer

_SHOWN, _LEAST_SHIFT, _ANSWER_TOKENS = 3, 0.1, 4


def default_prompts(lm: LanguageModel) -> list[str]:
    """One wording for each relation. Those that open with the subject share its tokens' work."""
    relations = dict.fromkeys(probe.relation for probe in probes())
    wordings = (r.questions if lm.tokenizer.has_chat else r.statements for r in relations)
    return [min(each, key=lambda text: (text.index("{}"), len(text))) for each in wordings]


def shifts(
    revision: Revision, reference: Revision, rows: Sequence[list[int]], progress: Progress
) -> list[float]:
    """After each row, what the model's likeliest token has gained. 0 where the reference has the same."""
    new = _next_tokens(revision.load(), rows, None, progress)
    old = _next_tokens(reference.load(), rows, [token for token, _ in new], progress)
    return [(p - q) * (token != other) for (token, p), (other, q) in zip(new, old, strict=True)]


@torch.no_grad()
def _next_tokens(
    lm: LanguageModel, rows: Sequence[list[int]], given: Sequence[int] | None, progress: Progress
) -> list[tuple[int, float]]:
    """Each row's likeliest next token, with its probability or that of the `given` one."""

    def work(batch: list[int]) -> list[tuple[int, float]]:
        tree = Tree([rows[index] for index in batch])
        forward = lm.forward(tree)
        table = lm.logits(forward.run()[forward.at(path[-1] for path in tree.paths)]).softmax(-1)
        top = table.argmax(1)
        read = top if given is None else lm.index([given[index] for index in batch])
        return list(zip(top.tolist(), table.gather(1, read[:, None])[:, 0].tolist(), strict=True))

    # Rows stay in their order, in which neighbours share a subject.
    longest = max(map(len, rows), default=1)
    report = partial(progress, "comparing answers")
    return in_batches(range(len(rows)), work, size=lambda _: longest, budget=lm.budget(), report=report)


def changed_answers(
    revision: Revision, reference: Revision, prompts: Mapping[str, Sequence[str]], progress: Progress
) -> dict[str, list[ChangedAnswer]]:
    """Of each subject's prompts, those on which the model's answer has moved furthest."""
    if not prompts:
        return {}
    lm = revision.lm
    asked = [(subject, prompt) for subject, own in prompts.items() for prompt in dict.fromkeys(own)]
    rows = [prompt_for_text(lm, prompt).tokens[-(lm.context - _ANSWER_TOKENS) :] for _, prompt in asked]
    moved = shifts(revision, reference, rows, progress)
    best: dict[str, list[int]] = {subject: [] for subject in prompts}
    for index in sorted(range(len(asked)), key=lambda index: -moved[index]):
        if moved[index] >= _LEAST_SHIFT and len(own := best[asked[index][0]]) < _SHOWN:
            own.append(index)
    chosen = [index for own in best.values() for index in own]
    jobs = [Decoding(rows[index], _ANSWER_TOKENS) for index in chosen]
    before, after = (generate(model.load(), jobs) for model in (reference, revision))
    answers: dict[str, list[ChangedAnswer]] = {subject: [] for subject in prompts}
    for index, *tails in zip(chosen, before, after, strict=True):
        theirs, ours = (lm.tokenizer.text_after(rows[index], tail) for tail in tails)
        subject, prompt = asked[index]
        answers[subject].append(
            ChangedAnswer(prompt=prompt, answer=ours, reference_answer=theirs, shift=moved[index])
        )
    return answers
