"""Gives a resized image eager's layout and elements, which PyTorch loses by taking `interpolate` apart.

It does that before a back end sees the call. It then makes a GPU's result contiguous if it has few channels,
and follows a `scale_factor` even where eager's kernels go by the lengths.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._prims_common import suggest_memory_format
from torch.nn import functional as F

from .graph import Node

_RESIZES: list[Any] = [F.interpolate, F.upsample, F.upsample_nearest, F.upsample_bilinear]


def keep_eager_s(node: fx.Node) -> bool:
    """Mends a node of Dynamo's graph, if it is a resize."""
    if node.op != "call_function" or node.target not in _RESIZES:
        return False
    node.target, node.args = resized, (_RESIZES.index(node.target), *node.args)
    return True


def resized(
    which: int, input: Tensor, size: Any = None, scale_factor: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """What stands for each resize in a mended graph."""
    resize = _RESIZES[which]
    y = resize(input, size, scale_factor, *args, **kwargs)
    factors = scale_factor if isinstance(scale_factor, list | tuple) else [scale_factor] * (input.ndim - 2)
    if size is None and _may_go_by_lengths(input.shape[2:], y.shape[2:], factors):
        # This leaves the operation whole. C++ takes only sizes that are known.
        input = input.view([int(extent) for extent in input.shape])
        with torch._C._DisablePythonDispatcher():
            y = resize(input, size, scale_factor, *args, **kwargs)
    layout = suggest_memory_format(input)
    # `vmap` has no rule for another layout.
    if layout is torch.contiguous_format or torch._C._are_functorch_transforms_active():
        return y
    return y.contiguous(memory_format=layout)


def needs_eager_s_kernel(node: Node) -> bool:
    """Whether it is a resize whose elements depend on which of PyTorch's kernels runs it."""
    if "upsample" not in node.operation or not node.tensor:
        return False
    factors = [each for each in node.args[2:] if type(each) is float]
    return _may_go_by_lengths(node.args[0].tensor.shape[2:], node.tensor.shape[2:], factors)


def _may_go_by_lengths(before: Sequence[Any], after: Sequence[Any], factors: Sequence[float]) -> bool:
    """Some kernels take a length that stays or doubles for a factor of just 1 or 2."""
    axes = zip(before, after, factors, strict=False)
    return any(factor % 1 and int(factor) in (1, 2) and new == old * int(factor) for old, new, factor in axes)
