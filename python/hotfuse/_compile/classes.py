"""Makes `one_hot` refuse a class that is out of range. PyTorch traces it as a comparison, which cannot."""

from __future__ import annotations

import torch
from torch import Tensor, fx
from torch.nn import functional as F
from torch.utils._python_dispatch import is_traceable_wrapper_subclass


def restore_check(node: fx.Node) -> bool:
    """Mends a node of Dynamo's graph, if it is a `one_hot`."""
    if node.op != "call_function" or node.target is not F.one_hot:
        return False
    node.target = checked_one_hot
    return True


def checked_one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """Each class is first looked up among all, which is a fault for a bad one whoever runs the lookup."""
    unchecked = F.one_hot(input, num_classes)
    # A subclass such as DTensor does not mix with a plain table.
    if is_traceable_wrapper_subclass(input):
        return unchecked
    count = unchecked.shape[-1]
    classes = torch.arange(count, device=input.device).gather(0, input.flatten())
    return F.one_hot(classes.view(input.shape), count)
