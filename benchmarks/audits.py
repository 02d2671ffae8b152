"""The default detectors, rehearsed on the probe set alone, on CounterFact edits that they have never seen.

Positives are all paraphrases of the edits that hold, whether or not they draw out the new answer.
"""

from collections.abc import Sequence

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from benchmarks.common import Row, open_model, parser, percent, report
from benchmarks.trials import EDITORS, Kind, Trial, trial
from factpatch.models.audit.features.observations import Observations
from factpatch.models.audit.trained import TrainedDetectors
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


def measure(
    detector: TrainedDetectors, kinds: Sequence[DetectorKind], made: Trial, seen: Observations
) -> Row:
    judged = judge(detector, kinds, seen, seen.take(made.rows(Kind.CONTROL)), 0.01).facts
    flagged = torch.tensor([judgement.verdict == "edited" for judgement in judged])
    row = {f"{name} flagged": percent(flagged[made.rows(kind)].tolist()) for name, kind in NEGATIVES.items()}
    if not made.held.any():
        return row
    scores, unedited = torch.tensor([j.score for j in judged]), made.kind == Kind.UNEDITED

    def area(hits: Tensor, scores: Tensor) -> float:
        return round(roc_auc_score(hits[hits | unedited], scores[hits | unedited]), 3)

    areas = {"AUC": area(made.held, scores), "where shown": area(made.shown, scores)}
    if kinds == ["deed"]:
        # Its paper does not condition on confidence, and it ranks better without.
        votes = detector.score("deed", seen)
        areas |= {"AUC of votes": area(made.held, votes), "of votes, shown": area(made.shown, votes)}
    return {
        "recall": percent(flagged[made.held].tolist()),
        "stated recall": percent([judged[0].recall]),
        **row,
        **areas,
    }


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--methods", nargs="+", default=["none", *EDITORS], choices=["none", *EDITORS])
    arguments.add_argument("--records", type=int, default=200, help="facts to edit; as many stay unedited")
    args = arguments.parse_args()
    supplies = open_model(args)
    detector = TrainedDetectors.stored_in(supplies.get(DetectorNeed()), supplies.lm)
    rows = []
    for method in args.methods:
        made = trial(supplies, method, "counterfact", args.records, args, full=True)
        print(
            method,
            "holds on",
            int(made.held.sum()),
            "prompts; shown on",
            int(made.shown.sum()),
            "by kind:",
            made.kind.bincount().tolist(),
        )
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
