"""Pools and their backward operations."""

from typing import Any

from ... import _operations as hf
from ..._expr import Expr
from .table import gradient_of, lowers


def _enter(dims: int) -> None:
    average, adaptive = hf.named(f"avg_pool{dims}d"), hf.named(f"adaptive_avg_pool{dims}d")
    lowers(f"avg_pool{dims}d")(average)
    lowers(f"avg_pool{dims}d_backward")(gradient_of(average))
    lowers(f"_adaptive_avg_pool{dims}d")(adaptive)
    lowers(f"_adaptive_avg_pool{dims}d_backward")(lambda g, x: gradient_of(adaptive)(g, x, g.shape[-dims:]))

    @lowers(f"max_pool{dims}d_with_indices")
    def greatest(x: Expr, *window: Any) -> Any:
        return hf.named(f"max_pool{dims}d")(x, *window, return_indices=True)

    @lowers(f"max_pool{dims}d_with_indices_backward")
    def greatest_backward(g: Expr, x: Expr, kernel_size: list[int], *rest: Any) -> Any:
        *window, indices = rest
        return hf.named("_max_pool_backward")(g, x, indices, (kernel_size * dims)[:dims], *window)


_enter(2)
_enter(3)
