"""Random histories in the store alone, against a replay of the edits that are in force."""

import json
import random

import pytest

from factpatch.app.schemas.edits import EditRequest
from factpatch.app.schemas.models import Registration, Rollback
from factpatch.app.schemas.reverts import RevertRequest
from factpatch.app.settings import Settings
from factpatch.app.store import edits, ledger, lineage, models, reverts, revisions, verification
from factpatch.app.store.migrate import open_store
from factpatch.models.specs.checkpoints import CheckpointInfo, Digests
from factpatch.models.specs.edits import EditReport, FactReport
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.reverts import RevertReport
from factpatch.models.specs.text import normalise

PASSED = {"passed": True, "reason": None, "checks": [], "lost": [], "warnings": [], "versions": {}}
CHECKPOINT = CheckpointInfo(
    digests=Digests(weights="w", config="c", tokenizer="t", chat_template=None),
    **{"hub_commit": None, "architecture": "gpt2", "dtype": "float32", "chat": False},
    **dict.fromkeys(["layers", "context", "parameters"], 1),
)


def patch(store, targets):
    """A patch here is the targets that it writes, by prompt."""
    return store.blobs.put(json.dumps(targets).encode()) if targets else None


def edit(store, session, head, targets):
    facts = [{"prompt": prompt, "target": target} for prompt, target in targets.items()]
    job = edits.submit(session, EditRequest(model="m", facts=facts))
    report = EditReport(
        facts=[FactReport(**fact, method="memit", status="held", before="", after="") for fact in facts],
        counts={"held": len(facts), "missed": 0, "already_held": 0},
        **PASSED | {"generalisation": None, "locality": None, "options": {}, "seed": 0},
    )
    edits.commit(session, job, head, report, patch(store, targets))
    return job.id


def revert(store, session, id):
    job, plan = reverts.submit(session, id, RevertRequest()), reverts.plan(session, id)
    there = ledger.active(session, "m", plan.start)
    missing = {fact.prompt: fact.target for fact in plan.kept.values() if fact not in there}
    report = RevertReport(undone=[], rewritten=len(missing), **PASSED)
    reverts.commit(session, job, plan, report, patch(store, missing))


def replayed(patches):
    return {prompt: target for targets in patches for prompt, target in targets.items()}


@pytest.mark.parametrize("seed", range(3))
def test_the_ledger_and_the_patches_follow_the_edits_that_are_in_force(tmp_path, seed):
    rng, store = random.Random(seed), open_store(Settings(data_dir=tmp_path))
    in_force = [{}]
    with store.transition() as session:
        models.pin(session, models.register(session, Registration(name="m", source="m")), CHECKPOINT)
        for head in range(40):
            action = rng.choice(["edit"] * 4 + ["revert"] * 2 + ["rollback"]) if in_force[-1] else "edit"
            if action == "edit":
                targets = {prompt: f"{prompt}{head}" for prompt in rng.sample("abcdef", rng.randint(1, 3))}
                in_force.append(in_force[-1] | {edit(store, session, head, targets): targets})
            elif action == "revert":
                revert(store, session, undone := rng.choice(list(in_force[-1])))
                in_force.append({id: targets for id, targets in in_force[-1].items() if id != undone})
            else:
                revisions.roll_back(session, "m", Rollback(to=(target := rng.randint(head // 2, head))))
                in_force.append(in_force[target])

            wanted = in_force[-1].values()
            active = [(fact.prompt, fact.target) for fact in ledger.active(session, "m", head + 1)]
            patches = [json.loads(store.blobs.get(d)) for d in lineage.weights(session, "m", None).patches]
            assert sorted(active) == sorted(replayed(wanted).items())
            assert replayed(patches) == replayed(wanted)
            assert {t for each in patches for t in each.values()} <= {
                t for each in wanted for t in each.values()
            }
    assert verification.verify(store).faults == []
    store.engine.dispose()


@pytest.mark.parametrize("folded", [False, True], ids=["now", "as first stored"])
def test_a_sharp_s_makes_another_prompt_and_an_older_overwrite_still_reverts(tmp_path, monkeypatch, folded):
    store = open_store(Settings(data_dir=tmp_path))

    def active(revision):
        return [fact.target for fact in ledger.active(session, "m", revision)]

    with store.transition() as session:
        models.pin(session, models.register(session, Registration(name="m", source="m")), CHECKPOINT)
        with monkeypatch.context() as patched:
            if folded:
                patched.setattr(WrittenFact, "identity", property(lambda fact: normalise(fact.prompt)))
            written = [{"Maße": "a"}, {"Masse": "b"}, {"Masse": "c"}]
            _, second, third = (edit(store, session, *each) for each in enumerate(written))
        revert(store, session, third)
        revert(store, session, second)
        assert [active(n) for n in (3, 4, 5)] == (
            [["c"], ["b"], ["a"]] if folded else [["a", "c"], ["a", "b"], ["a"]]
        )
    store.engine.dispose()
