"""The rules of timing that every peer shares."""

import contextlib
import fcntl
import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

# Spares the peers their page faults: freed memory is kept, in huge pages.
MALLOC_TUNING = (
    "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184:"
    "glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1"
)

LOCK_VARIABLE = "PEERS_GPU_LOCK"


@dataclass(frozen=True)
class Timing:
    microseconds: float
    samples: list[NDArray[np.float64]]  # Evenly spaced elements of each output.


def gpu_sets(size: int) -> int:
    """How many sets of inputs and outputs a GPU cycles through, so that its L2 cache cannot serve them."""
    return min(max(6, math.ceil(600e6 / max(size, 1))), 256)


def best_call(call: Callable[[], object]) -> float:
    """The microseconds of the fastest of several calls on a CPU, after one to warm up."""
    call()
    times: list[float] = []
    while len(times) < 5 or (sum(times) < 0.2 and len(times) < 200):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times) * 1e6


def busy_share() -> float:
    """The share of this process's cores that others use while it sleeps for a moment."""

    def ticks() -> tuple[int, int]:
        ours = {f"cpu{core}" for core in os.sched_getaffinity(0)}
        lines = map(str.split, Path("/proc/stat").read_text().splitlines())
        cores = [[int(field) for field in fields[1:9]] for fields in lines if fields[0] in ours]
        return sum(map(sum, cores)), sum(core[3] + core[4] for core in cores)

    total, idle = ticks()
    time.sleep(0.2)
    total_after, idle_after = ticks()
    return 1 - (idle_after - idle) / (total_after - total) if total_after > total else 0


@contextlib.contextmanager
def gpu_to_itself() -> Iterator[None]:
    """Keeps the other compiling processes off the GPU, where they would mislead an autotuner."""
    with open(os.environ[LOCK_VARIABLE], "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def agrees(found: Timing, expected: Timing, has_halves: bool) -> bool:
    """Whether two peers computed the same thing. It is loose, as compilers skip intermediate roundings."""
    if [sample.shape for sample in found.samples] != [sample.shape for sample in expected.samples]:
        return False
    for ours, theirs in zip(found.samples, expected.samples, strict=True):
        finite = np.isfinite(theirs)
        error = np.linalg.norm(ours[finite] - theirs[finite])
        bound = (5e-2 if has_halves else 1e-3) * np.linalg.norm(theirs[finite])
        if not (error <= bound and np.array_equal(ours[~finite], theirs[~finite], equal_nan=True)):
            return False
    return True
