"""Expressions, and their way to and from the operation table."""

from __future__ import annotations

import abc
import dis
import enum
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from . import _native
from ._dtype import DType, foreign_dtype
from ._native import Error, Handle

if TYPE_CHECKING:
    # The stubs list the methods, which at run time are looked up in the operation table.
    from ._operations import Methods
    from ._tracing.recorder import Recorder
else:
    Methods = object

OUTSIDE = "an expression was used outside the trace that made it"


class _Active(threading.local):
    # While a user's body runs, operations go to its recorder, and not to the engine's tape.
    recorder: Recorder | None = None
    # While it runs on PyTorch's own tensors, this takes each operation's name, `args` and `kwargs`.
    plain: Callable[..., Any] | None = None


ACTIVE = _Active()


class MissingAttribute(Error, AttributeError):
    """An error that `hasattr` takes for a no."""


def plain_number(value: Any) -> Any:
    """A NumPy scalar or a subclass of float as Python's own number, and anything else as it is."""
    if issubclass(type(value), float) and not isinstance(value, enum.Enum):
        return float(value)
    numpy = sys.modules.get("numpy")
    return value.item() if numpy and issubclass(type(value), numpy.generic) else value


def own_dtype(value: object) -> DType | None:
    """Our dtype for one of any library, and None for what is no dtype."""
    if isinstance(value, DType):
        return value
    if not (name := foreign_dtype(value)):
        return None
    if name not in {dtype.value for dtype in DType}:
        raise Error(f"the dtype {name} is not supported: use one of {', '.join(DType.__members__)}")
    return DType(name)


def unwrap(value: Any) -> object:
    """A value as the table takes it."""
    if type(value) is Expr:
        return value._handle
    if isinstance(value, Expr):
        raise Error(OUTSIDE)
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list | tuple | range):
        return tuple(map(unwrap, value))
    if dtype := own_dtype(value):
        return Handle.dtype(dtype.name)
    value = plain_number(value)
    if hasattr(value, "__dlpack__"):
        raise Error(
            "operations take expressions, and not arrays: use them inside a function that has `@hotfuse.fuse`"
        )
    return value


# The operations that may give an `Extreme`.
WITH_INDICES = ("max", "min", "cummax", "cummin", "topk", "sort")


class Extreme(NamedTuple):
    """What `max` and its kin give along an axis."""

    values: Any
    indices: Any


def wrap(value: object) -> Any:
    """A result of the table as users get it."""
    if isinstance(value, Handle):
        return Expr(value)
    if isinstance(value, tuple):
        return tuple(map(wrap, value))
    return DType[value] if isinstance(value, str) else value


def is_dynamo_tracing() -> bool:
    """Whether `torch.compile` is reading the caller's code, and not running it."""
    return "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def call(name: str, /, *args: object, **kwargs: object) -> Any:
    """Adds an operation to the current trace."""
    if recorder := ACTIVE.recorder:
        return recorder.call(functools.partial(call, name), args, kwargs)
    if ACTIVE.plain:
        return ACTIVE.plain(name, args, kwargs)
    return _call(None, name, args, kwargs)


def call_method(name: str, receiver: Expr, /, *args: object, **kwargs: object) -> Any:
    """The same for a method, which may be a habit of PyTorch's such as `view` or `float`."""
    if recorder := ACTIVE.recorder:
        return recorder.call(functools.partial(call_method, name), (receiver, *args), kwargs)
    return _call(unwrap(receiver), name, args, kwargs)


def _call(receiver: Any, name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    keywords = [(keyword, unwrap(value)) for keyword, value in kwargs.items()]
    result = wrap(_native.call(receiver, name, tuple(map(unwrap, args)), keywords))
    return Extreme(*result) if name in WITH_INDICES and isinstance(result, tuple) else result


def operate(name: str, *operands: object) -> Any:
    """The same for the operator that Python's `operator` module calls `name`."""
    if recorder := ACTIVE.recorder:
        return recorder.operate(name, operands)
    if name == "abs":
        return call(name, *operands)
    return wrap(_native.operate(name, tuple(map(unwrap, operands))))


def require_operation(name: str) -> None:
    """Raises the table's reason for lacking a name, as `hasattr` expects it."""
    if name.startswith("_"):
        raise AttributeError(f"hotfuse has no attribute `{name}`")
    try:
        _native.find(name)
    except Error as error:
        raise MissingAttribute(str(error)) from None


# The methods that are not operations of the same name.
_HABITS = frozenset(
    "size dim numel contiguous clone view to type type_as astype float double half bfloat16 short int long bool".split()  # noqa: SIM905, E501
)


_CALLS = ("CALL", "CALL_FUNCTION")


def method(receiver: Any, name: str) -> Callable[..., Any]:
    """An operation as a method of `receiver`."""
    # Code that asks `hasattr` wants to know which library it has. Its frame is that of `__getattr__`'s
    # caller.
    asker = sys._getframe(2)
    if "hasattr" in asker.f_code.co_names and dis.opname[asker.f_code.co_code[asker.f_lasti]].endswith(
        _CALLS
    ):
        raise MissingAttribute(f"`{name}` is an operation of hotfuse's, and no attribute of the array")
    if name not in _HABITS:
        require_operation(name)
    return functools.partial(call_method, name, receiver)


def _operator(name: str) -> Callable[..., Expr]:
    def apply(*operands: object) -> Any:
        return operate(name, *operands)

    return apply


def _operators(name: str) -> tuple[Callable[[Expr, Any], Expr], Callable[[Expr, Any], Expr]]:
    apply = _operator(name)
    return apply, lambda right, left: apply(left, right)


class Expr(Methods, metaclass=abc.ABCMeta):  # noqa: B024
    """An array or a run-time scalar inside a function that is being traced. It holds no data.

    It has Python's operators, indexing by integers, slices and arrays, and each operation as a method.
    This class itself holds a value on the engine's tape. A user's body gets subclasses, which are recorded.
    """

    __module__ = "hotfuse"
    __slots__ = ("_handle",)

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
        transposed: Expr = call("permute", self, range(self.ndim)[::-1])
        return transposed

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]:
            return method(self, name)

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

    def __bool__(self) -> bool:
        refuse_value(self)

    def __int__(self) -> int:
        refuse_value(self)

    def __float__(self) -> float:
        refuse_value(self)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise Error("NumPy's functions do not take an expression: use hotfuse's, or its methods")

    def __abs__(self) -> Expr:
        return _operator("abs")(self)

    def __matmul__(self, other: object) -> Any:
        return call_method("matmul", self, other)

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
    __lshift__, __rlshift__ = _operators("lshift")
    __rshift__, __rrshift__ = _operators("rshift")
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __neg__, __pos__, __invert__ = _operator("neg"), _operator("pos"), _operator("invert")
    __hash__ = object.__hash__


def refuse_value(expression: object) -> NoReturn:
    """What asking for the data of an expression comes to."""
    raise Error(
        f"the value of {expression!r} is not known while tracing: choose with `where`, or pass a number"
    )
