"""Brings the operands of Python's operators to the dtype in which their array library computes.

The engine promotes as PyTorch does. NumPy, CuPy and JAX each have other rules, so the library is asked.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeGuard

from .. import _native
from .. import _operations as hf
from .._dtype import DType
from .._expr import Expr, own_dtype

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
HALVES = (DType.f16, DType.bf16)


class Typed(NamedTuple):
    """An operand with a dtype of its own. Any other is one of Python's numbers."""

    dtype: DType
    # Whether it yields to other operands as Python's numbers do, which only some of JAX's arrays do.
    is_weak: bool = False
    # Whether it is one of NumPy's scalars, and not an array.
    is_scalar: bool = False


Type = Typed | bool | int | float


def kind(dtype: DType) -> int:
    """0 for bool, 1 for integers and 2 for floats."""
    return 2 if "float" in dtype.value else int(dtype is not DType.bool)


def type_of_number(value: object) -> Type | None:
    """None for what is no number. The value of a float decides nothing, and that of an int may be refused."""
    if isinstance(value, sys.modules["numpy"].generic) and (dtype := own_dtype(type(value))):
        return Typed(dtype, is_scalar=True)
    return 1.0 if isinstance(value, float) else value if isinstance(value, int) else None


def is_array(x: Type) -> TypeGuard[Typed]:
    """Whether it is the type of an array, and not of a number."""
    return isinstance(x, Typed) and not x.is_scalar


def number_of(x: Type) -> Any:
    """A number of this type."""
    return sys.modules["numpy"].dtype(x.dtype.value).type(1) if isinstance(x, Typed) else x


def probe(name: str) -> Callable[..., Any]:
    """The operator whose result has the dtype in which this one computes."""
    function: Callable[..., Any] = getattr(operator, "__add__" if name in COMPARISONS else f"__{name}__")
    return function


def by_trial(library: Any, name: str, types: Sequence[Type]) -> Typed | None:
    """What NumPy or CuPy computes in, if it has one dtype for that. Empty arrays launch no kernel."""
    numpy = sys.modules["numpy"]
    if name in COMPARISONS:
        # Integers are compared exactly, where a sum would overflow or go to f64.
        types = [_beside(x, other) for x, other in zip(types, types[::-1], strict=True)]
        if {x.dtype for x in types if isinstance(x, Typed) and kind(x.dtype) == 1} > {DType.u64}:
            return None

    def example(x: Type) -> Any:
        return library.empty(0, x.dtype.value) if is_array(x) else number_of(x)

    with numpy.errstate(all="ignore"):
        dtype = own_dtype(probe(name)(*map(example, types)).dtype)
    return dtype and Typed(dtype)


def _beside(x: Type, other: Type) -> Type:
    """An int that the integers of the other operand cannot hold is an i64."""
    if type(x) is int and isinstance(other, Typed) and kind(other.dtype) == 1:
        limits = sys.modules["numpy"].iinfo(other.dtype.value)
        if not limits.min <= x <= limits.max and -(1 << 63) <= x < 1 << 63:
            return Typed(DType.i64, is_scalar=True)
    return x


def rounded_constant(value: Any, dtype: DType) -> Any:
    """The Python number that a number becomes in this dtype."""
    numpy = sys.modules["numpy"]
    with numpy.errstate(all="ignore"):
        return numpy.asarray(value).astype(dtype.value).item()


def as_number(tensor: Expr) -> Expr:
    """A tensor with no axes as a number, which widens no other."""
    return Expr(_native.as_number(tensor._handle))


def rounded_number(number: Expr, dtype: DType) -> Expr:
    """The run-time number that one becomes in this dtype."""
    return as_number(hf.cast(hf.cast(number, dtype), (DType.bool, DType.i64, DType.f64)[kind(dtype)]))
