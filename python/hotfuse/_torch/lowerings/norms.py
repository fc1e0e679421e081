"""The norms, with the statistics that PyTorch saves for their backward operations.

A norm and the statistics beside it come from one pass, since equal reductions are one node of the graph.
"""

from collections.abc import Sequence
from typing import Any

import torch

from ... import _operations as hf
from ..._dtype import DType
from ..._expr import Expr
from .table import lowers, wide

_norm_backward = hf.named("_norm_backward")


def _statistics(x: Expr, axes: Sequence[int], eps: Any, keepdim: bool = False) -> tuple[Expr, Expr]:
    """The mean, and the reciprocal of the standard deviation."""
    variance, mean = hf.var_mean(x, axes, keepdim=keepdim, correction=0)
    return mean, 1 / hf.sqrt(variance + eps)


def _sum(x: Expr, axes: Sequence[int], parameter: Expr | None) -> Any:
    """The gradient by a parameter. One of a half type needs no more than a plain sum in f32."""
    if axes and parameter is not None and parameter.dtype in (DType.f16, DType.bf16):
        return hf.named("_rounded_sum")(x, axes, parameter.dtype)
    return hf.sum(x, axes) if axes else x


def _all_but_channels(x: Expr) -> list[int]:
    return [0, *range(2, x.ndim)]


@lowers("_native_batch_norm_legit.no_stats")
def _batch_norm(x: Expr, weight: Any, bias: Any, training: bool, momentum: Any, eps: Any) -> tuple[Expr, ...]:
    y = hf.batch_norm(wide(x), None, None, wide(weight), wide(bias), training, eps=eps)
    return y, *_statistics(wide(x), _all_but_channels(x), eps)


@lowers("_native_batch_norm_legit_no_training")
def _frozen_batch_norm(
    x: Expr, weight: Any, bias: Any, mean: Expr, variance: Expr, momentum: Any, eps: Any
) -> tuple[Expr, ...]:
    y = hf.batch_norm(wide(x), wide(mean), wide(variance), wide(weight), wide(bias), False, eps=eps)
    return y, wide(mean), 1 / hf.sqrt(wide(variance) + eps)


@lowers("_native_batch_norm_legit_functional")
def _tracking_batch_norm(
    x: Expr, weight: Any, bias: Any, mean: Expr, variance: Expr, training: bool, momentum: Any, eps: Any
) -> tuple[Expr, ...]:
    if not training:
        return *_frozen_batch_norm(x, weight, bias, mean, variance, momentum, eps), mean, variance
    batch_variance, batch_mean = hf.var_mean(wide(x), _all_but_channels(x), correction=1)
    return (
        *_batch_norm(x, weight, bias, training, momentum, eps),
        batch_mean * momentum + wide(mean) * (1 - momentum),
        batch_variance * momentum + wide(variance) * (1 - momentum),
    )


@lowers("native_batch_norm_backward")
def _batch_norm_backward(
    g: Expr,
    x: Expr,
    weight: Any,
    running_mean: Any,
    running_variance: Any,
    mean: Any,
    scale: Any,
    training: bool,
    eps: Any,
    wanted: list[bool],
) -> tuple[Expr, ...]:
    def along_channels(values: Expr) -> Expr:
        return hf.reshape(wide(values), [1, -1] + [1] * (x.ndim - 2))

    if not training:
        mean, scale = running_mean, 1 / hf.sqrt(wide(running_variance) + eps)
    g, axes, scale = wide(g), _all_but_channels(x), along_channels(scale)
    unit = (wide(x) - along_channels(mean)) * scale
    factor = scale if weight is None else scale * along_channels(weight)
    dx = _norm_backward(g, unit, factor, axes) if training else g * factor
    return dx, hf.sum(g * unit, axes), hf.sum(g, axes)


def _outer_and_inner(x: Expr, normalized_shape: list[int]) -> tuple[range, range]:
    first = x.ndim - len(normalized_shape)
    return range(first), range(first, x.ndim)


@lowers("native_layer_norm")
def _layer_norm(x: Expr, shape: list[int], weight: Any, bias: Any, eps: Any) -> tuple[Expr, ...]:
    y = hf.layer_norm(wide(x), shape, wide(weight), wide(bias), eps)
    return y, *_statistics(wide(x), _outer_and_inner(x, shape)[1], eps, keepdim=True)


@lowers("native_layer_norm_backward")
def _layer_norm_backward(
    g: Expr, x: Expr, shape: list[int], mean: Expr, scale: Expr, weight: Any, bias: Any, wanted: list[bool]
) -> tuple[Expr, ...]:
    outer, inner = _outer_and_inner(x, shape)
    g, unit = wide(g), (wide(x) - wide(mean)) * wide(scale)
    dx = _norm_backward(g if weight is None else g * wide(weight), unit, scale, inner)
    return dx, _sum(g * unit, outer, weight), _sum(g, outer, bias)


@lowers("_fused_rms_norm")
def _rms_norm(x: Expr, shape: list[int], weight: Any, eps: Any) -> tuple[Expr, ...]:
    x = wide(x)
    if eps is None:
        eps = torch.finfo(getattr(torch, x.dtype.value)).eps
    scale = 1 / hf.sqrt(hf.mean(x * x, _outer_and_inner(x, shape)[1], True) + eps)
    return hf.rms_norm(x, shape, wide(weight), eps), scale


@lowers("_fused_rms_norm_backward")
def _rms_norm_backward(
    g: Expr, x: Expr, shape: list[int], scale: Expr, weight: Any, wanted: list[bool]
) -> tuple[Expr, ...]:
    outer, inner = _outer_and_inner(x, shape)
    g, unit = wide(g), wide(x) * scale
    weighted = g if weight is None else g * wide(weight)
    return _norm_backward(weighted, unit, scale, inner, centred=False), _sum(g * unit, outer, weight)


def _grouped(x: Expr, groups: int) -> Expr:
    return hf.reshape(wide(x), [x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])


@lowers("native_group_norm")
def _group_norm(
    x: Expr, weight: Any, bias: Any, samples: int, channels: int, area: int, groups: int, eps: Any
) -> tuple[Expr, ...]:
    y = hf.group_norm(wide(x), groups, wide(weight), wide(bias), eps)
    return y, *_statistics(_grouped(x, groups), range(2, x.ndim + 1), eps)


@lowers("native_group_norm_backward")
def _group_norm_backward(
    g: Expr,
    x: Expr,
    mean: Expr,
    scale: Expr,
    weight: Any,
    samples: int,
    channels: int,
    area: int,
    groups: int,
    wanted: list[bool],
) -> tuple[Expr, ...]:
    ones, spatial = [1] * (x.ndim - 2), range(3, x.ndim + 1)
    mean, scale = (hf.reshape(wide(each), [samples, groups, 1, *ones]) for each in (mean, scale))
    g, unit = _grouped(g, groups), (_grouped(x, groups) - mean) * scale
    weighted = g if weight is None else g * hf.reshape(wide(weight), [groups, -1, *ones])
    dx = _norm_backward(weighted, unit, scale, [2, *spatial])
    by_channel = (hf.reshape(hf.sum(terms, [0, *spatial]), [channels]) for terms in (g * unit, g))
    return hf.reshape(dx, x.shape), *by_channel
