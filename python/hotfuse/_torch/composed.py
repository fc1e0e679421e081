"""ATen's operations that have no lowering, in terms of those that do.

Each function gets tensors whose half types are widened, and gives the results' values, or `NotImplemented`.
Eager has checked the arguments, and decides the dtypes and the strides.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions

from .. import _operations as hf
from .._body import replace
from . import special
from .lowerings.table import overloads

COMPOSED: dict[Any, Callable[..., Any]] = {}
# Their operands are first brought to the dtype of the result, or for a half type to f32.
PROMOTING: set[Any] = set()


def _composes(names: str, promotes: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def enter(function: Callable[..., Any]) -> Callable[..., Any]:
        targets = [target for name in names.split() for target in overloads(name)]
        COMPOSED.update(dict.fromkeys(targets, function))
        PROMOTING.update(targets if promotes else ())
        return function

    return enter


def apply(operation: Any, dtype: torch.dtype, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The values of an operation whose first result has this dtype."""

    def widened(x: Tensor) -> Tensor:
        own = dtype if operation in PROMOTING else x.dtype
        return x.to(own).to(torch.float32 if own in (torch.float16, torch.bfloat16) else own)

    return COMPOSED[operation](*replace(args, Tensor, widened), **kwargs)


# Their formulas do no more work than PyTorch's kernels, so the back end takes them too.
_CHEAP = """frac deg2rad rad2deg sinc isposinf isneginf fmax fmin heaviside special_entr special_xlog1py
signbit copysign hypot logaddexp logaddexp2 logit logit_backward nansum count_nonzero dist aminmax std_mean
linalg_cross _weight_norm_interface _weight_norm_interface_backward pixel_shuffle pixel_unshuffle
channel_shuffle norm soft_margin_loss soft_margin_loss_backward"""


@functools.cache
def cheap() -> frozenset[Any]:
    """The operations that are worth taking apart where PyTorch could run them whole."""
    return frozenset(each for each in COMPOSED if each._opname in _CHEAP.split())


# PyTorch has written these in Python, with no question about data and no operation that we lack.
_BORROWED = "renorm im2col col2im unfold_backward tril_indices triu_indices"
COMPOSED.update(get_decompositions([each for name in _BORROWED.split() for each in overloads(name)]))

_composes("frac", True)(lambda x: x - x.trunc())
_composes("deg2rad", True)(lambda x: x * (math.pi / 180))
_composes("rad2deg", True)(lambda x: x * (180 / math.pi))
_composes("sinc", True)(lambda x: torch.where(x == 0, 1, (x * math.pi).sin() / (x * math.pi)))
_composes("isposinf")(lambda x: x.isinf() & (x > 0))
_composes("isneginf")(lambda x: x.isinf() & (x < 0))
_composes("fmax", True)(lambda x, y: torch.where(y.isnan() | (x > y), x, y))
_composes("fmin", True)(lambda x, y: torch.where(y.isnan() | (x < y), x, y))
_composes("heaviside")(lambda x, at_zero: torch.where(x == 0, at_zero, (x > 0).to(x.dtype)))
_composes("special_entr", True)(lambda x: torch.where(x < 0, -math.inf, -torch.xlogy(x, x)))
_composes("special_xlog1py.default", True)(lambda x, y: torch.where((x == 0) & ~y.isnan(), 0, x * y.log1p()))
_composes("digamma", True)(special.digamma)
_composes("special_log_ndtr", True)(special.log_ndtr)
_composes("narrow_copy")(torch.narrow)
_composes("empty_permuted")(lambda size, order, *, device=None, **options: torch.zeros(size, device=device))


@_composes("polygamma", True)
def _polygamma(order: int, x: Tensor) -> Any:
    return [special.digamma, special.trigamma][order](x) if order < 2 else NotImplemented


@_composes("mvlgamma", True)
def _mvlgamma(x: Tensor, p: int) -> Any:
    return sum((x - n / 2).lgamma() for n in range(p)) + p * (p - 1) / 4 * math.log(math.pi)


