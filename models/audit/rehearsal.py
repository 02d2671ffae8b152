"""A detector learns what edits look like by making some, in drafts that are then thrown away."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice

import torch

from factpatch.models.artifact import Artifact
from factpatch.models.audit.detectors.registry import DETECTORS, available, with_measurements
from factpatch.models.audit.features import posing
from factpatch.models.audit.features.baseline import mlp_baseline
from factpatch.models.audit.features.differences import differences
from factpatch.models.audit.features.examples import Examples
from factpatch.models.audit.features.observations import Observations, observe
from factpatch.models.audit.features.weight_change import WeightChange
from factpatch.models.audit.wordings import Wordings
from factpatch.models.editing.auto import UNABLE
from factpatch.models.editing.routing import route
from factpatch.models.editors.registry import EDITORS
from factpatch.models.lm.generation import Decoding, generate
from factpatch.models.lm.patch import Patch
from factpatch.models.probes import Split, probes
from factpatch.models.progress import Progress, within
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.facts import Fact, Query
from factpatch.models.specs.needs import RehearsalNeed

_PARAPHRASES, _UNEDITED_PER_EDIT = 2, 2
_OBSCURED = 0.3
# Comparing weights costs more than an edit, so single edits share a draft. So few hardly disturb each other.
_IN_ONE_DRAFT = 4


def scratch_edits(
    revision: Revision, method: str, facts: Sequence[Fact], progress: Progress
) -> Iterator[tuple[Patch, range]]:
    """Patches with the facts that each wrote: one at a time or all at once, as the editor is used."""
    editor = EDITORS[method]
    rehearsal, written = editor.rehearsal, route(facts, editor, None, has_chat=revision.lm.tokenizer.has_chat)
    size = 1 if rehearsal.one_at_a_time else len(facts)
    groups = [range(start, start + size) for start in range(0, len(facts), size)]
    patches: Iterator[Patch]
    if rehearsal.untrained:
        patches = map(rehearsal.untrained(revision), (written[rows.start : rows.stop] for rows in groups))
    elif (settings := editor.resolve(revision, editor.options())) and rehearsal.each_alone:
        patches = rehearsal.each_alone(revision, written, settings, progress)
    else:
        patches = (
            editor.write(
                revision, written[rows.start : rows.stop], settings, within(progress, done, len(groups))
            )
            for done, rows in enumerate(groups)
        )
    return zip(patches, groups, strict=True)


def build_rehearsal(need: RehearsalNeed, revision: Revision, progress: Progress) -> Artifact:
    """It has no tensors if the editor cannot edit this model, and its summary says why."""
    try:
        revision.lm.architecture.check_editor(need.editor)
        return _rehearse(need, revision, progress)
    except Refusal as refusal:
        if refusal.code not in UNABLE:
            raise
        return Artifact({}, {"refused": str(refusal), "code": refusal.code})


def _rehearse(need: RehearsalNeed, revision: Revision, progress: Progress) -> Artifact:
    baseline, words = mlp_baseline(revision), Wordings(revision, (need.editor, need.seed))
    rehearsal = EDITORS[need.editor].rehearsal
    count = rehearsal.edits
    facts, asked = list[Fact](), list[list[tuple[Query, bool]]]()
    sizes: dict[Split, int] = {"training": count, "recall": int(count * rehearsal.held_out)}
    for split, size in sizes.items():
        distinct = list({probe.subject: probe for probe in probes(split)}.values())
        drawn = words.rng.sample(distinct, size * (1 + _UNEDITED_PER_EDIT))
        drawn = words.obscured(drawn, _OBSCURED, probes("background"))
        for index, probe in enumerate(drawn[:size]):
            fact = probe.counterfact(words.rng, questions=revision.lm.tokenizer.has_chat and index % 2 == 0)
            facts.append(fact)
            own_prompts = [Query(prompt=fact.prompt, subject=fact.subject)]
            own_prompts += [words.query(text, probe.subject) for text in fact.paraphrases[:_PARAPHRASES]]
            others = words.of(drawn[size + index :: size])
            asked.append([(query, query in own_prompts) for query in (*own_prompts, *others)])

    # A detector that fits nothing never reads the examples that the others are trained on.
    every = available(with_reference=True)
    training = [kind for kind in every if DETECTORS[kind].fit or not rehearsal.at_subject]
    parts, flags = [], []
    for patch, rows in _drafts(scratch_edits(revision, need.editor, facts, progress)):
        rehearsed, tick = revision.drafting(patch), within(progress, rows[0], len(facts), "rehearsing")
        weight_change = WeightChange(differences(rehearsed, revision), revision, revision.lm.device)
        for held_out, group in groupby(rows, lambda row: row >= count):
            own = [(row, *pair) for row in group for pair in asked[row]]
            lm, queries = rehearsed.load(), [query for _, query, _ in own]
            kinds, edited = (
                every if held_out else training,
                [(q, facts[row].target) for row, q, e in own if e],
            )
            with lm.reduced_precision():
                seen = observe(lm, queries, baseline, range(lm.depth), weight_change, tick)
                parts.append(with_measurements(seen, rehearsed, revision, queries, tick, kinds))
                shown = gives_targets(rehearsed, revision, edited)
            flags += [(is_edited, not is_edited or next(shown), held_out) for _, _, is_edited in own]
    parts = [_filled(part, parts[-1]) for part in parts]
    columns = dict(zip(Examples._fields[1:], torch.tensor(flags, device="cpu").T, strict=True))
    summary = {"edits": len(facts), "prompts": len(flags), "not_shown": int((~columns["shown"]).sum())}
    return Artifact(Observations.join(parts).columns() | columns, summary)


def _drafts(edits: Iterator[tuple[Patch, range]]) -> Iterator[tuple[Patch, list[int]]]:
    while few := list(islice(edits, _IN_ONE_DRAFT)):
        yield sum((patch for patch, _ in few), Patch()), [row for _, rows in few for row in rows]


def _filled(part: Observations, like: Observations) -> Observations:
    """With zeros for what was not measured."""
    zeros = {
        kind: {name: column.new_zeros(len(part.length), *column.shape[1:]) for name, column in own.items()}
        for kind, own in like.measured.items()
    }
    return part._replace(measured={**zeros, **part.measured})


def gives_targets(model: Revision, reference: Revision, asked: Sequence[tuple[Query, str]]) -> Iterator[bool]:
    """Whether each prompt draws out its target's first token, where the reference's answer does not."""
    prompts = [(posing.prompt(model.lm, query), target) for query, target in asked]
    firsts = [model.lm.tokenizer.continuation(prompt, target)[:1] for prompt, target in prompts]
    jobs = [Decoding(prompt.tokens[-model.lm.context :], 1) for prompt, _ in prompts]
    now, before = (generate(each.load(), jobs) for each in (model, reference))
    return (new == wanted != old for wanted, new, old in zip(firsts, now, before, strict=True))
