"""The operations that the workloads use, as a JAX user would write them.

Norms, softmax and sums of half types work in f32, as they do in PyTorch and in hotfuse.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .workloads import DTYPES

Axes = int | Sequence[int] | None


def wide(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def by_channel(parameter: Array, x: Array) -> Array:
    return parameter.reshape((-1,) + (1,) * (x.ndim - 2))


def window(x: Array, rank: int, size: int, stride: int | None, padding: int) -> tuple[Any, Any, Any]:
    outer = x.ndim - rank
    return (
        (1,) * outer + (size,) * rank,
        (1,) * outer + (stride or size,) * rank,
        ((0, 0),) * outer + ((padding, padding),) * rank,
    )


def avg_pool(
    rank: int,
    x: Array,
    size: int,
    stride: int | None = None,
    padding: int = 0,
    count_include_pad: bool = True,
) -> Array:
    geometry = window(x, rank, size, stride, padding)
    total: Array = lax.reduce_window(wide(x), 0.0, lax.add, *geometry)
    if count_include_pad:
        return (total / size**rank).astype(x.dtype)  # type: ignore[no-any-return]
    ones = jnp.ones((1,) * (x.ndim - rank) + x.shape[-rank:], total.dtype)
    counts: Array = lax.reduce_window(ones, 0.0, lax.add, *geometry)
    return (total / counts).astype(x.dtype)


def max_pool(rank: int, x: Array, size: int, stride: int | None = None, padding: int = 0) -> Array:
    largest: Array = lax.reduce_window(x, -math.inf, lax.max, *window(x, rank, size, stride, padding))
    return largest


def standardize(x: Array, axes: Sequence[int], eps: float) -> Array:
    return jax.nn.standardize(wide(x), tuple(axes), epsilon=eps)


def layer_norm(x: Array, shape: Sequence[int], weight: Array, bias: Array, eps: float = 1e-5) -> Array:
    return (standardize(x, range(-len(shape), 0), eps) * weight + bias).astype(x.dtype)


def rms_norm(x: Array, shape: Sequence[int], weight: Array, eps: float) -> Array:
    square = jnp.mean(jnp.square(wide(x)), tuple(range(-len(shape), 0)), keepdims=True)
    return (x * lax.rsqrt(square + eps) * weight).astype(x.dtype)


def batch_norm(x: Array, mean: None, var: None, weight: Array, bias: Array, training: bool) -> Array:
    if not training:
        raise NotImplementedError("batch_norm with running statistics")
    normal = standardize(x, [0, *range(2, x.ndim)], 1e-5)
    return (normal * by_channel(weight, x) + by_channel(bias, x)).astype(x.dtype)


def group_norm(x: Array, groups: int, weight: Array, bias: Array, eps: float = 1e-5) -> Array:
    normal = standardize(x.reshape(x.shape[0], groups, -1), [2], eps).reshape(x.shape)
    return (normal * by_channel(weight, x) + by_channel(bias, x)).astype(x.dtype)


def reduction(function: Any, **options: Any) -> Any:
    def reduce(x: Array, dim: Axes = None, keepdim: bool = False) -> Any:
        return function(x, axis=dim, keepdims=keepdim, **options)

    return reduce


VOCABULARY: dict[str, Any] = {
    **{ours: getattr(jnp, theirs) for ours, theirs in DTYPES.items()},
    **{name: getattr(jnp, name) for name in ("exp", "log", "ones", "sqrt", "tanh", "tril", "triu", "where")},
    **{name: getattr(jax.nn, name) for name in ("relu", "sigmoid", "silu")},
    **{name: reduction(getattr(jnp, name)) for name in ("amax", "argmax", "mean", "sum")},
    **{f"avg_pool{rank}d": functools.partial(avg_pool, rank) for rank in (1, 2, 3)},
    **{f"max_pool{rank}d": functools.partial(max_pool, rank) for rank in (1, 2, 3)},
    "batch_norm": batch_norm,
    "cast": lambda x, dtype: x.astype(dtype),
    "cat": lambda tensors, dim=0: jnp.concatenate(tensors, dim),
    "cumsum": lambda x, dim: jnp.cumsum(x, dim),
    "embedding": lambda indices, weight: weight[indices],
    "gelu": lambda x, approximate="none": jax.nn.gelu(x, approximate == "tanh"),
    "group_norm": group_norm,
    "hardshrink": lambda x, lambd=0.5: jnp.where(jnp.abs(x) <= lambd, 0, x),
    "layer_norm": layer_norm,
    "log_softmax": lambda x, dim: jax.nn.log_softmax(wide(x), dim).astype(x.dtype),
    "prelu": lambda x, weight: jnp.where(x > 0, x, by_channel(weight, x) * x),
    "rms_norm": rms_norm,
    "softmax": lambda x, dim: jax.nn.softmax(wide(x), dim).astype(x.dtype),
    "transpose": jnp.swapaxes,
    "var": reduction(jnp.var, ddof=1),
}
