"""Stand-ins for the arrays of NumPy, CuPy and JAX."""

from __future__ import annotations

import dis
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

from .. import _operations as hf
from .._body import instances
from .._dtype import DType
from .._expr import ACTIVE, OUTSIDE, Expr, call_method, operate, own_dtype, plain_number
from .._native import Error
from .._views import Bitcast, Permute, Reshape, Slice, View
from .memory import Place
from .promotion import kind
from .recorder import Operand, Recorder

# NumPy's functions behind Python's operators, which it calls when one of its own arrays is on the left.
_OPERATORS = dict(
    pair.split(":")
    for pair in """add:add subtract:sub multiply:mul divide:truediv floor_divide:floordiv remainder:mod
    power:pow bitwise_and:and bitwise_or:or bitwise_xor:xor less:lt less_equal:le greater:gt
    greater_equal:ge equal:eq not_equal:ne left_shift:lshift right_shift:rshift""".split()  # noqa: SIM905
)


def _recorder() -> Recorder:
    if ACTIVE.recorder is None:
        raise Error(OUTSIDE)
    return ACTIVE.recorder


def apply_ufunc(ufunc: Any, method: str, operands: Sequence[Any], options: dict[str, Any]) -> Any:
    """One of NumPy's functions, of which only those behind operators are taken."""
    if method != "__call__" or ufunc.__name__ not in _OPERATORS or options.keys() - {"out"}:
        raise Error(
            f"NumPy's functions, such as `{ufunc.__name__}`, do not take an expression: use hotfuse's"
        )
    # NumPy wraps a scalar of its own in an array before it compares.
    operands = [each[()] if _is_wrapped_scalar(each) else each for each in operands]
    result = operate(_OPERATORS[ufunc.__name__], *operands)
    if not options:
        return result
    recorder, target = _recorder(), options["out"][0]
    # `x += y` gives the name `x` to the expression, and any other name keeps the array as it was.
    user = sys._getframe(2)
    is_call = "CALL" in dis.opname[user.f_code.co_code[user.f_lasti]]
    if not isinstance(target, Expr) and (
        is_call or sum(each is target for each in user.f_locals.values()) > 1
    ):
        recorder.still_named.add(id(target))
    return recorder.lift(target)._assign(result, "same_kind")


def _is_wrapped_scalar(value: Any) -> bool:
    is_lone = not isinstance(value, Expr) and getattr(value, "shape", None) == ()
    return is_lone and _recorder().reads.slot_of(value) is None


class _Size(int):
    """NumPy's number of elements, which can also be called as PyTorch's method."""

    extents: tuple[int, ...]

    def __call__(self, dim: int | None = None) -> Any:
        return self.extents if dim is None else self.extents[dim]


def _updating(name: str) -> Callable[[Array, Any], Array]:
    def update(array: Array, other: Any) -> Array:
        result: Array = operate(name, array, other)
        return array._assign(result, "same_kind") if array._is_mutable else result

    return update


def _spread(name: str) -> Callable[..., Any]:
    def method(array: Array, *args: Any, ddof: Any = None, **kwargs: Any) -> Any:
        kwargs |= {} if ddof is None else {"correction": ddof}
        if not (
            kwargs.keys() & {"correction", "unbiased", "dim", "keepdim"}
            or any(type(each) is bool for each in args)
        ):
            raise Error(
                f"`{name}` divides by n as a method of {array._host.name}'s arrays, and by n - 1 in PyTorch: "
                f"pass `ddof=0`, or use `hotfuse.{name}`"
            )
        return call_method(name, array, *args, **kwargs)

    return method


def _extreme(name: str) -> Callable[..., Any]:
    def method(array: Array, *args: Any, **kwargs: Any) -> Any:
        found = call_method(name, array, *args, **kwargs)
        if not isinstance(found, tuple) or kwargs.keys() & {"dim", "keepdim"}:
            return found
        values = _Extremes(_recorder(), found[0]._place, found[0]._is_row_major, found[0]._is_mutable)
        values.values, values.indices = found
        return values

    return method


