"""Lets PyTorch's partitioner see what our regions can compute again for nothing, so that less is saved.

It expects the few operations that Inductor takes everything apart into, and would save around all others.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch._functorch import partitioners
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from .._torch.lowerings import LOWERINGS

aten = torch.ops.aten

_NARROW = (torch.uint8, torch.int16, torch.int32)
_VIEWS = [aten.detach, aten.transpose]
_CHEAP = [
    getattr(aten, name)
    for name in """hardsigmoid hardswish hardtanh relu6 leaky_relu elu celu mish hardshrink softshrink
    _prelu_kernel masked_fill _softmax""".split()  # noqa: SIM905
]


@contextlib.contextmanager
def our_operations() -> Iterator[None]:
    """The partitioner has no argument for these. Dynamo compiles one graph at a time."""
    usual = partitioners.get_default_op_list
    theirs = usual()
    ours = dataclasses.replace(
        theirs,
        fusible_ops=theirs.fusible_ops | {getattr(each, "overloadpacket", each) for each in LOWERINGS},
        view_ops=theirs.view_ops | set(_VIEWS),
        recomputable_ops=theirs.recomputable_ops | {*_VIEWS, *_CHEAP},
    )
    partitioners.get_default_op_list = lambda: ours
    try:
        yield
    finally:
        partitioners.get_default_op_list = usual


def spell_out_norms(graph: fx.Graph) -> None:
    """Where a gradient reads a batch norm's result, that becomes arithmetic on what is saved anyway."""
    for norm in graph.find_nodes(op="call_function", target=aten._native_batch_norm_legit_functional.default):
        parts = {user.args[1]: user for user in norm.users if user.target is operator.getitem}
        x, weight, bias, _, _, training = norm.args[:6]
        if not training or not parts.keys() >= {0, 1, 2} or parts[1].meta["val"].dtype.itemsize < 4:
            continue
        y, mean, scale = parts[0], parts[1], parts[2]
        old, new = y.meta["val"], x.meta["val"]
        if not _is_read_back(y) or not statically_known_true(sym_eq(old.stride(), new.stride())):
            continue
        with graph.inserting_before(max(y, mean, scale).next):
            spelt = _normalised(y, x, mean, scale, weight, bias)
        if all(user > spelt for user in y.users):
            y.replace_all_uses_with(spelt)


def narrow_positions(graph: fx.Graph) -> None:
    """Passes a max pool's positions through the narrowest integers that hold them, which are then saved."""
    for axes, operation in [
        (2, aten.max_pool2d_with_indices_backward),
        (3, aten.max_pool3d_with_indices_backward),
    ]:
        for pool in graph.find_nodes(op="call_function", target=operation.default):
            x, positions = pool.args[1], pool.args[7]
            count = math.prod(x.meta["val"].shape[-axes:])
            fitting = [dtype for dtype in _NARROW if statically_known_true(count <= torch.iinfo(dtype).max)]
            if fitting:
                with graph.inserting_after(positions):
                    narrow = _call(positions, aten._to_copy.default, positions, dtype=fitting[0])
                with graph.inserting_before(pool):
                    pool.update_arg(7, _call(positions, aten._to_copy.default, narrow, dtype=torch.int64))


def _is_read_back(value: fx.Node) -> bool:
    """An activation that works in place saves a copy."""
    copies = (user for user in value.users if user.target in (aten._to_copy.default, aten.clone.default))
    return any("backward" in str(user.target) for user in value.users) or any(map(_is_read_back, copies))


def _call(like: fx.Node, operation: Any, *args: Any, **kwargs: Any) -> fx.Node:
    """A new node, of the same pass and the same checkpoint as another."""
    node = like.graph.call_function(operation, args, kwargs)
    with like.meta["val"].fake_mode:
        value = operation(*fx.map_arg(args, lambda source: source.meta["val"]), **kwargs)
    node.meta = {key: each for key, each in like.meta.items() if key != "tensor_meta"} | {"val": value}
    return node


def _normalised(y: fx.Node, x: Any, mean: fx.Node, scale: fx.Node, weight: Any, bias: Any) -> fx.Node:
    call = functools.partial(_call, y)

    def by_channel(values: fx.Node) -> fx.Node:
        return call(aten.view.default, values, [-1, *[1] * (y.meta["val"].ndim - 2)])

    factor = scale if weight is None else call(aten.mul.Tensor, scale, weight)
    result = call(aten.mul.Tensor, call(aten.sub.Tensor, x, by_channel(mean)), by_channel(factor))
    result = result if bias is None else call(aten.add.Tensor, result, by_channel(bias))
    dtype = y.meta["val"].dtype
    return result if result.meta["val"].dtype == dtype else call(aten._to_copy.default, result, dtype=dtype)
