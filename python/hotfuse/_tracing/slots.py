"""The objects that a body can reach, and the conditions under which a later call has the same ones."""

from __future__ import annotations

import enum
import functools
import numbers
import types
import weakref
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from .._hosts import is_array_class
from .guard import Guard
from .libraries import is_library

# What is in a slot that has no value.
ABSENT: Any = object()

SEQUENCES = (list, tuple, deque)
MAPPINGS = (dict, types.MappingProxyType)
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
    # Whether it is a list that is only appended to, so that its items are not watched.
    is_log: bool = False
    # Whether it is an argument that the body can also reach in another way.
    is_shared: bool = False
    # The class whose namespace it is.
    owner: Slot | None = None
    # A run-time number as the caller passed it, which may be one of NumPy's scalars.
    given: Any = None

    def __post_init__(self) -> None:
        self.use(self.value)

    def use(self, live: Any) -> None:
        """Notes what the body has for it."""
        self.live = live
        if isinstance(live, MAPPINGS):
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
    is_compound = isinstance(value, (*SEQUENCES, *MAPPINGS, types.BuiltinMethodType, *WRAPPERS))
    has_equality = cls.__eq__ is not object.__eq__ and cls.__hash__ is not None
    return has_equality and is_library(cls.__module__) and not is_compound and not is_array_class(cls)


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
    """Whether only this very object will do. Any other of the user's is told by its parts."""
    cls = type(value)
    if cls is types.FunctionType:
        return is_library(value.__module__)
    has_library_state = any(is_library(each.__module__) for each in cls.__mro__[:-1])
    return cls.__eq__ is object.__eq__ and cls not in WRAPPERS and (has_library_state or cls is object)


def require_identity(guard: Guard, name: str, value: object) -> None:
    """Adds the condition that a variable is this object, and keeps none of the user's alive."""
    if isinstance(value, type | types.ModuleType):
        guard.require(f"{name} is {guard.constant(value)}")
    elif type(value).__weakrefoffset__:
        guard.require(f"{name} is {guard.constant(weakref.ref(value))}()")
    else:
        guard.require(f"{name} is {guard.constant(value)}")
