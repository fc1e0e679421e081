"""Makes a fill value or a bound that overflows raise as in eager, where tracing would lose the check."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, fx

from .._torch.eager import Like
from .._torch.overflow import limits
from .dynamo import WAS_FULL

aten = torch.ops.aten

MASKED_FILLS = (aten.masked_fill.Tensor, aten.masked_fill_.Tensor)

_CPU = torch.device("cpu")


def may_overflow(value: torch.dtype, dtype: torch.dtype) -> bool:
    """Whether `masked_fill` of a tensor of `dtype` refuses some 0-d tensor of the dtype `value`."""
    args = Like(dtype, (2,), (1,), _CPU), Like(torch.bool, (2,), (1,), _CPU), Like(value, (), (), _CPU)
    return value is not dtype and any(limits(aten.masked_fill.Tensor, args, {}))


def converted(value: Tensor, like: Tensor) -> Tensor:
    """A value in the dtype of `like`. This small fill stays with PyTorch, and the large one can be fused."""
    if value.ndim or not may_overflow(value.dtype, like.dtype):
        return value
    small = aten.zeros.default([], dtype=like.dtype, device=like.device)
    mask = aten.ones.default([], dtype=torch.bool, device=like.device)
    result: Tensor = aten.masked_fill.Tensor(small, mask, value)
    return result


def _converted_for_full(value: Tensor, like: Tensor) -> Tensor:
    # Eager fills one element of a half type on the CPU with no check.
    is_unchecked = like.is_cpu and like.dtype in (torch.float16, torch.bfloat16) and like.numel() == 1
    return value if is_unchecked else converted(value, like)


def _hardshrink(input: Tensor, lambd: Any) -> Tensor:
    """PyTorch's own decomposition, but for a bound that is first converted as in eager."""
    if not input.is_floating_point() or (type(lambd) is float and abs(lambd) <= torch.finfo(input.dtype).max):
        return torch.hardshrink(input, lambd)
    return torch.where(input.abs() <= input.new_full([2], lambd)[0], 0, input)


def restore_check(node: fx.Node) -> bool:
    """Puts back the check that tracing would lose, if a node of Dynamo's graph has one."""
    if node.meta.pop(WAS_FULL, False):
        with node.graph.inserting_before(node):
            node.update_arg(1, node.graph.call_function(_converted_for_full, node.args[1::-1]))
        return True
    is_shrink = node.op.startswith("call") and node.target in (torch.hardshrink, "hardshrink")
    if is_shrink and (len(node.args) > 1 or "lambd" in node.kwargs) and "out" not in node.kwargs:
        with node.graph.inserting_before(node):
            checked = node.graph.call_function(_hardshrink, node.args, node.kwargs)
        node.replace_all_uses_with(checked, propagate_meta=True)
        node.graph.erase_node(node)
        return True
    return False
