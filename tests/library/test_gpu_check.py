from dataclasses import replace

import torch

from benchmarks.gpu_check import SIZES, Check
from factpatch.models.audit import controls
from factpatch.models.editors.base import Rehearsal
from factpatch.models.editors.registry import EDITORS
from factpatch.models.probes import probes


def test_every_step_of_the_gpu_check_runs_at_a_tiny_size(monkeypatch):
    monkeypatch.setattr(controls, "probes", lambda split: probes(split)[:200])
    monkeypatch.setitem(EDITORS, "unke", replace(EDITORS["unke"], rehearsal=Rehearsal(edits=4)))
    with torch.random.fork_rng():
        outcomes = {row["step"]: row["outcome"] for row in Check(SIZES["tiny"], torch.device("cpu")).run()}
    assert outcomes == dict.fromkeys([*outcomes, "audit", *(f"{name} again" for name in EDITORS)], "passed")
