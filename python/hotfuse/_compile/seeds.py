"""The gradients that a backward pass starts from, where autograd has none for a result.

A model returns its logits beside its loss. Autograd would fill as many zeros for them, and a region would
read those. Here they are a constant in the region.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import fx
from torch._dynamo import compiled_autograd
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .._dtype import DType
from .._torch.host import TORCH
from .graph import Node
from .traced import Traced

aten = torch.ops.aten


def positions(backward: fx.GraphModule) -> list[int]:
    """Where the seeds are among the inputs."""
    inputs = backward.graph.find_nodes(op="placeholder")
    return [position for position, node in enumerate(inputs) if node.name.startswith("tangents")]


def may_be_absent(backward: Traced, seeds: list[int]) -> bool:
    """Whether there are several seeds, and the other inputs tell each one's layout."""
    inputs = [line for line in backward.lines if line.op == "placeholder"]
    known = backward.size_readers(without=seeds).keys()
    return len(seeds) > 1 and all(inputs[at].tensor and inputs[at].symbols() <= known for at in seeds)


def without_zeros(compiled: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, whose backward pass gets None for the results that took no part."""

    def run(*args: Any) -> Any:
        first = torch._C._autograd._get_sequence_nr()
        results = compiled(*args)
        tensors: list[Any] = [result for result in results if isinstance(result, torch.Tensor)]
        # Compiled autograd runs the backward graph itself.
        is_traced = compiled_autograd.compiled_autograd_enabled or torch._dynamo.config.compiled_autograd
        if not is_traced and not any(map(is_traceable_wrapper_subclass, tensors)):
            for step in {tensor.grad_fn for tensor in tensors}:
                # An input that is returned has a step of someone else's.
                if type(step).__name__ == "CompiledFunctionBackward" and step._sequence_nr() >= first:
                    step.set_materialize_grads(False)
        return results

    return run


def with_zeros(nodes: list[Node], absent: Collection[int]) -> list[Node]:
    """The nodes, with zeros in place of the inputs at these positions."""
    inputs = [node for node in nodes if node.op == "placeholder"]
    zeros = []
    for seed in (inputs[position] for position in absent):
        assert seed.tensor
        dtype = TORCH.dtype(DType[seed.tensor.dtype])
        made = Node(seed.index, f"{seed.name}_zeros", "call_function", aten.zeros.default, seed.default_float)
        made.args, made.kwargs = (list(seed.tensor.shape),), {"dtype": dtype, "device": seed.tensor.device}
        made.tensor = seed.tensor
        seed.hand_users_to(made)
        zeros.append(made)
    after = nodes.index(inputs[-1]) + 1 if zeros else 0
    return [*nodes[:after], *zeros, *nodes[after:]]
