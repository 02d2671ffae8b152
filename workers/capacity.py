"""The most memory and CPU that this process could ever have. A container's limits count."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from factpatch.models.lm.devices import choose_device
from factpatch.models.specs.base import Refusal


@dataclass(frozen=True)
class Capacity:
    memory: float
    swap: float = 0
    gpu: float | None = None
    """That of the CUDA device, if the models are on one."""


def measure(device: str, root: Path = Path("/")) -> Capacity:
    memory, swap = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), math.inf
    with suppress(OSError):
        lines = dict(line.split(":") for line in (root / "proc/meminfo").read_text().splitlines())
        memory, swap = (int(lines[name].split()[0]) * 1024 for name in ("MemTotal", "SwapTotal"))
    limit = min([memory, *_limits(root, "memory", "memory.max", "memory.limit_in_bytes")])
    both = _limits(root, "memory", "memory.memsw.limit_in_bytes")
    swap = min([swap, *_limits(root, "memory", "memory.swap.max"), *(each - limit for each in both)])
    return Capacity(limit, max(0, swap), _gpu(device))


def cores(root: Path = Path("/")) -> int | None:
    """A container's quota. torch does not see it, and would run a thread for each of the host's cores."""
    quotas = []
    for group in _groups(root, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
                quotas += [math.ceil(quota / period)] if quota > 0 else []
    return min(quotas, default=None)


def _gpu(name: str) -> int | None:
    # A device that is absent is reported by the first job.
    with suppress(Refusal):
        if (device := choose_device(name)).type == "cuda":
            return int(torch.cuda.get_device_properties(device).total_memory)
    return None


def _limits(root: Path, controller: str, *names: str) -> Iterator[int]:
    for group in _groups(root, controller):
        for name in names:
            with suppress(OSError, ValueError):
                yield int((group / name).read_text())


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, in version 1 or 2."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / each for each in (own, *own.parents))
