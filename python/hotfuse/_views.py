"""The few kinds of view that all others are made of. Each can be read, and written through."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from . import _operations as hf
from ._dtype import DType
from ._expr import Expr
from ._native import Error


class View(Protocol):
    """A choice of an array's elements."""

    def take(self, whole: Expr) -> Expr:
        """The chosen elements."""

    def put(self, whole: Expr, part: Expr) -> Expr:
        """`whole`, with `part` in place of the chosen elements."""


@dataclass(frozen=True)
class Reshape:
    """All elements in row-major order."""

    shape: tuple[int, ...]

    def take(self, whole: Expr) -> Expr:
        return hf.reshape(whole, self.shape)

    def put(self, whole: Expr, part: Expr) -> Expr:
        return hf.reshape(part, whole.shape)


@dataclass(frozen=True)
class Permute:
    """All elements, with the axes in another order."""

    order: tuple[int, ...]

    @classmethod
    def swapping(cls, rank: int, first: int, second: int) -> Permute:
        """The transpose of two axes."""
        order = list(range(rank))
        if rank:
            order[first], order[second] = order[second], order[first]
        return cls(tuple(order))

    def inverse(self) -> Permute:
        """What undoes it."""
        return Permute(
            tuple(sorted(range(len(self.order)), key=lambda axis: self.order[axis] % len(self.order)))
        )

    def take(self, whole: Expr) -> Expr:
        return hf.permute(whole, self.order)

    def put(self, whole: Expr, part: Expr) -> Expr:
        return self.inverse().take(part)


@dataclass(frozen=True)
class Slice:
    """Evenly spaced positions along one axis. The bounds are as in Python."""

    axis: int
    start: int | None
    stop: int | None
    step: int | None = None

    @classmethod
    def at(cls, axis: int, index: int) -> Slice:
        """One position."""
        return cls(axis, index, index + 1 or None)

    def take(self, whole: Expr) -> Expr:
        return whole[(slice(None),) * (self.axis % whole.ndim) + (slice(self.start, self.stop, self.step),)]

    def put(self, whole: Expr, part: Expr) -> Expr:
        axis = self.axis % whole.ndim
        chosen = range(whole.shape[axis])[self.start : self.stop : self.step]
        if not chosen:
            return whole
        start, stop = chosen[0], chosen[-1] + 1
        if len(chosen) < stop - start:
            part = self._interleaved(Slice(axis, start, stop).take(whole), part, axis, chosen.step)
        return hf.cat([Slice(axis, 0, start).take(whole), part, Slice(axis, stop, None).take(whole)], axis)

    @staticmethod
    def _interleaved(span: Expr, part: Expr, axis: int, step: int) -> Expr:
        before, count, after = part.shape[:axis], part.shape[axis], part.shape[axis + 1 :]
        repeated = hf.expand(hf.unsqueeze(part, axis + 1), [*before, count, step, *after])
        spread = Slice(axis, 0, span.shape[axis]).take(hf.flatten(repeated, axis, axis + 1))
        positions = hf.reshape(hf.arange(span.shape[axis]), [-1] + [1] * len(after))
        return hf.where(positions % step == 0, spread, span)


@dataclass(frozen=True)
class Pick:
    """One position along an axis, which is dropped. An integer with no axes says which, at run time."""

    axis: int

    def take(self, whole: Expr, index: Expr) -> Expr:
        return hf.squeeze(whole[(slice(None),) * self.axis + (self._vector(index),)], self.axis)

    def put(self, whole: Expr, part: Expr, index: Expr) -> Expr:
        return hf.index_put(whole, [*[None] * self.axis, self._vector(index)], hf.unsqueeze(part, self.axis))

    @staticmethod
    def _vector(index: Expr) -> Expr:
        return hf.reshape(hf.cast(index, DType.i64), [1])


