"""The processes that hold the peers. They compile side by side, and are then timed one at a time."""

import contextlib
import dataclasses
import importlib
import itertools
import multiprocessing
import os
import queue
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from types import ModuleType
from typing import Any

import numpy as np

from . import cores, method
from .method import Samples, Setting, Timing
from .workloads import Workload

_START = time.monotonic()

# In a worker: what it has compiled, by peer and workload.
_prepared: dict[tuple[str, str], Any] = {}


def say(message: str) -> None:
    print(f"[{time.monotonic() - _START:4.0f} s] {message}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def environment() -> Iterator[None]:
    """Sets the variables that workers start with."""
    with tempfile.NamedTemporaryFile() as lock:
        os.environ.update(
            {
                "GLIBC_TUNABLES": method.MALLOC_TUNING,
                "OMP_NUM_THREADS": str(len(cores.available())),
                "TORCHINDUCTOR_COMPILE_THREADS": "1",
                "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
                method.LOCK_VARIABLE: lock.name,
            }
        )
        yield


def _framework(peer: str) -> str:
    return "jax_peer" if peer == "xla" else "torch_peer"


def _load(module: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{module}")


def _start(module: str, setting: Setting, heap_bytes: int) -> str:
    """A framework sizes its pool of threads by the CPUs that it starts on. It may then compile on any."""
    framework, everywhere = _load(module), cores.available()
    cores.confine(setting.cpus)
    version: str = framework.start(setting.device)
    if setting.repeatable:
        framework.hold_to_repeatable_bits()
    cores.confine(everywhere)
    # A virtual machine may take seconds to fault a gigabyte in, and now all workers can do that at once.
    np.ones(heap_bytes, np.uint8)
    return version


class _TooSlow(BaseException):
    """Not an `Exception`, which a compiler might catch and go on."""


def _give_up(*_: object) -> None:
    raise _TooSlow


def _prepare(peer: str, workload: Workload, setting: Setting) -> str | None:
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(setting.compile_seconds)
    # A compiler's exceptions often cannot be pickled, so only their text goes back.
    try:
        _prepared[peer, workload.name] = _load(_framework(peer)).prepare(peer, workload, setting.device)
    except _TooSlow:
        return f"it had not compiled after {setting.compile_seconds} s"
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    finally:
        signal.alarm(0)
    return None


def _measure(peer: str, workload: Workload, setting: Setting, size: int) -> Timing:
    cores.confine(setting.cpus)
    prepared = _prepared[peer, workload.name]
    timing: Timing = _load(_framework(peer)).measure(prepared, workload, setting, size)
    return timing


def _spelled_out(workload: Workload, device: str) -> Samples:
    peer = _load("torch_peer")
    function = peer.prepare("eager", dataclasses.replace(workload, eager=workload.program), device)
    samples: Samples = peer.sample(function(*peer.make_inputs(workload, device)))
    return samples


def _copy_limit(setting: Setting, size: int) -> float:
    return float(_load("torch_peer").copy_limit(setting, size))


class Workers:
    """Compiles every workload for every peer, in about `jobs` processes."""

    def __init__(self, peers: Sequence[str], workloads: list[Workload], setting: Setting, jobs: int) -> None:
        self.versions: set[str] = set()
        self.errors: list[str] = []
        self.notes: list[str] = []
        self._peers, self._setting = peers, setting
        largest = max(sum(tensor.bytes for tensor in workload.inputs) for workload in workloads)
        self._heap_bytes = 4 * largest if setting.device == "cpu" else 0
        self._holders: dict[tuple[str, str], ProcessPoolExecutor | str] = {}
        self._processes: list[ProcessPoolExecutor] = []
        # For each workload that has been measured and checked, the peers that ran it.
        self._able: dict[str, list[str]] = {}

        waiting: dict[str, queue.SimpleQueue[tuple[str, Workload]]] = {}
        # The slowest compiles go first, so that the processes finish together.
        jobs_in_order = itertools.product(reversed(peers), workloads)
        for peer, workload in sorted(jobs_in_order, key=lambda job: not job[1].is_list):
            waiting.setdefault(_framework(peer), queue.SimpleQueue()).put((peer, workload))
        compiles = len(workloads) * len({"compile", "autotune"} & set(peers))
        xla = max(1, jobs // 8) if "xla" in peers else 0
        modules = ["jax_peer"] * xla + ["torch_peer"] * max(1, min(jobs - xla // 2, compiles))
        with ThreadPoolExecutor(len(modules)) as threads:
            list(threads.map(lambda module: self._serve(module, waiting[module]), modules))

    def _serve(self, module: str, waiting: queue.SimpleQueue[tuple[str, Workload]]) -> None:
        process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._processes.append(process)
        try:
            self.versions.add(process.submit(_start, module, self._setting, self._heap_bytes).result())
            while True:
                peer, workload = waiting.get_nowait()
                error = process.submit(_prepare, peer, workload, self._setting).result()
                self._holders[peer, workload.name] = error or process
        except queue.Empty:
            pass
        except Exception as error:
            say(f"error: a {module} process failed: {error!r}")

    def _holder(self, peer: str, workload: Workload) -> ProcessPoolExecutor:
        holder = self._holders.get((peer, workload.name), "its process failed")
        if isinstance(holder, str):
            raise RuntimeError(holder)
        return holder

    def measure(self, workload: Workload, size: int = 0) -> dict[str, float]:
        """Each peer's microseconds. A GPU needs the workload's bytes. A peer that is wrong keeps its time."""
        timings: dict[str, Timing] = {}
        for peer in self._able.get(workload.name, self._peers):
            try:
                holder = self._holder(peer, workload)
                timings[peer] = holder.submit(_measure, peer, workload, self._setting, size).result()
            except Exception as error:
                self.errors.append(f"{workload.name}, {peer}: {str(error)[:400]}")
        if "eager" in timings and workload.name not in self._able:
            try:
                self._check(workload, timings)
            except Exception as error:
                self.errors.append(f"{workload.name}: eager cannot run its `program`: {str(error)[:400]}")
        self._able[workload.name] = list(timings)
        return {peer: timing.microseconds for peer, timing in timings.items()}

    def _check(self, workload: Workload, timings: dict[str, Timing]) -> None:
        """The program's own text, run in eager, is the judge. A library call that stands for it may be less
        exact: on a CPU, that for layer norm's gradients sums over the rows in bf16."""
        expected = timings["eager"].samples
        if workload.eager != workload.program:
            holder = self._holder("eager", workload)
            expected = holder.submit(_spelled_out, workload, self._setting.device).result()
        has_halves = any(tensor.dtype.endswith("16") for tensor in workload.inputs)
        for peer, timing in timings.items():
            found = timing.samples
            if (
                method.is_alike(found, expected)
                if workload.draws
                else method.agrees(found, expected, has_halves)
            ):
                continue
            if peer == "eager":
                self.notes.append(f"{workload.name}: eager's library call is inexact; its time still counts")
            else:
                self.errors.append(f"{workload.name}, {peer}: its result differs from eager's")

    def copy_limit(self, workload: Workload, size: int) -> float:
        """PyTorch's microseconds for a copy that moves `size` bytes."""
        return self._holder("eager", workload).submit(_copy_limit, self._setting, size).result()

    def close(self) -> None:
        with ThreadPoolExecutor(len(self._processes)) as threads:
            list(threads.map(ProcessPoolExecutor.shutdown, self._processes))
