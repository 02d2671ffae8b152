"""The DEED paper's experiments on small models, with UnKE and unseen editors added.

Only paraphrases are read, and only those that retrieve their edit. 63 edited and 63 unedited facts train the
classifier, and a balanced rest tests it. NONE is the same facts on the unedited model, and must score at
chance. Each figure is a mean over random splits.
"""

import argparse
import random
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmarks import deed_figures
from benchmarks.common import Row, open_model, parser, percent, report
from benchmarks.trials import EDITORS, Kind, Trial, trial
from factpatch.models.audit.detectors import deed
from factpatch.models.audit.features.observations import Observations
from factpatch.models.audit.training import quality
from factpatch.models.specs.audits import FeatureSet

TRAINING = 63
_FEWEST_TESTED = 15
FEATURE_SETS: tuple[FeatureSet, ...] = ("hs+pd", "hs", "pd")
DOMAINS = ("HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct")


class Pairs(NamedTuple):
    """As many edited facts as unedited, one paraphrase of each."""

    edited: Observations
    unedited: Observations
    facts: list[int]


def pairs(made: Trial, *, negatives: Kind = Kind.UNEDITED, read_from: Trial | None = None) -> Pairs:
    edited = {int(made.fact[row]): int(row) for row in made.shown.nonzero()[:, 0].flip(0)}
    others = made.rows(negatives).tolist()
    if negatives == Kind.UNEDITED:
        others = list({int(made.fact[row]): row for row in others[::-1]}.values())
    facts, seen = sorted(edited)[: len(others)], (read_from or made).seen
    return Pairs(seen.take([edited[fact] for fact in facts]), seen.take(others[: len(facts)]), facts)


def classify(
    taught: Pairs,
    tested: Pairs,
    splits: int,
    features: FeatureSet = "hs+pd",
    *,
    size: int = TRAINING,
    layer: int = -1,
    top_k: int = 1000,
    same_facts: bool = True,
) -> Row:
    """With `same_facts`, the records that train the classifier are left out of the test."""

    def rows(seen: Observations) -> Tensor:
        return deed.features(seen._replace(hidden=seen.hidden[:, layer, None]), features, top_k)

    if len(taught.facts) < size + _FEWEST_TESTED * same_facts:
        return {"note": f"only {len(taught.facts)} edits were retrieved"}
    scores = []
    for seed in range(splits):
        train = random.Random(seed).sample(range(len(taught.facts)), size)
        used = {taught.facts[row] for row in train} if same_facts else set()
        spent = set(train) if same_facts else set()
        test = [row for row, fact in enumerate(tested.facts) if fact not in used]
        against = [row for row in range(len(tested.facts)) if row not in spent][: len(test)]
        stumps = deed.fit(rows(taught.edited)[train], rows(taught.unedited)[train], seed)
        said = deed.score(stumps, torch.cat([rows(tested.edited)[test], rows(tested.unedited)[against]]))
        truth = torch.arange(len(said)) < len(test)
        found = quality(said, truth)
        accuracy = float(((said > 0) == truth).double().mean())
        scores.append((accuracy, found.precision, found.recall, found.f1, found.auc))
    columns = zip(("accuracy", "precision", "recall", "F1", "AUC"), zip(*scores, strict=True), strict=True)
    return {"tested": len(said)} | {name: percent(values) for name, values in columns}


def tables(
    trials: Mapping[tuple[str, str], Trial], args: argparse.Namespace
) -> Iterator[tuple[str, list[Row]]]:
    cells = {key: pairs(made) for key, made in trials.items() if key[1] != "none"}
    for dataset in args.datasets:
        cells[dataset, "none"] = pairs(trials[dataset, args.methods[0]], read_from=trials[dataset, "none"])
    edited = {key: cell for key, cell in cells.items() if key[1] != "none"}
    first = {method: cell for (dataset, method), cell in edited.items() if dataset == args.datasets[0]}

    def row(key: tuple[str, str], taught: Pairs, tested: Pairs, shown: Row, **how: Any) -> Row:
        return {"data": key[0], "editor": key[1], **shown, **classify(taught, tested, args.splits, **how)}

    yield (
        "features",
        [row(k, c, c, {"features": f}, features=f) for k, c in cells.items() for f in FEATURE_SETS],
    )
    on_first = [((args.datasets[0], method), cell) for method, cell in first.items()]
    sizes = (5, 12, 25, 50, 100)
    yield (
        "sizes",
        [row(k, c, c, {"examples": 2 * n}, features="pd", size=n) for k, c in on_first for n in sizes],
    )
    layers = range(1, on_first[0][1].edited.hidden.shape[1], 2)
    yield "layers", [row(k, c, c, {"layer": n}, features="hs", layer=n) for k, c in on_first for n in layers]
    yield "top-10", [row(k, c, c, {}, features="pd", top_k=10) for k, c in edited.items()]
    alike = {k: pairs(trials[k], negatives=Kind.SAME_OBJECT) for k in edited if k[0] == "counterfact"}
    yield "same-object", [row(k, c, c, {}) for k, c in alike.items()]
    yield (
        "cross-dataset",
        [
            row(key, edited[other, key[1]], cell, {"trained on": other}, same_facts=False)
            for key, cell in edited.items()
            for other in args.datasets
            if other != key[0] and (other, key[1]) in edited
        ],
    )
    unseen = [(k, c, name, other) for k, c in on_first for name, other in first.items() if name != k[1]]
    yield "unseen-editor", [row(k, other, c, {"trained on": name}) for k, c, name, other in unseen]
    deed_figures.separation(
        {name: cell[:2] for (data, name), cell in cells.items() if data == args.datasets[0]}
    )


def cross_domain(args: argparse.Namespace) -> list[Row]:
    """A classifier trained on a base model's edits, tested on its chat version's."""
    base, chat = (
        pairs(
            trial(
                open_model(argparse.Namespace(**vars(args) | {"model": model})),
                "memit",
                "counterfact",
                args.domain_records,
                args,
                full=False,
            )
        )
        for model in DOMAINS
    )
    return [
        {"features": features, "trained on": name, **classify(taught, chat, args.splits, features)}
        for features in FEATURE_SETS
        for name, taught in (("the chat model", chat), ("its base", base))
    ]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--methods", nargs="+", default=EDITORS, choices=EDITORS)
    arguments.add_argument(
        "--datasets", nargs="*", default=["counterfact", "zsre"], choices=["counterfact", "zsre"]
    )
    arguments.add_argument("--records", type=int, default=200, help="facts to edit; as many stay unedited")
    arguments.add_argument(
        "--domain-records", type=int, default=130, help="for cross-domain; 0 leaves it out"
    )
    arguments.add_argument("--splits", type=int, default=3)
    args = arguments.parse_args()
    if args.datasets:
        supplies = open_model(args)
        trials = {
            (dataset, method): trial(
                supplies, method, dataset, args.records, args, full=dataset == "counterfact"
            )
            for dataset in args.datasets
            for method in ("none", *args.methods)
            # The paper has no UnKE, and it is the slowest.
            if (dataset, method) != ("zsre", "unke")
        }
        for name, rows in filter(lambda table: table[1], tables(trials, args)):
            print(f"\n{name}")
            report(f"deed-{name}", args, rows)
            if name in ("sizes", "layers"):
                deed_figures.curves(name, rows)
    if args.domain_records:
        report("deed-cross-domain", args, cross_domain(args))


if __name__ == "__main__":
    main()
