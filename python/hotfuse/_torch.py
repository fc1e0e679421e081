"""PyTorch as a host: its allocator, its current stream, and the tensors and modes that we refuse."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd import forward_ad

from . import _native
from ._autograd import run_tracked
from ._dtype import DType
from ._hosts import Host
from ._native import Error
from ._program import Program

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
        # A dual tensor's tangent must not be lost in silence: our autograd node refuses it.
        if (tracked and torch.is_grad_enabled()) or forward_ad._current_level >= 0:
            if out is not None:
                raise Error("`out` cannot take part in autograd: use `torch.no_grad()`, or leave `out` out")
            if torch._C._are_functorch_transforms_active():
                raise Error(_NO_TRANSFORMS)
            return run_tracked(self, program, inputs)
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


TORCH = _Torch()
