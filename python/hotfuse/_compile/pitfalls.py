"""Keeps Dynamo's graph away from the cases in which AOTAutograd changes its meaning in silence."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.symbolic_convert import TensorifyState

from .._body import instances
from .._interop.stretch import memory_of
from .updates import example, is_plain

_EXPANDERS = {"expand", "expand_as", "broadcast_to", "broadcast_tensors"}
# The operators that update their first operand.
_UPDATERS = {
    "setitem",
    "iadd",
    "isub",
    "imul",
    "itruediv",
    "ifloordiv",
    "imod",
    "ipow",
    "iand",
    "ior",
    "ixor",
}
_UPDATERS |= {"ilshift", "irshift"}
_DETACHERS = ("detach", torch.detach, torch.Tensor.detach, torch._C._autograd._get_data_attr)  # type: ignore[attr-defined]


def without_returned_inputs(module: fx.GraphModule) -> Callable[[Sequence[Any], Sequence[Any]], Any] | None:
    """Takes out the outputs that are inputs. Gives what puts them back, from the results and the arguments.

    Where such an input was updated under `no_grad`, AOTAutograd can take it for another input's new value.
    """
    placeholders, output = module.graph.find_nodes(op="placeholder"), module.graph.output_node()
    positions = {id(x): n for n, node in enumerate(placeholders) if torch.is_tensor(x := example(node))}
    outputs: Any = output.args[0]
    sources = [positions.get(id(example(node))) for node in outputs]
    if all(source is None for source in sources):
        return None
    output.args = (tuple(node for node, source in zip(outputs, sources, strict=True) if source is None),)
    module.recompile()

    def restore(results: Sequence[Any], args: Sequence[Any]) -> Any:
        computed = iter(results)
        return tuple(next(computed) if source is None else args[source] for source in sources)

    return restore


def without_detached_twins(module: fx.GraphModule) -> Callable[[Sequence[Any]], Any] | None:
    """Takes out the outputs that equal the `detach` of another. Gives what puts them back in the results.

    AOTAutograd would make such an output from its twin, by taking again the views that led to both.
    """
    output = module.graph.output_node()
    outputs: Any = output.args[0]
    places = [(n, x.requires_grad, _place(x)) for n, x in enumerate(map(example, outputs)) if is_plain(x)]
    tracked = {place: n for n, is_tracked, place in places if is_tracked}
    twins = {n: tracked[place] for n, is_tracked, place in places if not is_tracked and place in tracked}
    if not twins:
        return None
    kept = [n for n in range(len(outputs)) if n not in twins]
    output.args = (tuple(outputs[n] for n in kept),)
    module.recompile()

    def restore(results: Sequence[Any]) -> Any:
        computed = dict(zip(kept, results, strict=True))
        return tuple(computed[twins[n]].detach() if n in twins else computed[n] for n in range(len(outputs)))

    return restore


def _place(x: torch.Tensor) -> tuple[Any, ...]:
    # Symbolic sizes are compared as text, which adds no guard.
    layout = repr((x.shape, x.stride(), x.storage_offset()))
    return memory_of(x), layout, x.dtype, x.is_conj(), x.is_neg()


def misread_by_autograd(module: fx.GraphModule) -> str | None:
    """What the graph does whose history or memory AOTAutograd would get wrong, if anything."""
    if _uses_untracked_view(module):
        return "autograd meets a view that was taken under `no_grad`"
    if _tracks_detached(module):
        return "an update gives a detached tensor a gradient"
    if _returns_piece_of_updated_input(module):
        return "it returns one of several views of an input that it updates"
    if _updates_expanded(module):
        return "it updates an expanded tensor"
    return None


def _updates_expanded(module: fx.GraphModule) -> bool:
    """Whether an update goes through an `expand`.

    AOTAutograd adds the difference to the old value, which rounds, and makes NaN of an infinity.
    """
    expanded = set[fx.Node]()
    for node in module.graph.nodes:
        name = node.target if node.op == "call_method" else getattr(node.target, "__name__", "")
        first, x = next(iter(node.all_input_nodes), None), example(node)
        is_update = name in _UPDATERS or (name.endswith("_") and not name.endswith("__"))
        written = first if is_update or node.kwargs.get("inplace") else node.kwargs.get("out")
        if isinstance(written, fx.Node) and written in expanded:
            return True
        if name in _EXPANDERS or (first in expanded and _may_be_view(x, example(first))):
            expanded.add(node)
    return False


def _may_be_view(x: Any, source: Any) -> bool:
    """Either may be a list of tensors."""
    return any(
        torch._C._is_alias_of(view, base)  # type: ignore[attr-defined]
        for view in instances([x], torch.Tensor)
        for base in instances([source], torch.Tensor)
    )


def _tracks_detached(module: fx.GraphModule) -> bool:
    """Whether one memory comes to have two histories. AOTAutograd keeps only one."""
    return any(
        node.target in _DETACHERS and torch.is_tensor(x := example(node)) and not x.is_leaf
        for node in module.graph.nodes
    )


def _returns_piece_of_updated_input(module: fx.GraphModule) -> bool:
    """Whether a result that requires a gradient is from `chunk`, `unbind` or the like of an updated input.

    AOTAutograd would take it from the input's new value, before that is copied to the input.
    """
    inputs = map(example, module.graph.find_nodes(op="placeholder"))
    updated = [x for x in inputs if torch.is_tensor(x) and not x.is_inference() and x._version]

    def is_in_updated(x: object) -> bool:
        is_tracked = isinstance(x, torch.Tensor) and x.requires_grad
        return is_tracked and any(torch._C._is_alias_of(x, each) for each in updated)  # type: ignore[attr-defined]

    pieces = set[fx.Node]()
    for node in module.graph.nodes if updated else ():
        sources = node.all_input_nodes
        is_piece = any(each in pieces or isinstance(example(each), list | tuple) for each in sources)
        if is_piece and is_in_updated(x := example(node)) and all(x is not each for each in updated):
            pieces.add(node)
    return not pieces.isdisjoint(module.graph.output_node().all_input_nodes)


def _uses_untracked_view(module: fx.GraphModule) -> bool:
    """Whether autograd meets a view that was taken under `no_grad` of a tensor which requires a gradient.

    In eager such a view requires a gradient too, and passes none on. AOTAutograd does the opposite of each.
    """
    has_grad, untracked = torch.is_grad_enabled(), set[fx.Node]()
    for node in module.graph.nodes:
        if node.target is torch._C._set_grad_enabled:
            has_grad = node.args[0]
        elif has_grad and untracked.intersection(node.all_input_nodes):
            return True
        elif not has_grad and node.op != "placeholder" and torch.is_tensor(x := example(node)):
            is_new = all(x is not example(source) for source in node.all_input_nodes)
            if x.requires_grad and x._is_view() and (is_new or untracked.intersection(node.all_input_nodes)):
                untracked.add(node)
    return False


def is_about_lost_history(error: RuntimeError) -> bool:
    """Whether autograd refuses a saved value or a view because of a later update.

    Eager does so only when a gradient goes that way. AOTAutograd tries all ways before the graph first runs.
    """
    signs = ("has been modified by an inplace operation", "of its base has been modified inplace")
    return any(sign in str(error) for sign in signs)


@contextlib.contextmanager
def keeping_updates_of_scalars(module: fx.GraphModule) -> Iterator[None]:
    """Dynamo gives a 0-d f64 tensor a symbol for its value, as it does a float.

    AOTAutograd has it trace again without each symbol that is not used, and it then drops the updates of that
    tensor. A symbol that is marked as given up already causes no second trace.
    """
    names = set()
    for node in module.graph.find_nodes(op="placeholder"):
        memo = getattr(example(node), "item_memo", None)
        if isinstance(memo, torch.SymFloat) and any(user.target != "item" for user in node.users):
            names.add(str(memo.node._expr))
    names -= TensorifyState.force_specializations
    TensorifyState.force_specializations |= names
    try:
        yield
    finally:
        TensorifyState.force_specializations -= names