class Array(Expr):
    """An array inside a body. Its views and updates in place are those of its library."""

    __slots__ = ("_host", "_is_mutable", "_is_row_major", "_place")

    def __init__(self, recorder: Recorder, place: Place, is_row_major: bool, is_mutable: bool = True) -> None:
        self._host, self._place = recorder.host, place
        # Whether the library would be sure to have it dense and row-major.
        self._is_row_major = is_row_major
        self._is_mutable = is_mutable and recorder.host.has_updates

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` takes it for, besides an expression."""
        return self._host.class_shown_to(sys._getframe(1))

    @property
    def _own_dtype(self) -> DType:
        return DType[self._place.layout[0]]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._place.layout[1] or ()

    @property
    def dtype(self) -> Any:
        return self._host.dtype(self._own_dtype)

    @property
    def size(self) -> int:
        """The number of elements."""
        size = _Size(math.prod(self.shape))
        size.extents = self.shape
        return size

    @property
    def T(self) -> Expr:
        return self.transpose()

    def transpose(self, *axes: Any, **named: Any) -> Expr:
        """Swaps two axes, or takes them all in a new order, by default the reverse."""
        if self.ndim == 2 and axes in [(0, 1), (-2, -1)]:
            raise Error(
                f"`transpose{axes}` swaps the axes in PyTorch, and not in {self._host.name}: use `.T`"
            )
        if len(axes) + len(named) == 2:
            return self.swapaxes(*axes, *named.values())
        order = tuple(axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes)
        order = order or tuple(range(self.ndim))[::-1]
        return self._view([Permute(order)], operator.methodcaller("transpose", order), self.ndim < 2)

    def swapaxes(self, first: int, second: int) -> Expr:
        """Swaps two axes."""
        hf.transpose(self, first, second)
        return self.transpose(Permute.swapping(self.ndim, first, second).order)

    def reshape(self, *args: Any, **kwargs: Any) -> Expr:
        """The same elements with another shape."""
        shape = [(args[0],)] if len(args) == 1 and isinstance(args[0], int) else args
        return self._reshaped(call_method("reshape", self, *shape, **kwargs).shape)

    def squeeze(self, *args: Any, **kwargs: Any) -> Expr:
        """Drops axes of extent 1."""
        return self._reshaped(call_method("squeeze", self, *args, **kwargs).shape)

    def view(self, *args: Any) -> Any:
        """The same bytes as another dtype, or else what `reshape` gives, in memory of its own."""
        if len(args) != 1 or (dtype := own_dtype(args[0])) is None:
            return call_method("view", self, *args)
        maker = operator.methodcaller("view", self._host.dtype(dtype))
        return self._view([Bitcast(dtype)], maker, self._is_row_major)

    def repeat(self, *args: Any, **kwargs: Any) -> Expr:
        """Refused, since it would mean two things."""
        raise Error(
            f"`repeat` copies each element in {self._host.name}, and the whole array in PyTorch: "
            "use `hotfuse.repeat`"
        )

    def sort(self, *args: Any, **kwargs: Any) -> Expr:
        """Refused, since it would mean two things."""
        raise Error(
            f"`sort` gives no indices in {self._host.name}, as it does in PyTorch: use `hotfuse.sort`"
        )

    def copy(self) -> Expr:
        """The same elements in memory of their own."""
        copied: Array = call_method("clone", self)
        copied._is_row_major, copied._is_mutable = True, self._is_mutable
        return copied

    def fill(self, value: Any) -> None:
        """Sets every element."""
        self[...] = value

    var, std, max, min = _spread("var"), _spread("std"), _extreme("max"), _extreme("min")

    def __getitem__(self, index: object) -> Expr:
        indices = [plain_number(each) for each in (index if isinstance(index, tuple) else [index])]
        taken: Array = operate("getitem", self, *indices)
        if instances(indices, Operand):
            self._require_one_meaning(indices)
            return taken
        if self._host.has_scalars and not taken.shape and ... not in indices:
            return taken
        views = [*self._slices(indices), Reshape(taken.shape)]
        is_dense = all(isinstance(each, int) for each in indices)
        return self._view(views, operator.itemgetter(tuple(indices)), is_dense and self._is_row_major)

    def __setitem__(self, index: object, value: Any) -> None:
        if not self._is_mutable:
            raise Error(
                f"{self._host.name}'s {'scalars' if self._host.has_updates else 'arrays'} cannot be changed"
            )
        indices = index if isinstance(index, tuple) else (index,)
        if not any(each is ... for each in indices):
            indices = (*indices, ...)
        if instances(indices, Operand):
            self._put([plain_number(each) for each in indices], value)
        else:
            part: Any = self[indices]
            part._assign(value, "unsafe")

    def _put(self, indices: list[Any], value: Any) -> None:
        """Writes at indices among which are arrays, into the view that the others choose."""
        self._require_one_meaning(indices[:-1] if indices[-1] is ... else indices)

        def axes(index: Any) -> int:
            return index.ndim if isinstance(index, Array) and index._own_dtype is DType.bool else 1

        skipped = self.ndim - sum(axes(each) for each in indices if each is not None and each is not ...)
        basic, arrays = list[Any](), list[Any]()
        for each in indices:
            if isinstance(each, Operand):
                basic += [slice(None)] * axes(each)
                arrays.append(each if isinstance(each, Array) else hf.full([], each, dtype=DType.i64))
            else:
                basic.append(each)
                arrays += [None] * (skipped if each is ... else not isinstance(each, int))
        part: Any = self[tuple(basic)]
        value = hf.cast(value, self._own_dtype) if hasattr(value, "shape") else value
        part._assign(hf.index_put(part, arrays, plain_number(value)), "unsafe")

    __iadd__, __isub__, __imul__ = _updating("add"), _updating("sub"), _updating("mul")
    __itruediv__, __ifloordiv__, __imod__ = _updating("truediv"), _updating("floordiv"), _updating("mod")
    __ilshift__, __irshift__ = _updating("lshift"), _updating("rshift")
    __ipow__, __iand__, __ior__, __ixor__ = (
        _updating("pow"),
        _updating("and"),
        _updating("or"),
        _updating("xor"),
    )

    def __repr__(self) -> str:
        return f"Expr({self._own_dtype}{list(self.shape)})"

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        return apply_ufunc(ufunc, method, operands, options)

    @classmethod
    def __torch_function__(cls, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        from .._torch.spellings import torch_function

        return torch_function(function, args, kwargs or {})

    def _require_one_meaning(self, indices: Sequence[Any]) -> None:
        """Where the axes of array indices go depends on the integers among them, but not in PyTorch."""
        chosen = [n for n, each in enumerate(indices) if isinstance(each, int | Operand)]
        with_axes = [n for n in chosen if getattr(indices[n], "shape", ())]
        between = indices[chosen[0] : chosen[-1]]
        if (
            with_axes
            and len(between) >= len(chosen)
            and (with_axes != chosen or any(each is ... for each in between))
        ):
            raise Error(
                f"these indices may order the axes otherwise in {self._host.name} than in PyTorch: "
                "index in two steps"
            )

    def _slices(self, indices: Sequence[Any]) -> list[View]:
        named = sum(each is not None and each is not ... for each in indices)
        axis, views = 0, list[View]()
        for each in indices:
            if isinstance(each, slice):
                views += [] if each == slice(None) else [Slice(axis, each.start, each.stop, each.step)]
            elif isinstance(each, int):
                views.append(Slice.at(axis, each))
            axis += self.ndim - named if each is ... else each is not None
        return views

    def _reshaped(self, shape: tuple[int, ...]) -> Expr:
        is_certain = self._is_row_major or [n for n in shape if n != 1] == [n for n in self.shape if n != 1]
        return self._view(
            [Reshape(shape)], operator.methodcaller("reshape", shape), self._is_row_major, is_certain
        )

    def _view(
        self, views: list[View], maker: Callable[[Any], Any], is_row_major: bool, is_certain: bool = True
    ) -> Expr:
        recorder = _recorder()
        view = Array(recorder, recorder.lift(self)._place.view(views, maker, is_certain), is_row_major)
        view._is_mutable |= self._is_mutable
        return view

    def _assign(self, value: Any, casting: str) -> Array:
        """Writes a value that broadcasts to this shape."""
        own, recorder = self._own_dtype, _recorder()
        if casting == "same_kind" and kind(value._own_dtype) > kind(own):
            raise Error(f"a result of {value._own_dtype} cannot be written in place to an array of {own}")
        if isinstance(value, int | float) or not hasattr(value, "shape"):
            value = hf.full(self.shape, plain_number(value), dtype=own)
        while len(value.shape) > self.ndim and value.shape[0] == 1:
            value = value[0, ...]
        self._place.write(recorder.read(hf.expand(hf.cast(value, own), self.shape)))
        return self


class _Extremes(Array):
    """What `max` or `min` gives along an axis: NumPy's array, and also the parts of PyTorch's pair."""

    __slots__ = ("indices", "values")
    values: Array
    indices: Array

    def __getitem__(self, index: object) -> Expr:
        if isinstance(index, int):
            raise Error(
                f"an item of this result is a row in {self._host.name}, and a part of a pair in PyTorch: "
                "use `.values` or `.indices`"
            )
        return super().__getitem__(index)
