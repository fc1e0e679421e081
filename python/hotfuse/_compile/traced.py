"""What we need of an FX graph, as plain data whose sizes may be SymPy's expressions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.utils._sympy.symbol import SymT, symbol_is_type

from .._body import Ref, replace
from .._torch.host import DTYPES
from .graph import Kind, Node, Tensor

# The value of each of SymPy's symbols.
Sizes = dict[Any, int]


class Line(NamedTuple):
    """A node. In `args` and `kwargs`, a `Ref` stands for the value of an earlier line."""

    op: str
    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    tensor: Tensor | None
    scalar: str | None
    # The formula of an integer that follows from sizes.
    size: Any

    def symbols(self) -> set[Any]:
        """Those that its tensor's layout depends on."""
        return _symbols([*self.tensor.shape, *self.tensor.strides] if self.tensor else [])


class _Source(NamedTuple):
    """An argument that is a symbol's value, or whose `method` gives that for an axis."""

    symbol: Any
    position: int
    method: str = ""
    axis: int = 0

    def read(self, args: list[Any]) -> int:
        value = args[self.position]
        return int(getattr(torch.Tensor, self.method)(value, self.axis) if self.method else value)


class Traced:
    """A graph, with PyTorch's default dtype at the time when it was traced."""

    def __init__(self, module: fx.GraphModule, default_float: str) -> None:
        self._default_float = default_float
        refs = {node: Ref(number) for number, node in enumerate(module.graph.nodes)}
        self.lines = [_line(module, node, refs) for node in refs]
        values = [node.meta.get("val") for node in refs]
        layouts = [(*value.shape, *value.stride()) for value in values if _is_dense_kind(value)]
        used = _symbols([_formula(size) for layout in layouts for size in layout])
        self._sources = [
            source
            for position, node in enumerate(module.graph.find_nodes(op="placeholder"))
            for source in _sources(node.meta.get("val"), position)
            if source.symbol in used and symbol_is_type(source.symbol, SymT.SIZE)
        ]

    def size_readers(self, without: Collection[int] = ()) -> dict[Any, Callable[[list[Any]], int]]:
        """For each symbol that some tensor's layout depends on, what reads its value from the arguments.

        A size that depends on data is left out, and so is an integer that is only computed with. No
        argument at the positions `without` is read.
        """
        return {each.symbol: each.read for each in reversed(self._sources) if each.position not in without}

    def concrete(self, sizes: Sizes) -> list[Node]:
        """The graph's nodes in order, for these values of its symbols."""

        @functools.cache
        def evaluate(size: Any) -> Any:
            if type(size) is int:
                return size
            return int(size.xreplace(sizes)) if size.free_symbols <= sizes.keys() else None

        @functools.cache
        def describe(tensor: Tensor) -> Tensor | None:
            shape, strides = tuple(map(evaluate, tensor.shape)), tuple(map(evaluate, tensor.strides))
            if None in shape or None in strides:
                return None
            return Tensor(tensor.dtype, shape, strides, evaluate(tensor.offset), tensor.device)

        nodes: list[Node] = []
        for index, line in enumerate(self.lines):
            nodes.append(node := Node(index, f"v{index}", line.op, line.target, self._default_float))
            node.tensor, node.scalar = line.tensor and describe(line.tensor), line.scalar
            if line.size is not None and (known := evaluate(line.size)) is not None:
                node.kind, node.name = Kind.KNOWN, str(known)
                continue
            # Arithmetic takes a size at run time, so that a new one compiles no kernel.
            is_arithmetic = torch.Tag.pointwise in getattr(line.target, "tags", ())

            def translate(argument: Ref, user: Node = node, keeps_sizes: bool = is_arithmetic) -> object:
                found = nodes[argument.number]
                if found.kind is Kind.KNOWN and not keeps_sizes:
                    return int(found.name)
                if found not in user.inputs:
                    user.inputs.append(found)
                    found.users.append(user)
                return found

            node.args, node.kwargs = replace((line.args, line.kwargs), Ref, translate)
        return nodes


def _symbols(sizes: Collection[Any]) -> set[Any]:
    return {symbol for size in set(sizes) if type(size) is not int for symbol in size.free_symbols}


def _formula(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else size


def _line(module: fx.GraphModule, node: fx.Node, refs: dict[fx.Node, Ref]) -> Line:
    value = node.meta.get("val")
    target = operator.attrgetter(str(node.target))(module) if node.op == "get_attr" else node.target
    args, kwargs = replace((node.args, node.kwargs), fx.Node, refs.__getitem__)
    size = _formula(value) if isinstance(value, torch.SymInt) else None
    return Line(node.op, target, args, kwargs, _tensor(value), _scalar_dtype(value), size)


def _sources(value: Any, position: int) -> list[_Source]:
    if not _is_dense_kind(value):
        return [_Source(_formula(value), position)] if isinstance(value, torch.SymInt) else []
    places = [(method, axis) for axis in range(value.ndim) for method in ("size", "stride")]
    return [
        _Source(_formula(getattr(value, method)(axis)), position, method, axis) for method, axis in places
    ]


def _is_dense_kind(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout is torch.strided and not value.is_nested


def _tensor(value: Any) -> Tensor | None:
    """A recorded value, if it is a tensor that hotfuse can read."""
    # A build for ROCm calls its GPUs "cuda" too.
    devices = ["cpu"] if torch.version.hip else ["cpu", "cuda"]
    if not _is_dense_kind(value) or value.dtype not in DTYPES or value.is_neg():
        return None
    if (device := value.device).type not in devices:
        return None
    shape, strides = tuple(map(_formula, value.shape)), tuple(map(_formula, value.stride()))
    # FakeTensor knows each GPU's number.
    name = "cpu" if device.type == "cpu" else str(device)
    return Tensor(DTYPES[value.dtype].name, shape, strides, _formula(value.storage_offset()), name)


def _scalar_dtype(value: object) -> str | None:
    if isinstance(value, bool | torch.SymBool):
        return "bool"
    if isinstance(value, int | torch.SymInt):
        return "i64"
    return "f64" if isinstance(value, float | torch.SymFloat) else None
