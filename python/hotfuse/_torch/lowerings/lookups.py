"""Reads by index, and the one scatter that can do without being one."""

from collections.abc import Sequence
from typing import Any

from ... import _operations as hf
from ..._expr import Expr
from ..._native import Error
from .table import as_they_are, lowers, wide

# Each element of a short scatter's result is compared with this many indices at most.
_MOST_INDICES = 8

as_they_are("gather.default index_select.default take.default")


@lowers("embedding.default")
def _embedding(
    weight: Expr, indices: Expr, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Expr:
    # The options shape only the gradient, which stays with PyTorch.
    return hf.embedding(indices, weight)


@lowers("index.Tensor _unsafe_index.Tensor")
def _index(x: Expr, indices: Sequence[Expr | None]) -> Expr:
    # In Python's indexing, one with no axes counts as an integer, which can decide the order of the axes.
    if len({index.ndim > 0 for index in indices if index is not None}) > 1:
        raise Error("indices with and without axes are not supported together")
    return x[tuple(slice(None) if index is None else index for index in indices)]


def is_short_scatter(x: Any, dim: int, index: Any) -> bool:
    """Whether few floats are added to each line, as by the gradient of a gather of chosen tokens."""
    has_axis = x.ndim == index.ndim and -x.ndim <= dim < x.ndim
    return (
        "float" in str(getattr(x.dtype, "value", x.dtype)) and has_axis and index.shape[dim] <= _MOST_INDICES
    )


@lowers("scatter_add.default")
def _scatter_add(x: Expr, dim: int, index: Expr, source: Expr) -> Any:
    if not is_short_scatter(x, dim, index):
        raise Error(f"`scatter_add` is not supported, except of up to {_MOST_INDICES} floats to each line")
    zeros, terms = hf.zeros_like(wide(x)), wide(source)[tuple(map(slice, index.shape))]
    return wide(x) + hf.grad(hf.gather(zeros, dim, index), zeros, terms)
