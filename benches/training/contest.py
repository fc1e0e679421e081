"""One model under each engine, each in a process of its own."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, field

from .steps import Case, Start
from .workers import Worker

_ROUNDS = 5


@dataclass
class Result:
    """What was measured of one engine."""

    first: Start
    losses: list[float]
    peak_bytes: int
    seconds: list[float] = field(default_factory=list)

    @property
    def step(self) -> float:
        return statistics.median(self.seconds)


class Contest:
    """Compiles side by side with others, and is timed alone."""

    def __init__(self, case: Case) -> None:
        self.case, self.workers, self.results = case, dict[str, Worker](), dict[str, Result]()
        # The first step of each compiler with empty caches.
        self.cold: dict[str, Start] = {}

    def start(self, worker: Worker) -> Start:
        first: Start = worker.call("first")
        losses, peak = worker.call("settle")
        self.results[worker.engine] = Result(first, [first.loss, *losses], peak)
        return first

    def shares(self) -> dict[str, float]:
        """What hotfuse takes of Inductor's time to start, and of its memory."""
        ours, theirs = self.results["hotfuse"], self.results["inductor"]
        shares = {
            "first step, empty caches": self.cold["hotfuse"].seconds / self.cold["inductor"].seconds,
            "first step, warm caches": ours.first.seconds / theirs.first.seconds,
        }
        return shares | ({"peak memory": ours.peak_bytes / theirs.peak_bytes} if theirs.peak_bytes else {})

    def speed_up(self, ours: list[str], peers: list[str]) -> float:
        """The best of some engines over the best of others."""
        mine, theirs = (
            min((self.results[name].step for name in names if name in self.results), default=math.nan)
            for names in (ours, peers)
        )
        return theirs / mine

    def compare(self) -> None:
        steps = 10 if self.case.device == "cuda" else 1
        for _ in range(_ROUNDS):
            for engine, result in self.results.items():
                result.seconds.append(self.workers[engine].call("time", steps))
        print(self.case)
        for engine in filter(self.results.__contains__, self.workers):
            result = self.results[engine]
            # A replay allocates nothing, and a recording's peak is not a step's.
            peak = (
                f"{result.peak_bytes / 1e9:6.3f} GB" if result.peak_bytes and "+" not in engine else " " * 9
            )
            losses = " ".join(f"{loss:.4f}" for loss in result.losses)
            print(f"  {engine:<16}{result.step * 1e3:8.2f} ms{peak}  {losses}")
        if self.cold.keys() & self.results.keys() >= {"hotfuse", "inductor"}:
            shares = "; ".join(f"{name} {share:.3f}" for name, share in self.shares().items())
            print(f"  hotfuse over Inductor: {shares}")
        if "hotfuse" in self.results:
            print(f"  left to PyTorch: {self.workers['hotfuse'].call('left')}")
        # Dropout draws other masks, and later steps drift apart as they do between two of cuDNN's algorithms.
        first = [result.losses[0] for result in self.results.values()]
        if first and not math.isclose(min(first), max(first), rel_tol=1e-2):
            raise AssertionError("the first losses differ")

    def profile(self) -> None:
        for engine in self.results:
            if engine != "eager" and f"{engine}+graphs" not in self.results:
                print(f"{self.case}, {engine}: {self.workers[engine].call('profile')}")
