"""Computes once what the joint graph computes several times.

PyTorch's own pass knows only some of the random draws, and would give two `gumbel_softmax` the same noise. It
also imports all of Inductor's lowerings.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable
from typing import Any

import torch
from torch import fx

from .._body import instances
from .._interop.stretch import memory_of

_UNREPEATABLE = {
    torch.Tag.nondeterministic_seeded,
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
}


def merge(graph: fx.Graph) -> None:
    """Each node that repeats an earlier one, with no update between them, gives way to that."""
    graph.eliminate_dead_code()
    # Results that are apart in eager must not come to share memory.
    returned = set[int]().union(*map(_memory, graph.output_node().all_input_nodes))
    earlier: dict[Hashable, fx.Node] = {}
    for node in list(graph.nodes):
        if node.op != "call_function":
            continue
        if _may_update(node.target):
            earlier.clear()
        elif _is_pure(node.target) and returned.isdisjoint(_memory(node)):
            key = node.target, _token((node.args, node.kwargs)), repr(node.meta.get("custom"))
            if (first := earlier.setdefault(key, node)) is not node:
                node.replace_all_uses_with(first)
                graph.erase_node(node)


def _memory(node: fx.Node) -> set[int]:
    return {memory_of(x) for x in instances(node.meta.get("val"), torch.Tensor) if x.layout is torch.strided}


def _may_update(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload) and target._schema.is_mutable


def _is_pure(target: Any) -> bool:
    """Uninitialised memory costs nothing to make again, and much to keep."""
    if not isinstance(target, torch._ops.OpOverload):
        return getattr(target, "__module__", None) == operator.getitem.__module__
    is_known = target.namespace in ("aten", "prims") and target.overloadpacket is not torch.ops.aten.empty
    return is_known and _UNREPEATABLE.isdisjoint(target.tags)


def _token(value: Any) -> Hashable:
    """Tells 1 from 1.0, and 0.0 from -0.0."""
    if isinstance(value, list | tuple):
        return tuple(map(_token, value))
    if isinstance(value, dict):
        return tuple((key, _token(each)) for key, each in value.items())
    is_told_by_text = isinstance(
        value, int | float | complex | str | torch.dtype | torch.device | torch.SymInt
    )
    return repr(value) if is_told_by_text else id(value)
