"""Finds the scatters that PyTorch does faster.

A GPU's warp merges the values of a short line in turn, which is as quick as PyTorch's atomic additions. For a
long line our repeatable sums of floats take two atomic passes or a sort. That costs little beside whole
slices, but for single elements it is several times those additions.
"""

import itertools
import math

import torch

from .._torch.lowerings import VIEWS
from .graph import Node

# Lines with up to this many indices are compared with each place.
_FEW = 8
# The elements for each index from which a sort of the indices is the lesser part.
_WIDE = 16
# A warp soon ends a short line. A long one needs as many lines as it has indices, to keep the others busy.
_SHORT, _LONG = 128, 1024


def merges_single_elements(node: Node) -> bool:
    """Whether a GPU would add or multiply many floats that each have an index of their own, or nearly."""
    name, args, result = node.operation, node.args, node.tensor
    if not result or not result.device.startswith("cuda") or not result.dtype.startswith(("f", "bf")):
        return False
    if name in ("scatter_reduce", "index_reduce") and args[4] in ("amax", "amin"):
        return False
    if name in ("scatter_add", "scatter_reduce") or (name == "scatter" and "reduce" in node.kwargs):
        index, shape = args[2], args[2].tensor.shape
        while index.target is torch.ops.aten.expand.default:
            index = index.args[0]
        count, line = index.tensor.count, shape[args[1]] if shape else 1
        is_last = args[1] in (-1, len(shape) - 1) and count == math.prod(shape)
        if is_last and (line <= _SHORT or line <= min(_LONG, count // line)):
            return False
        return bool(line > _FEW and math.prod(shape) < count * _WIDE)
    if name in ("index_add", "index_reduce"):
        return bool(args[2].tensor.count > _FEW and args[3].tensor.count < args[2].tensor.count * _WIDE)
    if name not in ("put", "index_put", "_unsafe_index_put", "_index_put_impl") or not any(args[3:4]):
        return False
    if name == "put":
        return bool(args[1].tensor.count > _FEW)
    axes = list(zip(result.shape, [*args[1], *[None] * len(result.shape)], strict=False))
    width = math.prod(extent for extent, index in axes if index is None)
    lines = math.prod(extent for extent, index in axes if index is not None and _counts_to(index, extent))
    shapes = [reversed(index.tensor.shape) for _, index in axes if index is not None]
    count = math.prod(map(max, itertools.zip_longest(*shapes, fillvalue=1)))
    return width < _WIDE and count > _FEW * lines


def _counts_to(index: Node, extent: int) -> bool:
    """Whether an index names each position of its axis in turn, which makes a line of each."""
    while index.target in VIEWS:
        index = index.args[0]
    return index.target is torch.ops.aten.arange.default and index.args[0] == extent
