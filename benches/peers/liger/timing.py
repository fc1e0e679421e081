"""The time of a step's kernels, from PyTorch's profiler.

A CUDA graph cannot hold Liger's cross entropy, which waits for the device. So no engine is charged for
the gaps between its kernels, and each is charged for its copies and fills.
"""

import math
import statistics
import time
from collections.abc import Sequence

import torch
from torch.profiler import ProfilerActivity, profile

from .cases import Inputs, Layer, step
from .report import Kernel

STEPS = 7

# The profiler drops a kernel that the device's clock puts outside its window. Each try waits longer, in
# seconds, at both ends.
MARGINS = (0.005, 0.05, 0.5)


def medians(launches: Sequence[Kernel], steps: int) -> list[Kernel] | None:
    """One step's kernels with their median times, or None unless every step launched the same ones."""
    count, names = len(launches) // steps, [name for name, _ in launches]
    if not count or names != names[:count] * steps:
        return None
    return [(names[at], statistics.median(us for _, us in launches[at::count])) for at in range(count)]


def without_overlap(spans: Sequence[tuple[str, float, float]]) -> list[Kernel]:
    """A kernel may start early and wait for the one before it, so each counts from the latest end so far."""
    found, latest = [], -math.inf
    for name, begin, end in sorted(spans, key=lambda span: span[1]):
        found.append((name, max(end - max(begin, latest), 0.0)))
        latest = max(latest, end)
    return found


def _launches(layer: Layer, sets: Sequence[Inputs], margin: float) -> list[Kernel]:
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        time.sleep(margin)
        for inputs in sets:
            step(layer, inputs)
        torch.cuda.synchronize()
        time.sleep(margin)
    # An annotation, such as torch.compile's, spans kernels that are events themselves.
    events = [e for e in profiler.events() if e.device_type.name == "CUDA" and not e.is_user_annotation]
    return without_overlap([(event.name, event.time_range.start, event.time_range.end) for event in events])


def start(device: str) -> None:
    """Loads the profiler, which takes seconds."""
    if device == "cuda":
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            torch.ones(1, device=device).item()
        profiler.events()


def kernels(layer: Layer, inputs: Inputs, device: str) -> list[Kernel]:
    """Each step gets inputs of its own, which no engine has overwritten and no cache holds."""
    if device == "cpu":
        copy, begin = inputs.copy(), time.perf_counter()
        step(layer, copy)
        return [("the whole step", (time.perf_counter() - begin) * 1e6)]
    for margin in MARGINS:
        launches = _launches(layer, [inputs.copy() for _ in range(STEPS)], margin)
        if found := medians(launches, STEPS):
            return found
    raise RuntimeError(f"the profiler saw {len(launches)} kernels, which are not {STEPS} equal steps")
