"""A fused function under Dynamo, which traces the body itself and so guards all that it reads.

Importing this module imports Dynamo, so only Dynamo does it, as it traces a call.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy
from torch._dynamo.comptime import ComptimeContext, comptime
from torch._dynamo.variables import NumpyNdarrayVariable, TensorVariable

from .._fuse import Function
from . import backends, habits, outline, own
from .outputs import delivered, leaves_of
from .stretch import value_of

torch.compiler.allow_in_graph(own.operation)
# Where Dynamo gives up on a caller, it would go on to trace hotfuse's own functions.
set_code_exec_strategy(Function._call.__code__, _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP))
habits.install(lambda tracer: bool(getattr(tracer.output, "hotfuse_markers", None)))


class _Tracing(threading.local):
    # That of the call which began last.
    device = "cpu"


_TRACING = _Tracing()


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any) -> Any:
    """Runs the body between two marks.

    Dynamo cannot resume inside a `try`. So if it cannot trace the body, it runs this function as it is.
    """
    if not torch.compiler.is_dynamo_compiling():
        return _untraced(function, args, kwargs, out)
    body = function._body
    # `_begin` reads this.
    leaves = leaves_of([args, kwargs])  # noqa: F841
    try:
        comptime(_begin)
        result = body(*args, **kwargs)
        if out is not None:
            result = delivered(result, out if isinstance(out, (tuple, list)) else [out])
    finally:
        comptime(_end)
    return result


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _untraced(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any) -> Any:
    return function(*args, out=out, **kwargs)


def operation(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """One of hotfuse's operations."""
    return own.call(name, torch.device(_device()), args, kwargs)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _device() -> str:
    return _TRACING.device


def _output(context: ComptimeContext) -> Any:
    return context._i_will_not_complain_if_bc_breaks_InstructionTranslator().output


def _variable(context: ComptimeContext, name: str) -> Any:
    return context.get_local(name)._i_will_not_complain_if_bc_breaks_VariableTracker()


def _begin(context: ComptimeContext) -> None:
    output = _output(context)
    if not hasattr(output, "hotfuse_markers"):
        output.hotfuse_markers = []
        output.add_graph_finalizer(functools.partial(_finalize, backends.is_ours(output.compiler_fn)))
    graph = output.current_tracer.graph
    leaves = [leaf.realize() for leaf in _variable(context, "leaves").items]
    if any(isinstance(leaf, NumpyNdarrayVariable) for leaf in leaves):
        context.graph_break("Dynamo would give NumPy's arrays other operations than a fused function has")
    given = [leaf.as_proxy().node for leaf in leaves if isinstance(leaf, TensorVariable)][:1]
    if given or not output.hotfuse_markers:
        tensors = (value_of(node) for node in given or reversed(graph.nodes))
        _TRACING.device = next((str(x.device) for x in tensors if isinstance(x, torch.Tensor)), "cpu")
    body = _variable(context, "body")
    name = getattr(
        getattr(body, "fn", None) or getattr(body, "value", None), "__qualname__", "a fused function"
    )
    output.hotfuse_markers.append(outline.Marker(graph, name))


def _end(context: ComptimeContext) -> None:
    markers = _output(context).hotfuse_markers
    nodes = markers.pop().finish()
    if not markers and outline.takes_gradient(nodes) and not outline.is_one_piece(nodes):
        context.graph_break("a fused function that uses `hotfuse.grad` cannot be traced as one piece")


def _finalize(is_ours: bool, module: fx.GraphModule) -> None:
    """Our back end fuses a body's nodes with their neighbours, so it gets them as they are."""
    for each in module.modules():
        if isinstance(each, fx.GraphModule):
            outline.outline(each.graph, only_gradients=is_ours)
            each.recompile()
