"""Which worker takes a job, what it keeps loaded, and what it refuses for lack of room."""

import os
import weakref
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
from sqlalchemy import select
from transformers import AutoConfig, AutoModelForCausalLM

from factpatch.app.errors import DiskFull
from factpatch.app.store import folder as disk
from factpatch.app.store.sweeper import sweep
from factpatch.app.store.tables import DeclineRow
from factpatch.models.editing.edit import edit
from factpatch.models.lm import loading
from factpatch.models.lm.model import LanguageModel
from factpatch.models.local import LocalSupplies
from factpatch.models.memory import Part
from factpatch.models.progress import silent
from factpatch.models.revision import Revision
from factpatch.models.specs.edits import EditSpec
from factpatch.models.specs.needs import HypernetworkNeed
from factpatch.workers import capacity, estimates
from factpatch.workers.capacity import Capacity
from factpatch.workers.loaded import fetch
from factpatch.workers.process import _present
from factpatch.workers.runner import drain
from factpatch.workers.supplies import StoredSupplies
from tests.service.api import fact, ok, result_of
from tests.service.live import answering
from tests.service.site import on_sqlite
from tests.tiny import EASY, tiny_model, tiny_tokenizer

GIB, MIB = 2**30, 2**20
LLAMA_2_7B = AutoConfig.for_model("llama")


def present(worker):
    return _present(worker, None, "token")


def with_memory(site, size):
    worker = site.new_worker()
    worker.loaded.capacity = Capacity(size)
    return worker


def test_a_worker_takes_only_its_models_and_a_job_that_nobody_takes_says_so(site, api, model, checkpoints):
    other, choosy = site.register(checkpoints / "a/tiny"), site.new_worker(worker_models=[model])
    left, taken = api.edit(other), api.edit(model)
    assert "No worker is ready in the batch lane" in left["message"]
    site.worker, usual = choosy, site.worker
    try:
        with answering(site):
            site.work()
            assert [worker["takes"] for worker in api.items("/workers")] == [[model]]
            assert result_of(api.job(taken))["revision"] == 1
            assert f"No worker in the batch lane takes {other}." in api.job(left)["message"]
            assert api.ask(model).startswith(" Rome")
            reply = api.post("/v1/completions", json={"model": other, "prompt": "The"})
            assert (reply.status_code, other in reply.json()["error"]["message"]) == (503, True)
            with present(usual):
                assert "No worker" not in api.job(left)["message"]
    finally:
        site.worker = usual


def test_a_job_that_fits_one_worker_is_left_to_it_and_fails_when_it_is_gone(site, api, model):
    small = with_memory(site, MIB / 2)
    with present(small):
        with present(site.worker):
            job = api.edit(model)
            drain(small)
            assert (api.job(job)["status"], api.job(job)["attempts"]) == ("queued", 0)
            assert result_of(site.finish(job))["revision"] == 1
            job = api.edit(model)
            drain(small)
            sweep(site.store)
            assert api.job(job)["status"] == "queued"
        sweep(site.store)
    assert api.job(job)["error"]["code"] == "does-not-fit"
    with site.store.read() as session:
        assert session.scalars(select(DeclineRow)).all() == []


@on_sqlite
def test_an_edit_is_refused_with_its_estimate_and_runs_where_that_is_met(site, api, model):
    limit, refusals = 1, []
    while True:
        job = api.edit(model)
        drain(with_memory(site, limit))
        if (error := api.job(job)["error"]) is None:
            break
        assert (error["code"], error["errors"][0]["limit"]) == ("does-not-fit", limit)
        refusals.append(error["detail"])
        limit = error["errors"][0]["value"]
    assert "(weights " in refusals[0]
    assert all(part in refusals[-1] for part in ("pristine copies", "statistics 512.0 KiB", "solver 1.5 MiB"))
    assert api.head(model) == 1


@on_sqlite
@pytest.mark.parametrize(
    "fields", [EASY, {"method": "unke", "options": {"steps": 1, "block_steps": 1}}], ids=["memit", "unke"]
)
def test_an_edits_estimate_is_below_what_it_takes(site, model, fields):
    options = fields["options"] | {"steps": 1}
    spec = EditSpec(facts=[fact()], method=fields["method"], options=options)
    worker = site.new_worker()
    with site.serving(model, worker) as lm:
        revision = Revision(lm, StoredSupplies(worker, site.weights(model)))
        [peak] = estimates.of_edit(revision, spec)
        with torch.profiler.profile(profile_memory=True) as profile:
            edit(revision, spec)
    changes = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    taken = torch.tensor([event.nbytes() for event in sorted(changes, key=lambda e: e.start_ns())]).cumsum(0)
    assert 0 < sum(part.size for part in peak) <= taken.max()


@pytest.mark.parametrize("method", ["mend", "malmen"])
def test_a_hypernetworks_estimate_counts_its_tensors_and_its_statistics(method):
    supplies = LocalSupplies(LanguageModel(*tiny_model(taught=False)))
    need = HypernetworkNeed(method=method, steps=1, corpus=supplies.add_text("The capital of Peru. " * 80))
    size = sum(tensor.nbytes for tensor in supplies.get(need).tensors.values())
    spec = EditSpec(facts=[fact()], method=method, options={"hypernetwork": supplies.id(need)})
    [peak] = estimates.of_edit(supplies.revision(), spec)
    assert {Part("hypernetwork", size), Part("statistics", 2 * 256**2 * 4, on_device=False)} <= set(peak)


@pytest.fixture(scope="module")
def llama():
    """Llama 2 7B in bfloat16, with no storage."""
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(
            LLAMA_2_7B, dtype=torch.bfloat16, attn_implementation="eager"
        )
    return Revision(LanguageModel(model, tiny_tokenizer()), None)


