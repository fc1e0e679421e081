"""Lets a backward pass compute a norm's result again, from the input and the statistics that it saves anyway.

The partitioner sees that result as arithmetic, which it knows how to repeat. Afterwards the forward pass gets
the norm's own result back.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from .recompute import call_like, erase_unused

aten = torch.ops.aten

# The keys in `meta` under which a norm, and the arithmetic for its result, have the same number.
_NORM, _SPELT = "hotfuse_norm", "hotfuse_spelt"
# For each operation that passes values on, the position of its source.
_COPIES = {aten._to_copy.default: 0, aten.clone.default: 0, aten.detach.default: 0, aten.copy.default: 1}

Call = Callable[..., fx.Node]
# It makes a statistic or a parameter broadcast against a norm's input.
Spread = Callable[[Call, fx.Node, torch.Tensor], fx.Node]


def _as_it_is(call: Call, values: fx.Node, x: torch.Tensor) -> fx.Node:
    return values


def _by_channel(call: Call, values: fx.Node, x: torch.Tensor) -> fx.Node:
    return call(aten.view.default, values, [-1, *[1] * (x.ndim - 2)])


def _by_group(call: Call, values: fx.Node, x: torch.Tensor) -> fx.Node:
    width = x.shape[1] // values.meta["val"].shape[1]
    repeated = call(aten.expand.default, call(aten.unsqueeze.default, values, 2), [-1, -1, width])
    dense = call(aten.clone.default, repeated, memory_format=torch.contiguous_format)
    return call(aten.view.default, dense, [-1, x.shape[1], *[1] * (x.ndim - 2)])


class _Norm(NamedTuple):
    """Its results are the normalised values, the mean and the reciprocal of the standard deviation."""

    # The position of the weight among its arguments. The bias follows.
    weight: int
    statistic: Spread
    parameter: Spread
    applies: Callable[[Any], bool] = lambda args: True


_NORMS = {
    aten._native_batch_norm_legit_functional.default: _Norm(
        1, _by_channel, _by_channel, lambda args: args[5]
    ),
    aten._native_batch_norm_legit.no_stats: _Norm(1, _by_channel, _by_channel, lambda args: args[3]),
    aten.native_layer_norm.default: _Norm(2, _as_it_is, _as_it_is),
    aten.native_group_norm.default: _Norm(
        1, _by_group, _by_channel, lambda args: type(args[4]) is type(args[6]) is int and args[4] > 0
    ),
}


def spell_out(joint: fx.Graph) -> None:
    """Where an activation's gradient reads a norm's result, that becomes arithmetic."""
    norms = [node for node in joint.nodes if node.target in _NORMS and _NORMS[node.target].applies(node.args)]
    for number, norm in enumerate(norms):
        parts = {user.args[1]: user for user in norm.users if user.target is operator.getitem}
        if not parts.keys() >= {0, 1, 2} or parts[1].meta["val"].dtype.itemsize < 4:
            continue
        y, mean, scale = parts[0], parts[1], parts[2]
        masks = _masks(y)
        same_layout = statically_known_true(sym_eq(y.meta["val"].stride(), norm.args[0].meta["val"].stride()))
        if not same_layout or not (masks or any("backward" in str(each.target) for each in _readers(y))):
            continue
        with joint.inserting_before(max(y, mean, scale).next):
            spelt = _normalised(norm, y, mean, scale)
        if all(user > spelt for user in y.users):
            for gradient, relu in masks:
                gradient.update_arg(1, relu.args[0])
            y.replace_all_uses_with(spelt)
            norm.meta[_NORM] = spelt.meta[_SPELT] = number


def restore(forward: fx.GraphModule) -> None:
    """Has the forward pass use each norm's own result."""
    graph = forward.graph
    norms = {node.meta[_NORM]: node for node in graph.nodes if _NORM in node.meta}
    for spelt in [node for node in graph.nodes if node.meta.get(_SPELT) in norms]:
        with graph.inserting_after(norm := norms[spelt.meta[_SPELT]]):
            # The backward pass knows what is saved by its name.
            name, own = spelt.name, graph.call_function(operator.getitem, (norm, 0))
        spelt.replace_all_uses_with(own, propagate_meta=True)
        erase_unused(spelt)
        own.name = name


def _readers(value: fx.Node) -> list[fx.Node]:
    """The users of a value and of its copies, which an activation that works in place saves."""
    copies = [
        user for user in value.users if user.target in _COPIES and user.args[_COPIES[user.target]] is value
    ]
    return [*value.users, *(reader for copy in copies for reader in _readers(copy))]


def _masks(value: fx.Node) -> list[tuple[fx.Node, fx.Node]]:
    """Each gradient of a ReLU of this value, with that ReLU. Its input tells as much as its result."""
    return [
        (gradient, relu)
        for relu in _readers(value)
        if relu.target is aten.relu.default
        for gradient in _readers(relu)
        if gradient.target is aten.threshold_backward.default
        and gradient.args[2] == 0
        and _is_same(gradient.args[1], relu)
    ]


def _is_same(copy: Any, value: fx.Node) -> bool:
    old, new = value.meta["val"], copy.meta["val"]
    if (old.dtype, old.device) != (new.dtype, new.device) or not statically_known_true(
        sym_eq(old.shape, new.shape)
    ):
        return False
    return copy is value or (copy.target in _COPIES and _is_same(copy.args[_COPIES[copy.target]], value))


def _normalised(norm: Any, y: fx.Node, mean: fx.Node, scale: fx.Node) -> fx.Node:
    call, kind, x = functools.partial(call_like, y), _NORMS[norm.target], norm.args[0]
    mean, scale = (kind.statistic(call, each, x.meta["val"]) for each in (mean, scale))
    weight, bias = (
        each and kind.parameter(call, each, x.meta["val"])
        for each in norm.args[kind.weight : kind.weight + 2]
    )
    result = call(aten.sub.Tensor, x, mean)
    if weight and kind.statistic is kind.parameter is _by_channel:
        scale, weight = call(aten.mul.Tensor, scale, weight), None
    for operation, operand in [(aten.mul.Tensor, scale), (aten.mul.Tensor, weight), (aten.add.Tensor, bias)]:
        result = call(operation, result, operand) if operand else result
    dtype = y.meta["val"].dtype
    return result if result.meta["val"].dtype == dtype else call(aten._to_copy.default, result, dtype=dtype)
