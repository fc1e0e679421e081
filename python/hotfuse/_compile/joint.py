"""Splits the joint graph into forward and backward, choosing what to save between them."""

import operator
from typing import Any

import torch
from torch import fx
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._prims_common import suggest_memory_format

from . import norms, recompute, repeats

aten = torch.ops.aten

# These take their forward operation's input, after the seed, only for its shape and layout.
_READ_NO_VALUES = {
    getattr(aten, f"{name}_backward").default
    for name in """nll_loss nll_loss2d avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d
    max_pool2d_with_indices max_pool3d_with_indices""".split()  # noqa: SIM905
}


def partition(joint: fx.GraphModule, inputs: Any, **options: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
    """PyTorch's own partition, once the backward pass has stopped asking for what it does not read."""
    for node in joint.graph.find_nodes(op="call_function", target=aten.native_batch_norm_backward.default):
        running_mean, running_var, training = 3, 4, 7
        # If they were saved, each new running statistic would need a tensor of its own beside the buffer.
        if node.args[training]:
            node.update_arg(running_mean, None)
            node.update_arg(running_var, None)
    for node in list(joint.graph.nodes):
        if node.target in _READ_NO_VALUES:
            node.update_arg(1, _stand_in(node.args[1], node))
    # Products that pad one matrix, each through a transpose of its own, then share the padded copy.
    for pad in joint.graph.find_nodes(op="call_function", target=aten.constant_pad_nd.default):
        while (
            pad.args[0].target is aten.t.default and (inner := pad.args[0].args[0]).target is aten.t.default
        ):
            pad.update_arg(0, inner.args[0])
    norms.spell_out(joint.graph)
    recompute.narrow_positions(joint.graph)
    repeats.merge(joint.graph)
    with recompute.our_operations(), torch._functorch.config.patch(cse=False):
        forward, backward = min_cut_rematerialization_partition(joint, inputs, **options)
    norms.restore(forward)
    _save_old_values(forward, _updated_inputs(joint), options["num_fwd_outputs"])
    return forward, backward


def gives_gradients(backward: fx.GraphModule) -> bool:
    """Whether a backward pass has a gradient for any input."""
    return bool(backward.graph.output_node().all_input_nodes)


def _updated_inputs(joint: fx.GraphModule) -> set[str]:
    """The names of the inputs that the graph updates, and of those that AOTAutograd updates after it."""
    graph = joint.graph
    stores = graph.find_nodes(op="call_function", target=aten.copy_.default)
    later = [getattr(each, "mutated_input", None) for each in graph.output_node().meta.get("desc", ())]
    inputs = [node for node in graph.find_nodes(op="placeholder") if node.meta.get("desc", node) in later]
    return {node.name for node in [*inputs, *(store.args[0] for store in stores)]}


def _save_old_values(forward: fx.GraphModule, updated: set[str], first_saved: int) -> None:
    """Where an input that the graph updates is saved, or a view of it, a copy is saved in its place."""
    graph = forward.graph
    stores = graph.find_nodes(op="call_function", target=aten.copy_.default)
    output = graph.output_node()
    results: list[Any] = list(output.args[0])  # type: ignore[arg-type]
    for position, saved in list(enumerate(results))[first_saved:]:
        if isinstance(value := saved.meta.get("val"), torch.Tensor) and base(saved).name in updated:
            with graph.inserting_before(min(stores, default=output)):
                results[position] = copy = graph.call_function(aten.clone.default, (saved,))
            with value.fake_mode:  # type: ignore[attr-defined]
                copy.meta["val"] = value.clone()
    output.args = (tuple(results),)
    graph.lint()
    forward.recompile()


def base(node: Any) -> Any:
    """The node that made the memory of this one."""
    while node.op == "call_function" and (
        node.target is operator.getitem or getattr(node.target, "is_view", False)
    ):
        node = node.args[0]
    return node


def _stand_in(source: fx.Node, reader: fx.Node) -> fx.Node:
    """An uninitialised tensor like `source`, for which nothing but sizes has to be saved."""
    graph, value = source.graph, source.meta["val"]
    sizes = list(value.shape)
    layout = {"dtype": value.dtype, "device": value.device, "memory_format": suggest_memory_format(value)}
    with graph.inserting_before(reader):
        for axis, size in enumerate(value.shape):
            if isinstance(size, torch.SymInt):
                sizes[axis] = graph.call_function(aten.sym_size.int, (source, axis))
                sizes[axis].meta["val"] = size
        empty = graph.call_function(aten.empty.memory_format, (sizes,), layout)
    with value.fake_mode:
        empty.meta["val"] = torch.empty(value.shape, **layout)
    return empty
