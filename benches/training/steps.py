"""Training steps of one model under one compiler, and their times."""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torchvision.models import resnet  # type: ignore[import-untyped]

from . import models


@dataclass(frozen=True)
class Case:
    """A model, `resnet` or `gpt`, and the size of its batch."""

    model: str
    batch: int
    device: str
    small: bool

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
            network = resnet.ResNet(resnet.Bottleneck, [1, 1, 1, 1]) if case.small else resnet.resnet50()
            model = models.Classifier(network).to(case.device)
            self.batch = models.images(case.batch, 64 if case.small else 224, case.device)
            self.optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
        else:
            words, length, heads, layers = (64, 16, 1, 1) if case.small else (50304, 1024, 12, 12)
            with torch.device(case.device):
                model = models.Gpt(words, length, 64 * heads, heads, layers)
            self.batch = models.text(case.batch, length, words, case.device)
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
