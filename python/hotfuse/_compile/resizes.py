"""Gives a resized image eager's layout, which is that of its input.

PyTorch takes `interpolate` apart before a back end sees it, and then makes a GPU's result contiguous
if it has few channels.
"""

from __future__ import annotations

import torch
from torch import Tensor, fx
from torch._prims_common import suggest_memory_format
from torch.nn import functional as F

_RESIZES = [F.interpolate, F.upsample, F.upsample_nearest, F.upsample_bilinear]


def keep_layout(node: fx.Node) -> bool:
    """Mends a node of Dynamo's graph, if it is a resize."""
    if node.op != "call_function" or node.target not in _RESIZES:
        return False
    image = node.args[0] if node.args else node.kwargs["input"]
    with node.graph.inserting_after(node):
        kept = node.graph.call_function(in_layout_of, (image, node))
    node.replace_all_uses_with(kept, lambda user: user is not kept, propagate_meta=True)
    return True


def in_layout_of(image: Tensor, resized: Tensor) -> Tensor:
    """What follows each resize in a mended graph."""
    layout = suggest_memory_format(image)
    # `vmap` has no rule for another layout.
    if layout is torch.contiguous_format or torch._C._are_functorch_transforms_active():
        return resized
    return resized.contiguous(memory_format=layout)
