"""An edit from request to verdict: route the facts, have them written and proved, and report."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from statistics import fmean

from factpatch.models.editing.auto import Outcome, Try, best_try
from factpatch.models.editing.plan import Plan, Writer
from factpatch.models.editing.proof import prove
from factpatch.models.editing.routing import route
from factpatch.models.editors.base import Editor
from factpatch.models.editors.registry import EDITORS
from factpatch.models.lm.forms import example_of
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import Patch
from factpatch.models.progress import Progress, silent
from factpatch.models.revision import Revision, Suite
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.edits import (
    Contradiction,
    EditCounts,
    EditReport,
    EditSpec,
    FactReach,
    FactReport,
)
from factpatch.models.specs.facts import Fact, WrittenFact
from factpatch.models.specs.options import Options
from factpatch.models.specs.text import identity_of
from factpatch.models.verify.answers import ask
from factpatch.models.verify.contradictions import contradicted
from factpatch.models.verify.gates import gate_perplexity, reach_gates, reason, suite_gates
from factpatch.models.verify.reach import Survey, reach_warnings
from factpatch.models.verify.side_effects import neighbor_answers, paraphrases_held, tallies
from factpatch.models.verify.suites import Exam
from factpatch.models.verify.templates import template_warnings
from factpatch.models.versions import versions


def edit(
    revision: Revision, spec: EditSpec, progress: Progress = silent, *, editor: Editor | None = None
) -> tuple[EditReport, Patch | None]:
    """The report, and the patch if it passed the gates. `editor` takes the place of the spec's method."""
    editor = editor or EDITORS.get(spec.method)
    try:
        suites = [revision.supplies.suite(name) for name in dict.fromkeys(spec.checks.suites)]
        # The same for all tries, and made only once one has all its artifacts.
        exams = cache(lambda: [Exam(suite, progress) for suite in suites])
        attempt = partial(_edit, _withholding(revision, spec, suites), spec, editor, exams, progress)
        written = _route(revision, spec.facts, spec, editor, "first")
        has_choice = editor is None and any(fact.method == "precise" for fact in written)
        return best_try(attempt, retry=spec.options.retries != 0) if has_choice else attempt("first")
    finally:
        revision.load()


def _withholding(parent: Revision, spec: EditSpec, suites: Sequence[Suite]) -> Revision:
    """A suite may ask for a fact in its own prompt, as the proof does, but not in a trained wording."""
    own = {fact.identity for fact in spec.facts}
    tested = {identity_of(test.prompt): suite.name for suite in suites for test in suite.tests}
    for index, fact in enumerate(spec.facts):
        for text in (*fact.wordings, *fact.protect):
            if (identity := identity_of(text)) in tested and identity not in own:
                raise Refusal(
                    "trained-on-test",
                    f"{text!r} is trained on for fact {index}, and is in the suite {tested[identity]}. "
                    "Keep it in one of them.",
                    field=f"facts.{index}",
                )
    scored = {identity_of(text) for fact in spec.facts for text in (*fact.paraphrases, *fact.neighbors)}
    written = own.union(fact.identity for fact in parent.facts)
    return replace(parent, withheld=scored | (tested.keys() - written))


