"""Lets PyTorch's partitioner see what our regions can compute again for nothing, so that less is saved.

It expects the few operations that Inductor takes everything apart into, and would save around all others.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch._functorch import partitioners
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._torch.lowerings import LOWERINGS

aten = torch.ops.aten

_NARROW = (torch.uint8, torch.int16, torch.int32)
_VIEWS = [aten.detach, aten.transpose]
_CHEAP = [
    getattr(aten, name)
    for name in """hardsigmoid hardswish hardtanh relu6 leaky_relu elu celu mish hardshrink softshrink
    _prelu_kernel masked_fill _softmax copy empty_strided""".split()  # noqa: SIM905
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
                    narrow = call_like(positions, aten._to_copy.default, positions, dtype=fitting[0])
                with graph.inserting_before(pool):
                    pool.update_arg(7, call_like(positions, aten._to_copy.default, narrow, dtype=torch.int64))


def call_like(like: fx.Node, operation: Any, *args: Any, **kwargs: Any) -> fx.Node:
    """A new node, of the same pass and the same checkpoint as another."""
    node = like.graph.call_function(operation, args, kwargs)
    with like.meta["val"].fake_mode:
        value = operation(*fx.map_arg(args, lambda source: source.meta["val"]), **kwargs)
    node.meta = {key: each for key, each in like.meta.items() if key != "tensor_meta"} | {"val": value}
    return node


def erase_unused(node: fx.Node) -> None:
    """Takes a node out if nothing uses it, and then whatever only it used."""
    if not node.users and node.op != "placeholder" and not node._erased:
        sources = node.all_input_nodes
        node.graph.erase_node(node)
        for source in sources:
            erase_unused(source)
