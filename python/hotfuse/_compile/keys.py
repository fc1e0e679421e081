"""Gives each random draw that hotfuse takes a key, all of which one operation of PyTorch's draws."""

import operator
import sys

import torch

from .._torch import eager
from .._torch.host import draw_keys
from .._torch.lowerings import LOWERINGS
from .graph import Kind, Node, Tensor


def offer_keys(nodes: list[Node]) -> None:
    """Adds a key to the inputs of each draw that has a lowering. One that has none stays with PyTorch."""
    # This is how users ask a compiled graph for eager's numbers.
    if getattr(sys.modules.get("torch._inductor.config"), "fallback_random", False):
        return
    for node in nodes:
        results = (
            [each.tensor for each in [node, *node.parts] if each.tensor] if eager.draws(node.target) else []
        )
        if results and node.target in LOWERINGS:
            node.key = Node(-1, f"v{node.index}_key", "call_function", operator.getitem, node.default_float)
            node.key.tensor, node.key.users = Tensor("i64", (), (), None, results[0].device), [node]
            node.inputs.append(node.key)


def with_keys(nodes: list[Node]) -> list[Node]:
    """The classified nodes, after those that make the keys which are needed."""
    keys: dict[str, list[Node]] = {}
    for node in nodes:
        if node.key and node.key.tensor and node.kind is Kind.FUSED:
            keys.setdefault(node.key.tensor.device, []).append(node.key)
        elif node.key:
            node.inputs.remove(node.key)
    makers = []
    for number, (device, users) in enumerate(keys.items()):
        source = Node(-1, f"v_keys{number}", "call_function", _keys, "f32", (len(users), device), users=users)
        for position, key in enumerate(users):
            key.args, key.inputs = (source, position), [source]
        makers += [source, *users]
    return makers + nodes


def _keys(count: int, device: str) -> tuple[torch.Tensor, ...]:
    """Each is aligned as a tensor of its own is, so that equal layers share their kernels."""
    return draw_keys((count, 2), device)[:, 0].unbind()
