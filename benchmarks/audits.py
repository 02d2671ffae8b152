"""The default detectors, rehearsed on the probe set alone, on CounterFact edits that they have never seen.

Positives are the prompts of the edits that hold, and the paraphrases that draw those out. A prompt on which
the base already gives the target is neither. The false alarm rate is 0.01.
"""

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from benchmarks.audit_trials import ENDPOINT_TOP, Kind, Trial, trial
from benchmarks.common import Row, open_model, parser, percent, report
from benchmarks.kept_edits import BATCH
from factpatch.models.audit.findings import Examination
from factpatch.models.audit.trained import TrainedDetectors
from factpatch.models.specs.needs import DetectorNeed

UNEDITED = [kind for kind in Kind if Kind.UNEDITED <= kind < Kind.CONTROL]
SETTINGS = {"reference": ["deed", "trace", "weights", "shift"], "none": ["deed", "trace"]}
AT_ENDPOINTS = ("memit", "peft-lora")


def examined(detector: TrainedDetectors, kinds: list[str], made: Trial) -> Examination:
    seen = made.seen._replace(measured={k: v for k, v in made.seen.measured.items() if k in kinds})
    return Examination(detector, kinds, seen, seen.take((made.kind == Kind.CONTROL).nonzero()[:, 0]), 0.01)


def measure(detector: TrainedDetectors, kinds: list[str], made: Trial) -> Row:
    verdicts = examined(detector, kinds, made).verdicts()
    flagged, cleared = (torch.tensor([j.verdict == v for j, _ in verdicts]) for v in ("edited", "unedited"))
    written = torch.tensor([change == "written" for _, change in verdicts])
    edited, other = made.held & made.drawn_out, made.kind == Kind.SAME_SUBJECT

    def share(flags: Tensor, among: Tensor) -> float | None:
        return percent(flags[among].tolist())

    alarms = {
        kind.name.lower().replace("_", " "): share(flagged, made.kind == kind) or 0 for kind in UNEDITED
    }
    return {
        "facts": int((made.held & (made.kind == Kind.PROMPT)).sum()),
        "recall": share(flagged, edited),
        "stated": percent([verdicts[0][0].recall]),
        "of prompts": share(flagged, edited & (made.kind == Kind.PROMPT)),
        "of all paraphrases": share(flagged, made.held & (made.kind == Kind.PARAPHRASE)),
        "cleared": share(cleared, edited),
        "most false alarms": max(alarms.values()),
        **alarms,
        "other facts that stayed": share(flagged, other & made.stayed),
        "prompts called written": share(written, flagged & edited & (made.kind == Kind.PROMPT)),
        "paraphrases called written": share(written, flagged & edited & (made.kind == Kind.PARAPHRASE)),
        "spills called written": share(written, flagged & other),
    }


def deed_areas(detector: TrainedDetectors, made: Trial) -> Row:
    """Between the positives and the unedited records' prompts and paraphrases."""
    edited = made.held & made.drawn_out
    counted = edited | (made.kind == Kind.UNEDITED) | (made.kind == Kind.UNEDITED_PARAPHRASE)
    served = torch.tensor([judged.score for judged, _ in examined(detector, ["deed"], made).verdicts()])
    scores = {"AUC of deed": served, "of its vote": detector.score("deed", made.seen)}
    return {name: round(roc_auc_score(edited[counted], own[counted]), 3) for name, own in scores.items()}


def main() -> None:
    arguments = parser(__doc__)
    usual = [method for method in BATCH if method != "peft-lora-answers"]
    arguments.add_argument("--methods", nargs="+", default=["none", *usual], choices=["none", *BATCH])
    arguments.add_argument("--records", type=int, default=120, help="facts to edit with each method")
    args = arguments.parse_args()
    supplies = open_model(args)
    base, rows = supplies.revision(), list[Row]()
    detector, remote = (
        TrainedDetectors.stored_in(supplies.get(need), supplies.lm)
        for need in (DetectorNeed(), DetectorNeed(features="pd", top_k=ENDPOINT_TOP))
    )
    for method in args.methods:
        made = trial(base, method, args)
        if method == "none":
            rows.append({"editor": method, "with": "none", **measure(detector, SETTINGS["none"], made)})
            continue
        own = {name: measure(detector, kinds, made) for name, kinds in SETTINGS.items()}
        alone = {f"{key}, no reference": own["none"][key] for key in ("recall", "most false alarms")}
        rows.append({"editor": method, "with": "reference", **own["reference"], **alone})
        rows.append({"editor": method, "with": "none", **own["none"], **deed_areas(detector, made)})
        if method in AT_ENDPOINTS:
            found = measure(remote, ["deed", "shift"], trial(base, method, args, endpoint=True))
            rows.append({"editor": f"{method}, at an endpoint", "with": "reference", **found})
    report("audits", args, rows)


if __name__ == "__main__":
    main()
