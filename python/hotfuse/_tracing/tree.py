"""Takes what a body gives apart into its leaves, and puts it together again."""

from __future__ import annotations

import enum
import functools
import numbers
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from .._native import Error
from .copies import CONTAINERS, attributes_of, items_of, rebuilder
from .libraries import is_library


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

    cls, count = type(value), len(leaves)
    if isinstance(value, type | enum.Enum | types.ModuleType | types.FunctionType | types.MethodType):
        return Constant(value)
    is_ours = isinstance(value, (*CONTAINERS, types.SimpleNamespace)) or not is_library(cls.__module__)
    if id(value) in within:
        if is_ours:
            raise Error(f"a fused function cannot give a `{cls.__name__}` that holds itself")
        return Constant(value)
    items, attributes = parts(items_of(value)), parts(attributes_of(value).items())
    if cls in (dict, list, tuple, set):
        return Branch(cls, items)
    # An object of a library's may have state besides, so it is made anew only if it must be.
    if len(leaves) == count and (not is_ours or isinstance(value, numbers.Number | str | bytes)):
        return Constant(value)
    return Branch(functools.partial(_made, rebuilder(value), len(items)), items + attributes)


def _made(rebuild: Callable[..., Any], count: int, parts: list[Any]) -> Any:
    return rebuild(parts[:count], parts[count:])


def unflatten(tree: Tree, leaves: Sequence[Any]) -> Any:
    """The inverse of `flatten`, with these leaves."""
    if isinstance(tree, Leaf):
        return leaves[tree.number]
    if isinstance(tree, Constant):
        return tree.value
    return tree.build([unflatten(child, leaves) for child in tree.children])
