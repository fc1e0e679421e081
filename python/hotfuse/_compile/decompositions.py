"""Operations that are taken apart while AOTAutograd traces, so that regions get the parts that they can fuse.

Each gives NotImplemented where the operation is better left whole.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from .._body import instances, replace
from .._torch import composed, foreach
from .._torch.host import DTYPES
from .faithful import laid_out_like, like_of

aten = torch.ops.aten

# The devices whose libraries add a bias in a pass of its own, and have slow products of unaligned rows.
_GPUS = ("cuda",)

# A tensor core's loads take 8 values of a half type. Long rows do better still on whole cache lines.
_ALIGNED, _WELL_ALIGNED, _LONG = 8, 64, 2048
# Padding copies an operand, which only a product that is bound by arithmetic repays.
_LEAST_EXTENT, _LEAST_PRODUCTS = 128, 1 << 31


def precision_of_products() -> str:
    """A CPU's products in f32 may be allowed fewer bits than its convolutions."""
    return str(torch.backends.mkldnn.matmul.fp32_precision)  # type: ignore[attr-defined]


def _is_product(x: Tensor, weight: Tensor, geometry: Sequence[Any]) -> bool:
    """Whether a convolution on a CPU is a product of matrices as they lie, of which the weight is the larger.

    oneDNN would copy that weight, and its gradient, to a layout of its own and back.
    """
    stride, padding, _, is_transposed, _, groups = geometry
    if not x.is_cpu or x.ndim != 4 or x.dtype != torch.float32 or is_transposed or groups != 1:
        return False
    if precision_of_products() not in ("none", "ieee"):
        return False
    if any(type(size) is not int for size in (*x.shape, *x.stride(), *weight.shape)):
        return False
    is_pointwise = {*weight.shape[2:], *stride} == {1} and not any(padding)
    is_by_rows = x.is_contiguous(memory_format=torch.channels_last) and not x.is_contiguous()
    return (
        is_pointwise
        and is_by_rows
        and weight.shape[0] > 1
        and x.numel() // x.shape[1] <= sum(weight.shape[:2])
    )


def _rows(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).reshape(-1, x.shape[1])


def _images(rows: Tensor, like: Tensor) -> Tensor:
    return rows.view(like.shape[0], *like.shape[2:], -1).permute(0, 3, 1, 2)


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Any:
    if _is_product(x, weight, rest):
        rows = _rows(x).mm(_rows(weight).t())
        # The copy is fused away, unless the graph returns it. Autograd must not take that for a view.
        return _images(rows if bias is None else rows + bias, x).clone()
    if bias is None or x.device.type not in _GPUS:
        return NotImplemented
    y = aten.convolution.default(x, weight, None, *rest)
    return y + bias.view(-1, *[1] * (y.ndim - 2))


def _convolution_backward(seed: Tensor, x: Tensor, weight: Tensor, _: object, *rest: Any) -> Any:
    *geometry, (for_x, for_weight, for_bias) = rest
    if _is_product(x, weight, geometry):
        rows = _rows(seed)
        return (
            _images(rows.mm(_rows(weight)), x) if for_x else None,
            _images(rows.t().mm(_rows(x)), weight) if for_weight else None,
            rows.sum(0) if for_bias else None,
        )
    if not for_bias or x.device.type not in _GPUS:
        return NotImplemented
    dx = dw = None
    if for_x or for_weight:
        wanted = [for_x, for_weight, False]
        dx, dw, _ = aten.convolution_backward.default(seed, x, weight, None, *geometry, wanted)
    return dx, dw, seed.sum([0, *range(2, seed.ndim)])


def _log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Any:
    """In parts, the backward pass can keep the logits and two numbers a row, and not the result."""
    is_known = x.dtype in (torch.float32, torch.float16, torch.bfloat16) and (x.is_cuda or not half_to_float)
    if (
        not is_known
        or not x.ndim
        or not x.is_contiguous()
        or type(x.shape[dim]) is not int
        or not x.shape[dim]
    ):
        return NotImplemented
    wide = x.float()
    shifted = wide - wide.amax(dim, keepdim=True)
    y = shifted - shifted.exp().sum(dim, keepdim=True).log()
    return y if half_to_float else y.to(x.dtype)


