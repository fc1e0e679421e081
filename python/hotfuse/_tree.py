"""Takes nested tuples, lists and dicts apart into their leaves, and puts them together again."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from ._expr import plain_number

# A container is (class, keys, children), a constant is (class, None, value), and a leaf is None.
Tree = tuple[type, tuple[Hashable, ...] | None, Any] | None


def flatten(value: Any, is_leaf: Callable[[Any], bool], leaves: list[Any]) -> Tree:
    """Appends the leaves in order, and returns what is left."""
    if isinstance(value, tuple | list):
        return type(value), (), tuple(flatten(item, is_leaf, leaves) for item in value)
    if isinstance(value, dict):
        return dict, tuple(value), tuple(flatten(item, is_leaf, leaves) for item in value.values())
    value = plain_number(value)
    if is_leaf(value):
        leaves.append(value)
        return None
    # The class keeps 1 and True apart.
    return type(value), None, value


def unflatten(tree: Tree, leaves: Iterable[Any]) -> Any:
    """The inverse of `flatten`, with these leaves."""
    return _build(tree, iter(leaves))


def _build(tree: Tree, leaves: Iterator[Any]) -> Any:
    if tree is None:
        return next(leaves)
    cls, keys, children = tree
    if keys is None:
        return children
    items = [_build(child, leaves) for child in children]
    if cls is dict:
        return dict(zip(keys, items, strict=True))
    return cls(*items) if hasattr(cls, "_fields") else cls(items)
