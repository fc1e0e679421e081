"""Finds the buffers that die in a region, so that its results can be written over them."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Collection

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef

from .._dtype import DType
from .._torch import eager
from .._torch.host import TORCH
from .graph import Group, Kind, Node, Tensor
from .joint import base

# A smaller buffer is not worth planning twice for.
LEAST_BYTES = 1 << 20

aten = torch.ops.aten

# PyTorch's operations whose results are known to have memory of their own.
_MAKERS = {aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.convolution, aten.convolution_backward}


def made_by_aten(forward: fx.GraphModule) -> set[str]:
    """The names of the results that are safe to donate. Another library may keep its own in a cache."""
    results = forward.graph.output_node().all_input_nodes
    return {node.name for node in results if getattr(base(node).target, "namespace", None) == "aten"}


def donations(backward: fx.GraphModule, offered: Collection[int], safe: set[str]) -> frozenset[int]:
    """The positions of the inputs on offer that are safe, and share their memory with no other."""
    inputs = backward.graph.find_nodes(op="placeholder")
    values = [node.meta.get("val") for node in inputs]
    storages = {
        position: StorageWeakRef(value.untyped_storage())
        for position, value in enumerate(values)
        if isinstance(value, torch.Tensor) and value.layout is torch.strided
    }
    owners = Counter(storages.values())
    return frozenset(
        at for at in offered if at in storages and owners[storages[at]] == 1 and inputs[at].name in safe
    )


def dying(steps: list[Node | Group], donated: Collection[int]) -> list[set[Node]]:
    """For each step, the buffers that nothing reads after it. `donated` are inputs' positions."""
    members = [step if isinstance(step, list) else [step] for step in steps]
    turns = {node: turn for turn, each in enumerate(members) for node in each}
    inputs = [node for node in turns if node.op == "placeholder"]
    given = {node for position, node in enumerate(inputs) if position in donated}
    found = [set[Node]() for _ in steps]
    for node in turns:
        if node.tensor and _is_worth_it(node.tensor) and (node in given or _is_fresh(node)):
            readers = node.readers()
            if readers and all(map(only_reads, readers)):
                found[max(turns[reader] for reader in readers)].add(node)
    return found


def pairs(inputs: list[Node], outputs: list[Node], dead: set[Node]) -> dict[Node, Node]:
    """A dead input for each output that has one of its dtype and size, which a view gives its layout."""
    spare, found = [node for node in inputs if node in dead], {}
    for output in outputs:
        wanted = None if output.is_store else output.tensor
        if heir := next(
            (node for node in spare if wanted and node.tensor and _fits(node.tensor, wanted)), None
        ):
            spare.remove(heir)
            found[output] = heir
    return found


def size_in_bytes(tensor: Tensor) -> int:
    """That of its elements."""
    return int(tensor.count * TORCH.dtype(DType[tensor.dtype]).itemsize)


def _is_worth_it(tensor: Tensor) -> bool:
    is_whole = tensor.offset == 0 and not eager.overlaps(tensor.shape, tensor.strides)
    return is_whole and size_in_bytes(tensor) >= max(LEAST_BYTES, 1)


def _is_fresh(node: Node) -> bool:
    if node.kind is Kind.FUSED:
        return not node.is_store
    maker = node.args[0] if node.target is operator.getitem else node
    return getattr(maker.target, "overloadpacket", None) in _MAKERS


def only_reads(reader: Node) -> bool:
    """Whether it is done with its inputs when the next step runs. A view is not, and nor is a collective."""
    if reader.kind is Kind.FUSED:
        return True
    is_aten = getattr(reader.target, "namespace", None) == "aten"
    return is_aten and (reader.target.overloadpacket in _MAKERS or "scaled_dot_product" in reader.operation)


def _fits(buffer: Tensor, result: Tensor) -> bool:
    is_alike = (buffer.dtype, buffer.count, buffer.device) == (result.dtype, result.count, result.device)
    return is_alike and (buffer.layout == result.layout or (buffer.is_contiguous and result.is_contiguous))
