"""Makes a trace's inputs such that random data suits them, and counts the bytes that it must move."""

import dataclasses
import math
from collections.abc import Sequence

import torch

from hotfuse import DType

from .trace import Value, in_order, rewritten, users

VIEWS = {"reshape", "permute", "expand", "getitem", "detach", "contiguous"}
_KEEP_SIGN = VIEWS | {"cast", "add", "mul", "truediv"}


def size(value: Value, count: int | None = None) -> int:
    """The bytes of all of a value, or of that many of its elements."""
    dtype: torch.dtype = getattr(torch, DType[value.dtype].value)
    return dtype.itemsize * (math.prod(value.shape) if count is None else count)


def fewest_bytes(outputs: Sequence[Value]) -> int:
    """Each output once, and each input but for what slices and lookups leave unread."""
    read: dict[Value, int] = {}
    for value, readers in reversed(users(outputs).items()):
        count = math.prod(value.shape)
        wanted = [count] * (value in outputs)
        for reader in readers:
            if reader.operation in VIEWS or (reader.operation == "embedding" and value is reader.args[1]):
                wanted.append(read[reader])
            elif reader.operation == "nll_loss" and value is reader.args[0]:
                wanted.append(math.prod(reader.args[1].shape))
            else:
                wanted.append(count)
        read[value] = min(count, sum(wanted))
    return sum(map(size, outputs)) + sum(size(x, read[x]) for x in read if x.operation == "input")


def positive(outputs: Sequence[Value]) -> set[Value]:
    """The values that lead to a root, a logarithm or a divisor, such as a saved variance."""
    found: set[Value] = set()
    for value in reversed(in_order(outputs)):
        is_root = value.operation == "pow" and value.args[1] not in range(9)
        if is_root or value.operation in ("sqrt", "rsqrt", "log", "reciprocal"):
            found.update(value.operands[:1])
        elif value in found and value.operation in _KEEP_SIGN:
            found.update(value.operands)
        elif value.operation == "truediv" and isinstance(value.args[1], Value):
            found.add(value.args[1])
    return found


def with_spread_indices(outputs: Sequence[Value]) -> list[Value]:
    """Random integers are 0 to 9. Those are valid classes, but a table's first rows would stay in cache."""
    rows: dict[Value, int] = {}
    for value in in_order(outputs):
        if value.operation == "embedding":
            source, table = value.args
            while source.operation in VIEWS:
                source = source.args[0]
            if source.operation == "input":
                rows[source] = min(table.shape[0], rows.get(source, table.shape[0]))

    def rule(x: Value) -> Value:
        if x not in rows:
            return x
        seed = dataclasses.replace(x, dtype="f32")
        large = seed.then("mul", seed, shape=x.shape).then("mul", 1e7, shape=x.shape)
        return Value("cast", (large, DType[x.dtype]), x.dtype, x.shape).then("mod", rows[x], shape=x.shape)

    return rewritten(outputs, rule)


def in_the_shapes_read(outputs: Sequence[Value]) -> list[Value]:
    """A row-major input that is only ever reshaped, and in one way, is given in that shape."""
    readers = users(outputs)

    def rule(value: Value) -> Value:
        x: Value = value.args[0]
        is_of_input = value.operation == "reshape" and x.operation == "input" and not x.kwargs["layout"]
        if is_of_input and len(readers[x]) == 1 and x not in outputs:
            return dataclasses.replace(x, shape=value.shape)
        return value

    return rewritten(outputs, rule)