def _edit(
    parent: Revision,
    spec: EditSpec,
    editor: Editor | None,
    exams: Callable[[], list[Exam]],
    progress: Progress,
    how: Try,
) -> Outcome:
    written = _route(parent, spec.facts, spec, editor, how)
    _check_lengths(parent.lm, written)
    rivalled = contradicted(parent, written)
    if spec.replace:
        # As exact repeats, they supersede the earlier facts, and the old wordings give the new targets too.
        again = [_retargeted(earlier, spec.facts[index]) for earlier, index in rivalled.items()]
        spec = spec.model_copy(update={"facts": [*spec.facts, *again]})
        written += _route(parent, again, spec, editor, how)
        _check_lengths(parent.lm, written)
    distinct = {fact.identity: fact for fact in written}
    facts = list(distinct.values())
    plan = _plan(parent, facts, editor, spec.options, how)
    # Before repairs add those of earlier facts.
    writers = list(plan.writers)

    # While the weights are still the parent's. The base comes first, as it is the dearest to go back to.
    gate_perplexity(parent.base())
    prepared = exams()
    survey = Survey(parent, facts, spec.checks, progress)
    gate_perplexity(parent)
    answers = ask(parent.load(), facts, spec.checks, progress, stage="asking", give_up="soon", strict=facts)
    before = dict(zip(distinct, answers, strict=True))
    neighbors_before = neighbor_answers(parent.lm, spec.facts, spec.system_prompt, progress)

    proof = prove(parent, facts, plan, spec.options, spec.checks, progress)
    after, checks = proof.answers, proof.checks
    reach, reach_of, tested = None, dict[str, FactReach](), []
    if all(check.passed for check in checks if check.name == "finite"):
        reach, reach_of = survey.measure(proof.edited)
        tested = [exam.take(proof.edited) for exam in prepared]
        checks = [*checks, *reach_gates(reach, spec.checks), *suite_gates(tested)]

    lm = proof.edited.load()
    templated = template_warnings(lm, [f for f in facts if after[f.identity].holds], spec.checks, progress)
    missed = {identity for identity in distinct if not after[identity].holds}
    rivals = [fact for fact in parent.facts if fact.identity in missed]
    outlasting = {
        f.identity: a.holds for f, a in zip(rivals, ask(lm, rivals, spec.checks, progress), strict=True)
    }
    carried = paraphrases_held(lm, spec.facts, written, spec.checks, progress)
    neighbors_after = neighbor_answers(lm, spec.facts, spec.system_prompt, progress)
    spared = [old == new for old, new in zip(neighbors_before, neighbors_after, strict=True)]
    reports = [
        FactReport(
            **dict(fact),
            ref=stated.ref,
            status="held" if after[fact.identity].holds else "missed",
            before=before[fact.identity].text,
            after=after[fact.identity].text,
            already_held=before[fact.identity].holds,
            subject_inferred=fact.subject != stated.subject,
            paraphrases=paraphrases,
            neighbors=neighbors,
            reach=reach_of.get(fact.identity),
            earlier_holds=outlasting.get(fact.identity),
        )
        for stated, fact, paraphrases, neighbors in zip(
            spec.facts,
            written,
            tallies(carried, [len(fact.paraphrases) for fact in spec.facts]),
            tallies(spared, [len(fact.neighbors) for fact in spec.facts]),
            strict=True,
        )
    ]
    contradicts = [
        Contradiction(
            fact=index,
            target=written[index].target,
            earlier=earlier,
            replaced=spec.replace and not outlasting.get(earlier.identity),
        )
        for earlier, index in rivalled.items()
    ]
    report = EditReport(
        passed=all(check.passed for check in checks),
        reason=reason(checks),
        counts=_count(reports),
        facts=reports,
        checks=checks,
        lost=proof.lost,
        repaired=proof.repaired,
        contradicts=contradicts,
        generalisation=fmean(carried) if carried else None,
        locality=fmean(spared) if spared else None,
        reach=reach,
        suites=tested,
        warnings=[
            *reach_warnings(reach),
            *_warnings(spec, reports),
            *templated,
            *(warning for w in writers for warning in w.editor.warnings(parent, w.options, w.settings)),
            *_departures(parent, writers),
        ],
        options={editor.name: settings.model_dump(mode="json") for editor, _, settings in writers},
        seed=spec.options.seed,
        versions=versions(),
    )
    return report, proof.edited.draft if report.passed else None


def _route(
    parent: Revision, facts: Sequence[Fact], spec: EditSpec, editor: Editor | None, how: Try
) -> list[WrittenFact]:
    editor = EDITORS["unke"] if how == "unke" else editor
    options = None if how == "memit" else spec.options
    return route(facts, editor, spec.system_prompt, has_chat=parent.lm.tokenizer.has_chat, options=options)


def _retargeted(earlier: WrittenFact, new: Fact) -> Fact:
    return earlier.restated(new.ref).model_copy(update={"target": new.target})


def _check_lengths(lm: LanguageModel, facts: Sequence[WrittenFact]) -> None:
    for index, fact in enumerate(facts):
        example = example_of(lm, fact)
        lm.check_length(len(example.prompt) + len(example.labels), f"Fact {index}", f"facts.{index}")


def _plan(
    revision: Revision, facts: Sequence[WrittenFact], editor: Editor | None, options: Options, how: Try
) -> Plan:
    plan = Plan(revision, options.corpus, broader=how == "broader")
    own = {name: options.of(name) for name in {fact.method for fact in facts}}
    for fact in sorted(facts, key=lambda fact: fact.method):
        plan.add(fact, editor or EDITORS[fact.method], own[fact.method])
    return plan


def _count(reports: Sequence[FactReport]) -> EditCounts:
    held = sum(report.status == "held" for report in reports)
    already = sum(report.already_held for report in reports)
    return EditCounts(held=held, missed=len(reports) - held, already_held=already)


def _warnings(spec: EditSpec, reports: Sequence[FactReport]) -> list[str]:
    warnings = []
    if already := sum(report.already_held for report in reports):
        warnings.append(f"The model already gave the target of {already} of the facts.")
    if spec.system_prompt and any(report.form == "plain" for report in reports):
        warnings.append("The system prompt applies only to questions and passages put to a chat model.")
    if any(fact.form == "chat" != report.form for fact, report in zip(spec.facts, reports, strict=True)):
        warnings.append("The model has no chat template, so facts with the form chat were written as plain.")
    if unused := sum(bool(r.wordings or r.protect) and r.method != "precise" for r in reports):
        warnings.append(
            f"The wordings and protect prompts of {unused} of the facts were not used: "
            "only the editor precise trains on them."
        )
    return warnings


def _departures(revision: Revision, writers: Sequence[Writer]) -> list[str]:
    return [
        f"Unlike in the paper of {editor.name}, {departure}."
        for editor, options, settings in writers
        if options.profile == "published"
        for departure in editor.departures(revision, settings)
    ]
