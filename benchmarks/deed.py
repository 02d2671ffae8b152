"""DEED by its paper's protocol.

Only paraphrases are read, and only those that retrieve their edit. 63 edited and 63 unedited facts train the
classifier, and a balanced rest tests it. ROME edits one fact at a time. NONE is the same facts on the
unedited model, and must score at chance. Each figure is a mean over random splits.
"""

import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from sklearn.metrics import accuracy_score, precision_recall_fscore_support

from benchmarks import records
from benchmarks.common import Row, open_model, parser, percent, report
from factpatch.models.audit import deed
from factpatch.models.audit.features import Observations, observe
from factpatch.models.editors.registry import EDITORS
from factpatch.models.editors.rome import each_alone
from factpatch.models.editors.routing import route
from factpatch.models.lm.forms import asking
from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.audits import FeatureSet
from factpatch.models.specs.facts import Fact
from factpatch.models.specs.options import OPTIONS
from factpatch.models.supplies import Revision, silent

TRAINING = 63


class Pair(NamedTuple):
    """A paraphrase of an edited fact and one of an unedited fact, as one model reads them."""

    prompts: list[str]
    seen: Observations


def pairs_of(lm: LanguageModel, edited: Sequence[Fact], others: Sequence[Fact]) -> Iterator[Pair]:
    texts = [
        text
        for fact, other in zip(edited, others, strict=True)
        for text in (*fact.paraphrases[:2], other.paraphrases[0])
    ]
    seen = observe(lm, texts)
    for index, fact in enumerate(edited):
        unedited = 3 * index + 2
        for row in (unedited - 2, unedited - 1):
            if seen.token[row] == lm.tokenizer.continuation(asking(lm, texts[row]), fact.target)[0]:
                yield Pair([texts[row], texts[unedited]], seen.take([row, unedited]))
                break


def collect(base: Revision, method: str, edited: Sequence[Fact], others: Sequence[Fact]) -> list[Pair]:
    editor = EDITORS[method]
    settings, written = editor.settle(base, OPTIONS[method]()), route(edited, editor, None)
    if method == "memit":
        return list(
            pairs_of(base.drafting(editor.write(base, written, settings, silent)).load(), edited, others)
        )
    singles = zip(each_alone(base, written, settings, silent), edited, others, strict=True)
    return [
        pair
        for patch, fact, other in singles
        for pair in pairs_of(base.drafting(patch).load(), [fact], [other])
    ]


def classify(seen: Observations, chosen: FeatureSet, splits: int) -> Row:
    """`seen` has an edited and an unedited row in turn."""
    rows = deed.features(seen, chosen)
    edited, unedited = rows[0::2], rows[1::2]
    if len(edited) <= TRAINING:
        raise SystemExit(
            f"Only {len(edited)} edits were retrieved, and training takes {TRAINING}. Raise --records."
        )
    scores = []
    for seed in range(splits):
        order = random.Random(seed).sample(range(len(edited)), len(edited))
        train, test = order[:TRAINING], order[TRAINING:]
        stumps = deed.fit(edited[train], unedited[train], seed)
        said = (deed.score(stumps, torch.cat([edited[test], unedited[test]])) > 0).tolist()
        truth = [True] * len(test) + [False] * len(test)
        scores.append(
            [accuracy_score(truth, said), *precision_recall_fscore_support(truth, said, average="binary")[:3]]
        )
    columns = zip(("accuracy", "precision", "recall", "F1"), zip(*scores, strict=True), strict=True)
    return {"features": chosen, "tested": 2 * len(test)} | {name: percent(values) for name, values in columns}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--methods", nargs="+", default=["rome", "memit"], choices=["rome", "memit"])
    arguments.add_argument(
        "--records", type=int, default=300, help="facts to edit; as many again stay unedited"
    )
    arguments.add_argument("--splits", type=int, default=5)
    args = arguments.parse_args()
    base = open_model(args).revision()
    facts = records.counterfact(args.data)[args.start :][: 2 * args.records]
    # The file's order is not random, so the two classes are drawn from one stretch of it.
    random.Random(0).shuffle(facts)
    rows = []
    for method in args.methods:
        pairs = collect(base, method, facts[0::2], facts[1::2])
        seen = Observations.join([pair.seen for pair in pairs])
        rows += [
            {"editor": method, **classify(seen, chosen, args.splits)} for chosen in ("hs+pd", "hs", "pd")
        ]
        none = observe(base.load(), [prompt for pair in pairs for prompt in pair.prompts])
        rows.append({"editor": f"NONE, {method}'s facts", **classify(none, "hs+pd", args.splits)})
    report("deed", args, rows)


if __name__ == "__main__":
    main()