def reduced(losses: Tensor, reduction: int) -> Tensor:
    """By ATen's number for none, the mean or the sum."""
    return losses if not reduction else losses.mean() if reduction == 1 else losses.sum()


@_composes("soft_margin_loss")
def _soft_margin_loss(x: Tensor, target: Tensor, reduction: int = 1) -> Tensor:
    return reduced((-x * target).exp().log1p(), reduction)


@_composes("soft_margin_loss_backward")
def _soft_margin_loss_backward(g: Tensor, x: Tensor, target: Tensor, reduction: int) -> Any:
    return -target * (-x * target).sigmoid() * g / (x.numel() if reduction == 1 else 1)


@_composes("signbit")
def _signbit(x: Tensor) -> Tensor:
    return (x.view(torch.int64 if x.itemsize == 8 else torch.int32) if x.is_floating_point() else x) < 0


@_composes("copysign.Tensor copysign.Scalar", True)
def _copysign(x: Tensor, sign: Any) -> Tensor:
    is_negative = _signbit(sign if isinstance(sign, Tensor) else x.new_full([], sign))
    return torch.where(is_negative, -x.abs(), x.abs())


@_composes("hypot", True)
def _hypot(x: Tensor, y: Tensor) -> Tensor:
    # The squares themselves may overflow.
    large, small = torch.maximum(x.abs(), y.abs()), torch.minimum(x.abs(), y.abs())
    length = torch.where(large == 0, 0, large * (1 + (small / large).square()).sqrt())
    return torch.where(x.isinf() | y.isinf(), math.inf, length)


def _log_of_sum(x: Tensor, y: Tensor, log_of_base: float) -> Tensor:
    gap = torch.where(x == y, 0, (x - y).abs())
    return torch.maximum(x, y) + (-gap * log_of_base).exp().log1p() / log_of_base


_composes("logaddexp", True)(lambda x, y: _log_of_sum(x, y, 1))
_composes("logaddexp2", True)(lambda x, y: _log_of_sum(x, y, math.log(2)))


@_composes("logit", True)
def _logit(x: Tensor, eps: float | None = None) -> Tensor:
    if eps is not None and eps >= 0:
        x = torch.where(x < eps, eps, torch.where(x > 1 - eps, 1 - eps, x))
    return (x / (1 - x)).log()


@_composes("logit_backward", True)
def _logit_backward(g: Tensor, x: Tensor, eps: float | None = None) -> Tensor:
    edge, outside = (0.0, math.nan) if eps is None or eps < 0 else (eps, 0.0)
    return torch.where((x < edge) | (x > 1 - edge), outside, g / (x * (1 - x)))


