"""Takes out of a trace what computes nothing, so that its text is short and names few sizes."""

import dataclasses
from collections.abc import Sequence

from hotfuse import DType
from hotfuse._body import replace

from .trace import Value, rewritten

_RESHAPES = {"reshape", "flatten", "squeeze", "unsqueeze"}
_OPERATORS = {"div": "truediv"}


def simplified(outputs: Sequence[Value]) -> list[Value]:
    """The same outputs with no idle view or cast, and with each value computed once."""
    known: dict[str, Value] = {}

    def rule(value: Value) -> Value:
        value = _plain(value)
        key = repr((value.operation, replace((value.args, value.kwargs), Value, lambda x: f"%{id(x)}")))
        return known.setdefault(key, value)

    return rewritten(outputs, rule)


def permuted(x: Value, order: Sequence[int]) -> Value:
    """`x` with its axes in this order."""
    if x.operation == "permute":
        x, order = x.args[0], [x.args[1][axis] for axis in order]
    shape = [x.shape[axis] for axis in order]
    is_idle = list(order) == sorted(order)
    return x if is_idle else x.then("permute", list(order), shape=shape)


def reshaped(x: Value, shape: Sequence[int]) -> Value:
    """`x` with this shape."""
    x = x.args[0] if x.operation == "reshape" else x
    return x if x.shape == tuple(shape) else x.then("reshape", list(shape), shape=shape)


def _plain(value: Value) -> Value:
    operation, args, shape = value.operation, value.args, value.shape
    x: Value = args[0]
    is_unchanged = isinstance(x, Value) and (x.dtype, x.shape) == (value.dtype, shape)
    if is_unchanged and operation in ("clone", "cast", "expand", "getitem"):
        return x
    if operation in _RESHAPES:
        return reshaped(x, shape)
    if operation == "permute":
        return permuted(x, [axis % len(shape) for axis in args[1]])
    if operation == "transpose":
        order = list(range(len(shape)))
        order[args[1]], order[args[2]] = order[args[2]], order[args[1]]
        return permuted(x, order)
    if operation == "part" and x.operation == "split":
        return _piece(value)
    if operation in ("zeros_like", "ones_like", "full_like"):
        args = (list(shape), *args[1:])
        return Value(operation.removesuffix("_like"), args, value.dtype, shape, _dtype_of(value))
    if operation == "expand":
        return x.then("expand", list(shape), shape=shape)
    kwargs = {key: given for key, given in value.kwargs.items() if given is not None}
    if kwargs.get("alpha") == 1:
        del kwargs["alpha"]
    if not kwargs:
        operation = _OPERATORS.get(operation, operation)
    is_same = operation == value.operation and len(kwargs) == len(value.kwargs)
    return value if is_same else dataclasses.replace(value, operation=operation, kwargs=kwargs)


def _dtype_of(value: Value) -> dict[str, DType]:
    return {"dtype": DType[value.dtype]}


def _piece(part: Value) -> Value:
    """One result of a `split`, as a slice."""
    split, number = part.args
    x, sizes, *given = split.args
    axis = given[0] % len(x.shape) if given else 0
    start = sizes * number if isinstance(sizes, int) else sum(sizes[:number])
    index = [slice(None)] * axis + [slice(start, start + part.shape[axis])]
    return Value("getitem", (x, *index), part.dtype, part.shape)
