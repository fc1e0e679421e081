"""The nodes of a graph whose symbolic sizes have been evaluated."""

from __future__ import annotations

import enum
import math
import operator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch

from .._body import replace

if TYPE_CHECKING:
    from .._native import Layout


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


# The nodes of one region.
Group = list[Node]
