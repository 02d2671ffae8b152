"""Which subjects a change of weights is about, and what the model now says of them."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from factpatch.models.audit.features.observations import encode
from factpatch.models.audit.features.weight_change import WeightChange
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.forms import prompt_for_text
from factpatch.models.lm.generation import Decoding, generate
from factpatch.models.lm.model import LanguageModel, hooked
from factpatch.models.lm.tree import Tree
from factpatch.models.probes import probes
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import Query
from factpatch.models.specs.scans import Candidate, ChangedAnswer

# A subject's first token differs with and without a space before it.
_CONTEXTS = ("{}", "It is known. {}")
# An editor with other statistics than ours leaves its subjects well short of 1.
_SUSPECT_SHARE = 0.2
_SHOWN, _LEAST_SHIFT, _ANSWER_TOKENS = 3, 0.1, 4


def default_prompts(lm: LanguageModel) -> list[str]:
    """One wording for each relation. Those that open with the subject share its tokens' work."""
    relations = dict.fromkeys(probe.relation for probe in probes())
    wordings = (r.questions if lm.tokenizer.has_chat else r.statements for r in relations)
    return [min(each, key=lambda text: (text.index("{}"), len(text))) for each in wordings]


@torch.no_grad()
def rank_subjects(
    revision: Revision, subjects: Sequence[str], weight_change: WeightChange, progress: Progress
) -> list[Candidate]:
    lm = revision.load()
    layers = weight_change.layers
    contexts = (*_CONTEXTS, "What is {}?") if lm.tokenizer.has_chat else _CONTEXTS

    def work(rows: list[list[int]]) -> Sequence[Tensor]:
        tree = Tree(rows)
        forward = lm.forward(tree)
        at = forward.at(path[-1] for path in tree.paths)
        readings = torch.zeros(len(rows), lm.depth, device=lm.device)

        def note(layer: int, keys: Tensor, _: Tensor) -> None:
            readings[:, layer] = weight_change.read(layer, keys[at]) * (forward.positions[at] > 0)

        with hooked({lm.down(layer): partial(note, layer) for layer in layers}):
            forward.run(stop=layers[-1] + 1)
        return readings.unbind()

    asked = (
        Query.model_construct(prompt=text.replace("{}", s), subject=s) for s in subjects for text in contexts
    )
    rows = [row[: site + 1 or None] for row, site in (encode(lm, query) for query in asked)]
    report = partial(progress, "ranking subjects")
    scores = torch.stack(in_batches(rows, work, size=len, budget=lm.budget(), report=report))
    by_layer = scores.view(len(subjects), len(contexts), -1).amax(1).cpu()
    ranked = [
        Candidate(
            subject=subject,
            score=score,
            suspect=bool(weight_change.spans) and score > _SUSPECT_SHARE,
            layer=int(own.argmax()),
            answers=None,
        )
        for subject, own, score in zip(subjects, by_layer, weight_change.pool(by_layer).tolist(), strict=True)
    ]
    return sorted(ranked, key=lambda candidate: -candidate.score)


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
    longest = max(map(len, rows))
    report = partial(progress, "asking about suspects")
    return in_batches(range(len(rows)), work, size=lambda _: longest, budget=lm.budget(), report=report)


def changed_answers(
    revision: Revision,
    reference: Revision,
    subjects: Sequence[str],
    templates: Sequence[str],
    progress: Progress,
) -> dict[str, list[ChangedAnswer]]:
    """For each subject, the prompts on which the model's answer has moved furthest from the reference's."""
    if not subjects:
        return {}
    lm = revision.lm
    asked = [(subject, template.replace("{}", subject)) for subject in subjects for template in templates]
    rows = [prompt_for_text(lm, prompt).tokens[-(lm.context - _ANSWER_TOKENS) :] for _, prompt in asked]
    new = _next_tokens(revision.load(), rows, None, progress)
    old = _next_tokens(reference.load(), rows, [token for token, _ in new], progress)
    shifts = [(p - q) * (token != other) for (token, p), (other, q) in zip(new, old, strict=True)]
    chosen = []
    for start in range(0, len(asked), len(templates)):
        order = sorted(range(start, start + len(templates)), key=lambda index: -shifts[index])
        chosen += [index for index in order[:_SHOWN] if shifts[index] >= _LEAST_SHIFT]
    jobs = [Decoding(rows[index], _ANSWER_TOKENS) for index in chosen]
    before, after = (generate(model.load(), jobs) for model in (reference, revision))
    answers: dict[str, list[ChangedAnswer]] = {subject: [] for subject in subjects}
    for index, *tails in zip(chosen, before, after, strict=True):
        theirs, ours = (lm.tokenizer.text_after(rows[index], tail) for tail in tails)
        subject, prompt = asked[index]
        answers[subject].append(
            ChangedAnswer(prompt=prompt, answer=ours, reference_answer=theirs, shift=shifts[index])
        )
    return answers
