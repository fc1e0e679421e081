"""Eager PyTorch, torch.compile, and PyTorch's own measurement of the copy limit."""

import functools
import os
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch._inductor.runtime.benchmarking import benchmarker
from torch.fx.experimental.proxy_tensor import make_fx

from . import method
from .workloads import DTYPES, Input, Workload, called_names, sample_step

Function = Callable[..., Sequence[torch.Tensor]]

MODES = {"compile": "default", "autotune": "max-autotune-no-cudagraphs"}


def start(device: str) -> str:
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch._dynamo.config.recompile_limit = 1024
    if device == "cuda":
        measure = benchmarker.benchmark

        def measure_alone(*args: Any, **kwargs: Any) -> float:
            with method.gpu_to_itself():
                return float(measure(*args, **kwargs))

        benchmarker.benchmark = measure_alone  # type: ignore[method-assign]
    return f"PyTorch {torch.__version__}"


def grad(y: Any, sources: Any, seed: Any = None) -> tuple[torch.Tensor, ...]:
    return torch.autograd.grad(y, sources, seed, retain_graph=True, materialize_grads=True)


class CpuAten:
    """`torch.ops.aten`, where the CPU's kernels take the same calls as the GPU's."""

    def __getattr__(self, name: str) -> Any:
        return getattr(torch.ops.aten, name)

    @staticmethod
    def native_layer_norm_backward(*arguments: Any) -> tuple[torch.Tensor, ...]:
        # The CPU's kernel wants the parameters in the dtype of the saved statistics.
        *first, rstd, weight, bias, wanted = arguments
        backward = torch.ops.aten.native_layer_norm_backward
        dx, dw, db = backward(*first, rstd, weight.to(rstd.dtype), bias.to(rstd.dtype), wanted)
        return dx, dw.to(weight.dtype), db.to(bias.dtype)


def vocabulary(text: str, device: str) -> dict[str, Any]:
    names: dict[str, Any] = {ours: getattr(torch, theirs) for ours, theirs in DTYPES.items()}
    for name in called_names(text):
        if function := getattr(F, name, None) or getattr(torch, name, None):
            is_source = name in ("arange", "zeros", "ones", "full")
            names[name] = functools.partial(function, device=device) if is_source else function
    ours = {"grad": grad, "cast": lambda x, dtype: x.to(dtype), "expand": lambda x, shape: x.expand(shape)}
    return names | ours | {"torch": torch, "F": F, "aten": CpuAten() if device == "cpu" else torch.ops.aten}


def allocate(tensor: Input, device: str) -> torch.Tensor:
    order = list(range(len(tensor.shape)))
    if "channels_last" in tensor.layout:
        order.append(order.pop(1))
    if "transposed" in tensor.layout:
        order.append(order.pop(-2))
    offset = int("misaligned" in tensor.layout)
    storage = torch.empty(tensor.count + offset, dtype=getattr(torch, tensor.dtype), device=device)
    stored = storage[offset:].view([tensor.shape[axis] for axis in order])
    return stored.permute([order.index(axis) for axis in range(len(order))])


def make(tensor: Input, device: str) -> torch.Tensor:
    result = allocate(tensor, device)
    tile = torch.from_numpy(tensor.tile()).to(device, result.dtype)
    return result.copy_(tile.repeat(-(-tensor.count // len(tile)))[: tensor.count].view(tensor.shape))


def without_dead_forward(function: Function, examples: Sequence[torch.Tensor]) -> Function:
    """Traces a program that takes gradients, and drops the forward operations that they do not need."""

    def differentiable(*inputs: torch.Tensor) -> list[torch.Tensor]:
        outputs = function(*(x.detach().requires_grad_(x.is_floating_point()) for x in inputs))
        return [(y[0] if isinstance(y, tuple) else y).detach() for y in outputs]

    module = make_fx(differentiable, tracing_mode="fake")(*examples)
    for node in module.graph.nodes:
        if node.target in (torch.ops.aten.detach.default, torch.ops.aten.alias.default):
            node.replace_all_uses_with(node.args[0])
    module.graph.eliminate_dead_code()
    module.recompile()
    traced: Function = module.forward
    return traced


def prepare(peer: str, workload: Workload, device: str) -> Function:
    text = workload.eager if peer == "eager" else workload.program
    function: Function = workload.function(text, vocabulary(text, device))
    if "grad" in called_names(text):
        function = without_dead_forward(function, [allocate(tensor, device) for tensor in workload.inputs])
    if peer != "eager":
        # `fullgraph` makes anything that would fall back to eager an error.
        function = torch.compile(function, mode=MODES[peer], dynamic=False, fullgraph=True)
        with method.gpu_to_itself():
            inputs = [make(tensor, device) for tensor in workload.inputs]
            torch.get_device_module(device).synchronize()
        function(*inputs)
        del inputs
        torch.cuda.empty_cache()
    return function


def replay(function: Callable[..., object], sets: Sequence[Sequence[torch.Tensor]]) -> float:
    """The microseconds of one call on a GPU: the median replay of a graph with a call for each set."""
    function(*sets[0])
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    # Not `torch.cuda.graph`, which may run Python's garbage collector: that takes longer than the rest.
    with torch.cuda.stream(stream):
        graph.capture_begin()
        # Keeping the outputs gives each call memory of its own.
        outputs = [function(*inputs) for inputs in sets]
        graph.capture_end()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(14)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    del outputs
    times = [start.elapsed_time(end) for start, end in zip(events[2:], events[3:], strict=False)]
    return float(statistics.median(times)) * 1e3 / len(sets)


def measure(function: Function, workload: Workload, device: str, size: int) -> method.Timing:
    inputs = [make(tensor, device) for tensor in workload.inputs]
    samples = [y.flatten()[:: sample_step(y.numel())].double().cpu().numpy() for y in function(*inputs)]
    if device == "cpu":
        return method.Timing(method.best_call(lambda: function(*inputs)), samples)
    sets = [
        [allocate(tensor, device).copy_(x) for tensor, x in zip(workload.inputs, inputs, strict=True)]
        for _ in range(method.gpu_sets(size))
    ]
    microseconds = replay(function, sets)
    del sets
    torch.cuda.empty_cache()
    return method.Timing(microseconds, samples)


def copy_limit(device: str, size: int) -> float:
    """The microseconds of the faster of a copy and an elementwise kernel that move `size` bytes."""
    count = 1 if device == "cpu" else method.gpu_sets(size)
    sets = [
        (torch.randn(size // 8, device=device), torch.empty(size // 8, device=device)) for _ in range(count)
    ]
    ways: list[Callable[..., object]] = [lambda x, y: y.copy_(x), lambda x, y: torch.neg(x, out=y)]
    if device == "cpu":
        return min(method.best_call(functools.partial(way, *sets[0])) for way in ways)
    return min(replay(way, sets) for way in ways)
