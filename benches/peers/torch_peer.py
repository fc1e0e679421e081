"""What runs on PyTorch's tensors: eager, torch.compile, hotfuse's Python package, and a plain copy."""

import ast
import functools
import importlib
import os
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch._inductor import cpu_vec_isa
from torch._inductor.runtime.benchmarking import benchmarker
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._device import _device_constructors

from . import method
from .workloads import DTYPES, Input, Workload, called_names, sample_step

Function = Callable[..., Sequence[torch.Tensor]]

MODES = {"compile": "default", "autotune": "max-autotune-no-cudagraphs"}


def skip_instruction_set_trials() -> None:
    """Inductor tries each set in a new Python that imports PyTorch, one process at a time, which can take
    minutes. It chooses the same set without that, and code that cannot load is still an error."""
    torch._inductor.config.cpp.vec_isa_ok = True
    cpu_vec_isa.VecISA._avx_py_load = ""


def hold_to_repeatable_bits() -> None:
    torch.use_deterministic_algorithms(True)
    # That mode would otherwise fill each new tensor, which no result here needs.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


def start(device: str) -> str:
    threads = len(os.sched_getaffinity(0))
    torch.set_num_threads(threads)
    os.environ["HOTFUSE_THREADS"] = str(threads)
    os.environ.setdefault("HOTFUSE_TUNE", "off")
    torch._dynamo.config.recompile_limit = 1024
    # Inductor writes the count into its code, and this puts it into its cache's keys too.
    torch._inductor.config.cpp.threads = threads
    skip_instruction_set_trials()
    if device == "cuda":
        measure = benchmarker.benchmark

        def measure_alone(*args: Any, **kwargs: Any) -> float:
            with method.gpu_to_itself(device):
                return float(measure(*args, **kwargs))

        benchmarker.benchmark = measure_alone  # type: ignore[method-assign]
        return f"PyTorch {torch.__version__}"
    eager, compiled = torch.backends.cpu.get_cpu_capability(), cpu_vec_isa.pick_vec_isa()
    return f"PyTorch {torch.__version__} (eager uses {eager}, and torch.compile {compiled})"


def grad(y: Any, sources: Any, seed: Any = None) -> tuple[torch.Tensor, ...]:
    return torch.autograd.grad(y, sources, seed, retain_graph=True, materialize_grads=True)


def detach(x: torch.Tensor) -> torch.Tensor:
    """No gradient flows through it, but it can be the source of one."""
    return x.detach().requires_grad_(x.is_floating_point())


def linear_recurrence(x: torch.Tensor, factor: torch.Tensor, dim: int) -> torch.Tensor:
    """The plain loop, by which a workload's quicker spelling is judged."""
    states = [torch.zeros_like(x.select(dim, 0))]
    for term, scale in zip(x.unbind(dim), factor.expand_as(x).unbind(dim), strict=True):
        states.append(scale * states[-1] + term)
    return torch.stack(states[1:], dim)


def stochastic_round(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """As optimizers spell it for f32 values, by adding random bits below those that bf16 keeps."""
    if (x.dtype, dtype) != (torch.float32, torch.bfloat16):
        raise NotImplementedError(f"PyTorch has no stochastic rounding from {x.dtype} to {dtype}")
    bits = x.view(torch.int32)
    return ((bits + torch.randint_like(bits, 0, 1 << 16)) & -(1 << 16)).view(torch.float32).to(dtype)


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


def placed(text: str, device: str) -> str:
    """`text`, where each call that makes a tensor from nothing names the device.

    A default device would do the same through a function mode, which slows every call that is timed.
    """
    tree = ast.parse(text)
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        function = getattr(torch, ast.unparse(call.func).removeprefix("torch."), None)
        if function in _device_constructors() and all(each.arg != "device" for each in call.keywords):
            call.keywords.append(ast.keyword("device", ast.Constant(device)))
    return ast.unparse(tree)


def vocabulary(text: str, device: str) -> dict[str, Any]:
    names: dict[str, Any] = {ours: getattr(torch, theirs) for ours, theirs in DTYPES.items()}
    for name in called_names(text):
        # `torch.float` and `torch.int` are dtypes, and must not hide Python's functions.
        if callable(function := getattr(F, name, None) or getattr(torch, name, None)):
            names[name] = function
    ours = {
        "grad": grad,
        "cast": lambda x, dtype: x.to(dtype),
        "expand": lambda x, shape: x.expand(shape),
        "detach": detach,
        "_overwrite": torch.Tensor.copy_,
        "bitcast": lambda x, dtype: x.view(dtype),
        "repeat": lambda x, repeats: x.repeat(repeats),
        "linear_recurrence": linear_recurrence,
        "stochastic_round": stochastic_round,
        "vector_norm": torch.linalg.vector_norm,
    }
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
    tile = torch.from_numpy(tensor.tile()).to(device, getattr(torch, tensor.dtype))
    values = tile.repeat(-(-tensor.count // len(tile)))[: tensor.count].view(tensor.shape)
    return allocate(tensor, device).copy_(values) if tensor.layout else values


def make_inputs(workload: Workload, device: str) -> list[torch.Tensor]:
    return [make(tensor, device) for tensor in workload.inputs]


def sample(outputs: Sequence[torch.Tensor]) -> method.Samples:
    return [y.flatten()[:: sample_step(y.numel())].double().cpu().numpy() for y in outputs]


def through_hotfuse(workload: Workload) -> Function:
    evaluate = functools.partial(importlib.import_module("hotfuse").evaluate, workload.program)
    names = [tensor.name for tensor in workload.inputs]
    return lambda *inputs: list(
        evaluate(**dict(zip(names, inputs, strict=True)), **workload.scalars).values()
    )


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
    if peer == "hotfuse":
        return through_hotfuse(workload)
    text = workload.eager if peer == "eager" else workload.compiled
    function: Function = workload.function(placed(text, device), vocabulary(text, device))
    if "grad" in called_names(text):
        function = without_dead_forward(function, [allocate(tensor, device) for tensor in workload.inputs])
    if peer != "eager":
        # `fullgraph` makes anything that would fall back to eager an error.
        function = torch.compile(function, mode=MODES[peer], dynamic=False, fullgraph=True)
        with method.gpu_to_itself(device):
            inputs = make_inputs(workload, device)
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


def measure(function: Function, workload: Workload, setting: method.Setting, size: int) -> method.Timing:
    device = setting.device
    inputs = make_inputs(workload, device)
    samples = sample(function(*inputs))
    if device == "cpu":
        return method.Timing(setting.effort.best_call(lambda: function(*inputs)), samples)
    sets = [
        [allocate(tensor, device).copy_(x) for tensor, x in zip(workload.inputs, inputs, strict=True)]
        for _ in range(method.gpu_sets(size))
    ]
    microseconds = replay(function, sets)
    del sets
    torch.cuda.empty_cache()
    return method.Timing(microseconds, samples)


def copy_limit(setting: method.Setting, size: int) -> float:
    """The microseconds of the faster of a copy and an elementwise kernel that move `size` bytes."""
    device = setting.device
    count = 1 if device == "cpu" else method.gpu_sets(size)
    sets = [
        (torch.randn(size // 8, device=device), torch.empty(size // 8, device=device)) for _ in range(count)
    ]
    ways: list[Callable[..., object]] = [lambda x, y: y.copy_(x), lambda x, y: torch.neg(x, out=y)]
    if device == "cpu":
        return min(setting.effort.best_call(functools.partial(way, *sets[0])) for way in ways)
    return min(replay(way, sets) for way in ways)
