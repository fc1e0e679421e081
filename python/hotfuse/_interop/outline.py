"""Replaces the nodes that a fused function has left in a graph with calls of the operator.

A node that no script can hold, such as the start of a `no_grad` block, stays. Each stretch between those is
one call. The operator changes nothing and gives only new tensors, so updates and views follow it as nodes.
"""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import _disable_current_modes

from .._body import Ref, instances, replace
from .._native import Error
from .._torch.eager import autocasts
from . import own
from .dropout import keyed
from .operator import CALL
from .report import report
from .script import OWN, Here, Result, Script, Step, autocasting, encoded, name_of, parsed
from .shapes import order_of
from .stretch import Stretch, memory_of, value_of

aten = torch.ops.aten

_MARK = "hotfuse_call"
_numbers = itertools.count()
# A script's result would lack what these do.
_STAYING = """item tolist numpy backward register_hook retain_grad requires_grad_ data_ptr storage_offset
as_strided record_stream _local_scalar_dense""".split()  # noqa: SIM905


class Call(NamedTuple):
    """One call of a fused function."""

    number: int
    name: str
    autocasts: tuple[torch.dtype | None, ...]


class Marker:
    """Marks the nodes that a graph gets from now on."""

    def __init__(self, graph: fx.Graph, name: str) -> None:
        self._graph, self._known = graph, set(graph.nodes)
        self._call = Call(next(_numbers), name, autocasts())

    def finish(self) -> list[fx.Node]:
        """Gives those nodes."""
        nodes = [node for node in self._graph.nodes if node not in self._known and node.op != "placeholder"]
        for node in nodes:
            node.meta[_MARK] = self._call
        return nodes


def outline(graph: fx.Graph, only_gradients: bool = False) -> None:
    """Rewrites every marked call, or only those that use `hotfuse.grad`, which has to see all before it."""
    calls: dict[Call, list[fx.Node]] = {}
    for node in graph.nodes:
        if (call := node.meta.pop(_MARK, None)) and node.op not in ("placeholder", "output"):
            calls.setdefault(call, []).append(node)
    for call, nodes in calls.items():
        has_gradient = takes_gradient(nodes)
        if only_gradients and not has_gradient:
            continue
        stretches, reasons = _plan([each for node in nodes for each in keyed(node)], call)
        if has_gradient and (reasons or len(stretches) > 1):
            raise Error(f"`{call.name}` uses `hotfuse.grad`, and cannot be traced as one piece")
        # A rewrite replaces nodes that later stretches know, so the last goes first.
        written: set[int] = set()
        for stretch in reversed(stretches):
            written.update(memory_of(value_of(node)) for node in stretch.updated())
            if reason := _Rewrite(stretch, written).apply():
                if has_gradient:
                    raise Error(f"`{call.name}` uses `hotfuse.grad`, and cannot be traced, since {reason}")
                reasons.append(reason)
        for reason in reasons:
            report(f"`{call.name}` leaves operations to PyTorch in a traced graph, since {reason}")


def takes_gradient(nodes: Sequence[fx.Node]) -> bool:
    """Whether `hotfuse.grad` is among them."""
    steps = (_step(node) for node in nodes if node.target in (own.operation, CALL))
    return any(step and step.name == f"{OWN}grad" for step in steps)


def is_one_piece(nodes: Sequence[fx.Node]) -> bool:
    """Whether one call of the operator can stand for the nodes that have just been marked."""
    stretches, reasons = _plan(nodes, nodes[0].meta[_MARK])
    return not reasons and len(stretches) == 1


def _step(node: fx.Node) -> Step | None:
    """A node as a step whose arguments are still nodes. For the operator, that is its script's first."""
    args: Any = node.args
    if node.target is own.operation:
        return Step(OWN + args[0], args[2:], dict(node.kwargs))
    if node.target is CALL:
        script, inputs = parsed(args[0]), [*args[1], *args[2]]
        if not script.is_single:
            return None
        return Step(*replace(tuple(script.steps[0]), Ref, lambda ref: inputs[ref.number]))
    name = name_of(node.target, args) if node.op in ("call_function", "call_method") else None
    if name is None or "out" in node.kwargs or any(part in _STAYING for part in name.split(".")):
        return None
    step = Step(name, args, dict(node.kwargs))
    try:
        encoded(replace(step[1:], (fx.Node, torch.device), lambda _: None))
    except TypeError:
        return None
    return step


def _function(node: fx.Node) -> Any:
    if node.op == "call_method":
        return lambda receiver, *args, **kwargs: getattr(receiver, str(node.target))(*args, **kwargs)
    return node.target


def _is_float_input(node: fx.Node) -> bool:
    """Dynamo passes a float that changes in a tensor on the host."""
    is_read = node.target == "item" and node.all_input_nodes[0].op == "placeholder"
    return is_read and isinstance(value := value_of(node), torch.SymFloat) and value.node.hint is not None


