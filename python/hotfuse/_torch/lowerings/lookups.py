"""Reads and writes by index."""

from collections.abc import Sequence

from ... import _operations as hf
from ..._expr import Expr
from ..._native import Error
from .table import as_they_are, gradient_of, lowers

as_they_are("gather.default index_select.default take.default")
as_they_are(
    "scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_add.default scatter_reduce.two"
)
as_they_are(
    "index_add.default index_reduce.default index_copy.default index_fill.int_Scalar index_fill.int_Tensor"
)


@lowers("embedding.default")
def _embedding(
    weight: Expr, indices: Expr, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Expr:
    # The options shape only the gradient, which is an operation of its own.
    return hf.embedding(indices, weight)


@lowers("index.Tensor _unsafe_index.Tensor")
def _index(x: Expr, indices: Sequence[Expr | None]) -> Expr:
    # In Python's indexing, one with no axes counts as an integer, which can decide the order of the axes.
    if len({index.ndim > 0 for index in indices if index is not None}) > 1:
        raise Error("indices with and without axes are not supported together")
    return x[tuple(slice(None) if index is None else index for index in indices)]


@lowers("index_put.default _unsafe_index_put.default _index_put_impl.default")
def _index_put(
    x: Expr, indices: Sequence[Expr | None], values: Expr, accumulate: bool = False, unsafe: bool = False
) -> Expr:
    return hf.index_put(x, indices, values, accumulate)


@lowers("put.default")
def _put(x: Expr, index: Expr, source: Expr, accumulate: bool = False) -> Expr:
    line, positions, values = (hf.reshape(each, [-1]) for each in (x, index, source))
    if positions.shape != values.shape:
        raise Error("`put` needs a value for each index")
    return hf.reshape(hf.index_put(line, [positions], values, accumulate), x.shape)


@lowers("embedding_dense_backward.default")
def _embedding_backward(
    g: Expr, indices: Expr, rows: int, padding_idx: int, scale_grad_by_freq: bool
) -> Expr:
    def forward(weight: Expr) -> Expr:
        padding = padding_idx if padding_idx >= 0 else None
        return hf.embedding(indices, weight, padding, scale_grad_by_freq=scale_grad_by_freq)

    return gradient_of(forward)(g, hf.zeros([rows, g.shape[-1]], dtype=g.dtype))
