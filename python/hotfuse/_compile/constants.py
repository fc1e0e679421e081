"""Makes the numbers that PyTorch wraps in tensors on the host, as in `x[0] = 1`, where they are used.

A region has one device, and a graph with a tensor on the host is never replayed.
"""

from __future__ import annotations

import operator

import torch
from torch import fx

from .._torch.host import DTYPES
from .._torch.lowerings import LOWERINGS, VIEWS
from .recompute import call_like

aten = torch.ops.aten


def localise(module: fx.GraphModule) -> None:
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
        for node in (copy, source):
            if not node.users:
                module.graph.erase_node(node)


def _takes_any_device(reader: fx.Node, dtype: torch.dtype) -> bool:
    """In another dtype, a GPU's kernel would round a tensor of its own and not one of the host's."""
    result = reader.meta.get("val")
    is_ours = reader.target in LOWERINGS and reader.target not in VIEWS and dtype in DTYPES
    return is_ours and isinstance(result, torch.Tensor) and result.dtype == dtype