def _can_go_first(node: fx.Node) -> bool:
    """Whether a node needs nothing that the body computes, and so need not end a stretch."""
    is_key = node.target in (torch.randint, aten.randint.default) and not node.all_input_nodes
    return node.op == "get_attr" or is_key or _is_float_input(node)


@contextlib.contextmanager
def _faking(mode: Any, call: Call) -> Iterator[None]:
    with (
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autograd.graph.saved_tensors_hooks(lambda tensor: None, lambda nothing: nothing),
        autocasting(call.autocasts),
        enable_python_dispatcher(),
        mode,
    ):
        yield


def _plan(nodes: Sequence[fx.Node], call: Call) -> tuple[list[Stretch], list[str]]:
    """The stretches of one call, and why operations on tensors are left out of them."""
    tensors = instances([value_of(each) for node in nodes for each in [node, *node.all_input_nodes]], Tensor)
    for tensor in tensors:
        if type(tensor) is not FakeTensor or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            kind = "transform" if type(tensor) is Tensor else f"`{type(tensor).__name__}`"
            return [], [f"it meets a {kind}"]
    if not tensors:
        return [], []
    if torch.autograd.forward_ad._current_level >= 0:
        return [], ["forward-mode differentiation is on"]
    stretches, reasons = [Stretch()], []
    with _faking(tensors[0].fake_mode, call):
        for node in nodes:
            if _can_go_first(node) or (_step(node) and _added(stretches[-1], node)):
                continue
            stretches.append(Stretch())
            is_part = node.target is operator.getitem
            if instances(list(map(value_of, [node, *node.all_input_nodes])), Tensor) and not is_part:
                name = getattr(node.target, "__name__", node.target)
                reasons.append(f"`{name}` cannot be part of an operator")
    return [each for each in stretches if each.nodes], reasons


