"""PyTorch as a host: its allocator, its current stream and its autograd."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd import forward_ad

from . import _native
from ._expr import DType, Expr, call
from ._hosts import Host
from ._native import Error
from ._program import Program, is_output
from ._tree import Tree, flatten, unflatten

if TYPE_CHECKING:
    from ._native import Allocator, Layout

DTYPES: dict[torch.dtype, DType] = {getattr(torch, dtype.value): dtype for dtype in DType}

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_NUMBERS = (float, int, bool)
_NO_TRANSFORMS = "a fused function cannot run under `torch.vmap` or the other transforms of `torch.func`"


class _Torch(Host):
    name = "PyTorch"

    def __init__(self) -> None:
        stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
        self.library = _native.Library(_export, stream, torch.Tensor)

    def allocator(self, device: str, layout: Layout) -> Allocator:
        name, shape, strides = layout
        dtype = getattr(torch, DType[name].value)
        if device != "cpu" and not torch.cuda.is_current_stream_capturing():
            # Our kernel may be the first on autograd's thread, and cuBLAS warns unless the runtime has been
            # called there. This is the cheapest call that makes its context current.
            torch.cuda.current_stream(device).query()
        # Inductor's allocators pass the dispatcher by, and that for CUDA knows only the current device.
        if device == "cpu" or torch.cuda.device_count() == 1:
            direct = f"_empty_strided_{device.partition(':')[0]}"
            if allocate := getattr(torch._C._dynamo.guards, direct, None):
                return allocate, (shape, strides, dtype)
        place = torch.device(device)
        return functools.partial(torch.empty_strided, dtype=dtype, device=place), (shape, strides)

    def run(self, program: Program, inputs: Sequence[Any], out: Sequence[Any] | None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self.run)(program, inputs, out)
        if torch._C._is_tracing() or (torch._C._len_torch_dispatch_stack() and _is_recording()):
            raise Error(
                "`torch.jit.trace` and `make_fx` would record a fused function's result as a constant"
            )
        tracked = False
        for value in inputs if out is None else [*inputs, *(x for x in out if x is not None)]:
            if type(value) not in _NUMBERS:
                if type(value) not in _PLAIN or value.is_neg():
                    _require_memory(value)
                tracked = tracked or value.requires_grad
        # A dual tensor's tangent must not be lost in silence: `_Tracked` refuses it.
        if (tracked and torch.is_grad_enabled()) or forward_ad._current_level >= 0:
            if out is not None:
                raise Error("`out` cannot take part in autograd: use `torch.no_grad()`, or leave `out` out")
            if torch._C._are_functorch_transforms_active():
                raise Error(_NO_TRANSFORMS)
            trees: list[Tree] = []
            outputs = _Tracked.apply(program, trees, *inputs)  # type: ignore[no-untyped-call]
            return unflatten(trees[0], outputs)
        if out is None:
            return program.launch(self, inputs, None)
        written = [tensor for tensor in out if tensor is not None]
        if not torch.is_inference_mode_enabled() and any(tensor.is_inference() for tensor in written):
            raise Error("an inference tensor can be an output only in inference mode")
        result = program.launch(self, inputs, out)
        torch.autograd.graph.increment_version(written)
        return result


def _is_recording() -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def _export(tensor: torch.Tensor) -> object:
    try:
        return torch._C._to_dlpack(tensor)
    except (RuntimeError, BufferError):
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            raise Error(_NO_TRANSFORMS) from None
        kind = (
            f"{'nested' if tensor.is_nested else tensor.layout} tensor of {tensor.dtype} on {tensor.device}"
        )
        raise Error(
            f"a {kind} is not supported: pass a dense one of a plain dtype, on a CPU or a GPU"
        ) from None


def _require_memory(tensor: torch.Tensor) -> None:
    """Refuses a tensor whose values are not simply those in its memory."""
    if tensor.is_neg():
        raise Error("a tensor is a negated view of its memory: call `resolve_neg()` on it")
    if torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python):
        raise Error(f"a `{type(tensor).__name__}` has no memory of its own: pass a plain tensor")


def in_memory(seed: Any) -> Any:
    """Autograd may pass a gradient that is only marked as negated, or as all zeros."""
    is_marked = isinstance(seed, torch.Tensor) and (seed.is_neg() or seed._is_zerotensor())
    return seed.clone() if is_marked else seed


TORCH = _Torch()


class _Tracked(torch.autograd.Function):
    """Saves only the inputs. The backward pass is one more fused call, which computes what it needs again."""

    @staticmethod
    def forward(ctx: Any, program: Program, trees: list[Tree], *inputs: Any) -> tuple[torch.Tensor, ...]:
        outputs: list[torch.Tensor] = []
        trees.append(flatten(program.launch(TORCH, inputs, None), torch.is_tensor, outputs))
        ctx.program = program
        ctx.numbers = [None if torch.is_tensor(value) else value for value in inputs]
        ctx.save_for_backward(*filter(torch.is_tensor, inputs))
        ctx.mark_non_differentiable(*(output for output in outputs if not output.is_floating_point()))
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> tuple[Any, ...]:
        wanted, seeded = ctx.needs_input_grad[2:], tuple(seed is not None for seed in seeds)
        if not any(seeded):
            return (None,) * (2 + len(wanted))
        backward = ctx.program.derived.get((wanted, seeded))
        if backward is None:
            body = functools.partial(_gradients, ctx.program, wanted, seeded)
            backward = ctx.program.derived[wanted, seeded] = Program(body)
        saved = iter(ctx.saved_tensors)
        inputs = [next(saved) if number is None else number for number in ctx.numbers]
        inputs += [in_memory(seed) for seed in seeds if seed is not None]
        gradients = iter(TORCH.run(backward, inputs, None))
        return None, None, *(next(gradients) if is_wanted else None for is_wanted in wanted)


def _gradients(program: Program, wanted: tuple[bool, ...], seeded: tuple[bool, ...], *arguments: Expr) -> Any:
    inputs, seeds = arguments[: len(wanted)], arguments[len(wanted) :]
    outputs: list[Expr] = []
    flatten(program.body(*inputs), is_output, outputs)
    outputs = [output for output, has_seed in zip(outputs, seeded, strict=True) if has_seed]
    sources = [source for source, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]
    return call(None, "grad", outputs, sources, seeds)
