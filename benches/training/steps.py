"""One model under one compiler, in a process of its own, which times steps when it is asked to."""

from __future__ import annotations

import faulthandler
import multiprocessing
import os
import tempfile
import time
import traceback
from collections import Counter
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import nn

from . import models

# A worker that is still busy after this long prints where it is, and goes on.
_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Case:
    """A model, `resnet` or `gpt`, and the size of its batch."""

    model: str
    batch: int
    device: str

    def __str__(self) -> str:
        return f"{self.model} N={self.batch}"


class Trainer:
    """ResNet-50 in f32 with SGD, or GPT-2's smallest size under bf16 autocast with AdamW."""

    def __init__(self, case: Case, compiler: str, distributed: bool = False) -> None:
        torch.manual_seed(0)
        self.case = case
        self.optimizer: torch.optim.Optimizer
        model: nn.Module
        if case.model == "resnet":
            model, self.batch = (
                models.Classifier().to(case.device),
                models.images(case.batch, 224, case.device),
            )
            self.optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
        else:
            with torch.device(case.device):
                model = models.Gpt(words=50304, length=1024, width=768, heads=12, layers=12)
            self.batch = models.text(case.batch, 1024, 50304, case.device)
            self.optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
        if distributed:
            model = nn.parallel.DistributedDataParallel(model)
        self.model: Any = (
            model if compiler == "eager" else torch.compile(model, backend=compiler, dynamic=False)
        )

    def step(self) -> torch.Tensor:
        self.optimizer.zero_grad()
        with torch.autocast(self.case.device, torch.bfloat16, enabled=self.case.model == "gpt"):
            loss: torch.Tensor = self.model(*self.batch)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def wait(self) -> float:
        if self.case.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def first(self) -> tuple[float, list[float]]:
        """The first step's seconds, and the first three losses."""
        start = self.wait()
        losses = [self.step().item()]
        seconds = self.wait() - start
        return seconds, losses + [self.step().item() for _ in range(2)]

    def time(self, steps: int) -> float:
        """The seconds of one step."""
        self.step()
        start = self.wait()
        for _ in range(steps):
            self.step()
        return (self.wait() - start) / steps

    def profile(self) -> str:
        """One step's kernels on the GPU, and its operations on the host."""
        with torch.profiler.profile() as profiler:
            self.time(1)
        times, counts, host = Counter[str](), Counter[str](), Counter[str]()
        for event in profiler.events():
            if event.device_type.name != "CUDA":
                host[event.name] += event.self_cpu_time_total / 2
            elif not event.is_user_annotation:
                times[event.name] += event.device_time / 2
                counts[event.name] += 1
        lines = [f"{counts.total() // 2} kernels keep the GPU busy for {times.total() / 1e3:.2f} ms"]
        lines += [f"  {us:7.0f} us {counts[name] // 2:4} x {name[:90]}" for name, us in times.most_common(10)]
        lines += ["  host: " + ", ".join(f"{name[:36]} {us:.0f}" for name, us in host.most_common(10))]
        return "\n".join(lines)


def use_empty_caches(folder: str) -> None:
    """So that a first step compiles all that it needs."""
    for variable in ["HOTFUSE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"]:
        os.environ[variable] = os.path.join(folder, variable)


def _serve(pipe: Connection, case: Case) -> None:
    trainers: dict[str, Trainer] = {}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        use_empty_caches(folder)
        while request := pipe.recv():
            compiler, method, args = request
            faulthandler.dump_traceback_later(_PATIENCE_SECONDS * (3 if compiler == "inductor" else 1))
            try:
                if compiler not in trainers:
                    trainers[compiler] = Trainer(case, compiler)
                pipe.send(getattr(trainers[compiler], method)(*args))
            except Exception:
                pipe.send(RuntimeError(f"{case}, {compiler}:\n{traceback.format_exc()}"))
            faulthandler.cancel_dump_traceback_later()


class Worker:
    """Calls the methods of a case's trainers in another process."""

    def __init__(self, case: Case) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, case))
        self._process.start()
        theirs.close()

    def call(self, compiler: str, method: str, *args: object) -> Any:
        self._pipe.send((compiler, method, args))
        result = self._pipe.recv()
        if isinstance(result, Exception):
            raise result
        return result

    def stop(self) -> None:
        """Asks the process to end. Python waits for it at exit."""
        if self._process.is_alive():
            self._pipe.send(None)
