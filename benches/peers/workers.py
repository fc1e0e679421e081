"""The processes that hold the peers. They compile side by side, and are then timed one at a time."""

import importlib
import multiprocessing
import queue
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from types import ModuleType
from typing import Any

from .method import Timing
from .workloads import Workload

# In a worker: what it has compiled, by peer and workload.
_prepared: dict[tuple[str, str], Any] = {}


def framework(peer: str) -> str:
    return "jax_peer" if peer == "xla" else "torch_peer"


def _load(module: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{module}")


def _start(module: str, device: str) -> str:
    return str(_load(module).start(device))


def _prepare(peer: str, workload: Workload, device: str) -> str | None:
    # A compiler's exceptions often cannot be pickled, so only their text goes back.
    try:
        _prepared[peer, workload.name] = _load(framework(peer)).prepare(peer, workload, device)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def _measure(peer: str, workload: Workload, device: str, size: int) -> Timing:
    timing: Timing = _load(framework(peer)).measure(
        _prepared.pop((peer, workload.name)), workload, device, size
    )
    return timing


def _copy_limit(device: str, size: int) -> float:
    return float(_load("torch_peer").copy_limit(device, size))


class Workers:
    """Compiles every workload for every peer, in about `jobs` processes."""

    def __init__(self, peers: Sequence[str], workloads: Iterable[Workload], device: str, jobs: int) -> None:
        self.device = device
        self.versions: set[str] = set()
        self._holders: dict[tuple[str, str], ProcessPoolExecutor | str] = {}
        self._processes: list[ProcessPoolExecutor] = []

        waiting: dict[str, queue.SimpleQueue[tuple[str, Workload]]] = {}
        workloads = list(workloads)
        # The slowest compiles go first, so that the processes finish together.
        for peer in reversed(peers):
            for workload in workloads:
                waiting.setdefault(framework(peer), queue.SimpleQueue()).put((peer, workload))
        compiles = len(workloads) * len({"compile", "autotune"} & set(peers))
        xla = max(1, jobs // 8) if "xla" in peers else 0
        modules = ["jax_peer"] * xla + ["torch_peer"] * max(1, min(jobs - xla // 2, compiles))
        with ThreadPoolExecutor(len(modules)) as threads:
            list(threads.map(lambda module: self._serve(module, waiting[module]), modules))

    def _serve(self, module: str, waiting: queue.SimpleQueue[tuple[str, Workload]]) -> None:
        process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._processes.append(process)
        try:
            self.versions.add(process.submit(_start, module, self.device).result())
            while True:
                peer, workload = waiting.get_nowait()
                error = process.submit(_prepare, peer, workload, self.device).result()
                self._holders[peer, workload.name] = error or process
        except queue.Empty:
            pass
        except Exception as error:
            print(f"error: a {module} process failed: {error!r}", file=sys.stderr)

    def _holder(self, peer: str, workload: Workload) -> ProcessPoolExecutor:
        holder = self._holders.get((peer, workload.name), "its process failed")
        if isinstance(holder, str):
            raise RuntimeError(holder)
        return holder

    def measure(self, peer: str, workload: Workload, size: int) -> Timing:
        return self._holder(peer, workload).submit(_measure, peer, workload, self.device, size).result()

    def copy_limit(self, workload: Workload, size: int) -> float:
        return self._holder("eager", workload).submit(_copy_limit, self.device, size).result()

    def close(self) -> None:
        with ThreadPoolExecutor(len(self._processes)) as threads:
            list(threads.map(ProcessPoolExecutor.shutdown, self._processes))
