"""Makes objects and containers anew from their parts, without running a constructor of the user's."""

from __future__ import annotations

import functools
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from typing import Any

CONTAINERS = (dict, list, tuple, deque, set)


def attributes_of(value: object) -> dict[str, Any]:
    """Those in its `__dict__` and in its `__slots__`."""
    members = [
        name
        for cls in type(value).__mro__
        if "__slots__" in vars(cls) or "default_factory" in vars(cls)
        for name, each in vars(cls).items()
        if type(each) is types.MemberDescriptorType and hasattr(value, name)
    ]
    own = getattr(value, "__dict__", {})
    return {name: getattr(value, name) for name in members} | ({} if own is value else own)


def items_of(value: Any) -> list[Any]:
    """A container's items, which for a dictionary are pairs. Any other object has none."""
    base = _base(type(value))
    return (
        [] if base is object else list(base.items(value) if issubclass(base, dict) else base.__iter__(value))
    )


def rebuilder(value: object) -> Callable[..., Any]:
    """What makes an object of the same class, from items and from pairs of an attribute and its value."""
    cls = type(value)
    if cls in (dict, list, tuple, set):
        return cls
    is_own_namespace = getattr(value, "__dict__", None) is value
    return functools.partial(
        _rebuild, cls, value.maxlen if isinstance(value, deque) else None, is_own_namespace
    )


def _base(cls: type) -> Any:
    return next(base for base in (OrderedDict, *CONTAINERS, object) if issubclass(cls, base))


def _rebuild(
    cls: Any, maxlen: int | None, is_own_namespace: bool, items: Any, attributes: Iterable[Any] = ()
) -> Any:
    base = _base(cls)
    if base is tuple:
        # One that is written in C, such as `torch.Size`, takes its items as `tuple` does.
        made = cls(items) if isinstance(cls.__new__, types.BuiltinMethodType) else tuple.__new__(cls, items)
    else:
        made = (cls if cls is types.SimpleNamespace else base).__new__(cls)
    if issubclass(base, dict):
        for key, item in items:
            base.__setitem__(made, key, item)
    elif base not in (tuple, object):
        base.__init__(made, items, *[maxlen] * (base is deque))
    for name, each in [("__dict__", made)] if is_own_namespace else attributes:
        object.__setattr__(made, name, each)
    return made
