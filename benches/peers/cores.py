"""The processor: what it is, which of its cores an engine gets, and whether others are using them."""

import contextlib
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path


def _sharing_a_core(cpu: int) -> list[int]:
    try:
        text = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
    except OSError:
        return [cpu]
    spans = [[int(end) for end in span.split("-")] for span in text.split(",")]
    return [sibling for span in spans for sibling in range(span[0], span[-1] + 1)]


def available() -> list[int]:
    """This process's CPUs. Those that are a second thread of a core come last."""
    return sorted(os.sched_getaffinity(0), key=lambda cpu: (_sharing_a_core(cpu).index(cpu), cpu))


def describe() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpus = available()
    cores = {min(_sharing_a_core(cpu)) for cpu in cpus}
    return f"{model[1] if model else os.uname().machine}, {len(cpus)} threads on {len(cores)} cores"


def confine(cpus: Iterable[int]) -> None:
    """Moves every thread of this process."""
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cpus)


def _ticks() -> tuple[int, int]:
    """All the time of this process's CPUs so far, and the idle part."""
    ours = {f"cpu{cpu}" for cpu in os.sched_getaffinity(0)}
    lines = map(str.split, Path("/proc/stat").read_text().splitlines())
    cpus = [[int(field) for field in fields[1:9]] for fields in lines if fields[0] in ours]
    return sum(map(sum, cpus)), sum(cpu[3] + cpu[4] for cpu in cpus)


def are_busy() -> bool:
    """Whether others use them. OpenMP's threads spin at barriers, so that slows PyTorch most of all."""
    for _ in range(2):
        total, idle = _ticks()
        time.sleep(0.1)
        total_after, idle_after = _ticks()
        if idle_after - idle >= 0.75 * (total_after - total):
            return False
    return True
