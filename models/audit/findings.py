"""From what was observed to each fact's verdict, and to the report."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from torch import Tensor

from factpatch.models.audit.detectors.registry import DETECTORS, deciding
from factpatch.models.audit.features.differences import Differences
from factpatch.models.audit.features.observations import Observations
from factpatch.models.audit.features.shifts import Move
from factpatch.models.audit.significance import q_values
from factpatch.models.audit.trained import TrainedDetectors
from factpatch.models.audit.verdicts import Judgement, about_the_fact, differ, histogram, judge
from factpatch.models.lm.generation import Decoding, generate
from factpatch.models.lm.model import LanguageModel
from factpatch.models.progress import Progress
from factpatch.models.specs.audits import (
    TRUSTED_RECALL,
    AuditReport,
    Change,
    DetectorKind,
    Evidence,
    Finding,
    HeatMap,
    Vote,
)
from factpatch.models.specs.facts import Query
from factpatch.models.versions import versions

_UNCHANGED, _UNKNOWN = Judgement("unedited", 0, 1, 1), Judgement("inconclusive", 0, 1, 0)


class Examination:
    """Those of the `kinds` that compare answers decide. The others then say if the subject was touched.

    `found` is the comparison of the weights with the reference's, and `itself` says that these are the same
    model.
    """

    def __init__(
        self,
        trained: TrainedDetectors,
        kinds: Sequence[DetectorKind],
        seen: Observations,
        controls: Observations,
        false_alarm_rate: float,
        found: Differences | None = None,
        *,
        itself: bool = False,
    ) -> None:
        trained = trained.with_search_costs(kinds, controls)
        self._trained, self._seen, self._controls = trained, seen, controls
        by = partial(judge, trained, seen=seen, controls=controls, false_alarm_rate=false_alarm_rate)
        applying = [k for k in kinds if len(kinds) == 1 or found is None or DETECTORS[k].applies(found)]
        of_subject = [kind for kind in applying if not DETECTORS[kind].compares_answers]
        self.deciding = deciding(applying)
        confirming = [k for k in kinds if "weights" in DETECTORS[k].needs and "shift" in self.deciding]
        self._together, self._control_scores, self._recalls = by(self.deciding, confirming=confirming)
        self._apart = {kind: by([kind]).facts for kind in kinds}
        subjects = by(of_subject).facts if of_subject else [_UNKNOWN] * len(seen.length)
        self._subject_flagged = [each.verdict == "edited" for each in subjects]
        self._is_clean = bool(found and found.clean)
        self.gains = {} if itself else _gains(seen)
        """By fact, where its answer was compared with the reference's. See `about_the_fact`."""
        if itself or self._is_clean:
            self._settle_all(_UNKNOWN if itself else _UNCHANGED)
        elif found and (found.widespread or found.adapter) and "shift" not in kinds and self._recalls:
            self._together = [*map(_beside_training, self._together)]
            self._apart = {kind: [*map(_beside_training, own)] for kind, own in self._apart.items()}

    def _settle_all(self, judged: Judgement) -> None:
        """The weights are the reference's, so no score that compares the two means anything."""
        count, needs = len(self._together), {kind: DETECTORS[kind].needs for kind in self._apart}
        self.deciding = [kind for kind in needs if "weights" in needs[kind]] or self.deciding
        self._together, self._subject_flagged = [judged] * count, [False] * count
        self._apart |= {kind: self._together for kind in needs if "reference" in needs[kind]}
        self._recalls = dict.fromkeys(self._recalls, judged.recall)

    @property
    def suspicious(self) -> list[int]:
        """The facts that any of the detectors' mixes flags."""
        pairs = enumerate(zip(self._together, self._subject_flagged, strict=True))
        return [index for index, (judged, subject) in pairs if subject or judged.verdict == "edited"]

    def verdicts(self) -> list[tuple[Judgement, Change | None]]:
        found: list[tuple[Judgement, Change | None]] = [(judged, None) for judged in self._together]
        for index, gain in self.gains.items():
            judged = self._together[index]
            # Only a detector that compares answers can say that one has moved no more than the controls'.
            if not gain or judged.verdict == "edited" or "shift" in self.deciding or self._is_clean:
                found[index] = about_the_fact(judged, gain, subject_flagged=self._subject_flagged[index])
        return found

    def report(
        self,
        facts: Sequence[Query],
        answers: Sequence[str],
        reference_answers: Mapping[int, str],
        heat_maps: Mapping[int, Mapping[DetectorKind, HeatMap | None]],
        warnings: Sequence[str],
    ) -> AuditReport:
        verdicts, votes = self.verdicts(), {kind: self._votes(kind) for kind in self._apart}
        for index, other in reference_answers.items():
            judged, change = verdicts[index]
            if change in ("none", "subject") and differ(answers[index], other) and not self._is_clean:
                verdicts[index] = judged._replace(verdict="inconclusive"), None
        false_discoveries = q_values([judged.p_value for judged, _ in verdicts])
        findings = [
            Finding(
                prompt=fact.prompt,
                subject=fact.subject,
                ref=fact.ref,
                answer=answers[index],
                reference_answer=reference_answers.get(index),
                **judged._asdict(),
                q_value=false_discoveries[index],
                change=change,
                evidence=[
                    Evidence(
                        source=kind,
                        **own[index]._asdict(),
                        heat_map=heat_maps.get(index, {}).get(kind),
                        vote=votes[kind].get(index),
                    )
                    for kind, own in self._apart.items()
                ],
            )
            for index, (fact, (judged, change)) in enumerate(zip(facts, verdicts, strict=True))
        ]
        return AuditReport(
            facts=findings,
            about="fact" if reference_answers else "subject",
            detectors=self.deciding,
            rehearsed=self._trained.summary.rehearsed,
            recall_by_editor=self._recalls,
            controls=len(self._control_scores),
            control_scores=histogram(self._control_scores),
            warnings=[
                *warnings,
                *([] if reference_answers else [_OF_SUBJECTS]),
                *_blind_spots(self._recalls, self._trained.summary.rehearsed),
            ],
            versions=versions(),
        )

    def _votes(self, kind: DetectorKind) -> dict[int, Vote]:
        if not DETECTORS[kind].votes:
            return {}
        asked, edits, controls = (
            self._trained.score(kind, own) > 0 for own in (self._seen, self._trained.held_out, self._controls)
        )
        rates = {"missed": _share(~edits), "false_alarms": _share(controls)}
        return {index: Vote(edited=edited, **rates) for index, edited in enumerate(asked.tolist())}


