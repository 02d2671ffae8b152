"""Writing facts until they show in generation, and keeping earlier facts from slipping meanwhile."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from factpatch.models.editors.base import Editor
from factpatch.models.editors.locate_edit.subjects import same_subject_facts
from factpatch.models.editors.registry import EDITORS
from factpatch.models.lm.forms import example_of
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import log_probabilities
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Spec
from factpatch.models.specs.edits import Check, Checks
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.options import Options
from factpatch.models.specs.text import is_passage
from factpatch.models.verify.answers import Answer, ask
from factpatch.models.verify.gates import run_gates

RETRIES = 2
_RECHECKED_TOKENS = 2400
_MOST_RECOVERED = 32
# A fact whose least likely token is below this is about to slip.
_SLIPPING = math.log(0.3)
Plan = Mapping[str, tuple[Editor, Spec]]
"""Each editor that has facts to write, by name, with its settings."""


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
) -> Proof:
    """Of the drafts that pass the gates, the one in which most facts hold. If none does, the best of all."""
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

    drafts = _drafts(parent, facts, plan, options, limits, progress)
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
) -> Iterator[_Draft]:
    draft = parent
    for name, (editor, settings) in _in_order(plan).items():
        own = [fact for fact in facts if fact.method == name]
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
        lm = draft.load()
        answers = ask(lm, watched, limits, progress, give_up="when missed")
        yield _Draft(draft, {f.identity: a for f, a in zip(watched, answers, strict=True)}, rewritten)
        if attempt == retries or not lm.weights.are_finite():
            return
        editors = EDITORS | {name: editor for name, (editor, _) in plan.items()}
        firmed = {name for name, editor in editors.items() if editor.firms_up and attempt == 0}
        weak = [
            _with_word_end(fact, answer)
            for fact, answer in zip(watched, answers, strict=True)
            if not answer.holds or (fact.method in firmed and answer.weakest < _SLIPPING)
        ]
        plan = _retry_plan(parent, plan, {fact.method for fact in weak}, options)
        if not plan.keys() & {fact.method for fact in weak}:
            return
        for name, (editor, settings) in plan.items():
            if own := [fact for fact in weak if fact.method == name]:
                draft = draft.drafting((editor.repair or editor.write)(draft, own, settings, progress), own)
                rewritten |= {fact.identity for fact in own}


def _in_order(plan: Plan) -> Plan:
    return dict(sorted(plan.items(), key=lambda item: item[1][0].order))


def _retry_plan(revision: Revision, plan: Plan, methods: set[str], options: Options) -> Plan:
    """The plan for another try, with the editors of the earlier facts that need one."""
    more = {
        name: (editor, editor.resolve(revision, editor.options(corpus=options.corpus)))
        for name, editor in EDITORS.items()
        if name in methods and name not in plan and not editor.needs_training
    }
    ordered = _in_order({**plan, **more}).items()
    return {
        name: (editor, editor.stronger(settings)) for name, (editor, settings) in ordered if editor.stronger
    }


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


def _with_word_end(fact: WrittenFact, answer: Answer) -> WrittenFact:
    """Where "Mali" ran on into "Malibu", the next try teaches the word's end too."""
    ran_on = not answer.holds and not is_passage(fact.target) and answer.text.lstrip().startswith(fact.target)
    return fact.model_copy(update={"target": f"{fact.target},"}) if ran_on else fact
