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

from .._torch import foreach

aten = torch.ops.aten

# The devices whose libraries add a bias in a pass of its own, and have slow products of unaligned rows.
_GPUS = ("cuda",)

# A tensor core's loads take 8 values of a half type. Long rows do better still on whole cache lines.
_ALIGNED, _WELL_ALIGNED, _LONG = 8, 64, 2048
# Padding copies an operand, which only a product that is bound by arithmetic repays.
_LEAST_EXTENT, _LEAST_PRODUCTS = 128, 1 << 31


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Any:
    if bias is None or x.device.type not in _GPUS:
        return NotImplemented
    y = aten.convolution.default(x, weight, None, *rest)
    return y + bias.view(-1, *[1] * (y.ndim - 2))


def _convolution_backward(seed: Tensor, x: Tensor, weight: Tensor, _: object, *rest: Any) -> Any:
    *geometry, (for_x, for_weight, for_bias) = rest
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


@functools.cache
def table() -> dict[Any, Callable[..., Any]]:
    """As AOTAutograd takes it."""
    loops = {
        overload: functools.partial(_loop, name)
        for name in _foreach_names()
        for overload in (getattr(getattr(aten, name), each) for each in getattr(aten, name).overloads())
        if not overload._schema.is_mutable
    }
    return loops | {
        aten.convolution.default: _convolution,
        aten.convolution_backward.default: _convolution_backward,
        aten._log_softmax.default: _log_softmax,
        aten._log_softmax_backward_data.default: _log_softmax_backward,
        aten.mm.default: functools.partial(_product, None),
        aten.addmm.default: _product,
    }


def _foreach_names() -> Sequence[str]:
    """Some exist only as updates in Python, and get their plain form from functionalization."""
    names = {name.removesuffix("_") for name in dir(torch) if name.startswith(foreach.PREFIX)}
    return sorted(name for name in names if hasattr(aten, name))
