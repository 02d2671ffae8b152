"""How well an editor writes short facts. Each request starts from the base, and a rejected fact is a miss."""

import argparse
import json
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from benchmarks import records
from benchmarks.common import Row, open_model, parser, percent, report
from factpatch.models.artifact import Artifact
from factpatch.models.editing.edit import edit
from factpatch.models.editors.hypernetwork.design import Design
from factpatch.models.editors.hypernetwork.network import Hypernetwork
from factpatch.models.local import LocalSupplies
from factpatch.models.progress import silent
from factpatch.models.specs.edits import NO_GATES, Checks, EditSpec
from factpatch.models.specs.facts import Fact
from factpatch.models.specs.needs import HypernetworkNeed
from factpatch.models.specs.options import OPTIONS
from factpatch.models.verify.counterfact import preferences
from factpatch.models.verify.side_effects import paraphrases_held

DATASETS = {"counterfact": records.counterfact, "zsre": records.zsre, "kebench": records.kebench}
TRAINING = {"counterfact": records.counterfact_training, "zsre": records.zsre_training}


def measure(
    supplies: LocalSupplies, facts: Sequence[Fact], args: argparse.Namespace, options: dict[str, Any]
) -> Row:
    base = supplies.revision()
    scores: dict[str, list[float]] = defaultdict(list)
    seconds = 0.0
    # Only CounterFact's neighbours share the fact's old answer, which NS needs.
    has_ns = args.dataset == "counterfact"
    for start in range(0, len(facts), args.batch):
        batch = facts[start : start + args.batch]
        asked = [
            Fact(**dict(f) | {"paraphrases": [], "neighbors": [] if has_ns else f.neighbors}) for f in batch
        ]
        checks = NO_GATES if args.no_gates else Checks()
        spec = EditSpec(facts=asked, method=args.method, options=options, checks=checks)
        began = time.perf_counter()
        result, patch = edit(base, spec)
        seconds += time.perf_counter() - began
        lm = (base if patch is None else base.drafting(patch)).load()
        written = [fact.written() for fact in result.facts]
        successes = {
            "generates": [fact.status == "held" for fact in result.facts],
            "paraphrase generates": paraphrases_held(lm, batch, written, checks, silent),
            "ES": preferences(lm, batch, "ES"),
            "PS": preferences(lm, batch, "PS"),
        }
        for name, values in successes.items():
            scores[name] += [float(value) * result.passed for value in values]
        scores["NS"] += preferences(lm, batch, "NS") if has_ns else []
        scores["unrelated kept"] += [
            f.neighbors.passed / f.neighbors.total for f in result.facts if f.neighbors
        ]
        scores["perplexity"] += [check.value - 1 for check in result.checks if check.name == "perplexity"]
        scores["to UnKE"] += [fact.method == "unke" for fact in result.facts]
        scores["rejected"].append(not result.passed)
    return {
        **{name: percent(values) for name, values in scores.items()},
        "s/fact": round(seconds / len(facts), 2),
    }


def hypernetworks(supplies: LocalSupplies, args: argparse.Namespace) -> dict[str, str]:
    """The ids of the trained network and, if asked for, of the same design as it starts."""
    dataset = supplies.add_facts(TRAINING[args.train](args.data)) if args.train in TRAINING else None
    need = HypernetworkNeed(method=args.method, dataset=dataset, minutes=args.minutes)
    summary = supplies.get(need).summary
    ids = {f"{summary['steps']} steps on {args.train}": supplies.id(need)}
    if args.untrained:
        base = supplies.revision()
        network = Hypernetwork.fresh(base, Design(**summary["design"]), need.seed)
        # With the trained one's summary, since the product refuses to edit with an untrained network.
        supplies.artifacts["untrained"] = Artifact(network.tensors, summary)
        ids["untrained"] = "untrained"
    return ids


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--method", default="memit", choices=[name for name in OPTIONS if name != "unke"])
    arguments.add_argument("--dataset", default="counterfact", choices=DATASETS)
    arguments.add_argument("--records", type=int, default=100)
    arguments.add_argument("--batch", type=int, default=100, help="facts in a request")
    arguments.add_argument("--options", type=json.loads, default={}, help="the method's options, as JSON")
    arguments.add_argument("--no-gates", action="store_true")
    arguments.add_argument(
        "--train", default="probes", choices=[*TRAINING, "probes"], help="for a hypernetwork"
    )
    arguments.add_argument("--minutes", type=float, default=10, help="of hypernetwork training")
    arguments.add_argument("--untrained", action="store_true", help="score the untrained hypernetwork too")
    args = arguments.parse_args()

    supplies = open_model(args)
    facts = DATASETS[args.dataset](args.data)[args.start :][: args.records]
    runs = {args.method: args.options}
    if args.method in ("mend", "malmen"):
        ids = hypernetworks(supplies, args)
        runs = {f"{args.method}, {label}": args.options | {"hypernetwork": id} for label, id in ids.items()}
    lm = supplies.revision().load()
    names = ("ES", "PS", "NS") if args.dataset == "counterfact" else ("ES", "PS")
    before = {f"{name} before": percent(preferences(lm, facts, name)) for name in names}
    rows = [
        {"editor": label, "batch": args.batch, **measure(supplies, facts, args, options), **before}
        for label, options in runs.items()
    ]
    report("quality", args, rows)


if __name__ == "__main__":
    main()