def _log_softmax_backward(seed: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Any:
    if y.dtype != torch.float32 or not y.ndim:
        return NotImplemented
    return (seed - y.exp() * seed.sum(dim, keepdim=True)).to(dtype).contiguous()


def _is_column_major(matrix: Tensor) -> bool:
    return type(matrix.stride(0)) is int and matrix.stride(0) == 1


def _shortfalls(a: Tensor, b: Tensor) -> list[int]:
    """What to add to a product's rows, depth and columns. Only contiguous extents need any."""
    extents = [*a.shape, b.shape[1]]
    hints = [size.node.hint or 0 if isinstance(size, torch.SymInt) else size for size in extents]
    is_large = min(hints) >= _LEAST_EXTENT and math.prod(hints) >= _LEAST_PRODUCTS
    if not is_large or a.device.type not in _GPUS or a.dtype not in (torch.float16, torch.bfloat16):
        return [0, 0, 0]
    contiguous = [_is_column_major(a), not _is_column_major(a) or _is_column_major(b), True]
    return [
        -size % (_WELL_ALIGNED if size >= _LONG else _ALIGNED)
        if counts and type(size) is int and size % _ALIGNED
        else 0
        for size, counts in zip(extents, contiguous, strict=True)
    ]


def _padded(matrix: Tensor, rows: int, columns: int) -> Any:
    if not rows and not columns:
        return matrix
    if _is_column_major(matrix):
        return aten.constant_pad_nd.default(matrix.t(), [0, rows, 0, columns]).t()
    return aten.constant_pad_nd.default(matrix, [0, columns, 0, rows])


def _product(bias: Tensor | None, a: Tensor, b: Tensor, **scales: Any) -> Any:
    rows, depth, columns = shortfalls = _shortfalls(a, b)
    if not any(shortfalls) or (bias is not None and bias.shape != b.shape[1:]):
        return NotImplemented
    operands = _padded(a, rows, depth), _padded(b, depth, columns)
    if bias is None:
        y = aten.mm.default(*operands)
    else:
        y = aten.addmm.default(aten.constant_pad_nd.default(bias, [0, columns]), *operands, **scales)
    return y[: a.shape[0], : b.shape[1]].contiguous()


def _loop(name: str, *args: Any, **kwargs: Any) -> Any:
    if name == "_foreach_copy":
        return [aten.copy.default(*pair) for pair in zip(*args[:2], strict=True)]
    results = foreach.loop(lambda function, given, named: function(*given, **named), name, args, kwargs)
    return results if results is NotImplemented else list(results)


def _composed(operation: Any, *args: Any, **kwargs: Any) -> Any:
    """The decorator's formula for an operation that has no lowering, with its own dtypes and strides."""
    operands = [like_of(x) for x in instances((args, kwargs), Tensor)]
    if not all(x and x.dtype in DTYPES for x in operands) or len({x and x.device for x in operands}) != 1:
        return NotImplemented
    with disable_proxy_modes_tracing():
        fakes = operation(*args, **kwargs)
    likes = [like for x in instances(fakes, Tensor) if (like := like_of(x))]
    with torch._C._DisableAutocast():
        values = instances(composed.apply(operation, likes[0].dtype, args, kwargs), Tensor)
    pairs = zip(values, likes, strict=True)
    return replace(fakes, Tensor, lambda _: laid_out_like(*next(pairs)))


@functools.cache
def table() -> dict[Any, Callable[..., Any]]:
    """As AOTAutograd takes it."""
    loops = {
        overload: functools.partial(_loop, name)
        for name in _foreach_names()
        for overload in (getattr(getattr(aten, name), each) for each in getattr(aten, name).overloads())
        if not overload._schema.is_mutable
    }
    formulas = {each: functools.partial(_composed, each) for each in composed.cheap()}
    return (
        loops
        | formulas
        | {
            aten.convolution.default: _convolution,
            aten.convolution_backward.default: _convolution_backward,
            aten._log_softmax.default: _log_softmax,
            aten._log_softmax_backward_data.default: _log_softmax_backward,
            aten.mm.default: functools.partial(_product, None),
            aten.addmm.default: _product,
        }
    )


def _foreach_names() -> Sequence[str]:
    """Some exist only as updates in Python, and get their plain form from functionalization."""
    names = {name.removesuffix("_") for name in dir(torch) if name.startswith(foreach.PREFIX)}
    return sorted(name for name in names if hasattr(aten, name))