_OF_SUBJECTS = (
    "With no reference, a verdict is about the subject. It does not say which of its facts was changed."
)


def _gains(seen: Observations) -> dict[int, float]:
    if "shift" not in seen.measured:
        return {}
    pairs = zip(*(seen.measured["shift"][name].tolist() for name in Move._fields), strict=True)
    return {index: Move(*pair).gain for index, pair in enumerate(pairs)}


def _share(flags: Tensor) -> float:
    return float(flags.double().mean())


def _beside_training(judged: Judgement) -> Judgement:
    """Only `shift` sees a fact that was planted by training, so no other detector can clear one."""
    return judged._replace(verdict="edited" if judged.verdict == "edited" else "inconclusive", recall=0)


def _blind_spots(recalls: Mapping[str, float], rehearsed: Sequence[str]) -> Iterator[str]:
    if weak := [f"{name} ({share:.0%} caught)" for name, share in recalls.items() if share < TRUSTED_RECALL]:
        yield f"Most edits by {', '.join(weak)} may be missed here."
    if unknown := [name for name in rehearsed if name not in recalls]:
        yield f"Recall leaves out {', '.join(unknown)}, of whose test edits none changed an answer."


def greedy_answers(
    lm: LanguageModel, rows: Sequence[list[int]], tokens: int, progress: Progress, first: Tensor | None = None
) -> list[str]:
    if tokens == 1 and first is not None:
        tails = first[:, None].tolist()
    else:
        tails = generate(lm, [Decoding(row, tokens) for row in rows], tick=partial(progress, "asking"))
    return [lm.tokenizer.text_after(row, tail) for row, tail in zip(rows, tails, strict=True)]
