"""Writes a graph's steps as one straight-line Python function."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch

from .._body import replace
from . import ranges, reuse
from .graph import Group, Kind, Node, Tensor
from .region import Region, Shapes, Site

aten = torch.ops.aten

# PyTorch's generated bindings cost microseconds less a call than `torch.ops`, which boxes each argument.
# Each of these takes its operation's arguments in the same order.
_BINDINGS: dict[Any, Callable[..., Any]] = {
    aten.addmm.default: torch.addmm,
    aten.baddbmm.default: torch.baddbmm,
    aten.bmm.default: torch.bmm,
    aten.convolution.default: torch.convolution,
    aten.embedding.default: torch.embedding,
    aten.mm.default: torch.mm,
    aten.native_dropout.default: torch.native_dropout,
    aten.detach.default: torch._C.TensorBase.detach,
    aten.expand.default: torch._C.TensorBase.expand,
    aten.permute.default: torch._C.TensorBase.permute,
    aten.select.int: torch._C.TensorBase.select,
    aten.split.Tensor: torch._C.TensorBase.split,
    aten.t.default: torch._C.TensorBase.t,
    aten.transpose.int: torch._C.TensorBase.transpose,
    aten.unsqueeze.default: torch._C.TensorBase.unsqueeze,
    aten.view.default: torch._C.TensorBase.view,
}
_reinterpret = getattr(torch._C._dynamo.guards, "_reinterpret_tensor", None)


def emit(
    steps: list[Node | Group], seen: dict[int, Shapes], donated: Collection[int], tuned: bool
) -> tuple[Callable[[list[Any]], Any], list[Site]]:
    """A function that takes the graph's arguments in a list and empties it, and the regions that it calls.

    It may overwrite the donated arguments.
    """
    writer = _Writer()
    for step, dead in zip(steps, reuse.dying(steps, donated), strict=True):
        if not isinstance(step, list):
            writer.node(step)
        elif (region := Region.around(step, dead)).outputs:
            writer.region(region, region.site(seen, tuned))
    exec(compile(writer.source(), "<hotfuse>", "exec"), writer.constants)
    plain = writer.constants["run"]
    profiled = ranges.with_ranges(plain, writer.titles)
    profiler = torch.autograd.profiler
    return lambda args: (profiled if profiler._is_profiler_enabled else plain)(args), list(writer.sites)


def _reshaped(buffer: torch.Tensor, shape: tuple[int, ...]) -> Any:
    """Autograd must not take a result that is written over it for a view."""
    return aten._unsafe_view.default._op(buffer.contiguous(), shape)


class _Line(NamedTuple):
    text: str
    # The variables that it reads or assigns.
    variables: list[str]


class _Writer:
    def __init__(self) -> None:
        self.constants: dict[str, Any] = {}
        self.sites: dict[Site, str] = {}
        # What a profiler calls each of the sites' constants.
        self.titles: dict[str, str] = {}
        self._parameters: list[str] = []
        self._lines: list[_Line] = []
        self._names: dict[Node, str] = {}
        self._windows: dict[tuple[Node, Tensor], Node] = {}

    def node(self, node: Node) -> None:
        if node.op == "get_attr":
            self._names[node] = self._constant(node.target)
        elif node.op == "placeholder":
            self._parameters.append(f"v{node.index}")
            self._names[node] = node.name
        elif node.op == "output":
            used: list[str] = []
            self._lines.append(_Line(f"return {self._value(node.args[0], used, is_output=True)}", used))
        else:
            args, kwargs = node.args, node.kwargs
            if node.kind is Kind.OPAQUE and reuse.only_reads(node):
                args, kwargs = replace((args, kwargs), Node, self._window)
            self._call([node], self._function(node), args, kwargs)

    def _function(self, node: Node) -> str:
        target = node.target
        if isinstance(target, torch._ops.OpOverload):
            target = _BINDINGS.get(target) or (
                target._op if type(target) is torch._ops.OpOverload else target
            )
        return self._constant(target)

    def _window(self, view: Node) -> Node:
        """For a chain of views, a tensor on the same memory that is made in one step, past the dispatcher.

        Autograd knows nothing of it, so it is only for reading. The chain itself serves where PyTorch has
        laid its base out otherwise than it recorded.
        """
        base = view.base
        whole, part = base.tensor, view.tensor
        if view in self._names or not (whole and part) or whole == part or whole.dtype != part.dtype:
            return view
        if whole.offset is None or part.offset is None or not (_reinterpret and part.count):
            return view
        if (base, part) not in self._windows:
            window = self._windows[base, part] = Node(view.index, f"{view.name}_window", "", None, "")
            used = [window.name]
            source, layout = self._value(base, used), (part.shape, part.strides, part.offset - whole.offset)
            quick = f"{self._constant(_reinterpret)}({source}, {', '.join(map(repr, layout))})"
            text = f"{quick} if {source}.stride() == {whole.strides} else {self._chain(view, used)}"
            self._lines.append(_Line(f"{window.name} = {text}", used))
            self._names[window] = window.name
        return self._windows[base, part]

    def _chain(self, view: Node, used: list[str]) -> str:
        if view.kind is not Kind.VIEW:
            return self._value(view, used)
        arguments = [self._chain(view.args[0], used), *self._arguments(view.args[1:], view.kwargs, used)]
        return f"{self._function(view)}({', '.join(arguments)})"

    def region(self, region: Region, site: Site) -> None:
        if site not in self.sites:
            name = self.sites[site] = self._constant(site.dispatcher())
            self.titles[name] = ranges.title(
                node.operation for node in region.nodes if node.kind is Kind.FUSED
            )
        for buffer, (_, shape, _) in region.reshaped.items():
            self._call([buffer], self._constant(_reshaped), (buffer, shape), {})
        self._call(region.outputs, self.sites[site], tuple(region.inputs), {}, unpacks=True)

    def source(self) -> str:
        """Each variable is deleted after its last use, so that PyTorch can use its memory again."""
        last = {variable: number for number, line in enumerate(self._lines) for variable in line.variables}
        body = [f"[{', '.join(self._parameters)}] = args", "args.clear()"]
        for number, line in enumerate(self._lines):
            body.append(line.text)
            dead = [variable for variable in dict.fromkeys(line.variables) if last[variable] == number]
            if dead and number + 1 < len(self._lines):
                body.append(f"del {', '.join(dead)}")
        return "def run(args):\n" + "".join(f"    {statement}\n" for statement in body)

    def _constant(self, value: object) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def _call(
        self,
        results: list[Node],
        function: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        unpacks: bool = False,
    ) -> None:
        used: list[str] = []
        arguments = self._arguments(args, kwargs, used)
        names = [node.name for node in results]
        assigned = f"[{', '.join(names)}]" if unpacks else names[0]
        self._lines.append(_Line(f"{assigned} = {function}({', '.join(arguments)})", used + names))
        self._names.update(zip(results, names, strict=True))

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any], used: list[str]) -> list[str]:
        positional = [self._value(value, used) for value in args]
        return positional + [f"{keyword}={self._value(value, used)}" for keyword, value in kwargs.items()]

    def _value(self, value: Any, used: list[str], is_output: bool = False) -> str:
        if isinstance(value, Node):
            name = self._name(value, is_output)
            used += [name] if name.startswith("v") else []
            # Views skip a `detach`, and a view requires a gradient as soon as its base does.
            return f"{name}.detach()" if is_output and _is_view_of_detached(value) else name
        if isinstance(value, list | tuple):
            items = "".join(f"{self._value(item, used, is_output)}, " for item in value)
            # A tuple of numbers is a constant to Python, and a list is built at each call.
            is_sizes = value and all(type(item) in (int, bool) for item in value)
            return f"({items})" if isinstance(value, tuple) or is_sizes else f"[{items}]"
        if isinstance(value, dict):
            return (
                f"{{{', '.join(f'{self._constant(k)}: {self._value(v, used)}' for k, v in value.items())}}}"
            )
        if isinstance(value, slice):
            return f"slice(*{self._value((value.start, value.stop, value.step), used)})"
        is_literal = (
            value is None or type(value) in (bool, int) or (type(value) is float and math.isfinite(value))
        )
        return repr(value) if is_literal else self._constant(value)

    def _name(self, node: Node, is_output: bool) -> str:
        """A view is made when PyTorch first needs it, and not at all where it ends as it began."""
        if node.kind is Kind.KNOWN:
            return node.name
        if node not in self._names:
            same = _earliest_equal(node)
            if same is node:
                self.node(node)
            elif not is_output:
                return self._name(same, is_output)
            elif node.target is aten._unsafe_view.default:
                self.node(node)
            else:
                # Autograd tells outputs apart by their identity.
                self._call([node], self._constant(_BINDINGS[aten.detach.default]), (same,), {})
        return self._names[node]


def _is_view_of_detached(view: Node) -> bool:
    node = view
    while view.tensor and _may_be_view(node):
        node = node.args[0]
        if node.target is aten.detach.default:
            return True
    return False


def _may_be_view(node: Node) -> bool:
    """Those that are left to PyTorch count too."""
    is_theirs = isinstance(node.target, torch._ops.OpOverload) and node.target.is_view
    return node.kind is Kind.VIEW or is_theirs or node.target is operator.getitem


def _earliest_equal(view: Node) -> Node:
    """The first tensor in a chain of views that has the layout of the last."""
    earliest = node = view
    while view.tensor and view.tensor.offset is not None and node.kind is Kind.VIEW:
        node = node.args[0]
        if node.tensor == view.tensor:
            earliest = node
    return earliest
