"""A detector learns what edits look like by making some, in drafts that are then thrown away."""

from collections.abc import Iterator, Sequence

import torch

from factpatch.models.artifact import Artifact
from factpatch.models.audit.detectors.registry import with_measurements
from factpatch.models.audit.features.baseline import mlp_baseline
from factpatch.models.audit.features.differences import differences
from factpatch.models.audit.features.examples import Examples
from factpatch.models.audit.features.observations import Observations, observe
from factpatch.models.audit.features.weight_change import WeightChange
from factpatch.models.audit.wordings import Wordings
from factpatch.models.editing.routing import route
from factpatch.models.editors.registry import EDITORS
from factpatch.models.lm.forms import prompt_for_text
from factpatch.models.lm.patch import Patch
from factpatch.models.probes import Split, probes
from factpatch.models.progress import Progress, within
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import Fact, Query
from factpatch.models.specs.needs import RehearsalNeed

_UNEDITED_PER_EDIT = 3
_OBSCURED = 0.3


def scratch_edits(
    revision: Revision, method: str, facts: Sequence[Fact], progress: Progress
) -> Iterator[tuple[Patch, range]]:
    """Patches with the facts that each wrote: one at a time or all at once, as the editor is used."""
    editor = EDITORS[method]
    settings, written = editor.resolve(revision, editor.options()), route(facts, editor, None)
    if not editor.rehearsal.one_at_a_time:
        yield editor.write(revision, written, settings, progress), range(len(facts))
        return
    if editor.rehearsal.each_alone:
        patches = editor.rehearsal.each_alone(revision, written, settings, progress)
    else:
        ticks = (within(progress, index, len(facts)) for index in range(len(facts)))
        patches = (
            editor.write(revision, [f], settings, tick) for f, tick in zip(written, ticks, strict=True)
        )
    for index, patch in enumerate(patches):
        yield patch, range(index, index + 1)


def build_rehearsal(need: RehearsalNeed, revision: Revision, progress: Progress) -> Artifact:
    baseline, words = mlp_baseline(revision), Wordings(revision, (need.editor, need.seed))
    count = EDITORS[need.editor].rehearsal.edits
    facts, asked = list[Fact](), list[list[tuple[Query, bool]]]()
    sizes: dict[Split, int] = {"training": count, "recall": count // 2}
    for split, size in sizes.items():
        distinct = list({probe.subject: probe for probe in probes(split)}.values())
        drawn = words.rng.sample(distinct, size * (1 + _UNEDITED_PER_EDIT))
        drawn = words.obscured(drawn, _OBSCURED, probes("background"))
        for index, probe in enumerate(drawn[:size]):
            facts.append(
                probe.counterfact(words.rng, questions=revision.lm.tokenizer.has_chat and index % 2 == 0)
            )
            edited = [(words.query(text, probe.subject), True) for text in facts[-1].paraphrases]
            asked.append(edited + [(query, False) for query in words.of(drawn[size + index :: size])])

    parts, flags = [], []
    for patch, rows in scratch_edits(revision, need.editor, facts, progress):
        rehearsed = revision.drafting(patch)
        weight_change = WeightChange(differences(rehearsed, revision), revision, revision.lm.device)
        own = [(row, *pair) for row in rows for pair in asked[row]]
        lm, tick = rehearsed.load(), within(progress, rows[0], len(facts), "rehearsing")
        queries = [query for _, query, _ in own]
        seen = observe(lm, queries, baseline, range(lm.depth), weight_change, tick)
        parts.append(with_measurements(seen, rehearsed, revision, queries, tick))
        for (row, query, is_edited), token in zip(own, seen.token.tolist(), strict=True):
            wanted = lm.tokenizer.continuation(prompt_for_text(lm, query.prompt), facts[row].target)[0]
            flags.append((is_edited, not is_edited or token == wanted, row >= count))
    columns = dict(zip(Examples._fields[1:], torch.tensor(flags, device="cpu").T, strict=True))
    summary = {"edits": len(facts), "prompts": len(flags), "not_shown": int((~columns["shown"]).sum())}
    return Artifact(Observations.join(parts).columns() | columns, summary)
