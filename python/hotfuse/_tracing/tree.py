"""Takes what a body gives apart into its leaves, and puts it together again."""

from __future__ import annotations

import dataclasses
import enum
import functools
import types
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from .slots import rebuilder


class Leaf(NamedTuple):
    """A value that each call has anew."""

    number: int


class Constant(NamedTuple):
    """A value that all calls share."""

    value: Any


class Branch(NamedTuple):
    """A container or an object, which `build` makes from the values of its children."""

    build: Callable[[list[Any]], Any]
    children: tuple[Tree, ...]


Tree = Leaf | Constant | Branch


def flatten(
    value: Any, is_leaf: Callable[[Any], bool], leaves: list[Any], within: tuple[int, ...] = ()
) -> Tree:
    """Appends the leaves in order, and returns what is left."""
    if is_leaf(value):
        leaves.append(value)
        return Leaf(len(leaves) - 1)

    def parts(items: Iterable[Any]) -> tuple[Tree, ...]:
        return tuple(flatten(item, is_leaf, leaves, (*within, id(value))) for item in items)

    if id(value) in within:
        return Constant(value)
    if isinstance(value, dict):
        return Branch(rebuilder(value), parts(value.items()))
    if isinstance(value, tuple | list | deque | set):
        return Branch(set if isinstance(value, set) else rebuilder(value), parts(value))
    attributes, count = _attributes(value), len(leaves)
    children = parts(attributes.values())
    if len(leaves) == count:
        return Constant(value)
    return Branch(functools.partial(_instance, type(value), list(attributes)), children)


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, type | enum.Enum | types.ModuleType | types.FunctionType):
        return {}
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return {each.name: getattr(value, each.name) for each in fields} | getattr(value, "__dict__", {})


def _instance(cls: Any, names: list[str], values: list[Any]) -> Any:
    made = cls.__new__(cls)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(made, name, value)
    return made


def unflatten(tree: Tree, leaves: Sequence[Any]) -> Any:
    """The inverse of `flatten`, with these leaves."""
    if isinstance(tree, Leaf):
        return leaves[tree.number]
    if isinstance(tree, Constant):
        return tree.value
    return tree.build([unflatten(child, leaves) for child in tree.children])
