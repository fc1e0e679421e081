"""What a process does for one case: it compiles and checks its engines, and later times them."""

import contextlib
import importlib
import importlib.metadata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch

from .. import cores, method
from . import cases, engines, timing
from .cases import CASES, Inputs, Layer
from .report import Engines


@dataclass(frozen=True)
class Job:
    case: str
    engines: Sequence[str]
    device: str

    def inputs(self) -> Inputs:
        return CASES[self.case].inputs(self.device, is_small=self.device == "cpu")


@dataclass
class Outcome:
    machine: str = ""
    versions: list[str] = field(default_factory=list)
    kernels: Engines = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)

    @contextlib.contextmanager
    def attempt(self, *place: str) -> Iterator[None]:
        # A compiler's exceptions often cannot be pickled, so only their text goes back.
        try:
            yield
        except Exception as error:
            self.errors.append(f"{', '.join(place)}: {type(error).__name__}: {str(error)[:600]}")


# The modes that gave the right answer, by engine and name.
_ready: dict[tuple[str, str], Layer] = {}


@contextlib.contextmanager
def _alone(device: str) -> Iterator[None]:
    with method.gpu_to_itself(device):
        try:
            yield
            torch.get_device_module(device).synchronize()
        finally:
            torch.cuda.empty_cache()


def _check(job: Job, layers: dict[tuple[str, str], Layer], inputs: Inputs, outcome: Outcome) -> None:
    expected = cases.step(CASES[job.case].layer, inputs.copy(torch.float32))
    for key, layer in layers.items():
        with outcome.attempt(job.case, *key):
            cases.check(cases.step(layer, inputs.copy()), expected)
            _ready[key] = layer


def prepare(job: Job) -> Outcome:
    case, outcome = CASES[job.case], Outcome()
    outcome.versions.append(importlib.import_module("..torch_peer", __package__).start(job.device))
    outcome.machine = torch.cuda.get_device_name() if job.device == "cuda" else cores.describe()
    # This loads PyTorch's own kernels before any other process has to wait for that.
    results = cases.step(case.layer, case.inputs(job.device, is_small=True).copy(torch.float32))
    cases.check(results, results)
    with _alone(job.device):
        inputs = job.inputs()
    compiled = {}
    for engine in job.engines:
        with outcome.attempt(job.case, engine):
            for name, layer in engines.modes(engine, case.layer).items():
                with outcome.attempt(job.case, engine, name):
                    cases.step(layer, inputs.copy())
                    compiled[engine, name] = layer
                torch.cuda.empty_cache()
            if engine == "liger":
                outcome.versions.append(f"Liger-Kernel {importlib.metadata.version('liger-kernel')}")
    with _alone(job.device):
        _check(job, compiled, inputs, outcome)
        del inputs
    timing.start(job.device)
    return outcome


def _time(job: Job, outcome: Outcome) -> None:
    inputs = job.inputs()
    for (engine, name), layer in _ready.items():
        with outcome.attempt(job.case, engine, name):
            kernels = timing.kernels(layer, inputs, job.device)
            outcome.kernels.setdefault(engine, {})[name] = kernels


def measure(job: Job) -> Outcome:
    outcome = Outcome()
    with outcome.attempt(job.case, *job.engines), _alone(job.device):
        _time(job, outcome)
    return outcome
