"""Orders neighbouring matrix products so that less memory is held at once.

A layer's two gradients are such a pair. The weight's is small, and is the last to read a large saved input.
"""

from __future__ import annotations

import torch

from .graph import Group, Node
from .reuse import size_in_bytes

aten = torch.ops.aten

_PRODUCTS = (aten.mm.default, aten.bmm.default, aten.addmm.default, aten.baddbmm.default)


def for_less_memory(steps: list[Node | Group]) -> list[Node | Group]:
    """The same steps. Two independent products change places if that lowers their peak."""
    steps, done = list(steps), set[Node]()
    for turn in range(len(steps) - 1):
        first, second = steps[turn : turn + 2]
        if _should_swap(first, second, done):
            steps[turn : turn + 2] = second, first
        done.update(step if isinstance(step := steps[turn], list) else [step])
    return steps


def _should_swap(first: Node | Group, second: Node | Group, done: set[Node]) -> bool:
    if isinstance(first, list) or isinstance(second, list):
        return False
    are_products = all(each.target in _PRODUCTS and each.tensor for each in (first, second))
    is_free = are_products and second not in first.readers()
    return is_free and _peak(second, first, done) < _peak(first, second, done)


def _peak(first: Node, second: Node, done: set[Node]) -> int:
    """The most bytes that they add in this order."""
    read = {source.base for source in first.inputs}
    dead = [each for each in read if all(reader is first or reader in done for reader in each.readers())]
    return _bytes(first) + max(_bytes(second) - sum(map(_bytes, dead)), 0)


def _bytes(node: Node) -> int:
    return size_in_bytes(node.tensor) if node.tensor else 0
