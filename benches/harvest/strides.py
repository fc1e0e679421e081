"""Says any strides with what a workload has: three orders for a dense input, and views."""

import math
from collections.abc import Iterator, Sequence

from .simplify import permuted, reshaped
from .trace import Shape, Value


def memory_order(shape: Shape, strides: Sequence[int]) -> list[int]:
    """The axes from the outermost in memory. Those along which no address changes keep their places."""
    moving = [axis for axis, extent in enumerate(shape) if extent > 1 and strides[axis]]
    ordered = iter(sorted(moving, key=lambda axis: -strides[axis]))
    return [next(ordered) if axis in moving else axis for axis in range(len(shape))]


def dense_strides(shape: Shape, layout: str) -> Shape:
    """Those of an input with this suffix: none, `:channels_last` or `:transposed`."""
    order = list(range(len(shape)))
    if layout:
        order.append(order.pop(1 if layout == ":channels_last" else -2))
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], stride = stride, stride * shape[axis]
    return tuple(strides)


def are_alike(shape: Shape, first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether two sets of strides give each element the same address."""
    return all(extent == 1 or a == b for extent, a, b in zip(shape, first, second, strict=True))


def strided(x: Value, strides: Shape) -> Value:
    """An input as a dense one, or as a view of one. Its `layout` keyword has the dense one's suffix."""
    for layout in ["", ":transposed", ":channels_last"][: max(1, len(x.shape) - 1)]:
        if are_alike(x.shape, strides, dense_strides(x.shape, layout)):
            return Value("input", x.args, x.dtype, x.shape, {"layout": layout})

    order = memory_order(x.shape, strides)
    used = [x.shape[axis] if strides[axis] else 1 for axis in order]
    whole, index = list(used), list[slice | int](slice(None) for _ in used)
    moving = [place for place, extent in enumerate(used) if extent > 1]
    for outer, inner in zip(moving, moving[1:], strict=False):
        whole[inner], rest = divmod(strides[order[outer]], strides[order[inner]])
        if rest or whole[inner] < used[inner]:
            raise ValueError(f"the strides {strides} of {x.shape} are not those of a slice")
        index[inner] = slice(used[inner] if used[inner] < whole[inner] else None)
    if moving and (step := strides[order[moving[-1]]]) > 1:
        whole.append(step)
        index.append(0)
    dense = Value("input", x.args, x.dtype, tuple(whole), {"layout": ""})
    view = permuted(dense.then("getitem", *index, shape=used), [order.index(n) for n in range(len(order))])
    return view.then("expand", list(x.shape), shape=x.shape)


def output_forms(y: Value, strides: Shape) -> Iterator[tuple[Value, Shape]]:
    """Views of an output, each with the strides at which it lies in memory as the model has it.

    A program cannot ask for an output's strides: hotfuse takes those of an input of the same shape, or else
    row-major ones. The most readable view comes first, and the last has only one order.
    """
    in_memory = permuted(y, memory_order(y.shape, strides))
    if in_memory is not y:
        yield y, strides
    forms = [in_memory]
    if in_memory.operation == "reshape":
        forms.insert(0, in_memory.args[0])
    for count in range(2, len(y.shape) + 1):
        forms.append(reshaped(in_memory, [*in_memory.shape[:-count], math.prod(in_memory.shape[-count:])]))
    yield from ((form, dense_strides(form.shape, "")) for form in forms)
