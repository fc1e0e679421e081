"""Makes a traced operation give what eager does, where its fake kernel gives other strides or dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from .._body import instances, replace
from .._native import Error
from .._torch import eager
from .._torch.eager import Like
from .._torch.lowerings import LOWERINGS, NEED_STRIDES, VIEWS

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_HALVES = (torch.float16, torch.bfloat16)


def is_asked_about(operation: Any) -> bool:
    """Whether eager's answer for an operation of a forward pass is worth having."""
    # This one becomes its functional twin only further down.
    is_taken = operation in LOWERINGS or operation is torch.ops.aten._native_batch_norm_legit.default
    is_layout = operation in VIEWS or operation in NEED_STRIDES or operation is torch.ops.aten.copy_.default
    return (
        is_taken
        and not is_layout
        and isinstance(operation, torch._ops.OpOverload)
        and "backward" not in str(operation)
    )


class _Unknown(Exception):
    """A number depends on data."""


def _hint(number: Any) -> Any:
    hint = number.node.hint if isinstance(number, _SYMBOLIC) else number
    if hint is None:
        raise _Unknown
    return hint


def _like(tensor: Tensor) -> Like:
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.device.type not in ("cpu", "cuda"):
        raise _Unknown
    return Like(
        tensor.dtype, tuple(map(_hint, tensor.shape)), tuple(map(_hint, tensor.stride())), tensor.device
    )


class Faithful(TorchDispatchMode):
    """On while AOTAutograd traces, so that all that follows an operation is traced from eager's result."""

    def __torch_dispatch__(self, operation: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        found = operation(*args, **kwargs)
        if not is_asked_about(operation) or torch._C._current_autograd_node() is not None:
            return found
        results = list(found) if isinstance(found, list | tuple) else [found]
        try:
            given, named = replace(replace((args, kwargs), Tensor, _like), _SYMBOLIC, _hint)
            fakes = list(map(_like, results))
            expected = instances(eager.results(operation, given, named, [fake.shape for fake in fakes]), Like)
        except (_Unknown, Error):
            # What eager refuses is left to it, so it does so when the graph runs.
            return found
        if any(
            fake.dtype in _HALVES and real.dtype is torch.float32
            for fake, real in zip(fakes, expected, strict=True)
        ):
            results = _from_wide(operation, args, kwargs, expected)
        results = [_laid_out(result, real) for result, real in zip(results, expected, strict=True)]
        return type(found)(results) if isinstance(found, list | tuple) else results[0]


def _from_wide(operation: Any, args: Any, kwargs: Any, expected: Sequence[Like]) -> list[Tensor]:
    """The results from f32 operands, for a fake kernel that would round what eager does not."""
    args, kwargs = replace(
        (args, kwargs), Tensor, lambda x: _cast(x, torch.float32) if x.dtype in _HALVES else x
    )
    results = instances(operation(*args, **kwargs), Tensor)
    return [_cast(result, real.dtype) for result, real in zip(results, expected, strict=True)]


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    cast: Tensor = x if x.dtype == dtype else torch.ops.aten._to_copy.default(x, dtype=dtype)
    return cast


def _laid_out(result: Tensor, real: Like) -> Tensor:
    fake = _like(result)
    if len(real.shape) != result.ndim or real.shape == (0,) or real.strides_at(fake.shape) == fake.strides:
        return result
    empty = torch.ops.aten.empty_strided.default(
        result.shape, real.strides_at(result.shape), dtype=result.dtype, device=result.device
    )
    moved: Tensor = torch.ops.aten.copy.default(empty, result)
    return moved
