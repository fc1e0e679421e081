"""The dtypes, and those of the array libraries that stand for them."""

from __future__ import annotations

import builtins
import enum
import sys
from typing import Any


class DType(enum.Enum):
    """The type of an expression's elements. It equals the dtype of the same meaning of an array library."""

    __module__ = "hotfuse"

    # Each value is the name in PyTorch and NumPy.
    bool = "bool"
    u8 = "uint8"
    i8 = "int8"
    i16 = "int16"
    i32 = "int32"
    i64 = "int64"
    f16 = "float16"
    bf16 = "bfloat16"
    f32 = "float32"
    f64 = "float64"
    u16 = "uint16"
    u32 = "uint32"
    u64 = "uint64"
    f8e4m3 = "float8_e4m3fn"
    f8e5m2 = "float8_e5m2"
    f8e8m0 = "float8_e8m0fnu"

    def __eq__(self, other: object) -> builtins.bool:
        return self is other or self.value == foreign_dtype(other)

    def __hash__(self) -> int:
        # Inside a body, an array's dtype is its library's, and must be found in a set of these.
        from ._expr import ACTIVE

        theirs = ACTIVE.recorder.host.dtype(self) if ACTIVE.recorder else self
        return hash(self.name if theirs is self else theirs)

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__

    @classmethod
    def __torch_function__(cls, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        """Lets it stand for PyTorch's dtype in PyTorch's functions."""

        def theirs(value: object) -> object:
            return getattr(sys.modules["torch"], value.value) if isinstance(value, DType) else value

        return function(*map(theirs, args), **{key: theirs(value) for key, value in (kwargs or {}).items()})


def foreign_dtype(value: object) -> str | None:
    """The name of a dtype of PyTorch, NumPy, CuPy or JAX."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if not numpy:
        return None
    if isinstance(value, type):
        value = numpy.dtype(value) if issubclass(value, numpy.generic) else getattr(value, "dtype", None)
    return str(value.name) if isinstance(value, numpy.dtype) else None
