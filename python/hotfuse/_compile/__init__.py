"""The `torch.compile` back end.

AOTAutograd gives a forward and a backward graph of ATen operations. For each set of sizes, `graph` makes
one concrete, `classify` finds the nodes that the lowerings can express, `grouping` gathers those into
regions, and `emit` writes a straight-line function that calls the regions and PyTorch in turn.
"""

from __future__ import annotations

import functools
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch.autograd import forward_ad

from .. import _native
from .._native import Error
from .._torch.host import DTYPES, in_memory
from .._torch.saving import may_be_lossy
from . import dynamo, fills, graph, pitfalls
from .classify import classify
from .emit import emit
from .faithful import Faithful
from .graph import Kind, Node
from .grouping import group
from .joint import gives_gradients, partition
from .keys import offer_keys, with_keys
from .region import Shapes
from .whole import left_whole

_log = logging.getLogger("hotfuse")

# The sets of sizes that one graph keeps its function for.
_MOST_SIZES = 128

dynamo.install()


def backend(module: fx.GraphModule, inputs: Sequence[object], **settings: object) -> Callable[..., Any]:
    """What `torch.compile(model, backend="hotfuse")` calls."""
    if settings:
        raise Error(f"the hotfuse back end takes no {' or '.join(f'`{name}`' for name in settings)}")
    fills.restore_checks(module)
    with_twins = pitfalls.without_detached_twins(module)
    with_inputs = pitfalls.without_returned_inputs(module)
    compiled = _through_autograd(module, inputs)

    has_new_overlap = pitfalls.overlap_test(module, inputs)

    def run(*args: Any) -> Any:
        function = compiled
        if forward_ad._current_level >= 0 and any(map(_has_tangent, args)):
            function = left_whole(module, "it has forward-mode tangents")
        elif has_new_overlap and has_new_overlap(args):
            function = left_whole(module, "an input that it updates now shares memory with another")
        elif may_be_lossy() and any(map(_requires_grad, args)):
            function = left_whole(module, "`saved_tensors_hooks` may change what it saves")
        results = function(*args)
        results = with_inputs(results, args) if with_inputs else results
        return with_twins(results) if with_twins else results

    return run


def _through_autograd(module: fx.GraphModule, inputs: Sequence[object]) -> Callable[..., Any]:
    if reason := pitfalls.misread_by_autograd(module):
        return left_whole(module, reason)
    backwards: list[fx.GraphModule] = []

    def split(*args: Any, **options: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
        forward, backward = partition(*args, **options)
        backwards.append(backward)
        return forward, backward

    # The backward pass is compiled later, when the default may be another.
    default_float = DTYPES[torch.get_default_dtype()].name
    compiler = aot_autograd(
        fw_compiler=functools.partial(_compile, "forward", default_float=default_float),
        bw_compiler=functools.partial(_compile, "backward", default_float=default_float),
        inference_compiler=functools.partial(_compile, "inference", default_float=default_float),
        partition_fn=split,
        keep_inference_input_mutations=True,
    )
    try:
        with pitfalls.keeping_updates_of_scalars(module), Faithful() as faithful:
            compiled: Callable[..., Any] = compiler(module, inputs)
    except RuntimeError as error:
        if not pitfalls.is_about_lost_history(error):
            raise
        return left_whole(module, "it updates a tensor that a backward pass would need")
    if faithful.refused:
        # Eager then raises its own error, at the point where it would.
        return left_whole(module, f"eager refuses {faithful.refused}")
    if not all(map(gives_gradients, backwards)):
        # AOTAutograd may then detach every input, so that no result would require a gradient.
        return left_whole(module, "its results require a gradient, and pass none on")
    return compiled


def _requires_grad(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled()


def _has_tangent(value: object) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None


def _compile(
    role: str, module: fx.GraphModule, examples: object, default_float: str = "f32"
) -> Callable[[list[Any]], Any]:
    # Unless it hears that no saved tensor is overwritten, AOTAutograd refuses a later `retain_graph`.
    if (context := torch._guards.TracingContext.try_get()) and context.fw_metadata:
        context.fw_metadata.bw_donated_idxs = []
    readers = graph.size_readers(module)
    seen: dict[int, Shapes] = {}
    parameters = enumerate(module.graph.find_nodes(op="placeholder"))
    seeds = [position for position, node in parameters if node.name.startswith("tangents")]

    stores = module.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    placeholders = module.graph.find_nodes(op="placeholder")
    updated = [placeholders.index(store.args[0]) for store in stores if store.args[0] in placeholders]

    @functools.lru_cache(_MOST_SIZES)
    def specialise(*sizes: int) -> Callable[[list[Any]], Any]:
        nodes = graph.concrete(module, dict(zip(readers, sizes, strict=True)), default_float)
        offer_keys(nodes)
        classify(nodes)
        steps = group(with_keys(nodes))
        _report(role, nodes, regions=sum(isinstance(step, list) for step in steps))
        return emit(steps, seen)

    def run(args: list[Any]) -> Any:
        for position in seeds:
            args[position] = in_memory(args[position])
        for position in updated:
            if args[position].is_inference() and not torch.is_inference_mode_enabled():
                raise Error("Inplace update to inference tensor outside InferenceMode is not allowed")
        return specialise(*[read(args) for read in readers.values()])(args)

    # AOTAutograd then hands over its list, so that each saved tensor is freed after its last use.
    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _report(role: str, nodes: list[Node], regions: int) -> None:
    work = [node for node in nodes if isinstance(node.target, torch._ops.OperatorBase)]
    fused = Counter(node.operation for node in work if node.kind is Kind.FUSED)
    left = Counter(node.operation for node in work if node.kind is Kind.OPAQUE)
    reasons = {node.operation: f" ({node.refusal})" for node in work if node.refusal}

    def listed(counts: Counter[str], notes: dict[str, str]) -> str:
        return ", ".join(f"{n} {name}{notes.get(name, '')}" for name, n in counts.most_common()) or "nothing"

    line = (
        f"{role}: fused into {regions} regions: {listed(fused, {})}; left to PyTorch: {listed(left, reasons)}"
    )
    _log.info("%s", line, extra={"fused": fused, "left": left, "regions": regions})
    _native.log_info(line)
