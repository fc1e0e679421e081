"""Keeps Dynamo's graph away from the cases in which AOTAutograd changes its meaning in silence."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.symbolic_convert import TensorifyState


def _example(node: object) -> Any:
    return node.meta.get("example_value") if isinstance(node, fx.Node) else None


def without_returned_inputs(module: fx.GraphModule) -> Callable[[Sequence[Any], Sequence[Any]], Any] | None:
    """Takes out the outputs that are inputs. Gives what puts them back, from the results and the arguments.

    Where such an input was updated under `no_grad`, AOTAutograd can take it for another input's new value.
    """
    placeholders, output = module.graph.find_nodes(op="placeholder"), module.graph.output_node()
    positions = {id(x): n for n, node in enumerate(placeholders) if torch.is_tensor(x := _example(node))}
    outputs: Any = output.args[0]
    sources = [positions.get(id(_example(node))) for node in outputs]
    if all(source is None for source in sources):
        return None
    output.args = (tuple(node for node, source in zip(outputs, sources, strict=True) if source is None),)
    module.recompile()

    def restore(results: Sequence[Any], args: Sequence[Any]) -> Any:
        computed = iter(results)
        return tuple(next(computed) if source is None else args[source] for source in sources)

    return restore


def overlap_test(module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[[Sequence[Any]], bool] | None:
    """What tells whether an updated input is in another's storage, where none was when the graph was traced.

    AOTAutograd guards how such inputs overlap only if they did so then.
    """
    examples = list(map(_example, module.graph.find_nodes(op="placeholder")))
    tensors = [
        n
        for n, x in enumerate(inputs)
        if type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout is torch.strided
    ]
    updated = [n for n in tensors if not examples[n].is_inference() and examples[n]._version]
    others = [n for n in tensors if n not in updated]

    def overlaps(args: Sequence[Any]) -> bool:
        written = {args[n].untyped_storage()._cdata for n in updated}
        return len(written) < len(updated) or any(args[n].untyped_storage()._cdata in written for n in others)

    return overlaps if updated and len(tensors) > 1 and not overlaps(inputs) else None


def uses_untracked_view(module: fx.GraphModule) -> bool:
    """Whether autograd meets a view that was taken under `no_grad` of a tensor which requires a gradient.

    In eager such a view requires a gradient too, and passes none on. AOTAutograd does the opposite of each.
    """
    has_grad, untracked = torch.is_grad_enabled(), set[fx.Node]()
    for node in module.graph.nodes:
        if node.target is torch._C._set_grad_enabled:
            has_grad = node.args[0]
        elif has_grad and untracked.intersection(node.all_input_nodes):
            return True
        elif not has_grad and node.op != "placeholder" and torch.is_tensor(x := _example(node)):
            is_new = all(x is not _example(source) for source in node.all_input_nodes)
            if x.requires_grad and x._is_view() and (is_new or untracked.intersection(node.all_input_nodes)):
                untracked.add(node)
    return False


@contextlib.contextmanager
def keeping_updates_of_scalars(module: fx.GraphModule) -> Iterator[None]:
    """Dynamo gives a 0-d f64 tensor a symbol for its value, as it does a float.

    AOTAutograd has it trace again without each symbol that is not used, and it then drops the updates of that
    tensor. A symbol that is marked as given up already causes no second trace.
    """
    names = set()
    for node in module.graph.find_nodes(op="placeholder"):
        memo = getattr(_example(node), "item_memo", None)
        if isinstance(memo, torch.SymFloat) and any(user.target != "item" for user in node.users):
            names.add(str(memo.node._expr))
    names -= TensorifyState.force_specializations
    TensorifyState.force_specializations |= names
    try:
        yield
    finally:
        TensorifyState.force_specializations -= names
