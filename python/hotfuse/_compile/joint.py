"""Splits the joint graph into forward and backward, choosing what to save between them."""

from typing import Any

import torch
from torch import fx
from torch._functorch.partitioners import min_cut_rematerialization_partition

aten = torch.ops.aten


def partition(joint: fx.GraphModule, inputs: Any, **options: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
    """PyTorch's own partition, once the backward pass has stopped asking for what it does not read."""
    for node in joint.graph.find_nodes(op="call_function", target=aten.native_batch_norm_backward.default):
        running_mean, running_var, training = 3, 4, 7
        # If they were saved, each new running statistic would need a tensor of its own beside the buffer.
        if node.args[training]:
            node.update_arg(running_mean, None)
            node.update_arg(running_var, None)
    return min_cut_rematerialization_partition(joint, inputs, **options)