def refusal(revision, method, **room):
    [peak] = estimates.of_edit(revision, EditSpec(facts=[fact()], method=method))
    try:
        estimates.demand(Capacity(**room), [*estimates.of_models([revision.lm]), *peak])
    except estimates.DoesNotFit as error:
        return str(error)


def test_a_7b_model_is_weighed_apart_on_a_gpu_and_in_main_memory(llama, tmp_path):
    LLAMA_2_7B.save_pretrained(tmp_path)
    assert loading.count_parameters(tmp_path) == 6_738_415_616
    assert refusal(llama, "memit", memory=4 * GIB, gpu=24 * GIB) is None
    assert refusal(llama, "rome", memory=4 * GIB, gpu=16 * GIB) is None
    assert "16.6 GiB of GPU memory (weights 12.6 GiB, solver 4.1 GiB)" in refusal(
        llama, "memit", memory=64 * GIB, gpu=16 * GIB
    )
    assert "(pristine copies 344.0 MiB, statistics 2.3 GiB" in refusal(
        llama, "memit", memory=2 * GIB, gpu=80 * GIB
    )
    assert "block in training 3.0 GiB" in refusal(llama, "unke", memory=64 * GIB, gpu=15 * GIB)
    assert "19.2 GiB of memory" in refusal(llama, "memit", memory=16 * GIB)
    assert refusal(llama, "memit", memory=16 * GIB, swap=4 * GIB) is None


MEMINFO = {"proc/meminfo": "MemTotal: 67108864 kB\nSwapTotal: 8388608 kB\n"}
V1 = {"proc/self/cgroup": "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/\n"}
V2 = {"proc/self/cgroup": "0::/pods/a\n"}


@pytest.mark.parametrize(
    ("files", "limits", "memory", "swap", "cores"),
    [
        ({}, {}, 64, 8, None),
        (V2, {"pods/a/memory.max": "max", "pods/a/cpu.max": "max 100000"}, 64, 8, None),
        (
            V2,
            {"pods/a/memory.max": 9 * GIB, "pods/memory.max": 4 * GIB, "pods/a/memory.swap.max": 0},
            4,
            0,
            None,
        ),
        (V2, {"memory.max": 2 * GIB, "cpu.max": "150000 100000"}, 2, 8, 2),
        (V1, {"memory/memory.limit_in_bytes": 2**63 - 4096, "cpu,cpuacct/cpu.cfs_quota_us": -1}, 64, 8, None),
        (
            V1,
            {
                "memory/docker/a/memory.limit_in_bytes": 4 * GIB,
                "memory/docker/a/memory.memsw.limit_in_bytes": 5 * GIB,
                "cpu,cpuacct/cpu.cfs_quota_us": 300000,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
            },
            4,
            1,
            3,
        ),
    ],
)
def test_a_containers_limits_count(tmp_path, files, limits, memory, swap, cores):
    for name, content in (MEMINFO | files | {f"sys/fs/cgroup/{k}": v for k, v in limits.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content))
    assert capacity.measure("cpu", tmp_path) == Capacity(memory * GIB, swap * GIB)
    assert capacity.cores(tmp_path) == cores


@on_sqlite
def test_models_beyond_the_budget_are_freed_and_the_one_in_use_is_not(site, checkpoints):
    first, second, third = (site.register(checkpoints / folder) for folder in ("a/tiny", "b/tiny", "chat"))
    with site.serving(first) as lm:
        worker = site.new_worker(model_memory_gb=2.9 * lm.nbytes / GIB)

    def use(name):
        with site.serving(name, worker) as lm:
            return weakref.ref(lm.parameters["transformer.wte.weight" if name != third else "lm_head.weight"])

    _, oldest, _, _ = use(first), use(second), use(first), use(third)
    assert (worker.loaded.names(), oldest()) == (sorted([first, third]), None)
    with site.serving(first, worker):
        use(third), use(second)
        assert worker.loaded.names() == sorted([first, second])
        worker.loaded.admit([Part("work", int(worker.loaded.capacity.memory))])
        assert worker.loaded.names() == [first]


@on_sqlite
def test_an_export_or_statistics_that_the_disk_cannot_hold_are_refused_before_the_work(
    site, api, model, unseen, monkeypatch
):
    fresh = site.register(unseen)
    monkeypatch.setattr(disk, "free_bytes", lambda _: MIB // 4)
    export = site.finish(ok(api.post("/exports", json={"model": model, "format": "checkpoint"})))
    assert (export["error"]["status"], export["error"]["code"]) == (507, "disk-full")
    assert "Exporting the checkpoint needs 1.9 MiB" in export["message"]
    assert "statistics of 2 layers needs 512.0 KiB" in site.finish(api.edit(fresh))["message"]
    assert [job["request"]["kind"] for job in api.items("/jobs", model=fresh, kind="build")] == ["statistics"]


def test_a_download_that_the_disk_cannot_hold_is_not_begun(tmp_path, monkeypatch):
    LLAMA_2_7B.save_pretrained(tmp_path)
    free, begun = disk.free_bytes(tmp_path), []
    assert free <= (stats := os.statvfs(tmp_path)).f_blocks * stats.f_frsize

    def hub(repo, dry_run, **_):
        begun.append(not dry_run)
        return files if dry_run else tmp_path

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: tmp_path / "config.json")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", hub)
    files = [SimpleNamespace(file_size=2 * free, will_download=True)]
    with pytest.raises(DiskFull, match="Downloading some/model needs"):
        fetch("some/model", None, silent)
    assert not any(begun)
    files[0].will_download = False
    assert fetch("some/model", None, silent) == tmp_path
