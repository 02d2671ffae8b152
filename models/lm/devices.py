"""The choice of device and dtype, and batches that fit them."""

import ctypes
import itertools
import math
import platform
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from factpatch.models.specs.base import Refusal

Item = TypeVar("Item")
Result = TypeVar("Result")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# In batches. Each leaves gaps in the heap that the next cannot use, but trimming costs page faults.
_TRIM_EVERY = 4
_DRIVERS = {"12": 525, "13": 580}
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def configure(threads: int | None = None) -> None:
    """Settings for a process of our own. A notebook's settings are left alone."""
    if threads:
        torch.set_num_threads(threads)
    # Gradients of a nearly certain softmax are denormal, which slows a CPU many times over.
    torch.set_flush_denormal(True)
    # cuDNN's attention compiles anew for each length.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if platform.libc_ver()[0] == "glibc":
        # By default each large tensor is mapped anew, and the page faults cost a sixth of the time.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**28)
        mallopt(_M_TRIM_THRESHOLD, 2**30)


def return_free_memory() -> None:
    """What is freed amid the heap otherwise stays with the process."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.partition(":")
    if name == "cpu":
        return torch.device(name)
    if kind == "cuda" and (index or "0").isdecimal() and int(index or 0) < torch.cuda.device_count():
        return torch.device(name)
    raise Refusal(
        "no-such-device",
        f"There is no device {name!r}: this machine has cpu and {torch.cuda.device_count()} CUDA devices."
        + (f" {why_no_cuda()}" if kind == "cuda" and not torch.cuda.is_available() else ""),
    )


def why_no_cuda() -> str:
    if torch.version.cuda is None:
        return "This torch is built for CPUs only."
    major = torch.version.cuda.partition(".")[0]
    driver = f"driver {_DRIVERS[major]} or newer" if major in _DRIVERS else "a driver for that version"
    return f"This torch is built for CUDA {major}, which needs NVIDIA's {driver}."


def choose_dtype(name: str, device: torch.device) -> torch.dtype | str:
    """On a CPU `auto` is float32, since half precision is slow on most. On CUDA it is the checkpoint's."""
    if name == "auto":
        return torch.float32 if device.type == "cpu" else "auto"
    if name not in DTYPES:
        raise Refusal("no-such-dtype", f"The dtype {name!r} is not one of auto, {', '.join(DTYPES)}.")
    return DTYPES[name]


def cpu_has_bfloat16() -> bool:
    """`ONEDNN_MAX_CPU_ISA=AVX2` makes any x86 processor count as one without."""
    capabilities = torch.cpu.get_capabilities()
    native = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return bool(native and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def is_device_fault(error: BaseException) -> bool:
    """Whether the CUDA context is broken, so that only a new process can go on."""
    if isinstance(error, torch.OutOfMemoryError):
        return False
    return isinstance(error, torch.AcceleratorError) or (
        isinstance(error, RuntimeError) and str(error).startswith("CUDA error")
    )


def is_out_of_memory(error: Exception) -> bool:
    """The CPU allocator raises a plain RuntimeError."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)


def batch_bytes(device: torch.device) -> int:
    """The memory that a batch is sized for."""
    if device.type != "cuda":
        return 2**31
    free, _ = torch.cuda.mem_get_info(device)
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return (free + idle) // 2


def tokens_that_fit(device: torch.device, bytes_per_token: int) -> int:
    # Larger batches are no faster on a CPU, and they delay progress and cancelling.
    most = 32_768 if device.type == "cuda" else 2048
    return max(64, min(most, batch_bytes(device) // bytes_per_token))


def in_batches(
    items: Sequence[Item],
    work: Callable[[list[Item]], Sequence[Result]],
    *,
    size: Callable[[Item], int],
    budget: int,
    most: Callable[[Item], float] = lambda item: math.inf,
    report: Callable[[int, int], None] | None = None,
) -> list[Result]:
    """Run `work` on batches of items of like size, and give its results in the items' order.

    The sizes in a batch add up to `budget` at most. Attention pads every row to the longest, so padded they
    may come to twice that. `most` is how many items a batch that holds the given one may have.
    A batch that runs out of memory is tried again at half the size.
    """
    sizes = [size(item) for item in items]
    order = sorted(range(len(items)), key=sizes.__getitem__)
    results: dict[int, Result] = {}
    batches = itertools.count(1)
    while (start := len(results)) < len(order):
        if next(batches) % _TRIM_EVERY == 0:
            return_free_memory()
        if report:
            report(start, len(order))
        batch: list[int] = []
        total, room = 0, math.inf
        for index in order[start:]:
            count, room = len(batch) + 1, min(room, most(items[index]))
            if batch and (total + sizes[index] > budget or count * sizes[index] > 2 * budget or count > room):
                break
            batch.append(index)
            total += sizes[index]
        try:
            results.update(zip(batch, work([items[index] for index in batch]), strict=True))
        except Exception as error:
            if len(batch) == 1 or not is_out_of_memory(error):
                raise
            budget = total // 2
    return [results[index] for index in range(len(items))]
