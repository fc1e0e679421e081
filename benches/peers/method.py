"""The rules of timing and checking that every peer shares."""

import contextlib
import fcntl
import math
import os
import resource
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# Spares the peers their page faults: freed memory is kept, in huge pages.
MALLOC_TUNING = (
    "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184:"
    "glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1"
)

MOST_WARM_UPS = 8

# A shared machine's memory has spells of up to this many times its usual speed, which a few turns may miss.
DRIFT = 2.0
LEAST_TURNS = 3

LOCK_VARIABLE = "PEERS_GPU_LOCK"

# Evenly spaced elements of each output.
Samples = list[NDArray[np.float64]]


@dataclass(frozen=True)
class Timing:
    microseconds: float
    samples: Samples


@dataclass(frozen=True)
class Effort:
    """On a CPU, calls go on until there are `calls` and they have taken `seconds`, or else until `limit`."""

    calls: int = 5
    seconds: float = 0.2
    limit: float = math.inf

    def best_call(self, call: Callable[[], object]) -> float:
        """The microseconds of the fastest. The caller has warmed it up."""
        times: list[float] = []
        warm_ups = 0
        while (len(times) < self.calls or sum(times) < self.seconds) and sum(times) < self.limit:
            size, start = _peak_mebibytes(), time.perf_counter()
            call()
            seconds = time.perf_counter() - start
            # The heap may take some calls to reach its size, and those pay for page faults.
            if _peak_mebibytes() > size + 1 and warm_ups < MOST_WARM_UPS:
                warm_ups += 1
            else:
                times.append(seconds)
        return min(times) * 1e6


def is_settled(turns: int, ours: float, peers: list[float]) -> bool:
    """Whether hotfuse or the best peer, after some turns each, leads by more than drift explains."""
    return turns >= LEAST_TURNS and not (peers and 1 / DRIFT < ours / min(peers) < DRIFT)


def _peak_mebibytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


@dataclass(frozen=True)
class Setting:
    """Where the peers run, and how long they are timed."""

    device: str
    cpus: tuple[int, ...]
    effort: Effort = Effort()
    compile_seconds: int = 600
    # Whether PyTorch must give the same bits in every run, as hotfuse does.
    repeatable: bool = False


def gpu_sets(size: int) -> int:
    """How many sets of inputs and outputs a GPU cycles through, so that its L2 cache cannot serve them."""
    return min(max(6, math.ceil(600e6 / max(size, 1))), 256)


@contextlib.contextmanager
def gpu_to_itself(device: str) -> Iterator[None]:
    """Keeps the other compiling processes off the GPU, where they would mislead an autotuner."""
    with contextlib.ExitStack() as stack:
        if device == "cuda":
            fcntl.flock(stack.enter_context(open(os.environ[LOCK_VARIABLE], "w")), fcntl.LOCK_EX)
        yield


def agrees(found: Samples, expected: Samples, has_halves: bool) -> bool:
    """Whether two peers computed the same thing. It is loose, as compilers skip intermediate roundings."""
    if [sample.shape for sample in found] != [sample.shape for sample in expected]:
        return False
    for ours, theirs in zip(found, expected, strict=True):
        finite = np.isfinite(theirs)
        error = np.linalg.norm(ours[finite] - theirs[finite])
        bound = (5e-2 if has_halves else 1e-3) * np.linalg.norm(theirs[finite])
        if not (error <= bound and np.array_equal(ours[~finite], theirs[~finite], equal_nan=True)):
            return False
    return True


def is_alike(found: Samples, expected: Samples) -> bool:
    """Whether two peers that draw different random numbers have results of one spread."""
    ours, theirs = ([np.abs(sample).mean() for sample in each] for each in (found, expected))
    return len(found) == len(expected) and bool(np.allclose(ours, theirs, rtol=0.2))