@dataclass(frozen=True)
class Expand:
    """Each element at many positions."""

    shape: tuple[int, ...]

    def take(self, whole: Expr) -> Expr:
        return hf.expand(whole, self.shape)

    def put(self, whole: Expr, part: Expr) -> Expr:
        if not math.prod(self.shape):
            return whole
        if self.repeats(whole.shape):
            raise Error("an expanded array cannot be updated in place, since its elements share memory")
        return hf.reshape(part, whole.shape)

    def repeats(self, shape: Sequence[int]) -> bool:
        """Whether an element of an array of this shape comes to have more than one position."""
        return math.prod(self.shape) > math.prod(shape)

    def put_some(self, whole: Expr, part: Expr, is_written: Expr) -> Expr:
        """`whole`, with `part` where `is_written` holds, which is at one position of an element at most."""
        padded = (1,) * (len(self.shape) - whole.ndim) + tuple(whole.shape)
        axes = [axis for axis, extent in enumerate(padded) if extent != self.shape[axis]]
        if "float" in whole.dtype.value:
            # A sum would lose the sign of a zero.
            new = hf.amax(hf.where(is_written, part, -math.inf), axes)
        else:
            new = hf.sum(hf.where(is_written, part, False), axes)
        is_new = hf.reshape(hf.any(is_written, axes), whole.shape)
        return hf.where(is_new, hf.reshape(hf.cast(new, whole.dtype), whole.shape), whole)


@dataclass(frozen=True)
class Windows:
    """Evenly spaced runs along one axis, which may overlap. A new last axis goes along each."""

    axis: int
    size: int
    step: int

    def take(self, whole: Expr) -> Expr:
        if not whole.ndim:
            return hf.reshape(whole, [1])[: self.size]
        axis = self.axis % whole.ndim
        starts = hf.arange((whole.shape[axis] - self.size) // self.step + 1) * self.step
        runs = whole[(slice(None),) * axis + (hf.unsqueeze(starts, 1) + hf.arange(self.size),)]
        return hf.permute(runs, [*(each for each in range(runs.ndim) if each != axis + 1), axis + 1])

    def put(self, whole: Expr, part: Expr) -> Expr:
        raise Error("an update in place through `unfold` is not supported: update a `clone()` of it")


@dataclass(frozen=True)
class Detach:
    """All elements, with no gradient."""

    def take(self, whole: Expr) -> Expr:
        return hf.detach(whole)

    def put(self, whole: Expr, part: Expr) -> Expr:
        return part


@dataclass(frozen=True)
class Bitcast:
    """All bytes, as another dtype."""

    dtype: DType

    def take(self, whole: Expr) -> Expr:
        return hf.bitcast(whole, self.dtype)

    def put(self, whole: Expr, part: Expr) -> Expr:
        return hf.bitcast(part, whole.dtype)


def diagonal(shape: Sequence[int], offset: int = 0, dim1: int = 0, dim2: int = 1) -> list[View]:
    """A diagonal, as the last axis."""
    first, second = dim1 % len(shape), dim2 % len(shape)
    others = [axis for axis in range(len(shape)) if axis not in (first, second)]
    rows, columns = shape[first], shape[second]
    count = max(0, min(rows + min(offset, 0), columns - max(offset, 0)))
    start = offset if offset >= 0 else -offset * columns
    return [
        Permute((*others, first, second)),
        Reshape((*(shape[axis] for axis in others), rows * columns)),
        Slice(-1, start, start + count * (columns + 1), columns + 1),
    ]


def _memory_order(shape: Sequence[int], strides: Sequence[int]) -> Permute:
    """The axes of a dense layout, outermost first."""
    order, count = sorted(range(len(shape)), key=lambda axis: -strides[axis]), 1
    for axis in reversed(order):
        if shape[axis] > 1 and strides[axis] != count:
            raise Error("reading memory in a layout that is not dense is not supported")
        count *= shape[axis]
    return Permute(tuple(order))


def reread(
    own_shape: Sequence[int], own_strides: Sequence[int], shape: Sequence[int], strides: Sequence[int]
) -> list[View]:
    """All of a dense array's memory in another dense layout, as PyTorch's pools make channels-last."""
    if math.prod(shape) != math.prod(own_shape):
        raise Error("reading part of an array's memory in another layout is not supported")
    order = _memory_order(shape, strides)
    in_memory = Reshape(tuple(shape[axis] for axis in order.order))
    return [_memory_order(own_shape, own_strides), in_memory, order.inverse()]


def written_through(views: Sequence[View], whole: Expr, part: Expr) -> Expr:
    """`whole`, with `part` in place of what the views choose."""
    if not views:
        return part
    return views[0].put(whole, written_through(views[1:], views[0].take(whole), part))


def through(views: Sequence[View], whole: Any) -> Any:
    """Takes each view of the one before."""
    for view in views:
        whole = view.take(whole)
    return whole
