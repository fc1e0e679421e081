"""Refuses an update in place where eager does so because an operand shares the memory that is written."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._body import instances, replace
from .._native import Error
from . import eager
from .tensor import Traced, likes_of


def require_apart(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Each operation has its own rule, so eager is asked, on tensors that overlap in the same way."""
    target, *others = instances((args, kwargs), Traced)
    coincide = {n: _extent(x) == _extent(target) for n, x in enumerate(others, 1) if _meet(x, target)}
    if coincide:
        try:
            eager.results(_Sharing(function, tuple(coincide.items())), *likes_of((args, kwargs)))
        except Error as error:
            if "a single memory location" in str(error):
                raise


def _extent(x: Tensor) -> tuple[int, int, tuple[int, ...]]:
    """The bytes at which a dense tensor starts and ends, and its strides."""
    start = int(x.storage_offset()) * x.itemsize
    return start, start + x.numel() * x.itemsize, x.stride()


def _meet(a: Traced, b: Traced) -> bool:
    """Eager looks only at dense tensors. Where a run-time index places one, nothing is known."""
    if a._place.buffer is not b._place.buffer or any(x._place.is_picked or not _is_dense(x) for x in (a, b)):
        return False
    return max(_extent(a)[0], _extent(b)[0]) < min(_extent(a)[1], _extent(b)[1])


def _is_dense(x: Tensor) -> bool:
    span = 1 + sum((extent - 1) * stride for extent, stride in zip(x.shape, x.stride(), strict=True))
    return span == x.numel() and not eager.overlaps(x.shape, x.stride())


@dataclass(frozen=True)
class _Sharing:
    """Calls a function with some of its tensors moved into the memory of the first."""

    function: Callable[..., Any]
    # The position of each among the tensors, and whether it coincides with the first or only meets it.
    moved: tuple[tuple[int, bool], ...]

    @property
    def tags(self) -> Any:
        """What tells a trial whether it draws."""
        return getattr(self.function, "tags", ())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tensors = instances((args, kwargs), Tensor)
        target = tensors[0]
        memory = target.new_zeros(2 * max(x.nbytes for x in tensors), dtype=torch.uint8).untyped_storage()
        for position, coincides in [(0, True), *self.moved]:
            x = tensors[position]
            offset = int(not coincides and _extent(x) == _extent(target))
            tensors[position] = x.new_empty(0).set_(memory, offset, x.shape, x.stride()).copy_(x)
        found = iter(tensors)
        args, kwargs = replace((args, kwargs), Tensor, lambda _: next(found))
        return self.function(*args, **kwargs)
