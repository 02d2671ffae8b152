"""How the time to load a revision depends on the length of its history.

The model, the store and the snapshots are real. The patches are random, shaped like a one-fact MEMIT edit.
A load starts with the base model in memory, at its own weights, and no patch parsed.
"""

import argparse
import tempfile
import threading
import time
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.common import report
from factpatch.app.schemas.models import Registration
from factpatch.app.settings import Settings
from factpatch.app.store import jobs, ledger, lineage, models, revisions
from factpatch.app.store.lineage import Weights
from factpatch.app.store.migrate import open_store
from factpatch.models.lm.devices import configure
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import LowRank, Patch, Sites
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import WrittenFact
from factpatch.workers.history import PATCHES_PER_SNAPSHOT, editable
from factpatch.workers.loaded import Loaded
from factpatch.workers.runner import drain
from factpatch.workers.supplies import StoredSupplies
from factpatch.workers.worker import Worker

NAME = "model"
LAYERS = range(1, 6)


def weights_of(worker: Worker, number: int) -> Weights:
    with worker.store.read() as session:
        return lineage.weights(session, NAME, number)


def append(worker: Worker, lm: LanguageModel, parent: int) -> None:
    """What an edit's job does, but for the editing."""
    weights = weights_of(worker, parent)
    editable(worker, Revision(lm, StoredSupplies(worker, weights)), weights)
    fact = WrittenFact(prompt=f"Item {parent} is in", target="Rome", method="memit")
    keys = {layer: torch.randn(1, lm.key_width) / 100 for layer in LAYERS}
    low_rank = {
        lm.name(layer, lm.architecture.down): LowRank(torch.randn(lm.width, 1) / 100, key)
        for layer, key in keys.items()
    }
    patch = Patch(low_rank, sites=(Sites([[fact.identity]], keys, torch.randn(1, lm.width)),))
    digest = worker.store.blobs.put(patch.to_bytes())
    with worker.store.transition() as session:
        job = jobs.add(session, {}, kind="edit", label="editing", model=NAME, lane="batch")
        changes = ledger.enter(session, job, parent + 1, [ledger.Entered(fact, None, True)])
        revisions.append(session, job, "edit", parent, changes, {}, patch=digest)


def load(worker: Worker, lm: LanguageModel, number: int, way: str) -> float:
    lm.weights.set([])
    cold, began = Loaded(worker.settings, worker.store), time.perf_counter()
    weights = weights_of(worker, number)
    if way == "without snapshots":
        with worker.store.read() as session:
            weights = replace(weights, snapshot=None, patches=lineage.all_patches(session, NAME, number))
    lm.weights.set(cold.patches(weights, sites=way == "to edit"))
    return time.perf_counter() - began


def measure(worker: Worker, lm: LanguageModel, args: argparse.Namespace) -> None:
    # Each is followed by the worst case of its stretch: the last revision before the next snapshot.
    numbers = [n for number in args.revisions for n in (number, number + -number % PATCHES_PER_SNAPSHOT)]
    for parent in range(max(numbers)):
        append(worker, lm, parent)
    cases = [(number, way) for number in numbers for way in ("to serve", "to edit")]
    rounds = [{case: load(worker, lm, *case) for case in cases} for _ in range(args.repeats)]
    best = {case: min(times[case] for times in rounds) for case in cases}
    rows = []
    for number in numbers:
        row = {"revision": number, "patches after the snapshot": len(weights_of(worker, number).patches)}
        for way in ("to serve", "to edit"):
            row[f"{way}, s"] = round(best[number, way], 2)
            row[f"{way}, against revision {numbers[0]}"] = round(best[number, way] / best[numbers[0], way], 2)
        load(worker, lm, number, "to serve")
        sums = lm.weights.changes()
        row["without snapshots, s"] = round(load(worker, lm, number, "without snapshots"), 2)
        row["bit-identical"] = all(torch.equal(sums[name], t) for name, t in lm.weights.changes().items())
        rows.append(row)
    report("history", args, rows)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    arguments.add_argument("--revisions", type=int, nargs="+", default=[50, 500])
    arguments.add_argument("--repeats", type=int, default=5, help="the fastest counts")
    args = arguments.parse_args()
    configure()
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(data_dir=Path(folder), database_url=None, redis_url=None, artifacts_url=None)
        worker = Worker(settings, open_store(settings), threading.Event())
        with worker.store.transition() as session:
            models.register(session, Registration(name=NAME, source=args.model))
        drain(worker)
        with worker.loaded.hold([weights_of(worker, 0)]) as [lm]:
            measure(worker, lm, args)


if __name__ == "__main__":
    main()
