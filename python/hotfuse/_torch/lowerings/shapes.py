"""Views, copies, padding, and tensors made from numbers."""

import functools
from collections.abc import Sequence
from typing import Any

from ... import _operations as hf
from ..._expr import Expr
from ..._views import Slice, diagonal, reread, through, written_through
from .elementwise import cast_as_pytorch
from .table import as_they_are, gradient_of, lowers

as_they_are("permute.default transpose.int unsqueeze squeeze.default squeeze.dim squeeze.dims", view=True)
as_they_are("split.Tensor", view=True)
lowers("view.default _unsafe_view", view=True)(hf.reshape)
lowers("split_with_sizes unsafe_split.Tensor", view=True)(hf.split)
lowers("alias detach", view=True)(lambda x: x)
lowers("view.dtype", view=True)(hf.bitcast)
lowers("t", view=True)(lambda x: x.T)
lowers("expand", view=True)(lambda x, size, implicit=False: hf.expand(x, size))

as_they_are("flip cat.default stack.default arange zeros.default ones.default full.default")
as_they_are("zeros_like ones_like full_like repeat roll")
lowers("clone lift_fresh_copy")(lambda x: x.clone())
lowers("constant_pad_nd")(lambda x, pad, value=0: hf.pad(x, pad, value=value))
lowers("scalar_tensor")(lambda value, dtype=None: hf.full([], value, dtype=dtype or hf.zeros([]).dtype))
lowers("empty_like zero.default")(hf.zeros_like)
lowers("empty.memory_format _efficientzerotensor.default")(hf.zeros)
lowers("empty_strided.default")(lambda size, strides, dtype=None: hf.zeros(size, dtype=dtype))
lowers("new_empty_strided")(lambda x, size, strides, dtype=None: hf.zeros(size, dtype=dtype or x.dtype))
lowers("new_zeros new_empty")(lambda x, size, dtype=None: hf.zeros(size, dtype=dtype or x.dtype))
lowers("new_ones")(lambda x, size, dtype=None: hf.ones(size, dtype=dtype or x.dtype))
lowers("new_full")(lambda x, size, value, dtype=None: hf.full(size, value, dtype=dtype or x.dtype))
lowers("fill.Scalar")(hf.full_like)

for _name, _mode in [("reflection", "reflect"), ("replication", "replicate")]:
    _pad = functools.partial(lambda mode, x, amounts: hf.pad(x, amounts, mode), _mode)
    lowers(" ".join(f"{_name}_pad{rank}d" for rank in (1, 2, 3)))(_pad)
    lowers(" ".join(f"{_name}_pad{rank}d_backward" for rank in (1, 2, 3)))(gradient_of(_pad))


@lowers("copy.default copy_.default fill.Tensor")
def _copy(like: Expr, source: Expr, non_blocking: bool = False) -> Expr:
    return hf.expand(cast_as_pytorch(source, like.dtype), like.shape)


@lowers("select.int", view=True)
def _along(x: Expr, dim: int, index: int | slice) -> Expr:
    return x[(slice(None),) * (dim % x.ndim) + (index,)]


lowers("unbind.int", view=True)(lambda x, dim=0: [_along(x, dim, index) for index in range(x.shape[dim])])


@lowers("slice.Tensor", view=True)
def _slice(x: Expr, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Expr:
    return _along(x, dim, slice(start, end, step))


def _placed(part: Expr, shape: Any, dim: int, index: int | slice) -> Any:
    """Zeros of this shape, with `part` at the index."""
    whole = hf.zeros(shape, dtype=part.dtype)
    return hf.grad(_along(whole, dim, index), whole, part)


lowers("select_backward")(_placed)
lowers("slice_backward")(
    lambda g, shape, dim, start, end, step: _placed(g, shape, dim, slice(start, end, step))
)


@lowers("slice_scatter")
def _slice_scatter(
    x: Expr, part: Expr, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Expr:
    return Slice(dim, start, end, step).put(x, cast_as_pytorch(part, x.dtype))


@lowers("select_scatter")
def _select_scatter(x: Expr, part: Expr, dim: int, index: int) -> Expr:
    start = index % x.shape[dim]
    return _slice_scatter(x, hf.unsqueeze(part, dim % x.ndim), dim, start, start + 1)


@lowers("diagonal.default", view=True)
def _diagonal(x: Expr, *args: int) -> Any:
    return through(diagonal(x.shape, *args), x)


@lowers("diagonal_scatter")
def _diagonal_scatter(x: Expr, part: Expr, *args: int) -> Expr:
    return written_through(diagonal(x.shape, *args), x, cast_as_pytorch(part, x.dtype))


@lowers("diagonal_backward")
def _diagonal_backward(g: Expr, shape: Sequence[int], *args: int) -> Expr:
    return _diagonal_scatter(hf.zeros(shape, dtype=g.dtype), g, *args)


@lowers("as_strided", view=True)
def _as_strided(x: Expr, size: Any, stride: Any, storage_offset: int | None = None, *, strides: Any) -> Any:
    return through(reread(x.shape, strides, size, stride), x)


@lowers("as_strided_scatter")
def _as_strided_scatter(
    x: Expr, part: Expr, size: Any, stride: Any, storage_offset: int | None = None, *, strides: Any
) -> Any:
    return through(reread(size, stride, x.shape, strides), part)
