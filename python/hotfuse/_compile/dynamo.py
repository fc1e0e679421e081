"""Keeps the facts that Dynamo would lose before a back end sees its graph, and shortens its tracing.

Dynamo has no place for a back end to take part in tracing, so some of its functions are wrapped. A release
that lacks one is left as it is.
"""

from __future__ import annotations

import functools
import gc
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._dynamo import convert_frame
from torch._dynamo.variables import higher_order_ops
from torch._dynamo.variables.tensor import TensorVariable
from torch._dynamo.variables.torch import TorchInGraphFunctionVariable

from .._interop.backends import is_ours

# The key in a node's `meta` which says that this `fill_` was a call of `torch.full`.
WAS_FULL = "hotfuse_was_full"


def _with_repeats_apart(rewire: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo passes an `autograd.Function` each tensor once, and keeps only its last gradient.

    Here each repeat becomes one more input, so autograd adds the gradients up as it does in eager.
    """
    signature = inspect.signature(rewire)

    @functools.wraps(rewire)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        inputs, given = call.arguments["fwd_freevars"], list(call.arguments["orig_fwd_args"])
        seen = set[int]()
        for position, argument in enumerate(given):
            if not argument.is_tensor():
                continue
            outer = argument.as_proxy()
            if id(outer) in seen:
                twin = fx.Proxy(outer.node, outer.tracer)
                inputs[twin] = _another_parameter(inputs[outer], position)
                given[position] = argument.clone(proxy=twin)
            seen.add(id(outer))
        call.arguments["orig_fwd_args"] = given
        return rewire(*call.args, **call.kwargs)

    return wrapper


def _another_parameter(like: fx.Proxy, position: int) -> fx.Proxy:
    graph = like.node.graph
    with graph.inserting_after(graph.find_nodes(op="placeholder")[-1]):
        node = graph.placeholder(f"{like.node.name}_again_{position}")
    node.meta.update(like.node.meta)
    return fx.Proxy(node, like.tracer)


def _marking(handle_full: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo writes `torch.full` of a tensor as `torch.empty(...).fill_(...)`, which checks no overflow."""

    @functools.wraps(handle_full)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = handle_full(*args, **kwargs)
        if result is not None and (node := result.as_proxy().node):
            for each in [node, *node.users]:
                if each.target == "fill_":
                    each.meta[WAS_FULL] = True
        return result

    return wrapper


def _keeping_whole(handle: Callable[..., Any], factor: str) -> Callable[..., Any]:
    """Dynamo writes `x.add_(y, alpha=a)` and its kin as a product and a sum, so that `a` may change.

    That rounds twice and checks no overflow. For our back end, a call with a constant stays as it is.
    """

    @functools.wraps(handle)
    def wrapper(self: Any, tracer: Any, *args: Any, **kwargs: Any) -> Any:
        is_constant = factor in kwargs and kwargs[factor].is_python_constant()
        if is_constant and is_ours(tracer.output.compiler_fn):
            return None
        return handle(self, tracer, *args, **kwargs)

    return wrapper


def _without_collections(compile_frame: Callable[..., Any]) -> Callable[..., Any]:
    """Tracing makes many objects that stay, and each full collection would visit all of PyTorch's."""
    is_paused = False
    if sys.platform != "win32":
        # A forked child lacks the thread that would end the pause.
        os.register_at_fork(after_in_child=lambda: gc.enable() if is_paused else None)

    @functools.wraps(compile_frame)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_paused
        if "skip" in kwargs:
            # Dynamo's logs leave out this many frames of its own.
            kwargs["skip"] += 1
        if not gc.isenabled() or not any(callable(each) and is_ours(each) for each in args):
            return compile_frame(*args, **kwargs)
        is_paused = True
        gc.disable()
        try:
            return compile_frame(*args, **kwargs)
        finally:
            gc.enable()
            is_paused = False

    return wrapper


@functools.cache
def install() -> None:
    """Wraps them, once."""
    if hasattr(convert_frame, "_compile"):
        convert_frame._compile = _without_collections(convert_frame._compile)
    applier: Any = higher_order_ops.AutogradFunctionApplyVariable
    rewire = getattr(applier, "rewire_bwd_graph_outputs", None)
    if rewire and inspect.signature(rewire).parameters.keys() >= {"fwd_freevars", "orig_fwd_args"}:
        applier.rewire_bwd_graph_outputs = _with_repeats_apart(rewire)
    handlers = TorchInGraphFunctionVariable._get_handlers()
    if torch.full in handlers:
        handlers[torch.full] = _marking(handlers[torch.full])
    for name, factor in [
        ("method_add_", "alpha"),
        ("method_addcmul_", "value"),
        ("method_addcdiv_", "value"),
    ]:
        if hasattr(TensorVariable, name):
            setattr(TensorVariable, name, _keeping_whole(getattr(TensorVariable, name), factor))
