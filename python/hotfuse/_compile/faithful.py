"""Makes a traced operation give what eager does, where its fake kernel gives other strides or dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, is_traceable_wrapper_subclass

from .._body import instances, replace
from .._native import Error
from .._torch import composed, eager
from .._torch.aten import without_update
from .._torch.eager import Like
from .._torch.lowerings import LOWERINGS, NEED_STRIDES, VIEWS
from .fills import MASKED_FILLS, converted

aten = torch.ops.aten

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_HALVES = (torch.float16, torch.bfloat16)


def _is_asked_about(operation: Any) -> bool:
    """Whether an operation is one that we may take, and does more than lay memory out."""
    if not isinstance(operation, torch._ops.OpOverload) or operation in VIEWS or operation in NEED_STRIDES:
        return False
    if operation.namespace == "hotfuse":
        return False
    # This one becomes its functional twin only further down.
    if operation is aten._native_batch_norm_legit.default:
        return True
    return (operation in LOWERINGS or operation in composed.cheap()) and operation is not aten.copy_.default


class _Unknown(Exception):
    """A number depends on data."""


def _hint(number: Any) -> Any:
    hint = number.node.hint if isinstance(number, _SYMBOLIC) else number
    if hint is None:
        raise _Unknown
    return hint


def _like(tensor: Tensor) -> Like:
    is_dense = isinstance(tensor, Tensor) and tensor.layout is torch.strided and not tensor.is_nested
    if not is_dense or tensor.device.type not in ("cpu", "cuda") or is_traceable_wrapper_subclass(tensor):
        raise _Unknown
    return Like(
        tensor.dtype, tuple(map(_hint, tensor.shape)), tuple(map(_hint, tensor.stride())), tensor.device
    )


def like_of(tensor: Tensor) -> Like | None:
    """Its layout at the sizes that are being traced, if it is dense and those do not depend on data."""
    try:
        return _like(tensor)
    except _Unknown:
        return None


class Faithful(TorchDispatchMode):
    """On while AOTAutograd traces, so that all that follows an operation is traced from eager's result."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # The name of an operation whose arguments eager refuses, though its fake kernel takes them.
        self.refused = ""
        # Each operation is traced twice, and many layers are alike.
        self._answers: dict[tuple[Any, ...], list[Like]] = {}
        self._need_no_trial = set[tuple[Any, ...]]()

    def __torch_dispatch__(self, operation: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if operation in MASKED_FILLS:
            args = (*args[:2], converted(args[2], args[0]))
        # A gradient is promised no strides, and its arguments come from a forward pass that was taken.
        if torch._C._current_autograd_node() is not None:
            return operation(*args, **kwargs)
        if operation is aten.expand.default:
            return _expanded(*args, **kwargs)
        is_update = isinstance(operation, torch._ops.OpOverload) and operation._schema.is_mutable
        if is_update and _is_asked_about(plain := without_update(operation)):
            is_taken = self._eager_results(operation, args, kwargs, [args[0]]) is not None
            # Its functional twin would lay the new value out otherwise.
            if is_taken and not args[0].is_contiguous():
                return aten.copy_.default(args[0], plain(*args, **kwargs))
        if not _is_asked_about(operation):
            return operation(*args, **kwargs)
        # What changes its arguments must run on them once, so it is tried on copies if it may need f32.
        is_tried = is_update and (key := _signature(operation, args, kwargs)) not in self._need_no_trial
        found = operation(*(replace(args, Tensor, Tensor.clone) if is_tried else args), **kwargs)
        results = list(found) if isinstance(found, list | tuple) else [found]
        expected = self._eager_results(operation, args, kwargs, results)
        pairs = zip(results, expected or (), strict=False)
        if expected and any(x.dtype in _HALVES and real.dtype is torch.float32 for x, real in pairs):
            results = _from_wide(operation, args, kwargs, expected)
        elif is_tried:
            self._need_no_trial.add(key)
            results = list(operation(*args, **kwargs))
        if expected:
            results = [_laid_out(result, real) for result, real in zip(results, expected, strict=True)]
        return type(found)(results) if isinstance(found, list | tuple) else results[0]

    def _eager_results(self, operation: Any, args: Any, kwargs: Any, fakes: list[Any]) -> list[Like] | None:
        try:
            given, named = replace(replace((args, kwargs), Tensor, _like), _SYMBOLIC, _hint)
            shapes = [_like(x).shape for x in fakes]
            key = operation, repr((given, named, shapes)), torch.get_default_dtype(), eager.autocasts()
            if key not in self._answers:
                self._answers[key] = instances(eager.results(operation, given, named, shapes), Like)
            return self._answers[key]
        except (_Unknown, torch.OutOfMemoryError):
            return None
        except Error as error:
            self.refused = f"`{operation.overloadpacket.__name__}`: {error}"
            return None


def _signature(operation: Any, args: Any, kwargs: Any) -> tuple[Any, ...]:
    """All that decides the dtypes of an operation's results."""
    kinds = replace((args, kwargs), Tensor, lambda x: (x.dtype, x.device, x.ndim))
    return operation, repr(kinds), eager.autocasts()


def _expanded(x: Tensor, size: Sequence[Any], **options: Any) -> Any:
    """With eager's stride for a new axis of extent 1, which can decide a later result's order of axes.

    Eager takes it from the next axis once that is expanded, and the fake kernel from before.
    """
    new = size[: max(len(size) - x.ndim, 0)]
    for axis in reversed(range(min(len(new), len(size) - 1))):
        is_unit, was_unit = _is_one(new[axis]), axis + 1 < len(size) - x.ndim or _is_one(x.shape[0])
        if is_unit and was_unit and not _is_one(size[axis + 1]):
            x = aten.expand.default(x, size[axis + 1 :], **options)
    return aten.expand.default(x, size, **options)


def _is_one(extent: Any) -> bool:
    return type(extent) is int and extent == 1


def _from_wide(operation: Any, args: Any, kwargs: Any, expected: Sequence[Like]) -> list[Tensor]:
    """The results from f32 operands, for a fake kernel that would round what eager does not."""
    args, kwargs = replace(
        (args, kwargs), Tensor, lambda x: _cast(x, torch.float32) if x.dtype in _HALVES else x
    )
    results = instances(operation(*args, **kwargs), Tensor)
    return [_cast(result, real.dtype) for result, real in zip(results, expected, strict=True)]


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    cast: Tensor = x if x.dtype == dtype else aten._to_copy.default(x, dtype=dtype)
    return cast


def _laid_out(result: Tensor, real: Like) -> Tensor:
    fake = _like(result)
    if len(real.shape) != result.ndim or real.shape == (0,) or real.strides_at(fake.shape) == fake.strides:
        return result
    return laid_out_like(result, real._replace(dtype=result.dtype))


def laid_out_like(value: Tensor, like: Like) -> Tensor:
    """A copy with this dtype, and this order of axes."""
    strides = like.strides_at(value.shape)
    empty = aten.empty_strided.default(value.shape, strides, dtype=like.dtype, device=value.device)
    moved: Tensor = aten.copy.default(empty, value)
    return moved
