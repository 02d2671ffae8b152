"""The default detectors, rehearsed on the probe set alone, on CounterFact edits that they have never seen.

Positives are all paraphrases of the edits that hold, whether or not they draw out the new answer.
"""

from collections.abc import Sequence

import torch
from sklearn.metrics import roc_auc_score

from benchmarks.common import Row, open_model, parser, percent, report
from benchmarks.trials import EDITORS, Kind, Trial, trial
from factpatch.models.audit.detector import Detector
from factpatch.models.audit.observations import Observations
from factpatch.models.audit.verdicts import judge
from factpatch.models.specs.audits import DetectorKind
from factpatch.models.specs.needs import DetectorNeed

NEGATIVES = {"unedited": Kind.UNEDITED, "known": Kind.KNOWN, "same object": Kind.SAME_OBJECT}
SETTINGS: dict[str, Sequence[DetectorKind]] = {
    "auto, no reference": ["deed", "trace"],
    "auto, reference": ["deed", "trace", "weights"],
    "deed": ["deed"],
    "trace": ["trace"],
    "weights": ["weights"],
}


def measure(detector: Detector, kinds: Sequence[DetectorKind], made: Trial, seen: Observations) -> Row:
    judged, _ = judge(detector, kinds, seen, seen.take(made.rows(Kind.CONTROL)), 0.01)
    flagged = torch.tensor([judgement.verdict == "edited" for judgement in judged])
    row = {f"{name} flagged": percent(flagged[made.rows(kind)].tolist()) for name, kind in NEGATIVES.items()}
    if not made.held.any():
        return row
    # DEED is at its best before its score is conditioned on confidence, so it is ranked as its paper does.
    scores = detector.score("deed", seen) if kinds == ["deed"] else torch.tensor([j.score for j in judged])
    unedited = made.kind == Kind.UNEDITED
    areas = [
        roc_auc_score(hits[hits | unedited], scores[hits | unedited]) for hits in (made.held, made.shown)
    ]
    return {
        "recall": percent(flagged[made.held].tolist()),
        "stated recall": percent([judged[0].recall]),
        **row,
        "AUC": round(areas[0], 3),
        "AUC where shown": round(areas[1], 3),
    }


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--methods", nargs="+", default=["none", *EDITORS], choices=["none", *EDITORS])
    arguments.add_argument("--records", type=int, default=200, help="facts to edit; as many stay unedited")
    args = arguments.parse_args()
    supplies = open_model(args)
    detector = Detector.stored_in(supplies.get(DetectorNeed()), supplies.lm)
    rows = []
    for method in args.methods:
        made = trial(supplies, method, "counterfact", args.records, args, full=True)
        print(method, "holds on", int(made.held.sum()), "prompts; by kind:", made.kind.bincount().tolist())
        if method == "none":
            made = made._replace(held=torch.zeros_like(made.held))
        named = made.seen._replace(hidden=made.seen.hidden[:, -1:])
        for subject, seen in (("given", named), ("no", named.without_subjects())):
            for name, kinds in SETTINGS.items():
                if method != "none" or "weights" not in kinds:
                    rows.append(
                        {"editor": method, "detector": name, "subject": subject}
                        | measure(detector, kinds, made, seen)
                    )
    report("audits", args, rows)


if __name__ == "__main__":
    main()
