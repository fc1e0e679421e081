"""The host's cost of one small call: three operations on 1,024 values, and a layer with its gradient."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

import hotfuse as hf

_CALLS, _ROUNDS = 2000, 9


def _chain(x: Any, y: Any) -> Any:
    return (x * y + 1).relu()


def _layer_norm(x: Any, weight: Any) -> Any:
    return torch.nn.functional.layer_norm(x, weight.shape, weight)


def _with_gradient(layer: Callable[..., Any], seed: torch.Tensor) -> Callable[..., Any]:
    return lambda x, weight: torch.autograd.grad(layer(x, weight), (x, weight), seed)[1]


def prepare(device: str, compilers: list[str]) -> Callable[[], None]:
    """Compiles and checks, and returns what measures."""
    x, y = torch.randn(2, 1024, device=device)
    functions: dict[str, Callable[..., Any]] = {"eager": _chain, "@hf.fuse": hf.fuse(_chain)}
    functions |= {f"torch.compile, {name}": torch.compile(_chain, backend=name) for name in compilers}
    for function in functions.values():
        torch.testing.assert_close(function(x, y), _chain(x, y))
    leaves = [torch.randn(shape, device=device, requires_grad=True) for shape in [(4, 256), (256,)]]
    pairs: dict[str, Callable[..., Any]] = {}
    layers: dict[str, Callable[..., Any]] = {"mul": torch.mul, "layer_norm": _layer_norm}
    for name, layer in layers.items():
        eager, fused = (_with_gradient(each, torch.ones_like(leaves[0])) for each in (layer, hf.fuse(layer)))
        torch.testing.assert_close(fused(*leaves), eager(*leaves))
        pairs |= {f"{name}, eager": eager, f"{name}, @hf.fuse": fused}

    def measure() -> None:
        _measure("small call", functions, x, y)
        _measure("both passes", pairs, *leaves)

    return measure


def _measure(title: str, functions: dict[str, Callable[..., Any]], x: torch.Tensor, y: torch.Tensor) -> None:
    """Prints microseconds a call, as the median of rounds that take turns."""
    rounds: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(_ROUNDS):
        for name, function in functions.items():
            start = time.perf_counter()
            for _ in range(_CALLS):
                result = function(x, y)
            result.cpu()
            rounds[name].append((time.perf_counter() - start) / _CALLS * 1e6)
    for name, times in rounds.items():
        print(f"{title:<12}{name:<24}{statistics.median(times):6.1f} us")
