"""The table of lowerings, and what they share."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, overload

import torch

from ... import _operations as hf
from ..._dtype import DType
from ..._expr import Expr

Lowering = TypeVar("Lowering", bound=Callable[..., Any])

LOWERINGS: dict[Any, Callable[..., Any]] = {operator.getitem: operator.getitem}
# The operations whose results share their first argument's memory.
VIEWS: set[Any] = set()
# The operations whose lowerings take the `strides` of their first argument too.
NEED_STRIDES: set[Any] = {torch.ops.aten.as_strided.default, torch.ops.aten.as_strided_scatter.default}

# These say where a result goes, which its layout says too.
_PLACEMENT = {"device", "layout", "memory_format", "non_blocking", "pin_memory"}


def without_placement(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that a lowering takes."""
    return {key: value for key, value in kwargs.items() if key not in _PLACEMENT}


def overloads(name: str) -> list[Any]:
    """`op.overload` names one, and `op` all that return new tensors."""
    base, _, chosen = name.partition(".")
    packet = getattr(torch.ops.aten, base)
    if chosen:
        return [getattr(packet, chosen)]
    found = [getattr(packet, each) for each in packet.overloads()]
    return [each for each in found if not each._schema.is_mutable]


def lowers(names: str, view: bool = False) -> Callable[[Lowering], Lowering]:
    """Enters a lowering for the operations of these names."""

    def enter(lowering: Lowering) -> Lowering:
        targets = [target for name in names.split() for target in overloads(name)]
        LOWERINGS.update(dict.fromkeys(targets, lowering))
        VIEWS.update(targets if view else ())
        return lowering

    return enter


def as_they_are(names: str, view: bool = False) -> None:
    """Enters operations that have the name and the arguments of ours."""
    for name in names.split():
        lowers(name, view)(hf.named(name.partition(".")[0]))


@overload
def wide(x: Expr) -> Expr: ...
@overload
def wide(x: None) -> None: ...
def wide(x: Expr | None) -> Expr | None:
    """A half type as f32, in which one operation computes. Anything else, None too, stays as it is."""
    return hf.cast(x, DType.f32) if isinstance(x, Expr) and x.dtype in (DType.f16, DType.bf16) else x


def unchecked(value: Any, dtype: DType) -> Any:
    """A fill value, cast if it is a tensor. The engine would refuse some that eager lets overflow."""
    return hf.cast(value, dtype) if isinstance(value, Expr) and not value._handle.is_number else value


def gradient_of(forward: Callable[..., Expr]) -> Callable[..., Expr]:
    """A backward operation that takes the seed, and then the arguments of its forward operation."""

    def backward(seed: Expr, x: Expr, *args: Any, **kwargs: Any) -> Any:
        # The source must be this use of `x` alone.
        source = hf.detach(x)
        return hf.grad(forward(source, *args, **kwargs), source, seed)

    return backward