@_composes("nansum")
def _nansum(x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return (torch.where(x.isnan(), 0, x) if x.is_floating_point() else x).sum(dim, keepdim, dtype=dtype)


_composes("count_nonzero")(lambda x, dim=None: (x != 0).sum(dim))
_composes("trace")(lambda x: x.diagonal().sum())
_composes("dist", True)(lambda x, y, p=2: torch.linalg.vector_norm(x - y, p))
_composes("diagonal_copy")(torch.diagonal)
_composes("dot vdot")(lambda x, y: (x * y).sum())
_composes("angle", True)(lambda x: torch.where(x.isnan(), x, (x < 0).to(x.dtype) * math.pi))
_composes("ldexp.Tensor", True)(lambda x, power: x.double() * power.double().exp2())


@_composes("bmm.default")
def _bmm(x: Tensor, y: Tensor) -> Any:
    """`einsum` comes to this for dot products and outer ones, which are no work for a library."""
    if x.shape[2] == 1:
        return x * y
    return (x * y.mT).sum(2, keepdim=True) if x.shape[1] == y.shape[2] == 1 else NotImplemented


@_composes("_weight_norm_interface")
def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    norms = torch.norm_except_dim(v, 2, dim)
    return v * (g / norms), norms.reshape(g.shape)


@_composes("_weight_norm_interface_backward")
def _weight_norm_backward(
    seed: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    along = (seed * v).sum_to_size(norms.shape) / norms
    return g / norms * (seed - v * along / norms), along


@_composes("isin.Tensor_Tensor")
def _isin(x: Tensor, members: Tensor, *, assume_unique: bool = False, invert: bool = False) -> Any:
    return (x[..., None] == members.flatten()).any(-1) ^ invert


@_composes("bucketize.Tensor")
def _bucketize(x: Tensor, bounds: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """Bisects as eager does, and so agrees with it on bounds that end in NaN."""
    dtype, count = torch.result_type(x, bounds), bounds.shape[-1]
    bounds, values = bounds.to(dtype), (x.flatten() if bounds.ndim == 1 else x).to(dtype)
    start = torch.zeros_like(values, dtype=torch.int64)
    end = start + count
    for _ in range(count.bit_length()):
        middle = (start + end) >> 1
        bound = bounds.gather(-1, middle.clamp(max=count - 1))
        is_beyond = (start < end) & ~(bound > values if right else bound >= values)
        start, end = torch.where(is_beyond, middle + 1, start), torch.where(is_beyond, end, middle)
    return start.view(x.shape)


@_composes("fake_quantize_per_tensor_affine_cachemask")
def _fake_quantize(x: Tensor, scale: float, zero: int, low: int, high: int) -> tuple[Tensor, Tensor]:
    step = x.new_full([], scale, dtype=torch.float32)
    levels = (x * step.reciprocal()).round() + zero
    return (levels.clamp(low, high) - zero) * step, (levels >= low) & (levels <= high)


def _window(x: Tensor, sides: Sequence[int]) -> list[int] | None:
    """That of an adaptive pool, if all are alike."""
    pairs = list(zip(x.shape[-len(sides) :], sides, strict=True))
    return (
        [whole // side for whole, side in pairs] if all(side and not n % side for n, side in pairs) else None
    )


@_composes("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(x: Tensor, sides: Sequence[int]) -> Any:
    pool = getattr(torch.ops.aten, f"max_pool{len(sides)}d_with_indices")
    return pool(x.contiguous(), window, window) if (window := _window(x, sides)) else NotImplemented


def _adaptive_max_pool_backward(dims: int, g: Tensor, x: Tensor, indices: Tensor) -> Any:
    window, (g, x, indices) = _window(x, g.shape[-dims:]), (each.contiguous() for each in (g, x, indices))
    backward = getattr(torch.ops.aten, f"max_pool{dims}d_with_indices_backward")
    return (
        backward(g, x, window, window, [0] * dims, [1] * dims, False, indices) if window else NotImplemented
    )


for _dims in (2, 3):
    _composes(f"adaptive_max_pool{_dims}d_backward")(functools.partial(_adaptive_max_pool_backward, _dims))


@_composes("norm.Scalar norm.ScalarOpt_dim", True)
def _norm(x: Tensor, p: Any = 2, dim: Sequence[int] = (), keepdim: bool = False) -> Any:
    return torch.linalg.vector_norm(x, 2 if p is None else p, dim or None, keepdim)


@_composes("aminmax")
def _aminmax(x: Tensor, *, dim: int | None = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    axes = () if dim is None else dim
    return x.amin(axes, keepdim), x.amax(axes, keepdim)


@_composes("std_mean.correction")
def _std_mean(x: Tensor, dim: Any = None, **options: Any) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(x, dim, **options)
    return variance.sqrt(), mean


@_composes("diag_embed")
def _diag_embed(x: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    side = x.shape[-1] + abs(offset)
    square = torch.diagonal_scatter(x.new_zeros([*x.shape[:-1], side, side]), x, offset, -2, -1)
    return square.movedim((-2, -1), (dim1, dim2))


@_composes("rot90")
def _rot90(x: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    for _ in range(k % 4):
        x = x.flip(dims[1]).transpose(dims[0], dims[1])
    return x


@_composes("linalg_cross")
def _cross(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    return x.roll(-1, dim) * y.roll(1, dim) - x.roll(1, dim) * y.roll(-1, dim)


@_composes("pixel_shuffle")
def _pixel_shuffle(x: Tensor, factor: int) -> Tensor:
    *batch, channels, height, width = x.shape
    parts = x.reshape(*batch, channels // factor**2, factor, factor, height, width)
    return parts.movedim((-4, -3), (-3, -1)).flatten(-2).flatten(-3, -2)


@_composes("pixel_unshuffle")
def _pixel_unshuffle(x: Tensor, factor: int) -> Tensor:
    *batch, height, width = x.shape
    parts = x.reshape(*batch, height // factor, factor, width // factor, factor)
    return parts.movedim((-3, -1), (-4, -3)).flatten(-5, -3)


@_composes("channel_shuffle")
def _channel_shuffle(x: Tensor, groups: int) -> Tensor:
    return torch.unflatten(x, 1, (groups, x.shape[1] // groups)).transpose(1, 2).flatten(1, 2)


@_composes("eye")
def _eye(rows: int, columns: int | None = None, *, device: Any = None, **options: Any) -> Tensor:
    across = torch.arange(rows if columns is None else columns, device=device)
    return torch.arange(rows, device=device)[:, None] == across


@_composes("linspace.default")
def _linspace(
    start: Any, end: Any, steps: int, *, dtype: Any = None, device: Any = None, **options: Any
) -> Any:
    if dtype is not None and not dtype.is_floating_point:
        return NotImplemented
    counts, step = torch.arange(steps, dtype=torch.float64, device=device), (end - start) / max(steps - 1, 1)
    # Each half counts from its own end, so both ends are exact.
    return torch.where(counts < max(steps // 2, 1), start + counts * step, end - (steps - 1 - counts) * step)


@_composes("sort.default sort.stable")
def _sort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Any:
    return hf.sort(x, dim, descending)


@_composes("kthvalue.default")
def _kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    if not x.ndim:
        return NotImplemented
    values, indices = (each.narrow(dim, k - 1, 1) for each in hf.topk(x, k, dim, largest=False))
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


@_composes("median.dim")
def _median(x: Tensor, dim: int, keepdim: bool = False) -> Any:
    """That of a line with any NaN is the first of those."""
    if not x.ndim:
        return NotImplemented
    values, indices = (each.narrow(dim, (x.shape[dim] - 1) // 2, 1) for each in hf.sort(x, dim))
    if x.is_floating_point():
        has_nan, first = x.isnan().max(dim, keepdim=True)
        values, indices = torch.where(has_nan, math.nan, values), torch.where(has_nan, first, indices)
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


_composes("median.default")(lambda x: _median(x.flatten(), 0)[0] if x.numel() else NotImplemented)


@_composes("searchsorted.Tensor")
def _searchsorted(
    lines: Tensor,
    x: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: Any = None,
    sorter: Any = None,
) -> Any:
    return _bucketize(
        x, lines if sorter is None else lines.gather(-1, sorter), right=right or side == "right"
    )


@_composes("max_unpool2d.default max_unpool3d.default")
def _max_unpool(x: Tensor, indices: Tensor, sides: Sequence[int], *window: Any) -> Tensor:
    planes, places = x.flatten(-len(sides)), indices.flatten(-len(sides))
    zeros = x.new_zeros([*planes.shape[:-1], math.prod(sides)])
    return zeros.scatter(-1, places, planes).view(*planes.shape[:-1], *sides)


@_composes("logspace.default")
def _logspace(start: Any, end: Any, steps: int, base: float = 10.0, **options: Any) -> Any:
    powers = _linspace(start, end, steps, **options)
    return powers if powers is NotImplemented else torch.pow(base, powers)
