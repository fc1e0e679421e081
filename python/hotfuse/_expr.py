"""Expressions, and their way to and from the operation table."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from . import _native
from ._dtype import DType, foreign_dtype
from ._native import Error, Handle


def plain_number(value: Any) -> Any:
    """A NumPy scalar or a subclass of float as Python's own number, and anything else as it is."""
    if isinstance(value, float):
        return float(value)
    numpy = sys.modules.get("numpy")
    return value.item() if numpy and isinstance(value, numpy.generic) else value


def unwrap(value: Any) -> object:
    """A value as the table takes it."""
    if isinstance(value, Expr):
        return value._handle
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list | tuple | range):
        return tuple(map(unwrap, value))
    if isinstance(value, DType):
        return Handle.dtype(value.name)
    if name := foreign_dtype(value):
        if name not in {dtype.value for dtype in DType}:
            raise Error(f"the dtype {name} is not supported: use one of {', '.join(DType.__members__)}")
        return Handle.dtype(DType(name).name)
    value = plain_number(value)
    if hasattr(value, "__dlpack__"):
        raise Error(
            "operations take expressions, and not arrays: use them inside a function that has "
            "`@hotfuse.fuse`, and pass each array to it as an argument"
        )
    return value


class Extreme(NamedTuple):
    """What `max` and `min` give along an axis."""

    values: Any
    indices: Any


def wrap(value: object) -> Any:
    """A result of the table as users get it."""
    if isinstance(value, Handle):
        return Expr(value)
    if isinstance(value, tuple):
        return tuple(map(wrap, value))
    return DType[value] if isinstance(value, str) else value


def call(receiver: Handle | None, name: str, /, *args: object, **kwargs: object) -> Any:
    """Adds an operation, or a method of `receiver`, to the current trace."""
    keywords = [(keyword, unwrap(value)) for keyword, value in kwargs.items()]
    result = wrap(_native.call(receiver, name, tuple(map(unwrap, args)), keywords))
    return Extreme(*result) if name in ("max", "min") and isinstance(result, tuple) else result


def require_operation(name: str) -> None:
    """Raises the table's reason for lacking a name, as `hasattr` expects it."""
    if name.startswith("_"):
        raise AttributeError(f"hotfuse has no attribute `{name}`")
    try:
        _native.find(name)
    except Error as error:
        raise AttributeError(str(error)) from None


def _operator(name: str) -> Callable[..., Expr]:
    def apply(*operands: object) -> Any:
        return wrap(_native.operate(name, tuple(map(unwrap, operands))))

    return apply


def _operators(name: str) -> tuple[Callable[[Expr, Any], Expr], Callable[[Expr, Any], Expr]]:
    apply = _operator(name)
    return apply, lambda right, left: apply(left, right)


class Expr:
    """An array or a run-time scalar inside a function that is being traced. It holds no data.

    It has Python's operators, indexing by integers and slices, and each operation as a method.
    """

    __module__ = "hotfuse"
    __slots__ = ("_handle",)
    # NumPy's scalars then leave their operators to us.
    __array_ufunc__ = None

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each axis."""
        shape: tuple[int, ...] = wrap(_native.attribute(self._handle, "shape"))
        return shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        dtype: DType = wrap(_native.attribute(self._handle, "dtype"))
        return dtype

    @property
    def T(self) -> Expr:
        """The same elements, with the axes in reverse order."""
        transposed: Expr = wrap(_native.attribute(self._handle, "T"))
        return transposed

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(f"an expression has no attribute `{name}`")
        return functools.partial(call, self._handle, name)

    def __getitem__(self, index: object) -> Expr:
        return _operator("getitem")(self, *(index if isinstance(index, tuple) else [index]))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an expression with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Expr]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"Expr({self._handle})"

    def _refuse_value(self) -> NoReturn:
        raise Error(
            f"the value of {self._handle} is not known while tracing: choose with `where`, or pass an "
            "int or a bool, which is a constant"
        )

    __bool__ = __int__ = __float__ = _refuse_value

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise Error("NumPy's functions do not take an expression: use hotfuse's, or its methods")

    def __abs__(self) -> Any:
        return self.abs()

    def __matmul__(self, other: object) -> Any:
        return self.matmul(other)

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("sub")
    __mul__, __rmul__ = _operators("mul")
    __truediv__, __rtruediv__ = _operators("truediv")
    __floordiv__, __rfloordiv__ = _operators("floordiv")
    __mod__, __rmod__ = _operators("mod")
    __pow__, __rpow__ = _operators("pow")
    __and__, __rand__ = _operators("and")
    __or__, __ror__ = _operators("or")
    __xor__, __rxor__ = _operators("xor")
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __neg__, __pos__, __invert__ = _operator("neg"), _operator("pos"), _operator("invert")
    __hash__ = object.__hash__

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> Any:
        """Lets `torch.relu` and `torch.nn.functional.gelu` stand for our operations of those names."""
        name = function.__name__
        name = {"log_sigmoid": "logsigmoid", "_threshold": "threshold"}.get(name, name)
        return call(None, name, *args, **(kwargs or {}))