def _added(stretch: Stretch, node: fx.Node) -> bool:
    kinds = (Tensor, int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
    if not all(each in stretch.values or isinstance(value_of(each), kinds) for each in node.all_input_nodes):
        return False
    try:
        return stretch.add(node, _function(node))
    except RuntimeError:
        # As for a node that is right only under `no_grad`, which the trial does not know of.
        return False


class _Unfit(Exception):
    """Why a stretch stays as it is."""


class _Rewrite:
    """Turns one stretch into a call. `written` is the memory that it, or the rest of its body, updates."""

    def __init__(self, stretch: Stretch, written: set[int]) -> None:
        self._stretch, self._members, self._written = stretch, set(stretch.nodes), written
        self._graph = stretch.nodes[0].graph
        self._outputs: dict[fx.Node, None] = {}
        self._followers: set[fx.Node] = set()
        self._tensors: list[fx.Node] = []
        self._sizes: list[fx.Node] = []
        self._floats: list[fx.Node] = []
        self._steps: list[Step] = []
        self._refs: dict[fx.Node, Any] = {}

    def apply(self) -> str:
        """Gives the reason if it cannot."""
        stretch = self._stretch
        used = [node for node in stretch.nodes if not self._members.issuperset(node.users)]
        updated = stretch.updated()
        try:
            for node in used:
                self._need(node)
            outputs = [*self._outputs, *updated]
            self._gather(stretch.inputs)
            if not outputs or len(self._tensors) == len(self._floats):
                return ""
            self._check(updated)
            script = self._script(outputs, updated)
        except _Unfit as unfit:
            return str(unfit)
        self._replace(script, outputs, updated, used)
        return ""

    def _need(self, node: fx.Node) -> None:
        """Sees to it that a node's value is there after the call."""
        stretch = self._stretch
        node = stretch.original(node)
        if node not in self._members or node in self._followers:
            return
        if stretch.is_owner(node):
            self._outputs[node] = None
        elif stretch.can_follow(node):
            self._followers.add(node)
            for source in node.all_input_nodes:
                self._need(source)
        else:
            raise _Unfit("a result cannot be given by an operator")

    def _gather(self, sources: Sequence[fx.Node]) -> None:
        for source in sources:
            value = value_of(source)
            if source in (*self._tensors, *self._sizes, *self._floats):
                continue
            if isinstance(value, Tensor):
                self._tensors.append(source)
            elif isinstance(value, torch.SymInt):
                self._sizes.append(source)
            elif _is_arithmetic(source):
                self._gather(source.all_input_nodes)
            elif _is_variable(value):
                self._floats.append(source)
                self._tensors.append(source)

    def _check(self, updated: list[fx.Node]) -> None:
        tensors = [node for node in self._tensors if node not in self._floats]
        values = instances(list(map(value_of, [*tensors, *self._stretch.nodes])), Tensor)
        arguments = [(node.args, node.kwargs) for node in self._stretch.nodes]
        devices = {x.device for x in values}
        if len(devices) > 1 or {d.type for d in [*devices, *instances(arguments, torch.device)]} not in (
            {"cpu"},
            {"cuda"},
        ):
            raise _Unfit("its tensors are not all on one CPU or GPU")
        memories = [memory_of(value_of(node)) for node in tensors]
        if any(memories.count(memory_of(value_of(node))) > 1 for node in updated):
            raise _Unfit("an input that it updates shares memory with another")
        made = instances(list(map(value_of, self._stretch.nodes)), Tensor)
        bases = (x if x._base is None else x._base for x in made if x.requires_grad)
        if self._written.intersection(memories) and not all(x.is_leaf for x in bases):
            raise _Unfit("it updates an input, whose old value its gradient would need")

    def _append(self, step: Step) -> Ref:
        args, kwargs = replace(replace(step[1:], fx.Node, self._ref), torch.device, lambda _: Here())
        self._steps.append(Step(step.name, args, kwargs))
        return Ref(len(self._tensors) + len(self._sizes) + len(self._steps) - 1)

    def _ref(self, node: fx.Node) -> Any:
        if node not in self._refs:
            value, step = value_of(node), _step(node)
            if step and _is_arithmetic(node):
                self._refs[node] = self._append(step)
            else:
                # The tracer then guards the number.
                self._refs[node] = {torch.SymFloat: float, torch.SymBool: bool}.get(type(value), type(value))(
                    value
                )
        return self._refs[node]

    def _script(self, outputs: list[fx.Node], updated: list[fx.Node]) -> Script:
        self._refs = {node: Ref(n) for n, node in enumerate([*self._tensors, *self._sizes])}
        for node in updated:
            self._refs[node] = self._append(Step("Tensor.clone", (node,), {}))
        for node in self._stretch.nodes:
            step = _step(node)
            assert step is not None
            if "_assert_tensor_metadata" in step.name:
                continue
            self._refs[node] = self._append(step)
            if node.target is CALL and len(parsed(str(node.args[0])).steps) == 1:
                # The operator gives a list even for one result.
                self._refs[node] = self._append(Step("operator.mul", ([node], 1), {}))

        def result(node: fx.Node) -> Result:
            reaches = sorted(self._tensors.index(each) for each in self._stretch.reached_by(node))
            return Result(
                self._refs[node].number, value_of(node).dtype, order_of(value_of(node).stride()), reaches
            )

        return Script(self._steps, list(map(result, outputs)), list(map(self._tensors.index, self._floats)))

    def _replace(
        self, script: Script, outputs: list[fx.Node], updated: list[fx.Node], used: list[fx.Node]
    ) -> None:
        graph, stretch = self._graph, self._stretch
        last = stretch.nodes[-1]
        key = "example_value" if "example_value" in outputs[0].meta else "val"
        new: dict[fx.Node, fx.Node] = {}

        def made(target: Any, args: tuple[Any, ...], value: Any) -> fx.Node:
            node = graph.call_function(target, args)
            node.meta = {name: last.meta[name] for name in _ORIGIN if name in last.meta} | {key: value}
            return node

        def found(node: fx.Node) -> fx.Node:
            node = stretch.original(node) if node in self._members else node
            return new.get(node, node)

        def in_tensor(number: fx.Node) -> fx.Node:
            """AOTAutograd keeps a float a variable only where arithmetic puts it in a tensor."""
            options: dict[str, Any] = {"dtype": torch.float64, "device": torch.device("cpu")}
            with value_of(outputs[0]).fake_mode:
                value = aten.ones.default([], **options)
            one = made(aten.ones.default, ([],), value)
            one.kwargs = options
            return made(aten.mul.Tensor, (one, number), value)

        with graph.inserting_before(last.next):
            tensors = [in_tensor(node) if node in self._floats else node for node in self._tensors]
            call = made(CALL, (script.text(), tensors, self._sizes), list(map(value_of, outputs)))
            for position, node in enumerate(outputs):
                part = made(operator.getitem, (call, position), value_of(node))
                if node in updated:
                    made(aten.copy_.default, (node, part), value_of(node))
                else:
                    new[node] = part
            for node in stretch.nodes:
                if node in self._followers:
                    new[node] = graph.node_copy(node, found)
        for node in used:
            node.replace_all_uses_with(found(node), lambda user: user not in self._members)
        for node in reversed(stretch.nodes):
            graph.erase_node(node)


_ORIGIN = ("stack_trace", "nn_module_stack", "source_fn_stack", "torch_fn", "custom")


def _is_variable(value: object) -> bool:
    return isinstance(value, torch.SymFloat) and bool(value.node.expr.free_symbols)


def _is_arithmetic(node: fx.Node) -> bool:
    """Whether a node computes a float from other numbers, which a script can do as well."""
    is_of_numbers = not instances(list(map(value_of, node.all_input_nodes)), Tensor)
    return _is_variable(value_of(node)) and is_of_numbers and _step(node) is not None
