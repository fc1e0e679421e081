"""Finds what some nodes of a graph do to memory and to autograd, by running them on fake tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._python_dispatch import TorchDispatchMode

from .._body import instances, replace
from .._dtype import DType
from .._torch import eager
from .._torch.host import TORCH


def value_of(node: fx.Node) -> Any:
    """What the tracer has recorded for a node."""
    return node.meta.get("example_value", node.meta.get("val"))


def memory_of(tensor: Tensor) -> int:
    """Equal for tensors that share memory."""
    return int(tensor.untyped_storage()._cdata)


class _Effects(TorchDispatchMode):
    """Notes the memory that operations write to, and whether any draws, or changes a layout."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.written: set[int] = set()
        self.is_impure = False

    def __torch_dispatch__(self, operation: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        parameters = operation._schema.arguments
        given = dict(zip((each.name for each in parameters), args, strict=False)) | (kwargs or {})
        names = [each.name for each in parameters if each.alias_info and each.alias_info.is_write]
        # A batch norm's schema does not say that it changes these.
        names += ["running_mean", "running_var"] * bool(given.get("training"))
        self.written.update(map(memory_of, instances([given.get(name) for name in names], Tensor)))
        changes_layout = torch.Tag.inplace_view in operation.tags
        self.is_impure |= eager.draws(operation) or changes_layout
        return operation(*args, **kwargs or {})


class _Input(torch.autograd.Function):
    """A new tensor that has a node of its own, and that autograd lets be updated."""

    @staticmethod
    def forward(ctx: Any, leaf: Tensor, like: tuple[Tensor]) -> Tensor:
        return _empty(like[0])


def _empty(like: Tensor) -> Tensor:
    return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=like.device)


class Stretch:
    """Nodes that follow one another. It must be used in a fake mode, with gradients on."""

    def __init__(self) -> None:
        self.nodes: list[fx.Node] = []
        self.values: dict[fx.Node, Any] = {}
        # The nodes before it that it uses.
        self.inputs: list[fx.Node] = []
        # For each memory, the first node whose value is a tensor in it.
        self._owners: dict[int, fx.Node] = {}
        self._written: set[int] = set()
        self._starts: dict[Any, fx.Node] = {}
        # For a node that updates a tensor and gives it back, the node of that tensor.
        self._updaters: dict[fx.Node, fx.Node | None] = {}

    def add(self, node: fx.Node, function: Callable[..., Any]) -> bool:
        """Takes the next node, unless running it twice, or in another place, would not do the same."""
        for source in node.all_input_nodes:
            if source not in self.values:
                self._bring(source)
        args, kwargs = fx.map_arg((node.args, node.kwargs), self.values.__getitem__)
        args, kwargs = replace((args, kwargs), DType, TORCH.dtype)
        with _Effects() as effects:
            value = function(*args, **kwargs)
        if effects.is_impure:
            return False
        self.nodes.append(node)
        self._note(node, value)
        self._written |= effects.written
        if effects.written and not self.is_owner(node):
            same = (source for source in node.all_input_nodes if self.values[source] is value)
            self._updaters[node] = next(same, None)
        return True

    def _bring(self, source: fx.Node) -> None:
        value = value_of(source)
        if isinstance(value, Tensor) and value.is_floating_point():
            value = _Input.apply(torch.empty(0, device="cpu", requires_grad=True), (value,))  # type: ignore[no-untyped-call]
            self._starts[value.grad_fn] = source
        elif isinstance(value, Tensor):
            value = _empty(value)
        self.inputs.append(source)
        self._note(source, value)

    def _note(self, node: fx.Node, value: Any) -> None:
        self.values[node] = value
        if isinstance(value, Tensor):
            self._owners.setdefault(memory_of(value), node)

    def is_owner(self, node: fx.Node) -> bool:
        """Whether a node's value is a tensor, and the first in its memory."""
        value = self.values[node]
        return isinstance(value, Tensor) and self._owners[memory_of(value)] is node

    def updated(self) -> list[fx.Node]:
        """The inputs that it writes to."""
        return [n for n in self.inputs if self.is_owner(n) and memory_of(self.values[n]) in self._written]

    def original(self, node: fx.Node) -> fx.Node:
        """The node whose very tensor an update gives back, and for any other node that node."""
        while source := self._updaters.get(node):
            node = source
        return node

    def can_follow(self, node: fx.Node) -> bool:
        """Whether a node only takes a view or asks about sizes, so that it can run again afterwards."""
        if node in self._updaters:
            return False
        operands = instances([self.values[each] for each in node.all_input_nodes], Tensor)
        is_part = node.target is operator.getitem
        return is_part or set(map(memory_of, instances(self.values[node], Tensor))) <= set(
            map(memory_of, operands)
        )

    def reached_by(self, node: fx.Node) -> Iterable[fx.Node]:
        """The inputs that the gradient of a node's tensor goes to."""
        seen, pending = set(), [self.values[node].grad_fn]
        while pending:
            if (step := pending.pop()) is not None and step not in seen:
                seen.add(step)
                pending += [below for below, _ in step.next_functions]
        return [source for step, source in self._starts.items() if step in seen]
