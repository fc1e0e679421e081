"""The steps of one model under one engine, and their times."""

from __future__ import annotations

import abc
import functools
import gc
import logging
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch._dynamo.utils import counters

from . import zoo

DECODE = "decode"


@dataclass(frozen=True)
class Case:
    """A model of the zoo, or `decode`. Its batch is divided by `part`."""

    model: str
    device: str
    part: int

    def __str__(self) -> str:
        return self.model


@dataclass(frozen=True)
class Start:
    """A first step."""

    seconds: float
    loss: float
    # How many graphs came from AOTAutograd's cache, and how many there are.
    loaded: int
    graphs: int

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.loaded} of {self.graphs} graphs from the cache"


def _compiled(model: nn.Module, engine: str) -> Any:
    """An engine is `eager` or a back end, which `+graphs` puts in the mode `reduce-overhead`."""
    backend, _, graphs = engine.partition("+")
    mode = "reduce-overhead" if graphs else None
    return model if backend == "eager" else torch.compile(model, backend=backend, mode=mode, dynamic=False)


class _Left(logging.Handler):
    """Counts what hotfuse's log says that it left to PyTorch."""

    def __init__(self) -> None:
        super().__init__()
        self.counts = Counter[str]()

    def emit(self, record: logging.LogRecord) -> None:
        self.counts += getattr(record, "left", None) or Counter(
            [] if hasattr(record, "left") else [record.getMessage()]
        )


class Stepper(abc.ABC):
    """Something that takes one step after another."""

    model: nn.Module

    def __init__(self, case: Case, engine: str) -> None:
        torch.manual_seed(0)
        self.case, self._engine, self._left = case, engine, _Left()
        logging.getLogger("hotfuse").addHandler(self._left)
        logging.getLogger("hotfuse").setLevel(logging.INFO)

    @abc.abstractmethod
    def step(self) -> torch.Tensor:
        """Gives a number that all engines should agree on."""

    @functools.cached_property
    def run(self) -> Any:
        """The model under its engine. The first step pays for this, since a back end is imported here."""
        return _compiled(self.model, self._engine)

    def mark_step(self) -> None:
        """Only CUDA graphs need this, and it imports all of Inductor."""
        if self._engine.endswith("+graphs"):
            torch.compiler.cudagraph_mark_step_begin()

    def wait(self) -> float:
        if self.case.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def first(self) -> Start:
        """Takes the first step."""
        start = self.wait()
        loss = self.step().item()
        loaded = counters["aot_autograd"]["autograd_cache_hit"]
        return Start(self.wait() - start, loss, loaded, counters["aot_autograd"]["total"])

    def settle(self) -> tuple[list[float], int]:
        """The losses of the next three steps, and the most bytes that the first of those held."""
        peak = 0
        if self.case.device == "cuda":
            gc.collect()
            torch.cuda.reset_peak_memory_stats()
        losses = [self.step().item()]
        if self.case.device == "cuda":
            peak = torch.cuda.max_memory_allocated()
        losses += [self.step().item() for _ in range(2)]
        torch.cuda.empty_cache()
        return losses, peak

    def time(self, steps: int) -> float:
        """The seconds of one step."""
        self.step()
        start = self.wait()
        for _ in range(steps):
            self.step()
        seconds = (self.wait() - start) / steps
        # The other engines need the GPU's memory.
        torch.cuda.empty_cache()
        return seconds

    def left(self) -> str:
        """What hotfuse left to PyTorch."""
        return ", ".join(f"{count} {name}" for name, count in self._left.counts.most_common())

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
        fused = sum(us for name, us in times.items() if name.startswith(("hotfuse_", "triton_")))
        lines = [
            f"{counts.total() // 2} kernels take {times.total() / 1e3:.2f} ms, fused ones {fused / 1e3:.2f}"
        ]
        lines += [
            f"  {us:7.0f} us {counts[name] // 2:4} x {name[:110]}" for name, us in times.most_common(30)
        ]
        lines += ["  host: " + ", ".join(f"{name[:48]} {us:.0f}" for name, us in host.most_common(12))]
        return "\n".join(lines)


class Trainer(Stepper):
    """Training with PyTorch's fused AdamW, under bf16 autocast on a GPU and in f32 on a CPU."""

    def __init__(self, case: Case, engine: str, distributed: bool = False) -> None:
        super().__init__(case, engine)
        self.task = zoo.TASKS[case.model](case.device, case.part)
        model = self.task.model.train()
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
        self.model = nn.parallel.DistributedDataParallel(model) if distributed else model

    def step(self) -> torch.Tensor:
        self.optimizer.zero_grad()
        self.mark_step()
        with torch.autocast(self.case.device, torch.bfloat16, enabled=self.case.device == "cuda"):
            loss = self.task.loss(self.run)
        loss.backward()
        self.optimizer.step()
        return loss.detach()


class Decoder(Stepper):
    """One token for each of 8 sequences from Qwen3 in bf16, with a static cache of 1,024 positions."""

    def __init__(self, case: Case, engine: str) -> None:
        import transformers

        super().__init__(case, engine)
        model = zoo.small_qwen3(max(1, 8 // case.part)).to(case.device, torch.bfloat16).eval()
        self.cache = transformers.StaticCache(model.config, max_cache_len=1024)
        prompt = torch.randint(model.config.vocab_size, (8, 16)).to(case.device)
        self.token, self.model = prompt[:, -1:].clone(), model
        with torch.no_grad():
            model(prompt, past_key_values=self.cache)

    @torch.no_grad()
    def step(self) -> torch.Tensor:
        self.mark_step()
        logits: torch.Tensor = self.run(self.token, past_key_values=self.cache).logits
        self.token.copy_(logits.argmax(-1))
        return logits.amax().float()


def stepper(case: Case, engine: str) -> Stepper:
    """What runs a case."""
    return Decoder(case, engine) if case.model == DECODE else Trainer(case, engine)
