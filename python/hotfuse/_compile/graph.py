"""An FX graph with its symbolic sizes evaluated, as plain nodes."""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import fx
from torch.utils._sympy.symbol import SymT, symbol_is_type

from .._body import replace
from .._torch.host import DTYPES

if TYPE_CHECKING:
    from .._native import Layout

# The value of each of SymPy's symbols.
Sizes = dict[Any, int]


class Kind(enum.Enum):
    """Who computes a node."""

    OPAQUE = "PyTorch, in the graph's order"
    FUSED = "one region"
    VIEW = "each region that reads it, and PyTorch where that reads it"
    KNOWN = "nobody: it is a size"


@dataclass(frozen=True)
class Tensor:
    """What was recorded of a tensor that hotfuse can read."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int | None
    device: str

    @property
    def layout(self) -> Layout:
        """As the native module takes it."""
        return self.dtype, self.shape, self.strides

    @property
    def count(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        """Whether it has the strides that PyTorch gives a new tensor, on its axes of extent 1 too."""
        return self.strides == tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))


@dataclass(eq=False, repr=False)
class Node:
    """A node of the graph. In `args` and `kwargs`, other nodes stand for their values."""

    index: int
    # What to write for its value in Python.
    name: str
    op: str
    target: Any
    # PyTorch's default dtype when the graph was traced.
    default_float: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    tensor: Tensor | None = None
    # The dtype of a Python number.
    scalar: str | None = None
    kind: Kind = Kind.OPAQUE
    # Why an operation that has a lowering is left to PyTorch.
    refusal: str = ""
    # For a random draw, the one of its inputs that is its key.
    key: Node | None = None
    inputs: list[Node] = field(default_factory=list)
    users: list[Node] = field(default_factory=list)

    @property
    def operation(self) -> str:
        """The target's name, without its overload."""
        return str(getattr(self.target, "overloadpacket", self.target).__name__)

    @property
    def parts(self) -> list[Node]:
        """The nodes that take its several results apart."""
        return [user for user in self.users if user.target is operator.getitem]

    @property
    def is_store(self) -> bool:
        """Whether it is how AOTAutograd changes an input."""
        return self.target is torch.ops.aten.copy_.default

    @property
    def base(self) -> Node:
        """The node whose memory it is a view of, or else itself."""
        node = self
        while node.kind is Kind.VIEW:
            node = node.args[0]
        return node

    def readers(self) -> list[Node]:
        """The nodes other than views that use it, or a view of it."""
        found, pending = [], list(self.users)
        while pending:
            user = pending.pop()
            if user.kind is Kind.VIEW:
                pending += user.users
            else:
                found.append(user)
        return found

    def hand_users_to(self, other: Node) -> None:
        """Has all that use it use another node."""

        def swapped(node: Node) -> Node:
            return other if node is self else node

        for user in self.users:
            user.args, user.kwargs, user.inputs = replace(
                (user.args, user.kwargs, user.inputs), Node, swapped
            )
        self.users, other.users = [], other.users + self.users

    def layout(self) -> Layout:
        """As an input of a region."""
        return self.tensor.layout if self.tensor else (str(self.scalar), None, None)


def _is_dense_kind(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.layout is torch.strided and not value.is_nested


def is_readable(value: Any) -> bool:
    """Whether a recorded value is a tensor that hotfuse can read."""
    # A build for ROCm calls its GPUs "cuda" too.
    devices = ["cpu"] if torch.version.hip else ["cpu", "cuda"]
    return (
        _is_dense_kind(value)
        and value.dtype in DTYPES
        and not value.is_neg()
        and value.device.type in devices
    )


def size_readers(
    module: fx.GraphModule, without: Collection[int] = ()
) -> dict[Any, Callable[[list[Any]], int]]:
    """For each symbol that some tensor's layout depends on, what reads its value from the arguments.

    A size that depends on data is left out, and so is an integer that is only computed with. No
    argument at the positions `without` is read.
    """
    used: set[Any] = set()
    for node in module.graph.nodes:
        if _is_dense_kind(value := node.meta.get("val")):
            for size in (*value.shape, *value.stride()):
                used |= size.node.expr.free_symbols if isinstance(size, torch.SymInt) else set()

    readers: dict[Any, Callable[[list[Any]], int]] = {}

    def offer(size: object, read: Callable[[list[Any]], int]) -> None:
        symbol = size.node.expr if isinstance(size, torch.SymInt) else None
        if symbol in used and symbol_is_type(symbol, SymT.SIZE):
            readers.setdefault(symbol, read)

    for position, node in enumerate(module.graph.find_nodes(op="placeholder")):
        if position in without:
            continue
        offer(value := node.meta.get("val"), operator.itemgetter(position))
        if _is_dense_kind(value):
            for axis in range(value.ndim):
                offer(value.size(axis), functools.partial(_read, torch.Tensor.size, position, axis))
                offer(value.stride(axis), functools.partial(_read, torch.Tensor.stride, position, axis))
    return readers


def _read(method: Callable[..., Any], position: int, axis: int, args: list[Any]) -> int:
    return int(method(args[position], axis))


def concrete(module: fx.GraphModule, sizes: Sizes, default_float: str) -> list[Node]:
    """The graph's nodes in order, for these values of its symbols."""

    @functools.cache
    def evaluate_symbolic(expression: Any) -> int | None:
        return int(expression.subs(sizes)) if expression.free_symbols <= sizes.keys() else None

    def evaluate(size: int | torch.SymInt) -> Any:
        return evaluate_symbolic(size.node.expr) if isinstance(size, torch.SymInt) else size

    def describe(value: Any) -> Tensor | None:
        if not is_readable(value):
            return None
        shape, strides = tuple(map(evaluate, value.shape)), tuple(map(evaluate, value.stride()))
        if None in shape or None in strides:
            return None
        # FakeTensor knows each GPU's number.
        device = "cpu" if value.device.type == "cpu" else str(value.device)
        return Tensor(DTYPES[value.dtype].name, shape, strides, evaluate(value.storage_offset()), device)

    nodes: dict[fx.Node, Node] = {}
    for index, source in enumerate(module.graph.nodes):
        node = nodes[source] = Node(index, f"v{index}", source.op, source.target, default_float)
        value = source.meta.get("val")
        node.tensor, node.scalar = describe(value), _scalar_dtype(value)
        if source.op == "get_attr":
            node.target = operator.attrgetter(source.target)(module)
        if isinstance(value, torch.SymInt) and (known := evaluate(value)) is not None:
            node.kind, node.name = Kind.KNOWN, str(known)
            continue
        # Arithmetic takes a size at run time, so that a new one compiles no kernel.
        is_arithmetic = torch.Tag.pointwise in getattr(source.target, "tags", ())

        def translate(argument: fx.Node, user: Node = node, keeps_sizes: bool = is_arithmetic) -> object:
            found = nodes[argument]
            if found.kind is Kind.KNOWN and not keeps_sizes:
                return int(found.name)
            if found not in user.inputs:
                user.inputs.append(found)
                found.users.append(user)
            return found

        node.args, node.kwargs = replace((source.args, source.kwargs), fx.Node, translate)
    return list(nodes.values())


def _scalar_dtype(value: object) -> str | None:
    if isinstance(value, bool | torch.SymBool):
        return "bool"
    if isinstance(value, int | torch.SymInt):
        return "i64"
    return "f64" if isinstance(value, float | torch.SymFloat) else None
