"""The objects that a body can reach, and the conditions under which a later call has the same ones."""

from __future__ import annotations

import copy
import enum
import functools
import numbers
import types
import weakref
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from .guard import Guard
from .libraries import is_library

# What is in a slot that has no value.
ABSENT: Any = object()

SEQUENCES = (list, tuple, deque)
# These are told apart by their parts, so a new one with the same parts is the same.
WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    slice: ("start", "stop", "step"),
}


@dataclass(eq=False)
class Slot:
    """One object, at the time when the body could first have read it."""

    # The guard's variable for it.
    name: str
    value: Any
    # Whether it is reached from the arguments, so that every change to it must be repeated.
    is_argument: bool = False
    # Whether it is a dictionary of attributes or of globals.
    is_namespace: bool = False
    # The names through which code gets at it, and uses that hold whatever the names.
    via: set[str] = field(default_factory=set)
    uses: set[Hashable] = field(default_factory=set)
    # Its items or attributes that are watched, and those that are passed over as mere tallies.
    children: dict[Hashable, Slot] = field(default_factory=dict)
    tallies: set[Hashable] = field(default_factory=set)
    # The children that are attributes outside any namespace.
    members: list[str] = field(default_factory=list)
    # Whether its length, and all its items, are watched.
    is_whole: bool = False
    # What the body has: a copy with expressions for arrays, or else the value itself.
    live: Any = ABSENT
    # The items of `live` at first, if it is a dictionary or a mutable sequence.
    before: Any = None
    # The class whose namespace it is.
    owner: Slot | None = None

    def __post_init__(self) -> None:
        self.use(self.value)

    def use(self, live: Any) -> None:
        """Notes what the body has for it."""
        self.live = live
        if isinstance(live, dict | types.MappingProxyType):
            self.before = dict(live.items())
        elif isinstance(live, list | deque):
            self.before = list(live)
        elif isinstance(live, set):
            self.before = frozenset(live)


def is_plain(value: object) -> bool:
    """Whether a value is the same as any of its class that looks the same."""
    if (
        value is None
        or value is ABSENT
        or isinstance(value, numbers.Number | str | bytes | frozenset | range)
    ):
        return True
    cls = type(value)
    is_compound = isinstance(value, (*SEQUENCES, dict, types.BuiltinMethodType, *WRAPPERS))
    has_equality = cls.__eq__ is not object.__eq__ and cls.__hash__ is not None
    return has_equality and is_library(cls.__module__) and not is_compound and not hasattr(cls, "__dlpack__")


def require_plain(guard: Guard, name: str, value: Any) -> None:
    """Adds the condition that a variable has this value. Equal values such as 1 and 1.0 are not the same."""
    if value is None or value is ABSENT or isinstance(value, bool | enum.Enum):
        guard.require(f"{name} is {guard.constant(value)}")
        return
    require_class(guard, name, value)
    if type(value) in (int, str, bytes) or (type(value) is float and value != 0 and value == value):
        guard.require_answer(name, value)
    elif isinstance(value, numbers.Number):
        guard.require_answer(f"repr({name})", repr(value))
    else:
        guard.require_answer(name, value)


def require_class(guard: Guard, name: str, value: object) -> None:
    """Adds the condition that a variable has the class of this value."""
    guard.require(f"type({name}) is {guard.constant(type(value))}")


def has_identity(value: object) -> bool:
    """Whether an object equals only itself."""
    is_users_function = type(value) is types.FunctionType and not is_library(value.__module__)
    return type(value).__eq__ is object.__eq__ and not is_users_function and type(value) not in WRAPPERS


def require_identity(guard: Guard, name: str, value: object) -> None:
    """Adds the condition that a variable is this object, and keeps none of the user's alive."""
    if isinstance(value, type | types.ModuleType):
        guard.require(f"{name} is {guard.constant(value)}")
    elif type(value).__weakrefoffset__:
        guard.require(f"{name} is {guard.constant(weakref.ref(value))}()")
    elif is_library(type(value).__module__):
        guard.require(f"{name} is {guard.constant(value)}")
    else:
        guard.require_answer(f"id({name})", id(value))


def rebuilder(container: Any) -> Callable[[Any], Any]:
    """What makes a container of the same class from items, or for a dictionary from pairs."""
    cls = type(container)
    if cls in (dict, list) or isinstance(container, tuple):
        maker: Callable[[Any], Any] = getattr(cls, "_make", cls)
        return maker
    empty = copy.copy(container)
    empty.clear()

    def rebuild(items: Any) -> Any:
        made = copy.copy(empty)
        if isinstance(made, dict):
            for key, value in items:
                made[key] = value
        else:
            made.extend(items)
        return made

    return rebuild
