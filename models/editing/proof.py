"""Writing facts until they show in generation, and keeping earlier facts from slipping meanwhile."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from factpatch.models.editing.plan import Plan
from factpatch.models.editors.locate_edit.subjects import same_subject_facts
from factpatch.models.editors.neurons.rewiring import released
from factpatch.models.history import relabelled_sites
from factpatch.models.lm.forms import END, example_of
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import log_probabilities
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.edits import Check, Checks
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.options import Options
from factpatch.models.specs.text import is_passage
from factpatch.models.verify.answers import Answer, ask
from factpatch.models.verify.gates import run_gates
from factpatch.models.verify.rounding import rounded_values

RETRIES = 2
_RECHECKED_TOKENS = 2400
_MOST_RECOVERED = 32
# A fact whose least likely token is below this is about to slip.
_SLIPPING = math.log(0.3)


class Proof(NamedTuple):
    edited: Revision
    answers: dict[str, Answer]
    """By identity: for the facts, and for the earlier ones that were watched."""
    checks: list[Check]
    lost: list[WrittenFact]
    """Earlier facts that no longer hold."""
    repaired: list[WrittenFact]
    """Earlier facts that were slipping or lost, and hold again."""

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


class _Draft(NamedTuple):
    revision: Revision
    answers: dict[str, Answer]
    rewritten: frozenset[str]


def prove(
    parent: Revision,
    facts: Sequence[WrittenFact],
    plan: Plan,
    options: Options,
    limits: Checks,
    progress: Progress,
    *,
    new: bool = True,
) -> Proof:
    """Of the drafts that pass the gates, the one in which most facts hold. If none does, the best of all.

    Only a `new` fact must have its whole answer right. One that is written again is judged as an earlier one.
    """
    own = {fact.identity for fact in facts}
    earlier = [fact for fact in parent.facts if fact.identity not in own]

    def gated(draft: _Draft) -> Proof:
        held = [draft.answers[identity].holds for identity in own]
        checks, lost = run_gates(parent, draft.revision, held, earlier, limits, options.seed, progress)
        holds = {identity: answer.holds for identity, answer in draft.answers.items()}
        lost += [fact for fact in earlier if not holds.get(fact.identity, True) and fact not in lost]
        mended = [*(fact for fact in earlier if fact.identity in draft.rewritten), *parent.lost]
        repaired = [f for f in mended if holds.get(f.identity) and f.identity not in own and f not in lost]
        return Proof(draft.revision, draft.answers, checks, lost, repaired)

    drafts = _drafts(parent, facts, plan, options, limits, progress, strict=facts if new else ())
    # The last of equals comes first, since it has firmed up the facts that were shaky.
    ranked = sorted(drafts, key=lambda draft: sum(answer.holds for answer in draft.answers.values()))[::-1]
    best = gated(ranked[0])
    return best if best.passed else next((proof for proof in map(gated, ranked[1:]) if proof.passed), best)


def _drafts(
    parent: Revision,
    facts: Sequence[WrittenFact],
    plan: Plan,
    options: Options,
    limits: Checks,
    progress: Progress,
    *,
    strict: Sequence[WrittenFact],
) -> Iterator[_Draft]:
    draft = parent.drafting(relabelled_sites(parent) + released(parent, [fact.identity for fact in facts]))
    for editor, settings, own in plan.steps(facts):
        # A rounding may turn any token that the model would have said anyway, and the end of the last word.
        if limits.rounding and editor.against_rounding and editor.stronger:
            settings, own = editor.stronger(settings), [*map(_with_word_end, own)]
        draft = draft.drafting(editor.write(draft, own, settings, progress), own)
    watched = [*facts, *same_subject_facts(parent, facts)]
    usual = 0 if options.profile == "published" else RETRIES
    retries = usual if options.retries is None else options.retries
    if retries:
        seen = {fact.identity for fact in watched}
        rechecked = _near_slipping(draft.load(), _facts_to_recheck(parent))
        watched += [f for f in (*rechecked, *parent.lost[-_MOST_RECOVERED:]) if f.identity not in seen]
    rewritten = frozenset[str]()
    for attempt in range(retries + 1):
        for editor, settings, own in plan.steps(facts):
            if limits.rounding and editor.against_rounding:
                draft = draft.drafting(editor.against_rounding(draft, own, settings, limits.rounding))
        lm = draft.load()
        answers = ask(lm, watched, limits, progress, give_up="when missed", strict=strict)
        if limits.rounding:
            # Only the facts in hand: earlier ones may never have been meant for it.
            with lm.weights.replaced(rounded_values(lm, limits.rounding)):
                coarse = ask(lm, facts, limits, progress, give_up="when missed", strict=strict)
            answers[: len(facts)] = map(_worse, answers, coarse)
        yield _Draft(draft, {f.identity: a for f, a in zip(watched, answers, strict=True)}, rewritten)
        if attempt == retries or not lm.weights.are_finite():
            return
        weak = []
        for fact, answer in zip(watched, answers, strict=True):
            repairer, barely = plan.repairer(fact), attempt == 0 and answer.weakest < _SLIPPING
            if repairer and (not answer.holds or (barely and repairer.firms_up)):
                if fact not in plan:
                    plan.add_earlier(fact, repairer)
                ran_on = not answer.holds and answer.text.lstrip().startswith(fact.target)
                ended = ran_on or (limits.rounding and repairer.against_rounding)
                weak.append(_with_word_end(fact) if ended else fact)
        if not weak:
            return
        for editor, settings, own in plan.steps(weak, retry=attempt + 1):
            draft = draft.drafting((editor.repair or editor.write)(draft, own, settings, progress), own)
        rewritten |= {fact.identity for fact in weak}


def _worse(*answers: Answer) -> Answer:
    return min(answers, key=lambda answer: (answer.holds, answer.weakest))


def _facts_to_recheck(revision: Revision) -> list[WrittenFact]:
    """The earlier facts whose turn it is to be looked at, so that a long history costs no more."""
    facts = revision.facts
    # Steps of the golden ratio cover a circle evenly, even one that grows between steps.
    start = int(len(facts) * (revision.number * 0.618034 % 1))
    chosen, tokens = [], 0
    for index in range(len(facts)):
        chosen.append(facts[(start + index) % len(facts)])
        tokens += len(example_of(revision.lm, chosen[-1]).inputs)
        if tokens >= _RECHECKED_TOKENS:
            break
    return chosen


def _near_slipping(lm: LanguageModel, facts: Sequence[WrittenFact]) -> list[WrittenFact]:
    scores = log_probabilities(lm, [example_of(lm, fact) for fact in facts])
    return [fact for fact, labels in zip(facts, scores, strict=True) if labels.min() < _SLIPPING]


def _with_word_end(fact: WrittenFact) -> WrittenFact:
    """So that "Mali" does not run on into "Malibu", it teaches the word's end too, or the reply's."""
    # A comma would lead "$79" on into "$79,000".
    end = END if fact.form == "chat" or fact.target[-1] in ".," or fact.target[-1].isdigit() else ","
    return fact if is_passage(fact.target) else fact.model_copy(update={"target": fact.target + end})
