"""Unwraps the numbers that PyTorch keeps in tensors on the host, since a region has one device.

They are constants, as in `x[0] = 1`, which would also keep a graph from being replayed, and floats that may
change.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import fx

from .._torch.host import DTYPES
from .._torch.lowerings import LOWERINGS, VIEWS
from .recompute import call_like, erase_unused

aten = torch.ops.aten

_ARITHMETIC = (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor)
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def unwrap(module: fx.GraphModule) -> None:
    """Changes the graph in place."""
    _localise_constants(module)
    _read_floats(module.graph)


def _localise_constants(module: fx.GraphModule) -> None:
    """Each reader whose result has such a number's dtype gets the number on its own device."""
    for copy in module.graph.find_nodes(op="call_function", target=aten.lift_fresh_copy.default):
        source = copy.args[0]
        if source.op != "get_attr":
            continue
        constant = operator.attrgetter(source.target)(module)
        if type(constant) is not torch.Tensor or constant.ndim or not constant.is_cpu:
            continue
        for reader in [user for user in copy.users if _takes_any_device(user, constant.dtype)]:
            with torch._subclasses.fake_tensor.unset_fake_temporarily():
                value = constant.item()
            place = {"dtype": constant.dtype, "device": reader.meta["val"].device}
            with module.graph.inserting_before(reader):
                reader.replace_input_with(copy, call_like(copy, aten.full.default, [], value, **place))
        erase_unused(copy)


def _takes_any_device(reader: fx.Node, dtype: torch.dtype) -> bool:
    """In another dtype, a GPU's kernel would round a tensor of its own and not one of the host's."""
    result = reader.meta.get("val")
    is_ours = reader.target in LOWERINGS and reader.target not in VIEWS and dtype in DTYPES
    return is_ours and isinstance(result, torch.Tensor) and result.dtype == dtype


def _read_floats(graph: fx.Graph) -> None:
    """Arithmetic on floats takes such an operand as a run-time scalar, as a GPU's kernel does in eager."""
    numbers: dict[fx.Node, fx.Node] = {}
    for reader in [node for node in graph.nodes if node.target in _ARITHMETIC]:
        if len(reader.all_input_nodes) != 2 or not all(map(_is_floating, [reader, *reader.all_input_nodes])):
            continue
        wrapped, other = sorted(reader.all_input_nodes, key=lambda node: node.meta["val"].ndim)
        if not wrapped.meta["val"].is_cpu or wrapped.meta["val"].ndim or not other.meta["val"].ndim:
            continue
        source = _before_rounding(wrapped, reader.meta["val"].dtype)
        # A region on the host reads any other for itself.
        if reader.meta["val"].is_cpu and (source is wrapped or source.op != "placeholder"):
            continue
        if source not in numbers:
            with graph.inserting_after(max([source, *graph.find_nodes(op="placeholder")])):
                numbers[source] = graph.call_function(torch.Tensor.item, (source,))
            numbers[source].meta["val"] = 0.0
        reader.replace_input_with(wrapped, numbers[source])
        erase_unused(wrapped)


def _is_floating(node: fx.Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.dtype in _FLOATS


def _before_rounding(wrapped: Any, result: torch.dtype) -> Any:
    """Dynamo casts a float to the dtype that its reader computes in, which a scalar is cast to anyway."""
    is_cast = wrapped.target is torch.ops.prims.convert_element_type.default and _is_floating(wrapped.args[0])
    is_exact = wrapped.meta["val"].dtype in (torch.float64, torch.promote_types(result, torch.float32))
    return _before_rounding(wrapped.args[0], result) if is_cast and is_exact else wrapped
