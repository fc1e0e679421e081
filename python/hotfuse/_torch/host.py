"""PyTorch as a host: its allocator, its current stream, and the tensors and modes that we refuse."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import torch

from .. import _native
from .._dtype import DType
from .._hosts import Host, Unseen
from .._native import Error

if TYPE_CHECKING:
    from .._native import Allocator, Layout
    from .._tracing.reads import Reads
    from .._tracing.recorder import Recorder

DTYPES: dict[torch.dtype, DType] = {getattr(torch, it.value): it for it in DType if hasattr(torch, it.value)}

# How many different keys a random draw may get.
KEYS = (1 << 63) - 1

TRANSFORMED = "under `torch.vmap` or another transform of `torch.func`"


class Torch(Host):
    """For plain tensors."""

    name = "PyTorch"
    array_class = torch.Tensor
    sees_every_read = True

    def __init__(self) -> None:
        stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
        openmp = torch.backends.openmp.is_available()
        self.library = _native.Library(_export, stream, torch.Tensor, vet=_require_storage, openmp=openmp)

    def here(self) -> Host:
        if not torch._C._are_functorch_transforms_active():
            return self
        from .transformed import UNDER_TRANSFORMS, can_fuse

        return UNDER_TRANSFORMS if can_fuse() else self

    def recorder(self, reads: Reads) -> Recorder:
        from .recorder import TorchRecorder

        return TorchRecorder(self, reads)

    def require_own(self, array: Any) -> None:
        super().require_own(array)
        cls = type(array)
        if array.is_neg():
            raise Error("a tensor is a negated view of its memory: call `resolve_neg()` on it")
        if torch._C._dispatch_keys(array).has(torch._C.DispatchKey.Python):
            raise Unseen(f"on a `{cls.__name__}`")
        if getattr(cls.__torch_function__, "__func__", _USUAL_FUNCTION) is not _USUAL_FUNCTION:
            raise Error(
                f"a `{cls.__name__}` has operations of its own: pass `as_subclass(torch.Tensor)` of it"
            )

    def answers(self, array: Any) -> dict[str, object]:
        answers = {"requires_grad": array.requires_grad, "is_neg()": False}
        return answers | {"is_leaf": array.is_leaf} if array.requires_grad else answers

    def dtype(self, dtype: DType) -> Any:
        return getattr(torch, dtype.value)

    def same_contents(self, array: Any) -> None:
        return None

    def launcher(self, device: str, *args: Any, **kwargs: Any) -> _native.Launcher:
        if device != "cpu" and not torch.cuda.is_current_stream_capturing():
            # Our kernel may be the first on autograd's thread, and cuBLAS warns unless the runtime has been
            # called there. This is the cheapest call that makes its context current.
            torch.cuda.current_stream(device).query()
        return super().launcher(device, *args, **kwargs)

    def allocator(self, device: str, layout: Layout) -> Allocator:
        name, shape, strides = layout
        dtype = getattr(torch, DType[name].value)
        # Inductor's allocators pass the dispatcher by, and that for CUDA knows only the current device.
        if device == "cpu" or torch.cuda.device_count() == 1:
            direct = f"_empty_strided_{device.partition(':')[0]}"
            if allocate := getattr(torch._C._dynamo.guards, direct, None):
                return allocate, (shape, strides, dtype)
        place = torch.device(device)
        return functools.partial(torch.empty_strided, dtype=dtype, device=place), (shape, strides)


_USUAL_FUNCTION = torch.Tensor.__torch_function__.__func__  # type: ignore[attr-defined]


def _export(tensor: torch.Tensor) -> object:
    try:
        return torch._C._to_dlpack(tensor)
    except (RuntimeError, BufferError):
        if torch._C._functorch.is_functorch_wrapped_tensor(
            tensor
        ) or torch._C._functorch.is_legacy_batchedtensor(tensor):
            raise Unseen(TRANSFORMED) from None
        if tensor.is_meta:
            raise Unseen("on meta tensors") from None
        kind = (
            f"{'nested' if tensor.is_nested else tensor.layout} tensor of {tensor.dtype} on {tensor.device}"
        )
        raise Error(
            f"a {kind} is not supported: pass a dense one of a plain dtype, on a CPU or a GPU"
        ) from None


def _require_storage(tensor: torch.Tensor) -> None:
    try:
        has_memory = not tensor.numel() or tensor.untyped_storage().data_ptr()
    except RuntimeError:
        has_memory = False
    if not has_memory:
        raise Error(
            "a tensor has no memory, as when its storage was freed, it is only marked as zeros, or it is "
            "being functionalized: pass a `clone()` of it, or call the function outside the transform"
        )


def draw_keys(shape: tuple[int, ...], device: torch.device | str) -> torch.Tensor:
    """Keys from PyTorch's generator, which so follow its seed, its checkpoints and the replays of a graph."""
    return torch.randint(KEYS, shape, device=device)


def in_memory(seed: Any) -> Any:
    """Autograd may pass a gradient that is only marked as negated, or as all zeros."""
    is_marked = isinstance(seed, torch.Tensor) and (seed.is_neg() or seed._is_zerotensor())
    return seed.clone() if is_marked else seed


TORCH = Torch()
