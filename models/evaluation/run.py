"""From what a model did to scores. The model itself is not needed here."""

from collections.abc import Sequence
from functools import cache
from operator import eq
from statistics import fmean

from factpatch.models.evaluation.definitions import DEFINITIONS
from factpatch.models.evaluation.embedding import DEFAULT_MODEL, similarities
from factpatch.models.evaluation.intervals import estimate
from factpatch.models.evaluation.judging import RULE, Judge
from factpatch.models.evaluation.measurements import Measurements, Owner
from factpatch.models.evaluation.trials import Observed
from factpatch.models.progress import Progress, silent
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.evaluations import CaseReport, EvaluationReport, Metric, Score
from factpatch.models.versions import versions

_Means = dict[Metric, dict[Owner, float]]


def report(
    observed: Observed, judge: Judge = RULE, encoder: str = DEFAULT_MODEL, progress: Progress = silent
) -> EvaluationReport:
    spec = observed.spec
    states = [measured for measured in (observed.after, observed.before) if measured is not None]
    warnings = _score_answers(states, judge, encoder, progress, insist=spec.metrics is not None)
    after = _means(observed.after)
    before = _means(observed.before) if observed.before else None
    if observed.before:
        after |= _kept(observed.before, observed.after)
    corpus = "the gates' text" if spec.corpus is None else f"the dataset {spec.corpus}"
    scores = [
        Score(
            **dict(estimate([*after[name].values()], unit)),
            name=name,
            definition=text.format(judge=judge.description, encoder=encoder, corpus=corpus),
            unit=unit,
            before=estimate([*before[name].values()], unit) if before and name in before else None,
        )
        for name, (text, _, unit) in DEFINITIONS.items()
        if name in after
    ]
    absent = [name for name in spec.metrics or () if name not in after]
    warnings += [f"There is no {name}: it needs {DEFINITIONS[name].needs}." for name in absent]
    if (trial := observed.trial) and trial.rejected:
        warnings.append(f"{trial.rejected} of {trial.edits} edits were rejected, and are scored as not made.")
    if spec.method == "prompt":
        warnings.append(
            "The baseline prompt makes no edit, so no gate applies and perplexity does not change."
        )
    facts = [
        CaseReport(
            ref=case.ref,
            prompt=case.prompt,
            target=case.target,
            answer=observed.after.answers[place],
            edit=observed.edits.get(place),
            scores=_of(place, after),
            before=before and _of(place, before),
        )
        for place, case in enumerate(spec.facts)
    ]
    return EvaluationReport(
        scores=scores,
        count=len(facts),
        facts=facts,
        trial=observed.trial,
        warnings=warnings,
        seed=spec.seed,
        versions=versions(),
    )


def _score_answers(
    states: Sequence[Measurements], judge: Judge, encoder: str, progress: Progress, *, insist: bool
) -> list[str]:
    """Moves the answers that wait for the judge or the encoder among their states' values."""
    waiting = [(measured, said) for measured in states for said in measured.said]
    compared = [(measured, said) for measured, said in waiting if said.metric.endswith("similarity")]
    judged = [(measured, said) for measured, said in waiting if not said.metric.endswith("similarity")]
    for measured in states:
        measured.said = []
    # Most answers are the same before and after an edit, and a judge may be paid by the call.
    is_right = cache(judge.is_right)
    for done, (measured, said) in enumerate(judged):
        progress("judging answers", done, len(judged))
        right = any(is_right(question, answer, tuple(said.right)) for question, answer in said.tries)
        measured.add(said.metric, said.owner, right)
    pairs = [(answer.strip(), said.right[0]) for _, said in compared for _, answer in said.tries]
    try:
        cosines = similarities(encoder, pairs, progress) if pairs else []
    except Refusal as refusal:
        if insist:
            raise
        return [f"There is no similarity. {refusal.message}"]
    for (measured, said), cosine in zip(compared, cosines, strict=True):
        measured.add(said.metric, said.owner, cosine)
    return []


def _means(measured: Measurements) -> _Means:
    return {name: measured.means(name) for name in DEFINITIONS if measured.values.get(name)}


def _kept(before: Measurements, after: Measurements) -> _Means:
    return {
        name: {place: fmean(map(eq, before.openings[name][place], new)) for place, new in by_fact.items()}
        for name, by_fact in after.openings.items()
    }


def _of(place: int, means: _Means) -> dict[Metric, float]:
    return {name: values[place] for name, values in means.items() if place in values}
