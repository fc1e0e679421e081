"""Runs a body on the very tensors of a call, where kernels cannot read those or would go unseen."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from .._expr import ACTIVE
from .._native import Error
from .._operations import __all__ as operations
from . import outline, own
from .outputs import delivered, tensors_in
from .report import report


def run(body: Callable[..., Any], reason: str, args: Any, kwargs: Any, out: Sequence[Any] | None) -> Any:
    """In a graph that is being recorded, the body then becomes the operator. Elsewhere it is not fused."""
    name = getattr(body, "__qualname__", "a fused function")
    tensors = tensors_in([args, kwargs])
    device = tensors[0].device if tensors else torch.get_default_device()
    tracer = getattr(get_proxy_mode(), "tracer", None)
    is_recorded = tracer is not None and _has_fakes() and not torch._C._are_functorch_transforms_active()
    if not is_recorded and (tracer or not (_has_fakes() or _have_no_data(tensors))):
        report(f"`{name}` runs as PyTorch's own operations, unfused, {reason}")
    marker = _marker(tracer.graph, name) if tracer and is_recorded else None
    outer, ACTIVE.plain = ACTIVE.plain, functools.partial(_operation, device)
    try:
        result = body(*args, **kwargs)
        return result if out is None else delivered(result, out)
    except AttributeError as error:
        if isinstance(error.obj, torch.Tensor) and error.name in operations:
            raise Error(
                f"{reason}, a tensor has only PyTorch's methods: use `hotfuse.{error.name}`"
            ) from error
        raise
    finally:
        ACTIVE.plain = outer
        if marker:
            marker.finish()


def _has_fakes() -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def _have_no_data(tensors: Sequence[torch.Tensor]) -> bool:
    return bool(tensors) and all(x.is_meta or isinstance(x, FakeTensor) for x in tensors)


def _operation(device: torch.device, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return own.call(name, device, args, kwargs)


def _marker(graph: Any, name: str) -> outline.Marker:
    """Which values are used later is known only when the graph gets its output, so the rewrite waits."""
    if "create_node" not in vars(graph):
        graph.create_node = functools.partial(_create_node, graph.create_node)
    return outline.Marker(graph, name)


def _create_node(create: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    node = create(*args, **kwargs)
    if node.op == "output":
        del node.graph.create_node
        outline.outline(node.graph)
    return node
