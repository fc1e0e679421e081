"""Reductions, scans, softmax and losses."""

import math
from typing import Any

from ... import _operations as hf
from ..._dtype import DType
from ..._expr import Expr
from .table import as_they_are, gradient_of, lowers, wide

# In the order of ATen's numbers for them.
_REDUCTIONS = ["none", "mean", "sum"]

as_they_are(
    """sum.default sum.dim_IntList mean.default mean.dim prod.default prod.dim_int amax amin max.default
    max.dim min.default min.dim argmax argmin any.default any.dim any.dims all.default all.dim all.dims
    var.correction std.correction var_mean.correction logsumexp.default cumsum.default
    cumprod.default cummax.default cummin.default logcumsumexp.default topk.default"""
)
lowers("linalg_vector_norm")(hf.vector_norm)


lowers("_softmax")(
    lambda x, dim, half_to_float: hf.softmax(x, dim, dtype=DType.f32 if half_to_float else None)
)
lowers("_log_softmax")(
    lambda x, dim, half_to_float: hf.log_softmax(x, dim, dtype=DType.f32 if half_to_float else None)
)


@lowers("_safe_softmax")
def _safe_softmax(x: Expr, dim: int, dtype: Any = None) -> Expr:
    return hf.where(hf.amax(x, dim, True) == -math.inf, 0, hf.softmax(x, dim, dtype=dtype))


@lowers("_softmax_backward_data")
def _softmax_backward(g: Expr, y: Expr, dim: int, input_dtype: Any) -> Expr:
    gradient: Expr = hf.named("_softmax_backward")(g, y, dim)
    return gradient


@lowers("_log_softmax_backward_data")
def _log_softmax_backward(g: Expr, y: Expr, dim: int, input_dtype: Any) -> Expr:
    g, y = wide(g), wide(y)
    return g - hf.exp(y) * hf.sum(g, dim, True)


@lowers("nll_loss_forward nll_loss2d_forward")
def _nll_loss(x: Expr, target: Expr, weight: Any, reduction: int, ignore_index: int) -> tuple[Expr, Expr]:
    options = {"weight": weight, "ignore_index": ignore_index}
    if _REDUCTIONS[reduction] == "none" and x.ndim > 1:
        total = hf.zeros([], dtype=x.dtype)
    elif weight is None:
        total = hf.sum(hf.cast(target != ignore_index, wide(x).dtype))
    else:
        total = hf.nll_loss(hf.full_like(x, -1), target, reduction="sum", **options)
    return hf.nll_loss(x, target, reduction=_REDUCTIONS[reduction], **options), total


@lowers("nll_loss_backward nll_loss2d_backward")
def _nll_loss_backward(
    g: Expr, x: Expr, target: Expr, weight: Any, reduction: int, ignore_index: int, total: Expr
) -> Any:
    # Only the shape of `x` matters, so it is not read.
    source = hf.zeros_like(wide(x))
    losses = hf.nll_loss(source, target, wide(weight), ignore_index=ignore_index, reduction="none")
    seed = wide(g) / wide(total) if _REDUCTIONS[reduction] == "mean" else wide(g)
    return hf.grad(losses, source, hf.expand(seed, losses.shape))


@lowers("mse_loss")
def _mse_loss(x: Expr, target: Expr, reduction: int = 1) -> Expr:
    return hf.mse_loss(x, target, reduction=_REDUCTIONS[reduction])


@lowers("smooth_l1_loss")
def _smooth_l1_loss(x: Expr, target: Expr, reduction: int = 1, beta: Any = 1.0) -> Expr:
    return hf.smooth_l1_loss(x, target, reduction=_REDUCTIONS[reduction], beta=beta)


@lowers("huber_loss")
def _huber_loss(x: Expr, target: Expr, reduction: int = 1, delta: Any = 1.0) -> Expr:
    return hf.huber_loss(x, target, _REDUCTIONS[reduction], delta)


@lowers("binary_cross_entropy")
def _probability_loss(x: Expr, target: Expr, weight: Any = None, reduction: int = 1) -> Expr:
    return hf.binary_cross_entropy(x, target, weight, reduction=_REDUCTIONS[reduction])


lowers("binary_cross_entropy_backward")(gradient_of(_probability_loss))
lowers("huber_loss_backward")(gradient_of(_huber_loss))
lowers("mse_loss_backward")(gradient_of(_mse_loss))
lowers("smooth_l1_loss_backward")(gradient_of(_smooth_l1_loss))


@lowers("binary_cross_entropy_with_logits")
def _logit_loss(
    x: Expr, target: Expr, weight: Any = None, pos_weight: Any = None, reduction: int = 1
) -> Expr:
    return hf.binary_cross_entropy_with_logits(
        x, target, weight, reduction=_REDUCTIONS[reduction], pos_weight=pos_weight
    )
